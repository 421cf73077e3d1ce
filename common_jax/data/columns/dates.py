"""Columns of dates and of durations, which get a curve as numbers do."""

import dataclasses
import datetime
import re
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from common_jax.data.columns.column import Column, Distinct, Value
from common_jax.data.columns.notation import quantity, unit_named
from common_jax.data.reading.cells import NumberText, cell_text
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.times import (
    DAY_NUMBER_OF_1970,
    checked_order,
    days_since_1970,
    evident_order,
    moment_of,
    spelt_date,
    spreadsheet_day,
)

_YEAR_DAYS = 365.2425
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE_LIKE = re.compile(
    rf"(?:\d{{1,4}}[./-] ?\d\d?[./-] ?\d|\d{{4}}[/-]\d\d$|(?:19|2[0-2])\d{{6}}(?:$|[T ])"
    rf"|(?=.*\d)(?:\w+,? )?(?:\d\d?\w{{0,2}}\W*(?:of )?)?(?:{_MONTHS})).{{0,40}}",
    re.IGNORECASE,
)
# Two-digit years are put in the century that leaves none more than this far ahead of the fit.
_YEARS_AHEAD = 5
_LONG_AGO, _FAR_AHEAD = 1699, 2499  # Two centuries that tell a two-digit year from a whole one.

_DAYS_IN = {
    "y|yrs?|years?": _YEAR_DAYS,
    "mos?|mons?|months?": _YEAR_DAYS / 12,
    "w|wks?|weeks?": 7,
    "d|days?": 1,
    "h|hrs?|hours?": 1 / 24,
    "m|mins?|minutes?": 1 / 1440,
    "s|secs?|seconds?": 1 / 86_400,
}
_PART = re.compile(rf"(\d+(?:[.,]\d+)?)\s*(?:{'|'.join(f'({x})' for x in _DAYS_IN)})(?![a-z])")
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?$")
_NO_DURATION = re.compile(r"[\d.,-]+(?: ?[A-Z])?")  # A bare number, a ward as 2W, or a flag as 8 H.
_ISO_DURATION = re.compile(r"P(?:\d+[YMWD])*(?:T(?:[\d.]+[HMS])+)?")
_M_OF_MONTHS = re.compile(r"(y[a-z]*\W*\d+\s*)m\b|m(?=\W*\d+\s*[wd])")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Date(Column):
    """Its numbers are years, with their fraction.

    Attributes:
        order: "dmy", "mdy" or "ymd"; or "" if no date in training depended on that.
        last_year: the latest that a two-digit year can mean.
    """

    kind, has_numbers, unit_name = "date", True, "year"

    order: str = ""
    last_year: int = 2068

    @classmethod
    def claims(cls, distinct: Distinct) -> Bool[np.ndarray, "texts"]:
        """Marks the texts that are dates in some order, and a spreadsheet's days among those."""
        texts, orders = map(_date_text, distinct.texts), ("dmy", "mdy", "ymd")
        found = [text and any(moment_of(text, x, _FAR_AHEAD) for x in orders) for text in texts]
        marks = np.array(list(map(bool, found)), bool)
        return marks | (marks.any() & np.array([bool(spreadsheet_day(x)) for x in distinct.texts]))

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        distinct = Distinct.of(cells := table.column(name))
        dated = cells[cls.claims(distinct)[distinct.codes]]  # 99/99/9999 shows no order.
        order = checked_order(table.options.date_order) or evident_order(table, dated)
        texts = distinct.texts
        early, late = ([_moment(x, order, last) for x in texts] for last in (_LONG_AGO, _FAR_AHEAD))
        short = [a is not None and a != b for a, b in zip(early, late, strict=True)]
        years = np.array([moment.year for moment in late if moment])
        if not any(short):
            return cls(
                order=order, last_year=_rounded(np.median(years) + 50 if len(years) else 2068)
            )
        # The years lie together, so the century turns in the widest gap between them.
        ends = np.unique(years % 100)
        gaps = np.diff(ends, append=ends[0] + 100)
        if gaps.max() <= _YEARS_AHEAD:
            cure = "The years span a century, so two digits cannot tell them apart. Write four."
            table.refuse(cells, distinct.cells_with(short), cure)
        whole = [each.year for each, cut in zip(late, short, strict=True) if each and not cut]
        limit = int(np.median(whole)) + 50 if whole else datetime.date.today().year + _YEARS_AHEAD
        latest = limit - (limit - ends[gaps.argmax()]) % 100
        return cls(order=order, last_year=_rounded(latest + gaps.max() / 2))

    def in_iso(self, cells: pd.Series, order: str) -> pd.Series:
        """The cells of a file with another `order` than training's, as 2024-01-31."""
        moments = {text: _moment(text, order.lower(), self.last_year) for text in cells.unique()}
        return cells.map(lambda text: cell_text(moments[text] or text))

    def value(self, text: str) -> Value:
        if day := spreadsheet_day(text):
            return Value(1970 + (day - DAY_NUMBER_OF_1970) / _YEAR_DAYS)
        found = {order: _moment(text, order, self.last_year) for order in ("dmy", "mdy")}
        if self.order:
            moment = _moment(text, self.order, self.last_year)
            refusal = f"is no date in training's order, {self.order}. Write it as 2024-01-31"
        else:
            moments = set(found.values()) - {None}
            moment = moments.pop() if len(moments) == 1 else None
            refusal = (
                "could have the day or the month first, and training had no such date. Write it "
                "as 2024-01-31, or give the command --date_order"
            )
        if moment is not None:
            return Value(1970 + days_since_1970(moment) / _YEAR_DAYS)
        return super().value(text)._replace(refusal=refusal if any(found.values()) else "")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Duration(Column):
    """Its numbers are days. A time of day counts from midnight.

    Attributes:
        in_days: training counted all its durations in days, so a bare number is days too.
    """

    kind, has_numbers, unit_name = "duration", True, "days"

    in_days: bool = False

    @classmethod
    def claims(cls, distinct: Distinct) -> Bool[np.ndarray, "texts"]:
        """Marks the durations; none if all have one unit but days, and so are plain numbers."""
        marks = np.array([days_in(text) is not None for text in distinct.texts], bool)
        found = [quantity(text) for text, mark in zip(distinct.texts, marks, strict=True) if mark]
        sizes = {each and days_in(f"1 {each.unit}") for each in found}
        are_titres = all(each and each.unit == "titre" for each in found)
        return marks & (not are_titres and (len(sizes) > 1 or sizes <= {None, 1.0}))

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        texts = (text for text in table.column(name).unique() if days_in(text) is not None)
        return cls(in_days=all("d" in text.casefold() for text in texts))

    def value(self, text: str) -> Value:
        if (days := days_in(text)) is not None:
            return Value(days)
        if (found := quantity(text)) is None or found.label:
            return super().value(text)
        number, unit = found.number(self.decimal), days_in(f"1 {found.unit}")
        if unit or (not found.unit and (self.in_days or not number)):
            return Value(number * (unit or 1), found.bound)
        written = f"is in {unit_named(found.unit)}" if found.unit else "has no unit"
        refusal = f"{written}, in a column of durations. Write it as 3 days or 12 hours"
        return super().value(text)._replace(refusal=refusal)


