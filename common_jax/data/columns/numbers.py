"""A column of numbers, with its unit. Any word among them is a level of its own."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from common_jax.data.columns.column import (
    FEWEST_REPEATS,
    MOST_CATEGORIES,
    Column,
    Distinct,
    Value,
)
from common_jax.data.columns.dates import as_day_number
from common_jax.data.columns.notation import STRAYS, Quantity, decimal_mark, quantity, unit_named
from common_jax.data.reading.quoting import are_shared
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.times import spreadsheet_day
from common_jax.data.reading.units import is_listed_unit, is_unit, plain_unit
from common_jax.keys import keys_of

# Squares of larger numbers overflow.
LARGEST = 1e150

_MOST_CODED = 12
_MISSING_CODES = (-9999, -999, -99, -9, -1, 99, 99.9, 999, 999.9, 9999, 99999)
# 1980 in a spreadsheet. As a count of SAS's or Stata's, from 1960, it would lie in the future.
_RECENT_DAY_NUMBER = 29_221
_TIMES = {"year", "month", "week", "day", "hour", "min"}
# Beside these units, a capital H or L is one too. Elsewhere it flags a high or a low result.
_RELATIVES = {"h": ("h", "hr", "hour", "min", "minute", "d", "day"), "l": ("l", "ml", "dl", "cc")}
_CODE_WORDS = {"id", "code", "codes", "icd", "drg", "zip", "zipcode", "postcode"}
_QUANTITY_WORDS = {
    *("n", "num", "number", "count", "total", "mean", "median", "avg", "per", "by", "of", "to"),
    *("since", "at", "age", "days", "los", "cost", "income", "distance", "weight", "score"),
}
_PLACES = {"ward", "bed", "bay", "room", "unit", "site", "clinic", "hospital", "centre", "center"}
_LETTERED_CODE = re.compile(r"[A-Z]\d{2,}(?:\.\d+)?")
# Among a few values, 2C is a stage. So are 2c and 2+, if there is a plain 2 to tell them from.
_STAGE, _GRADE = re.compile(r"\d[A-GI-KM-Z]"), re.compile(r"\d[a-z+]")
_ONE_UNIT = (
    "Units are never converted, so give them all in one. If these are no units, set the kind to "
    "category"
)
_PADDED_CODE = re.compile(r"0\d{2,}(?:\.\d+)?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Column):
    """Units are never converted: a number in another one is refused.

    Attributes:
        unit_keys: the hash of its unit, by which a model may know that without its name. It is
            text, since JSON's readers may round a number of 64 bits.
        unit: the unit's name, if it is a usual one or many records wrote it. Other words after a
            number may be one patient's own.
        unnamed: most of its few numbers had such a word, so any unknown one counts as its unit.
        coded: its values may stand for categories, so each has a level besides its number.
        bare_only: a time with a unit is a level, as "6 months" is among ages that have none.
        missing_codes: numbers such as 999 and -1 that lay apart from the rest. Each is a level.
        day_numbers: its values could be a spreadsheet's days, so a date is read as one.
    """

    kind, has_numbers = "number", True

    unit_keys: Sequence[str] = ()
    unit: str = ""
    unnamed: bool = False
    coded: bool = False
    bare_only: bool = False
    missing_codes: Sequence[float] = ()
    day_numbers: bool = False

    @classmethod
    def claims(cls, distinct: Distinct) -> Bool[np.ndarray, "texts"]:
        """Marks the numbers; none if what follows them describes, as with doses and wards."""
        numbers = _Numbers.of(distinct)
        units, total = numbers.units.most_common(), numbers.counts.sum()
        remarks = np.array([each.remark for each in numbers.found], object)
        prose = len(set(remarks) - {""}) > 1 and numbers.counts[remarks != ""].sum() > total / 4
        described = len(units) > 1 and (
            distinct.are_few
            or sum(count for _, count in units[2:]) > total / 4
            or (units[1][1] > total / 5 and not all(is_unit(unit) for unit, _ in units[:2]))
        )
        # Where no cell has an exact number, <20 and 80+ are the outer ones of a few bands.
        pairs = zip(itertools.compress(distinct.texts, numbers.marks), numbers.found, strict=True)
        banded = distinct.are_few and all(each.bound or text[-1] == "+" for text, each in pairs)
        return numbers.marks & (not (described or prose or banded))

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        distinct = Distinct.of(cells := table.column(name))
        (marks, found, counts, units), decimal = _Numbers.of(distinct), decimal_mark(table, name)
        values = np.array([each.number(decimal) for each in found])
        unit, writers = units.most_common(1)[0] if units else ("", 0)
        written = np.array([bool(unit) and plain_unit(each.unit) == unit for each in found], bool)

        def cells_with(chosen: Bool[np.ndarray, "numbers"]) -> pd.Series:
            return pd.Series(np.isin(distinct.codes, np.flatnonzero(marks)[chosen]))

        cure = "That is too large to be measured. If it marks a missing value, empty the cell."
        table.refuse(cells, cells_with(abs(values) > LARGEST), cure)
        other_size = _differ_in_size(values[written], values[~written])
        are_times = bool(units) and set(units) <= _TIMES and units.total() < counts.sum() / 2
        if bare_only := are_times and (other_size or len(units) > 1):
            unit, written = "", written & False
        elif other_size and len(units) == 1:
            exact = written & [not each.bound for each in found]
            if (~written).sum() > _MOST_CODED and _lie_apart(values[exact], values[~written]):
                cure = (
                    f"It is in {unit_named(unit)}, and the column's bare numbers are of quite "
                    "another size. Convert these cells, or write the unit in all."
                )
                table.refuse(cells, cells_with(exact), cure)
            remark = (
                "has a unit, which is taken to hold for the column's bare numbers too, though "
                "those are of another size. If it does not, convert these cells."
            )
            table.warn(cells, cells_with(written), remark)
        unnamed = False
        if unit and not (is_listed_unit(unit) or are_shared(writers, counts.sum())):
            others = np.array([plain_unit(each.unit) in units for each in found]) & ~written
            cure = f"Other numbers of the column have another unit. {_ONE_UNIT}."
            table.refuse(cells, cells_with(others), cure)
            unit, unnamed = "", bool(writers > counts.sum() / 2)
        sizes = len(np.unique(values))
        may_be_codes = sizes * FEWEST_REPEATS <= counts.sum() and _CODE_WORDS & set(_words_of(name))
        coded = bool((values == values.round()).all() and (sizes <= _MOST_CODED or may_be_codes))
        return cls(
            decimal=decimal,
            unit_keys=[_key(unit)] if unit else [],
            unit=unit,
            unnamed=unnamed,
            coded=coded,
            bare_only=bool(bare_only),
            missing_codes=[] if coded else _missing_codes(values),
            day_numbers=are_day_numbers(distinct),
        )

    @property
    def are_levels(self) -> bool:
        return self.coded

    @property
    def unit_name(self) -> str:  # type: ignore[override]
        return self.unit

    def value(self, text: str) -> Value:
        if (found := quantity(text)) is None:
            return as_day_number(text) if self.day_numbers else super().value(text)
        if (number := found.number(self.decimal)) in self.missing_codes and not found.bound:
            return Value(level=repr(number))
        unit, doubt = found.unit, "has a remark, which is not read" if found.remark else ""
        if found.flagged and not any(map(self._has_unit, _RELATIVES[found.after.strip("([])")])):
            unit = found.before
        if unit and plain_unit(unit) and not self._has_unit(unit):
            is_label = found.label and (" " in text or not self.unit_keys)  # As "see note 2" is.
            if is_label or (self.bare_only and plain_unit(unit) in _TIMES):
                return super().value(text)
            if self.unit_keys:
                trained = f"is in {self.unit!r}" if self.unit else "has another unit"
                refusal = (
                    f"is in {unit_named(unit)}, but the column that the model learns from "
                    f"{trained}. {_ONE_UNIT}"
                )
                return super().value(text)._replace(refusal=refusal)
            doubt = f"is in {unit_named(unit)}, taken for the unit that training did not write"
        return Value(number, found.bound or (repr(number) if self.coded else ""), doubt)

    def _has_unit(self, unit: str) -> bool:
        plain = plain_unit(unit)
        if self.unnamed:
            return not is_listed_unit(plain)
        return plain == self.unit or any(_key(each) in self.unit_keys for each in (unit, plain))


class _Numbers(NamedTuple):
    """The texts of a column that are numbers.

    Attributes:
        marks: of those texts, among all.
        counts: the cells that hold each.
        units: the cells that write each unit.
    """

    marks: Bool[np.ndarray, "texts"]
    found: list[Quantity]
    counts: Int[np.ndarray, "numbers"]
    units: collections.Counter[str]

    @classmethod
    def of(cls, distinct: Distinct) -> Self:
        found = [quantity(text) for text in distinct.texts]
        units, labels, flags = (collections.Counter[str]() for _ in range(3))
        for each, count in zip(found, distinct.counts.tolist(), strict=True):
            if each:
                tally = labels if each.label else flags if each.flagged else units
                tally[plain_unit(each.unit)] += count
        total = units.total() + labels.total() + flags.total()
        for word, count in list(units.items()):
            if not word or (count <= STRAYS * total and not is_unit(word)):
                del units[word]
        # A word before most numbers is their unit, as in pH 7.35, unless they are a few grades.
        word, count = labels.most_common(1)[0] if labels else ("", 0)
        grades = len(found) <= MOST_CATEGORIES and all(x.digits.isdecimal() for x in found if x)
        if count > total / 2 and not grades:
            units[word] = count
        for letter, relatives in _RELATIVES.items():
            count = flags[unit := plain_unit(letter)]
            if count > 0.9 * total or (count and set(map(plain_unit, relatives)) & set(units)):
                units[unit] += count
        kept = [x if x and (not x.label or plain_unit(x.unit) in units) else None for x in found]
        marks = np.array([each is not None for each in kept], bool)
        return cls(marks, list(filter(None, kept)), distinct.counts[marks], units)


def are_codes(name: str, distinct: Distinct) -> bool:
    """Whether a column's numbers name things, as 038, V57 and T4b do, and measure nothing."""
    counts, texts, few = distinct.counts, distinct.texts, distinct.are_few
    found = [quantity(text) for text in texts]
    if counts[[each is not None for each in found]].sum() < 0.6 * counts.sum():
        return False
    units = _Numbers.of(distinct).units

    def is_label(text: str, each: Quantity) -> bool:
        if few and (_STAGE.fullmatch(text) or (_GRADE.fullmatch(text) and text[0] in texts)):
            return True
        joined = each.label and " " not in text and (each.before or each.after not in units)
        return bool(joined) or each.before in _PLACES

    labels = [bool(x and is_label(text, x)) for text, x in zip(texts, found, strict=True)]
    if counts[labels].sum() >= 0.1 * counts.sum():
        return True
    if sum(bool(_LETTERED_CODE.fullmatch(text)) for text in texts) >= 3:
        return True

    written, words = list(filter(None, found)), _words_of(name) or [""]
    if any(each.unit for each in written if not each.label) or _QUANTITY_WORDS & set(words):
        return False
    sizes = [abs(each.number(".")) for each in written]
    padded = sum(bool(_PADDED_CODE.fullmatch(text)) for text in texts)
    # Codes are all padded to a width, and spread over it. A measurement keeps to one size.
    if padded >= 3 and not any(re.match(r"\d\d?(?!\d)", each.digits) for each in written):
        return padded == len(written) or max(sizes) > 10 * min(sizes)
    are_whole = all(size.is_integer() for size in sizes)
    return words[-1] in _CODE_WORDS and (are_whole or 2 * len(sizes) < counts.sum())


