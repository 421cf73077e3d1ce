"""From diagnosis codes as people write them to undotted ICD-9 codes, with what happened counted."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from common_jax.data.icd.cms_tables import (
    code_list,
    description_with_origin,
    icd9_equivalents,
    is_icd10,
)

# A code as written, with its version where the source gives one.
WrittenCode = tuple[str, int | None]

UNKNOWN = "unknown codes"
_MAPPED = "ICD-10 codes mapped to ICD-9"
_BY_RELATIVE = "of those, mapped through a parent or child code"
_UNMAPPED = "ICD-10 codes kept for lack of an ICD-9 equivalent"
_AMBIGUOUS = "E and V codes valid in both versions, read as their neighbours' version"
_PADDED = "codes given back their leading zeros"
_BORROWED = {
    "children": "codes described by their children",
    "parent": "codes described by their parent",
    "none": "codes described by the code alone",
}
_COUNTED = (UNKNOWN, _MAPPED, _BY_RELATIVE, _UNMAPPED, _AMBIGUOUS, _PADDED, *_BORROWED.values())

_SEPARATORS = re.compile(r"""[\s,;|/\[\](){}"']+""")
_NO_CODE = re.compile(r"(?i)(?<![^\s,;|\[\"'])(?:n/?a|#n/a|<na>|nan|none|null|\?|-+)(?![\w.])")


@dataclasses.dataclass(frozen=True)
class NormalisedCodes:
    """Each admission's codes; counts of occurrences; and the unknown codes, commonest first."""

    codes: list[tuple[str, ...]]
    counts: dict[str, int]
    unknown: list[str]


@dataclasses.dataclass(frozen=True)
class _Spelling:
    code: str
    version: int | None  # None where it is valid in both versions, or in neither
    padded: bool


def split_codes(cell: str) -> list[str]:
    """The codes in a cell, whichever separator joins them, also inside a printed list."""
    return [code for code in _SEPARATORS.split(_NO_CODE.sub(" ", cell)) if code.strip(".")]


def normalise_codes(admissions: Sequence[Sequence[WrittenCode]]) -> NormalisedCodes:
    """Normalises each admission's codes, keeping their order and dropping only repeats.

    A code that is valid in both versions takes the version of its admission's other codes, or
    else of all the admissions' codes; ICD-9 where those disagree.
    """
    spellings = {pair: _read(*pair) for pair in {pair for codes in admissions for pair in codes}}
    everywhere = {spelling.version for spelling in spellings.values()} - {None}
    occurrences: collections.Counter[tuple[WrittenCode, int]] = collections.Counter()
    results: dict[tuple[WrittenCode, int], tuple[tuple[str, ...], list[str]]] = {}
    normalised = []
    for written in admissions:
        around = {spellings[pair].version for pair in written} - {None} or everywhere
        keys = [(pair, 10 if around == {10} else 9) for pair in written]
        for key in keys:
            if key not in results:
                results[key] = _normalise(spellings[key[0]], key[1])
        occurrences.update(keys)
        normalised.append(tuple(dict.fromkeys(code for key in keys for code in results[key][0])))

    counts = dict.fromkeys(_COUNTED, 0)
    unknown: collections.Counter[str] = collections.Counter()
    for key, number in occurrences.items():
        codes, events = results[key]
        for event in events:
            counts[event] += number
        if UNKNOWN in events:
            unknown[codes[0]] += number
    return NormalisedCodes(normalised, counts, [code for code, _ in unknown.most_common()])


def _read(written: str, version: int | None) -> _Spelling:
    category, dot, decimals = written.strip().upper().partition(".")
    if category.isdigit() and len(category) > 3 and decimals == "0":
        dot = decimals = ""  # pandas writes 4280 as 4280.0 in a column that has gaps
    padded = category.isdigit() and len(category) < 3
    code = category.zfill(3 * padded) + decimals.replace(".", "")
    if version is None and dot and re.fullmatch(r"E\d{2,3}", category):
        version = 9 if len(category) == 4 else 10
    return _Spelling(code, version or _only_version(code), padded)


def _only_version(code: str) -> int | None:
    in_nine = bool(code_list(9).under(code))
    in_ten = code[0].isalpha() and is_icd10(code)
    return None if in_nine == in_ten else 9 if in_nine else 10


def _normalise(spelling: _Spelling, neighbours: int) -> tuple[tuple[str, ...], list[str]]:
    code, version = spelling.code, spelling.version or neighbours
    codes: tuple[str, ...] = (code,)
    events = [_PADDED] * spelling.padded
    if not (is_icd10(code) if version == 10 else code_list(9).under(code)):
        events.append(UNKNOWN)
    elif spelling.version is None:
        events.append(_AMBIGUOUS)
    if version == 10 and UNKNOWN not in events:
        equivalents, by_relative = icd9_equivalents(code)
        events += [_MAPPED] + [_BY_RELATIVE] * by_relative if equivalents else [_UNMAPPED]
        codes = equivalents or codes
    origins = (description_with_origin(code)[1] for code in codes)
    return codes, events + [_BORROWED[origin] for origin in origins if origin != "listed"]
