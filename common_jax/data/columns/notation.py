"""How numbers are written: the parts of one cell, and the decimal mark of a whole column."""

import collections
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from common_jax.data.columns.column import Distinct
from common_jax.data.reading.cells import NumberText, component_text
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

MARKS = {"point": ".", "comma": ","}
# Cells of up to this share of a column's numbers may be slips of the hand, and decide nothing.
STRAYS = 0.02

_WRITTEN_WITH = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?"),
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THREE_DIGITS = re.compile(r"[.,]\d{3}(?!\d)")
_QUANTITY = re.compile(
    r"(?P<before>[^\d<>+\-.,(\[]{0,24}?)(?P<bound>[<>]=?)?\s*"
    r"(?P<digits>[+-]?[.,]?\d+(?:[.,']\d+| \d{3}(?!\d))*)"
    r"(?:(?:e|\s*[x*·]\s*10(?:\^|\*\*?|e))(?P<power>[+-]?\d+))?"
    r"(?P<after>\D.{0,31}|)",
    re.ASCII,
)
_POWER_OF_TEN = re.compile("(?<=10)[⁻⁰¹²³⁴-⁹]+")
_SIGNS = str.maketrans({"\u2212": "-", "\xd7": "x", "\u2019": "'", "≈": "~"})
_BOUNDS = re.compile(r"^(?:(less than|below|under)|more than|greater than|above|over)\b")
# The power of ten in a count of cells belongs to its unit, so that 250 x10^9/L is 250.
_COUNT_UNIT = re.compile(
    r"(?:[x*]\s*10[\^*e]?|(?<=[\s(])10[\^*e])(3|6|9|12)\s*/\s*(l|[uμ]l|mcl|mm3)\b"
)
# A laboratory's flags and a writer's remarks, which are no part of a unit.
_REMARKS = re.compile(
    r"^[*!†↑↓~]+|(?:[*!†↑↓]+|(?<=\d)\+)(?![*\s]*\d)"
    r"|\(?(?<![a-z/])(?:hh|ll|high|low|crit(?:ical)?|(?:ab)?normal|ha?emoly[sz]ed"
    r"|approx(?:imately)?|about|ca|est(?:imated)?|old|ago)\b\.?\)?|(?<=\d) +[(\[]?a[)\]]?$"
    r"|(?<=[^\d\s/])(?<!per)\s+[(\[]?[hl][)\]]?$"
)
_HIGH_OR_LOW = re.compile(r"\d[\s(\[*]*[HL]\W*$")
_DIGITS_OF_UNITS = re.compile(r"(?<=[a-z]/)[\d.]+|(?<=per )\d+|(?<=[mho])[23]")
_SCORE = re.compile(r"\s*(?:/|out of)\s*(5|10|15|30|100)")
# A letter straight after a whole number makes a label, such as 2B, unless it is one of these.
_LETTER_UNITS = "cdfghklmsuy"

_BEFORE, _AFTER = "(?:[<>≤≥]=? ?)?[+-]?", "(?:[eE][+-]?[0-9]+| ?%)?"
_GROUP = "[. '\u2009\u202f][0-9]{3}"
_DECIMAL_COMMA = re.compile(f"{_BEFORE}(?:[0-9]*|[0-9]{{1,3}}(?:{_GROUP})+),[0-9]+{_AFTER}")
_THOUSANDS = re.compile(f"{_BEFORE}[1-9][0-9]{{0,2}}(?:{_GROUP})+(?: ?%)?")


class Quantity(NamedTuple):
    """A cell that holds one number, such as "38.5 C", "<0.01", "$1,200" or "1:160".

    Attributes:
        digits: as they are written, with their sign and marks.
        marks: the decimal marks that the digits could be written with.
        power: of ten, by which they are multiplied.
        bound: a sign such as "<", or "".
        before, after: the unit's parts on either side, without spaces, case or a plural's s.
        flagged: `after` is a capital H or L, which may be a unit or a laboratory's flag.
        label: it is written as stages, wards and codes are: T3, grade 2 or 4B.
    """

    digits: str
    marks: str = "."
    power: str = ""
    bound: str = ""
    before: str = ""
    after: str = ""
    flagged: bool = False
    label: bool = False

    @property
    def unit(self) -> str:
        return f"{self.before} {self.after}".strip()

    @property
    def ambiguous(self) -> bool:
        """Whether the decimal mark changes it, as with 1,200 and 7.351."""
        return len(self.marks) > 1 and bool(_EITHER.fullmatch(self.digits))

    def number(self, decimal: str) -> float:
        """Its value, in a column with these decimal marks."""
        fitting = [mark for mark in decimal if mark in self.marks]
        mark = max(fitting or self.marks, key=self.digits.count)
        plain = re.sub(rf"[^\d+\-{mark}]", "", self.digits).replace(",", ".")
        return float(f"{plain}e{self.power or 0}") + 0.0