def are_day_numbers(distinct: Distinct) -> bool:
    """Whether a column's numbers could all be dates that a spreadsheet has saved as its days."""
    days = [spreadsheet_day(text) for text in distinct.texts if any(map(str.isdigit, text))]
    return all(days) and max(filter(None, days), default=0) >= _RECENT_DAY_NUMBER


def is_named_as_date(name: str) -> bool:
    words = set(_words_of(name))
    is_dated = any(re.fullmatch("dob|(?:admit|birth)?date(?:time)?", word) for word in words)
    return is_dated and not words & (_QUANTITY_WORDS - {"of", "at"})


def _missing_codes(values: Float[np.ndarray, "numbers"]) -> list[float]:
    """The codes that are the only negative numbers, or thrice the size of any measurement."""
    rest = np.setdiff1d(values, _MISSING_CODES)
    if len(rest) < _MOST_CODED:
        return []
    found = (float(code) for code in _MISSING_CODES if code in values)
    return [code for code in found if code < 0 <= rest[0] or abs(code) >= 3 * abs(rest).max() > 3]


def _lie_apart(some: Float[np.ndarray, "some"], others: Float[np.ndarray, "others"]) -> bool:
    a, b = (abs(each[each != 0]) for each in (some, others))
    return bool(len(a) and len(b) and (a.min() >= 3 * b.max() or b.min() >= 3 * a.max()))


def _differ_in_size(some: Float[np.ndarray, "some"], others: Float[np.ndarray, "others"]) -> bool:
    sizes = [np.median(abs(each[each != 0])) for each in (some, others) if each.any()]
    return len(sizes) == 2 and bool(max(sizes) >= 3 * min(sizes))


def _key(unit: str) -> str:
    return str(keys_of("unit", [unit])[0])


def _words_of(name: str) -> list[str]:
    """Those of icd9_code or wardId, in lower case and without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
