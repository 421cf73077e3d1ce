"""A column of numbers, with its unit. Any word among them is a level of its own."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool

from common_jax.data.columns.column import (
    FEWEST_REPEATS,
    MOST_CATEGORIES,
    Column,
    Distinct,
    Value,
)
from common_jax.data.columns.notation import Quantity, decimal_mark, quantity
from common_jax.data.reading.table_file import Table
from common_jax.keys import keys_of

# Squares of larger numbers overflow.
LARGEST = 1e150

_MOST_CODED = 12
_SYNONYMS = {
    "percent": "%",
    **dict.fromkeys(("bpm", "beats/min", "breaths/min"), "/min"),
    **dict.fromkeys(("k/ul", "/nl"), "x10^9/l"),
    **dict.fromkeys(("y", "yr"), "year"),
    **dict.fromkeys(("h", "hr"), "hour"),
    **{"d": "day", "minute": "min", "celsiu": "c", "fahrenheit": "f", "cc": "ml"},
}
# Beside these units, a capital H or L is one too. Elsewhere it flags a high or a low result.
_RELATIVES = {"h": ("h", "hr", "hour", "min", "minute", "d", "day"), "l": ("l", "ml", "dl", "cc")}
_CODE_WORDS = ("id", "code", "codes", "icd", "drg", "zip")
_QUANTITY_WORDS = ("n", "num", "count", "total", "mean", "median", "avg", "per", "by", "of")
_LETTERED_CODE = re.compile(r"[A-Z]\d{2,}(?:\.\d+)?")
_STAGE = re.compile(r"\d[A-GI-KM-Z]")
_PADDED_CODE = re.compile(r"0\d{2,}(?:\.\d+)?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Column):
    """Units are never converted: a number in another one is refused.

    Attributes:
        unit_keys: the hashes of the spellings of its unit. They are text, since JSON's readers
            may round a number of 64 bits.
        unit: the unit's name, unless only one cell wrote it, which may be one patient's own words.
        coded: its values may stand for categories, so each has a level besides its number.
    """

    kind, has_numbers = "number", True

    unit_keys: Sequence[str] = ()
    unit: str = ""
    coded: bool = False

    @classmethod
    def claims(cls, distinct: Distinct) -> Bool[np.ndarray, "texts"]:
        """Marks the texts that are numbers; none where the units show descriptions, as of doses."""
        found = [quantity(text) for text in distinct.texts]
        marks, units = _numbers_and_units(distinct, found)
        others = sum(count for _, count in units.most_common()[2:])
        described = len(units) > 1 and (distinct.are_few or others > units.total() / 4)
        return marks & (not described)

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        distinct = Distinct.of(table.column(name))
        found = [quantity(text) for text in distinct.texts]
        marks, units = _numbers_and_units(distinct, found)
        numbers = [each for each, is_number in zip(found, marks, strict=True) if each and is_number]
        unit, writers = units.most_common(1)[0] if units else ("", 0)
        spellings = {each.unit for each in numbers if unit and _plain_unit(each.unit) == unit}
        decimal = decimal_mark(table, name)
        values = np.unique([each.number(decimal) for each in numbers])
        repeat = len(values) * FEWEST_REPEATS <= int(distinct.counts[marks].sum())
        may_be_codes = repeat and bool(set(_words_of(name)) & set(_CODE_WORDS))
        self = cls(
            decimal=decimal,
            unit_keys=sorted(map(_key, spellings)),
            unit=unit if writers > 1 else "",
            coded=bool((values == values.round()).all())
            and (len(values) <= _MOST_CODED or may_be_codes),
        )
        self._check(table, name, distinct, found)
        return self

    @property
    def are_levels(self) -> bool:
        return self.coded

    @property
    def unit_name(self) -> str:
        return self.unit

    def value(self, text: str) -> Value:
        found = quantity(text)
        if found is None or not np.isfinite(number := found.number(self.decimal)):
            return super().value(text)
        unit, doubt = found.unit, ""
        if found.flagged and not any(map(self._has_unit, _RELATIVES[found.after.strip("([])")])):
            unit = found.before
        if unit and not self._has_unit(unit):
            if found.label and (" " in text or not self.unit_keys):  # As in "see note 2".
                return super().value(text)
            if self.unit_keys:
                trained = f"is in {self.unit!r}" if self.unit else "has another unit"
                refusal = (
                    f"is in {unit!r}, but the column that the model learns from {trained}. Units "
                    "are never converted, so give them all in one. If these are no units, set the "
                    "kind to category"
                )
                return super().value(text)._replace(refusal=refusal)
            doubt = f"is in {unit!r}, which is taken for the unit that training did not write"
        return Value(number, found.bound or (repr(number) if self.coded else ""), doubt)

    def _has_unit(self, unit: str) -> bool:
        return bool(unit) and (_plain_unit(unit) == self.unit or _key(unit) in self.unit_keys)

    def _check(
        self, table: Table, name: str, distinct: Distinct, found: list[Quantity | None]
    ) -> None:
        cells = table.column(name)
        sizes = np.abs(self.read(cells).numbers)
        cure = "That is too large to be measured. If it marks a missing value, empty the cell."
        table.refuse(cells, distinct.cells_with(sizes > LARGEST), cure)
        written = np.array([bool(each and self._has_unit(each.unit)) for each in found], bool)
        bare, with_unit = (sizes[(written == side) & (sizes > 0)] for side in (False, True))
        if len(bare) and len(with_unit):
            ratio = np.median(bare) / np.median(with_unit)
            remark = (
                "has a unit, which is taken to hold for the column's bare numbers too, though "
                "those are of another size. If it does not, convert these cells."
            )
            table.warn(cells, distinct.cells_with(written & (not 1 / 3 < ratio < 3)), remark)


def are_codes(name: str, distinct: Distinct) -> bool:
    """Whether a column's numbers name things, as 038, V57 and T4b do, and measure nothing."""
    counts, texts = distinct.counts, distinct.texts
    found = [quantity(text) for text in texts]
    numbers = np.array([each is not None for each in found], bool)
    if counts[numbers].sum() < 0.6 * counts.sum():
        return False
    labels = [bool(x and x.label and " " not in t) for x, t in zip(found, texts, strict=True)]
    if distinct.are_few and any(text.isdecimal() for text in texts):  # 2C beside 2 is a stage.
        labels = [x or bool(_STAGE.fullmatch(t)) for x, t in zip(labels, texts, strict=True)]
    if counts[labels].sum() >= 0.1 * counts.sum():
        return True
    if sum(bool(_LETTERED_CODE.fullmatch(text)) for text in texts) >= 3:
        return True

    written = [each for each in found if each]
    if any(each.unit for each in written if not each.label):
        return False
    sizes = [abs(each.number(".")) for each in written]
    padded = sum(bool(_PADDED_CODE.fullmatch(text)) for text in texts)
    # Codes are all padded to a width, and spread over it. A measurement keeps to one size.
    if padded >= 3 and not any(re.match(r"\d\d?(?!\d)", each.digits) for each in written):
        return padded == len(written) or max(sizes) > 10 * min(sizes)
    # In a name such as drg_weight or n_icd_codes, another word says what is measured.
    words = _words_of(name) or [""]
    named = words[-1] in _CODE_WORDS and not set(words) & set(_QUANTITY_WORDS)
    return named and (all(size.is_integer() for size in sizes) or 2 * len(sizes) < counts.sum())