def days_in(text: str) -> float | None:
    """A duration such as "3 days 04:00:00", "2h 30m", "6 weeks" or "P3D"; None for other text."""
    if len(text) > 60 or not any(map(str.isdigit, text)) or _NO_DURATION.fullmatch(text):
        return None
    if _ISO_DURATION.fullmatch(text):
        calendar, _, time = text[1:].partition("T")
        text = f"{calendar.replace('M', 'mo')} {time.replace('M', 'min')}"
    rest = _M_OF_MONTHS.sub(r"\1mo", re.sub(r" (?:old|ago)$", "", text.casefold()))
    # Python and pandas write a negative duration as negative days, and then hours that add.
    sign, days, parts = -1 if rest.startswith("-") else 1, 0.0, list(_PART.finditer(rest))
    for part in parts:
        if (size := quantity(part[1])) is None or (part[0][-1] == "m" and len(parts) == 1):
            return None  # Alone, m may be minutes, months or metres.
        days += sign * size.number(".") * list(_DAYS_IN.values())[(part.lastindex or 0) - 2]
    if clock := _CLOCK.search(rest):
        hours, minutes, seconds = (float(each or 0) for each in clock.groups()[:3])
        hours = hours % 12 + 12 * (clock[4] == "p") if clock[4] else hours
        days += (1 if parts else sign) * (hours * 3600 + minutes * 60 + seconds) / 86_400
    left = _CLOCK.sub("", _PART.sub("", rest)).replace("and", "")
    return days if (parts or clock) and re.fullmatch(r"-?[\s,+]*", left) else None


def as_day_number(text: str) -> Value:
    """A date as a spreadsheet's count of days."""
    value = Date().value(text)
    return value._replace(number=(value.number - 1970) * _YEAR_DAYS + DAY_NUMBER_OF_1970)


def _rounded(year: float) -> int:
    """To five years, so that a model holds no patient's own."""
    return 5 * round(year / 5)


def _date_text(text: str) -> str:
    """The text as the parser takes it, or "" if it cannot be a date."""
    if len(text) > 60 or (isinstance(text, NumberText) and not text.isdecimal()):
        return ""
    text = re.sub(r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日", r"\1-\2-\3", spelt_date(text))
    text = re.sub(r"^(\d{8})(\d{4}|\d{6})$", r"\1T\2", text)
    return text if _DATE_LIKE.fullmatch(text) else ""


def _moment(text: str, order: str, last_year: int) -> datetime.datetime | None:
    return moment_of(plain, order, last_year) if (plain := _date_text(text)) else None
