"""Reads a column of dates, times or visit numbers, and never guesses between day and month."""

import contextlib
import datetime
import functools
import re
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser
from jaxtyping import Float

from common_jax.data.reading.cells import SPREADSHEET_ERROR
from common_jax.data.reading.quoting import NO_VALUE
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"
_YEAR_LAST = re.compile(r"([0-9]{1,2})[./-] ?([0-9]{1,2})[./-] ?([0-9]{4}|[0-9]{2})(?![0-9])")
_DAY, _MONTH, _YEAR = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])", "((?:19|2[0-2])[0-9]{2})"
_TWO_DIGIT_DAY = "(0[1-9]|[12][0-9]|3[01])"
_CLOCK = "([01][0-9]|2[0-3])([0-5][0-9])"
# Dates that would pass for numbers, and sort wrongly as such, each with its plain spelling.
_NUMBER_LIKE = {
    f"{_DAY}{_TWO_DIGIT_DAY}{_YEAR}( .+|)": r"\1-\2-\3\4",
    f"{_TWO_DIGIT_DAY}{_TWO_DIGIT_DAY}{_YEAR}{_CLOCK}": r"\1-\2-\3 \4:\5",
    f"{_TWO_DIGIT_DAY}{_TWO_DIGIT_DAY}{_YEAR}{_CLOCK}([0-5][0-9])": r"\1-\2-\3 \4:\5:\6",
    f"{_MONTH}[./-]{_YEAR}": r"\2-\1-01",
}
_SHORT_FORMATS = {"dmy": "%d%m%y", "mdy": "%m%d%y", "ymd": "%y%m%d"}
_YEAR_FIRST_DIGITS = f"{_YEAR}(0[1-9]|1[0-2]){_TWO_DIGIT_DAY}(?:{_CLOCK}(?:[0-5][0-9])?)?"
_DOTTED_FORMATS = ("%Y.%m", "%m.%y", "%d.%m")
_SAS_COLON = re.compile(r"^([0-9]{1,2}[A-Za-z]{3}[0-9]{2,4}):")
_YEAR_FIRST_OR_NAMED = re.compile(r"^[0-9]{4}[./-]|[A-Za-z]{3}")
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 1))
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# A spreadsheet counts days from the end of 1899. Those of five digits run from 1927 to 2099.
_DAY_NUMBER, _LAST_DAY_NUMBER = re.compile(r"[1-7][0-9]{4}(?:\.[0-9]+)?"), 73_050
DAY_NUMBER_OF_1970 = 25_569
_FORMS = "Write every time as a date, such as 2024-01-31 or 2024-01-31 14:30, or all as numbers."


def read_times(
    table: Table, name: str, date_order: str | None = None, strict: bool = True
) -> Float[np.ndarray, " rows"]:
    """Returns numbers that sort as the times do: days since 1970, or the column's own numbers.

    `date_order` says how to read 01/02/2024 or 01022024. Without it, some date in the column must
    allow only one order, as 13/02/2024 does. Unless `strict`, an empty or unreadable cell gives
    NaN.
    """
    written = table.column(name)
    order = checked_order(date_order) or evident_order(table, written)
    column = _six_digit_dates(table, _spelt_out(written), order)
    numbers = column.str.fullmatch(_NUMBER)
    found = {text: moment_of(text, order) for text in column[~numbers].unique()}
    moments = {text: moment for text, moment in found.items() if moment}
    dates = column.isin(list(moments))
    counted = pd.to_numeric(column[numbers & dates.any()].map(spreadsheet_day)).dropna()
    if numbers.sum() - len(counted) > dates.sum() + len(counted):
        times = pd.to_numeric(column.where(numbers))
        _check_dotted_dates(table, column[numbers])
    else:
        zoned = column.isin([text for text, moment in moments.items() if moment.tzinfo])
        if zoned.any():
            table.refuse(written, dates & ~zoned, "Other rows name a time zone. Name one in all.")
        times = column.map({text: days_since_1970(moment) for text, moment in moments.items()})
        times = times.astype(float).fillna(counted - DAY_NUMBER_OF_1970)
    if strict:
        cure = f"{_FORMS} Dates are read as {order}." if order else _FORMS
        table.refuse(written, times.isna(), cure)
    return times.to_numpy(dtype=np.float64)