def _numbers_and_units(
    distinct: Distinct, found: list[Quantity | None]
) -> tuple[Bool[np.ndarray, "texts"], collections.Counter[str]]:
    """Marks the numbers, and counts the cells that write each unit."""
    units, prefixed, flags = (collections.Counter[str]() for _ in range(3))
    for each, count in zip(found, distinct.counts.tolist(), strict=True):
        if each:
            tally = prefixed if each.label else flags if each.flagged else units
            tally[_plain_unit(each.unit)] += count
    total = units.total() + prefixed.total() + flags.total()
    del units[""]
    # A word before most numbers is their unit, as in pH 7.35, unless they are a few grades.
    prefix, count = prefixed.most_common(1)[0] if prefixed else ("", 0)
    grades = len(found) <= MOST_CATEGORIES and all(x.digits.isdecimal() for x in found if x)
    if count > total / 2 and not grades:
        units[prefix] = count
    for letter, relatives in _RELATIVES.items():
        count = flags[unit := _plain_unit(letter)]
        if count > total / 2 or (count and set(map(_plain_unit, relatives)) & set(units)):
            units[unit] += count
    marks = [bool(each) and (not each.label or _plain_unit(each.unit) in units) for each in found]  # type: ignore[union-attr]
    return np.array(marks, bool), units


def _plain_unit(unit: str) -> str:
    """One name for the spellings of a unit, such as µg/mL, mcg/ml and (ug per mL)."""
    plain = re.sub(r"[()\[\]°:=]|^deg(?:rees?)?(?=[cf])", "", unit)
    plain = re.sub(r"μ|mc(?=[glm])", "u", re.sub(r"per(?!cent)", "/", plain))
    return _SYNONYMS.get(plain, plain)


def _key(unit: str) -> str:
    return str(keys_of("unit", [unit])[0])


def _words_of(name: str) -> list[str]:
    """Those of icd9_code or wardId, in lower case and without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