def quantity(text: str) -> Quantity | None:
    """The parts of a cell that is one number; None for any other."""
    if isinstance(text, NumberText) and text[-1:].isdigit() and text.lstrip("-")[0].isdigit():
        return Quantity(text)
    if len(text) > 400 or not any(map(str.isdigit, text)):
        return None
    plain = unicodedata.normalize("NFKC", _POWER_OF_TEN.sub(r"^\g<0>", text))
    plain = plain.casefold().translate(_SIGNS).strip()
    plain = _BOUNDS.sub(lambda words: "<" if words[1] else ">", plain)
    unit = ""
    if count := _COUNT_UNIT.search(plain):
        # A microlitre is a cubic millimetre, and a millionth of a litre.
        unit = f"x10^{int(count[1]) + 6 * (count[2] != 'l')}/l"
        plain = plain.replace(count[0], "").replace("()", "")
    plain = re.sub(r"^10\^", "1e", _REMARKS.sub("", plain).strip())
    if titre := re.fullmatch(r"([<>≤≥]?=?)\s*1\s*:\s*([1-9]\d*)", plain):
        plain, unit = "".join(titre.groups()), "titre"
    # These are folded here, and not with the other signs, since a bound is a level's name.
    sign = next((each for each in "≤≥" if each in plain), "")
    match = _QUANTITY.fullmatch(plain.replace("≤", "<").replace("≥", ">"))
    if match is None:
        return None
    digits, after = match["digits"], match["after"]
    marks = "".join(mark for mark, form in _WRITTEN_WITH.items() if form.fullmatch(digits))
    if (score := _SCORE.fullmatch(after)) and digits.isdecimal() and int(digits) <= int(score[1]):
        after = f"/{score[1]}"
    elif not marks or re.search(r"\d|^\s*[-:,]", _DIGITS_OF_UNITS.sub("", after)):
        return None
    lettered = digits.isdecimal() and re.fullmatch("[a-z]", after) and after not in _LETTER_UNITS
    before, after = ("".join(side.split()).rstrip(".") for side in (match["before"], after))
    flagged = after.strip("([])") in ("h", "l") and bool(_HIGH_OR_LOW.search(text))
    return Quantity(
        digits=digits,
        marks=marks,
        power=match["power"] or "",
        bound=sign or match["bound"] or "",
        before=before,
        after=unit or (after.removesuffix("s") if len(after) > 2 else after),
        flagged=flagged,
        label=bool(lettered) or any(map(str.isalpha, before)),
    )


class MarkCounts(NamedTuple):
    """What a column's cells show of its decimal mark. Stored numbers show nothing.

    Attributes:
        showing: for each mark, the cells that can only have that one, as 7.4 and 36,5.
        ambiguous: marks the texts that could have either.
        strays: up to so many cells decide nothing.
    """

    showing: collections.Counter[str]
    ambiguous: list[bool]
    strays: float

    @classmethod
    def of(cls, distinct: Distinct, found: list[Quantity | None]) -> "MarkCounts":
        showing, numbers = collections.Counter[str](), 0
        for text, each, count in zip(distinct.texts, found, distinct.counts.tolist(), strict=True):
            numbers += count * (each is not None)
            if each and len(each.marks) == 1 and not isinstance(text, NumberText):
                showing[each.marks] += count
        return cls(showing, [bool(each and each.ambiguous) for each in found], STRAYS * numbers)