def readable_times(table: Table, name: str, date_order: str | None = None) -> pd.Series:
    """A column as dates, or as numbers if it gives only an order; missing where it has none."""
    cells = table.column(name)
    values = pd.Series(read_times(table, name, date_order, strict=False), cells.index)
    if values.hasnans:
        absent = cells.map(NO_VALUE.fullmatch).notna() | cells.str.fullmatch(SPREADSHEET_ERROR)
        cure = f"{_FORMS} If the time is not known, empty the cell."
        table.refuse(cells, values.isna() & ~absent, cure)
        table.warn(cells, absent, "gives no time.")
    if (pd.to_numeric(cells, errors="coerce") == values).any():
        return values
    return pd.to_datetime((values * 86_400_000).round(), unit="ms")


def checked_order(date_order: str | None) -> str:
    """Returns "dmy", "mdy" or "ymd", or "" if the option is not set."""
    if date_order and date_order.lower() not in _SHORT_FORMATS:
        raise InputError(f"date_order is {date_order!r}. Write dmy (day first), mdy or ymd.")
    return (date_order or "").lower()


def spelt_date(text: str) -> str:
    """Returns 20-12-2023 for 20122023, and 2023-12-01 for 12.2023. Other text stays."""
    for pattern, plain in _NUMBER_LIKE.items():
        if found := re.fullmatch(pattern, text):
            return found.expand(plain)
    return text


def spreadsheet_day(text: str) -> float | None:
    """Returns the number, if it could be a date that has lost its format, as 45322 could."""
    return float(text) if _DAY_NUMBER.fullmatch(text) and float(text) < _LAST_DAY_NUMBER else None


def days_since_1970(moment: datetime.datetime) -> float:
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    return (moment - _EPOCH) / datetime.timedelta(days=1)


def _spelt_out(column: pd.Series) -> pd.Series:
    """Writes out dates such as 20122023 and 12.2023, if most of the column's numbers are such."""
    months = column.str.fullmatch(rf"{_MONTH}\.{_YEAR}")
    if months.any():  # As a number, 10.2020 has lost its zero.
        column = column.mask(column.str.fullmatch(rf"{_MONTH}\.(?:19|2[0-2])[0-9]"), column + "0")
    spelt = column.map(spelt_date).astype(column.dtype)
    numbers = column.str.fullmatch(_NUMBER)
    # 20240131 and 202401311430 sort rightly as numbers only among their own kind.
    stamps = column.str.fullmatch(_YEAR_FIRST_DIGITS)
    if stamps[numbers].all() and column[stamps].str.len().nunique() > 1:
        return spelt.mask(stamps, column.str[:8] + "T" + column.str[8:].str.ljust(6, "0"))
    if 2 * (spelt != column)[numbers].sum() > numbers.sum():
        return spelt
    return spelt.mask(numbers, column)


def _six_digit_dates(table: Table, column: pd.Series, order: str) -> pd.Series:
    """Reads 050124 as a date only in a stated `order`, since many a visit's number fits too."""
    digits = column[column != ""]
    if not (digits.str.fullmatch("[0-9]{5,6}").all() and digits.str.len().eq(6).any()):
        return column
    digits = digits.str.zfill(6)
    if digits.str.fullmatch(_YEAR + _MONTH).all():
        return column
    for form in ["%m%Y", _SHORT_FORMATS[order]] if order else ["%m%Y", *_SHORT_FORMATS.values()]:
        dates = pd.to_datetime(digits, format=form, errors="coerce")
        if not dates.dt.year.between(1900, 2299).all():
            continue
        if order:
            return dates.dt.strftime("%Y-%m-%d").reindex(column.index, fill_value="").astype(str)
        if not dates.rank().equals(digits.astype(int).rank()):
            cure = (
                "All of the column could be dates, which sort otherwise than numbers. If they are, "
                "set date_order (data.date_order in a config): dmy, mdy or ymd. If not, number "
                "the rows from 1."
            )
            table.refuse(column, column != "", cure)
    return column


