"""How numbers are written: the parts of one cell, and the decimal mark of a whole column."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from common_jax.data.columns.column import Cells, Distinct
from common_jax.data.reading.cells import NumberText, component_text
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.units import is_listed_unit, is_unit, plain_unit
from common_jax.errors import InputError

MARKS = {"point": ".", "comma": ","}
# Cells of up to this share of a column's numbers may be slips of the hand, and decide nothing.
STRAYS = 0.02

_WRITTEN_WITH = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?"),
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"^\D*\d+\.\d{3}\D*$")
_THREE_DIGITS = re.compile(r"[.,]\d{3}(?!\d)")
_QUANTITY = re.compile(
    r"(?P<before>[^\d<>+\-.,(\[]{0,24}?)(?P<bound>[<>]=?)?\s*"
    r"(?P<digits>[+-]?[.,]?\d+(?:[.,']\d+| \d{3}(?!\d))*)"
    r"(?:(?:e|\s*[x*·]\s*10(?:\^|\*\*?|e))(?P<power>[+-]?\d+))?"
    r"(?P<after>\D.{0,31}|)",
    re.ASCII,
)
_SIGNS = str.maketrans("\u2212\u2013\u2010\xd7\u2019≈", "---x'~", "\u200b\ufeff")
# Other ways to write a power, a bound or an age, each with its plain form.
_SPELLINGS = {
    r"^10\^(?=-?\d+(?![\d/]))": "1e",
    r"^(?:less than|below|under)\b": "<",
    r"^(?:more than|greater than|above|over)\b": ">",
    r"^(.{1,30}) (?:or|and) (?:less|fewer|below|under|younger)$": r"<=\1",
    r"^(.{1,30}) (?:or|and) (?:more|greater|above|over|older)$": r">=\1",
    r"-([a-z]+)-old$": r" \1",
}
# The power of ten in a count of cells belongs to its unit, so that 250 x10^9/L is 250.
_COUNT_UNIT = re.compile(
    r"(?:[x*]\s*10[\^*e(]{0,2}|(?<=[\s(])10[\^*e(]{1,2})(3|6|9|12)\)?\s*(?:cells\s*)?"
    r"/\s*(l|[uμ]l|mcl|mm\^?3|cumm)\b"
)
# What a laboratory writes around a result, and is no part of its unit.
_FLAGS = re.compile(
    r"""^[*!†↑↓~]+ | (?:[*!†↑↓]+ | (?<=\d)\+)(?![*\s]*\d) | (?<=[a-z%])\#$ | (?<=[a-z])\(s\)
    | [(\[] [a-z :.]* (?:[<>] | [\d.,]+\s*-) \s*[\d.,]+ [^()]* [)\]]$  # a reference range
    | \(?(?<![a-z/]) (?:hh|ll|high|low|crit(?:ical)?|(?:ab)?normal|ha?emoly[sz]ed
        |approx(?:imately)?|about|ca|est(?:imated)?|old|ago) \b\.?\)?
    | (?<=\d)\ +[(\[]?a[)\]]?$
    | (?<=[^\d\s/])(?<!per) (?:,?\s+[(\[]? | [(\[]) [hlan][)\]]?$  # a letter after the unit
    """,
    re.VERBOSE,
)
# A writer's own words, as in "8 (venous)", "8, repeated" and "95% on air".
_REMARK = re.compile(
    r"(?:[(\[](?P<bracketed>[^()\[\]]+)[)\]]|(?:[,;]| -) [a-z].{0,40}"
    r"| (?:on|at|by|via|with|after|repeat|fasting|[a-z]{3,}ed)\b.{0,40})$"
)
_HIGH_OR_LOW = re.compile(r"\d[\s(\[*]*[HL]\W*$")
_DIGITS_OF_UNITS = re.compile(r"(?<=[a-z]/)[\d.]+|per \d+|(?<=[mho])\^?[23]|[a-z]-1|log10")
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
        remark: a writer's words after it, which are not read.
    """

    digits: str
    marks: str = "."
    power: str = ""
    bound: str = ""
    before: str = ""
    after: str = ""
    flagged: bool = False
    label: bool = False
    remark: str = ""

    @property
    def unit(self) -> str:
        return f"{self.before} {self.after}".strip()

    @property
    def ambiguous(self) -> bool:
        """Whether the decimal mark changes it, as with 1,200 and 7.351."""
        return len(self.marks) > 1 and bool(_EITHER.fullmatch(self.digits))

    def number(self, decimal: str) -> float:
        """Its value, in a column with these decimal marks."""
        if isinstance(self.digits, NumberText):
            return float(self.digits) + 0.0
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
    plain, unit, remark = _plain(text), "", ""
    if count := _COUNT_UNIT.search(plain):
        # A microlitre is a cubic millimetre, and a millionth of a litre.
        unit = f"x10^{int(count[1]) + 6 * (count[2] != 'l')}/l"
        plain = plain.replace(count[0], "").replace("()", "")
    plain = _FLAGS.sub("", plain).strip().removesuffix(" -")
    if (words := _REMARK.search(plain)) and not is_unit(plain_unit(words["bracketed"] or "")):
        plain, remark = plain[: words.start()].strip(), words[0]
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
    before, after = ("".join(side.split()).rstrip(".,") for side in (match["before"], after))
    flagged = after.strip("([])") in ("h", "l") and bool(_HIGH_OR_LOW.search(text))
    found = Quantity(
        digits=digits,
        marks=marks,
        power=match["power"] or "",
        bound=sign or match["bound"] or "",
        before=before,
        after=unit or (after.removesuffix("s") if len(after) > 2 else after),
        flagged=flagged,
        label=bool(lettered) or any(map(str.isalpha, before)),
        remark=remark,
    )
    return found if np.isfinite(found.number(".")) else None


def unit_named(unit: str) -> str:
    """A unit for a message. Other words after a number may be a name."""
    return repr(unit) if is_listed_unit(unit) else "an unknown unit"


def _plain(text: str) -> str:
    plain = unicodedata.normalize("NFKC", re.sub("(?<=10)[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text))
    plain = plain.casefold().translate(_SIGNS).strip()
    for spelling, plainly in _SPELLINGS.items():
        plain = re.sub(spelling, plainly, plain)
    return plain


def _written_marks(distinct: Distinct) -> tuple[list[Quantity], dict[str, np.ndarray], np.ndarray]:
    """The numbers, and marks of the texts that show each decimal mark, and of those in doubt.

    7.4 and 36,5 show theirs. 1,200 is in doubt. A stored number is neither.
    """
    found = [quantity(text) for text in distinct.texts]
    written = [
        each.marks if each and not isinstance(text, NumberText) else ""
        for text, each in zip(distinct.texts, found, strict=True)
    ]
    showing = {mark: np.array(written, object) == mark for mark in ".,"}
    return list(filter(None, found)), showing, np.array([bool(x and x.ambiguous) for x in found])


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
    numbers, showing, ambiguous = _written_marks(distinct)
    counts = {mark: distinct.counts[marks].sum() for mark, marks in showing.items()}
    if not ambiguous.any():
        return "".join(mark for mark in ".," if counts[mark]) or MARKS[option or "point"]

    doubtful = [each for each in numbers if each.ambiguous]
    clear = np.abs([each.number(".") for each in numbers if not each.ambiguous])
    # Hundreds lead up to marked thousands, unless they are a code such as 999.
    reaches_hundreds = bool(((clear >= 100) & (clear < 1000) & (clear % 111 > 0)).any())
    shown = [mark for mark in ".," if counts[mark] > STRAYS * distinct.numeric]
    if len(shown) > 1 or (shown and not option and _contradicts(shown[0], doubtful, clear)):
        other = cells.index[distinct.cells_with(showing[shown[-1]]).argmax()]
        cure = (
            f"Its mark could be for decimals or thousands, since {table.unit} {other} has a "
            f"decimal {'point' if shown[-1] == '.' else 'comma'}. Use one mark in the column."
        )
        table.refuse(cells, distinct.cells_with(ambiguous), cure)

    pointed = all("." in each.digits for each in doubtful)
    if shown:
        mark = shown[0]
    else:  # Numbers that all have three decimals would not stand beside whole hundreds.
        mark = "," if option or (pointed and reaches_hundreds and not counts["."]) else "."
    if not shown and (mark == "," if pointed else mark == "." and not reaches_hundreds):
        sign = "point" if pointed else "comma"
        remark = (
            f"has three digits after a {sign}, and that {sign} is read as marking thousands. If it "
            f"marks decimals, set data.decimal={sign}, or store the column as numbers."
        )
        table.warn(cells, distinct.cells_with(ambiguous), remark, "thousands")
    if (slips := showing["," if mark == "." else "."]).any():
        remark = "has another decimal mark than the rest of the column. Check that it is no slip."
        table.warn(cells, distinct.cells_with(slips), remark, "stray mark")
    return mark


def refuse_other_mark(table: Table, name: str, cells: Cells, decimal: str) -> None:
    """7,351 is not thousands in a file that goes on with 7,4, whatever training's mark was."""
    typed = (text for text in cells if not isinstance(text, NumberText))
    if len(decimal) > 1 or not any(map(_THREE_DIGITS.search, typed)):
        return
    _, showing, ambiguous = _written_marks(distinct := Distinct.of(cells))
    other, option = (",", "comma") if decimal == "." else (".", "point")
    usual, others = (distinct.counts[showing[mark]].sum() for mark in (decimal, other))
    if others > max(1, STRAYS * distinct.numeric, usual):
        cure = (
            f"Other cells of the column have a decimal {option}, and training's did not, so this "
            f"could be decimals or thousands. Store it as numbers, or give --decimal={option}."
        )
        table.refuse(table.column(name), distinct.cells_with(ambiguous), cure)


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
        grouped = _THOUSANDS.fullmatch(text) and not ("." in decimal and _FRACTION.search(text))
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


def _contradicts(mark: str, doubtful: list[Quantity], clear: np.ndarray) -> bool:
    """Whether `mark` puts the ambiguous numbers far from the others, and the other mark near."""
    usual = np.log10(np.median(clear) or 1.0)
    gaps = {
        each: abs(np.log10(np.median([abs(x.number(each)) for x in doubtful])) - usual)
        for each in ".,"
    }
    return bool(gaps.pop(mark) > 2.5 and gaps.popitem()[1] < 0.5)