def decimal_mark(table: Table, name: str) -> str:
    """The decimal mark of a column, by all its cells and `data.decimal`.

    A column may have both, as ".,", unless that leaves some number in doubt.
    """
    if (option := table.options.decimal) not in (None, *MARKS):
        raise InputError(f"data.decimal is {option!r}. Write comma or point.")
    if option == "point":
        return "."
    cells = table.column(name)
    distinct = Distinct.of(cells)
    found = [quantity(text) for text in distinct.texts]
    showing, ambiguous, strays = MarkCounts.of(distinct, found)
    if not any(ambiguous):
        return "".join(mark for mark in ".," if showing[mark]) or MARKS[option or "point"]

    def written_with(mark: str) -> list[bool]:
        typed = (isinstance(text, NumberText) for text in distinct.texts)
        return [not t and bool(x and x.marks == mark) for t, x in zip(typed, found, strict=True)]

    doubtful = [each for each in found if each and each.ambiguous]
    clear = np.abs([each.number(".") for each in found if each and not each.ambiguous])
    reaches_hundreds = bool((clear >= 100).any())
    shown = [mark for mark in ".," if showing[mark] > strays]
    if len(shown) > 1 or (shown and not option and _contradicts(shown[0], doubtful, clear)):
        example = distinct.texts[written_with(shown[-1]).index(True)]
        cure = (
            f"The column also has {example!r}, so this mark could be for decimals or thousands. "
            "Use one decimal mark in it."
        )
        table.refuse(cells, distinct.cells_with(ambiguous), cure)

    pointed = all("." in each.digits for each in doubtful)
    if shown:
        mark = shown[0]
    else:  # Numbers that all have three decimals would not stand beside whole hundreds.
        mark = "," if option or (pointed and reaches_hundreds and not showing["."]) else "."
    if not shown and (mark == "," if pointed else mark == "." and not reaches_hundreds):
        remark = (
            f"holds values such as {distinct.texts[ambiguous.index(True)]!r}, whose "
            f"{'point' if pointed else 'comma'} is read as marking thousands. If it marks "
            f"decimals, set data.decimal={'point' if pointed else 'comma'}, or store the column "
            "as numbers."
        )
        table.warn(cells, distinct.cells_with(ambiguous), remark, "thousands")
    if any(slips := written_with("," if mark == "." else ".")):
        remark = (
            f"is {distinct.texts[slips.index(True)]!r}, with another decimal mark than the rest "
            "of the column. Check that it is no slip."
        )
        table.warn(cells, distinct.cells_with(slips), remark, "stray mark")
    return mark


def refuse_other_mark(table: Table, name: str, decimal: str) -> None:
    """7,351 is not thousands in a file that goes on with 7,4, whatever training's mark was."""
    distinct = Distinct.of(cells := table.column(name))
    if len(decimal) > 1 or not any(map(_THREE_DIGITS.search, distinct.texts)):
        return
    showing, ambiguous, strays = MarkCounts.of(distinct, [quantity(x) for x in distinct.texts])
    other, option = (",", "comma") if decimal == "." else (".", "point")
    if showing[other] > max(1, strays, showing[decimal]):
        cure = (
            f"Other cells of the column have a decimal {option}, and training's did not, so this "
            f"could be decimals or thousands. Store it as numbers, or give --decimal={option}."
        )
        table.refuse(cells, distinct.cells_with(ambiguous), cure)


def unambiguous(text: str, decimal: str) -> str:
    """A text with this decimal mark, written so that no column can read it otherwise."""
    if not ((found := quantity(text)) and found.ambiguous):
        return text
    is_fraction, whole = found.digits[-4] in decimal, re.sub("[.,]", "", found.digits)
    return text.replace(found.digits, f"{found.digits}0" if is_fraction else whole)


def with_points(cells: pd.Series, decimal: str) -> pd.Series:
    """The cells with 1250.5 for 1.250,5, as `data.decimal=comma` asks, given the column's mark."""

    def respelt(text: str) -> str:
        if isinstance(text, NumberText):
            return text
        grouped = _THOUSANDS.fullmatch(text) and ("." not in decimal or not _is_ambiguous(text))
        if not (grouped or _DECIMAL_COMMA.fullmatch(text)):
            return text
        return NumberText(component_text(re.sub("[. '\u2009\u202f]", "", text).replace(",", ".")))

    texts, codes = Distinct.of(cells)
    found = np.array([respelt(text) for text in texts], object)
    return pd.Series(found[codes], cells.index, object, cells.name)


def pointed_column(table: Table, name: str) -> pd.Series:
    """A column as `data.decimal=comma` rewrites it; without that option, as it is."""
    cells = table.typed_column(name)
    if table.options.decimal in (None, "point"):
        return cells
    return with_points(cells, decimal_mark(table.of(cells), name))


def _is_ambiguous(text: str) -> bool:
    return bool((found := quantity(text)) and found.ambiguous)


def _contradicts(mark: str, doubtful: list[Quantity], clear: np.ndarray) -> bool:
    """Whether `mark` puts the ambiguous numbers far from the others, and the other mark near."""
    usual = np.log10(np.median(clear) or 1.0)
    gaps = {
        each: abs(np.log10(np.median([abs(x.number(each)) for x in doubtful])) - usual)
        for each in ".,"
    }
    return bool(gaps.pop(mark) > 2.5 and gaps.popitem()[1] < 0.5)