def _check_dotted_dates(table: Table, numbers: pd.Series) -> None:
    """12.23 may be December 2023. Only a zero that no number needs, as in 02.24, shows it."""
    if not numbers.str.contains(".", regex=False).all():
        return
    for form in _DOTTED_FORMATS:
        dates = pd.to_datetime(numbers, format=form, errors="coerce")
        if not dates.hasnans and not dates.rank().equals(numbers.astype(float).rank()):
            cure = "If they are dates, write them as 2024-01 or 2024-01-31"
            padded = numbers.str.match(r"0[0-9]|[0-9]{4}\.10$")
            table.refuse(numbers, padded, f"{cure}; if not, remove the spare zeros.")
            table.warn(numbers, numbers != "", f"is put in order as numbers. {cure}.")


def evident_order(table: Table, column: pd.Series) -> str:
    """Returns "dmy" or "mdy" as the dates show, or "" if none of them depends on the order."""
    parts = _date_parts(column)
    if (dated := parts[0].notna()).any() and _may_start_with_year(parts)[dated].all():
        cure = (
            "The year could come first or last. Set date_order (data.date_order in a config) to "
            "ymd, dmy or mdy."
        )
        # Years lie closer together than days of the month do.
        spans = parts.max() - parts.min()
        if spans[0] < spans[2] or parts[0].max() > 31:
            table.refuse(column, dated, cure)
        table.warn(column, dated, f"is read with its two-digit year last. {cure}")
    day_first, month_first, depends = _order_signs(parts)
    if day_first.any():
        cure = (
            "It has the month first, and other dates have the day first. Write every date in one "
            "order."
        )
        table.refuse(column, month_first & ~day_first, cure)
        return "dmy"
    if month_first.any():
        return "mdy"
    table.refuse(
        column,
        depends,
        "Either number could be the day. Set date_order (data.date_order in a config) to dmy if "
        "the day comes first, or to mdy. In a data frame, pd.to_datetime does the same.",
    )
    return ""


def order_examples(column: pd.Series) -> pd.Series:
    """Returns a few cells, from which `evident_order` concludes what it would from them all."""
    parts = _date_parts(column)
    signs = pd.concat(
        [*_order_signs(parts), _may_start_with_year(parts)], axis=1, ignore_index=True
    )
    kept = ~signs.duplicated() | ~parts[0].duplicated() | ~parts[2].duplicated()
    return _spelt_out(column)[kept]


def _date_parts(column: pd.Series) -> pd.DataFrame:
    """The three numbers of each date that does not start with a four-digit year."""
    parts = _spelt_out(column).str.extract(f"^{_YEAR_LAST.pattern}")
    return parts.astype(float)


def _may_start_with_year(parts: pd.DataFrame) -> pd.Series:
    return parts[1].between(1, 12) & parts[2].between(1, 31)


def _order_signs(parts: pd.DataFrame) -> tuple[pd.Series, pd.Series, pd.Series]:
    return parts[0] > 12, parts[1] > 12, parts[0].notna() & (parts[0] != parts[1])


def moment_of(text: str, order: str, last_year: int = 2068) -> datetime.datetime | None:
    """Returns the time that a text gives, if any. No two-digit year is after `last_year`."""
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    reader = _reader(last_year)
    try:
        if numeric := _YEAR_LAST.match(text):
            parts = dict(zip(order or "mdy", map(int, numeric.groups()), strict=True))
            day = datetime.date(reader.info.convertyear(parts["y"]), parts["m"], parts["d"])
            return moment_of(f"{day}{text[numeric.end() :]}", "", last_year)
        if len(text) > 60 or not _YEAR_FIRST_OR_NAMED.search(text):
            return None
        text = _SAS_COLON.sub(r"\1 ", text)
        moment, again = (reader.parse(text, x, yearfirst=order == "ymd") for x in _DEFAULTS)
        moment.utcoffset()  # dateutil takes any digits after a hyphen for a zone.
    except (ValueError, OverflowError):
        return None
    return moment if moment == again else None  # dateutil fills in a missing year or month.


@functools.cache
def _reader(last_year: int) -> Any:
    """dateutil would place a two-digit year by today's date."""

    class Century(parser.parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return year if year > 99 or century_specified else last_year - (last_year - year) % 100

    return parser.parser(Century())
