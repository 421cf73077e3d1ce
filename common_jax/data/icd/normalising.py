"""From diagnosis codes as people write them to those of a system, with what happened counted.

A code that has no such form is kept: the other version's code with no equivalent, and any
unknown code.
"""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from common_jax.data.icd.cms_tables import (
    backward_table,
    category_length,
    code_list,
    icd9_procedures,
    icd10_name,
    is_icd10,
)
from common_jax.data.icd.code_systems import AS_WRITTEN, CATEGORY, ICD9, ICD10, KEPT_ICD9, CodeRule
from common_jax.data.icd.equivalents import icd9_equivalents

# A code as written, with its version where the source gives one.
WrittenCode = tuple[str, int | None]

UNKNOWN, BARE = "unknown codes", "codes described by the code alone"
_MAPPED = "ICD-10 codes mapped to ICD-9"
_BY_RELATIVE = "of those, mapped through a parent or child code"
_UNMAPPED = "ICD-10 codes kept for lack of an ICD-9 equivalent"
_FORWARDED = "ICD-9 codes mapped to ICD-10"
_KEPT = "ICD-9 codes kept for lack of an exact ICD-10 counterpart"
_AMBIGUOUS = "E and V codes valid in both versions, read as their neighbours' version"
_PADDED = "codes given back their leading zeros"
_BORROWED = {
    "children": "codes described by their children",
    "parent": "codes described by their parent",
    "none": BARE,
}
_CONVERSIONS = {ICD9: (_MAPPED, _BY_RELATIVE, _UNMAPPED), ICD10: (_FORWARDED, _KEPT), CATEGORY: ()}

_SEPARATORS = re.compile(r"""[\s,;|/\[\](){}"']+""")
_NO_CODE = re.compile(r"(?i)(?<![^\s,;|\[\"'])(?:n/?a|#n/a|<na>|nan|none|null|\?|-+)(?![\w.])")
_WORD = re.compile(r"[^\W\d]\D*")
_SHORT_NUMBER = re.compile(r"\d{1,2}(?:\.\d*)?")
# WHO's marks for a cause and its manifestation, as in A17.0†G01*, and those typed in their place.
_MARKS = re.compile(r"(?i)(?<![\w.])([a-z][0-9][0-9a-z.]{1,6})[*†‡+!]+")
# pandas writes 4280 as 4280.0 in a column that has gaps.
_WHOLE_FLOAT = re.compile(r"^(\d{4,})\.0$")
_FULL_WIDTH = {point + 0xFEE0: point for point in range(ord("!"), ord("~") + 1)}
_HCPCS = re.compile(r"[A-CEGHJ-MP-V][0-9]{4}")
_FILLER = re.compile(r"\.?[X-]+$")

# The forms in which other systems' codes can pass for ICD's. Stored models keep these names.
_FORMS = {
    "numbers of five or more digits": re.compile(r"[0-9]{5,}"),
    "numbers of up to four digits": re.compile(r"[0-9]{1,4}"),
    "a letter and digits": re.compile(r"[A-Z][0-9]\w*"),
}


@dataclasses.dataclass(frozen=True)
class NormalisedCodes:
    """Admissions' codes, and what was found on the way.

    Attributes:
        codes: each admission's.
        counts: of occurrences.
        unknown: the unknown codes, commonest first.
        rule: the one that was given, with any foreign forms that these codes show.
        undescribed: the codes of another system, which get no description even if ICD has one.
        warnings: for the log and the report. They quote no code.
    """

    codes: list[tuple[str, ...]]
    counts: dict[str, int]
    unknown: list[str]
    rule: CodeRule
    undescribed: frozenset[str]
    warnings: tuple[str, ...]


class _Spelling(NamedTuple):
    code: str
    version: int | None  # None where it is valid in both versions, or in neither
    padded: bool = False
    foreign: bool = False


def split_codes(cell: str) -> list[str]:
    """The codes in a cell, whichever separator joins them, also inside a printed list."""
    return [code for code in _SEPARATORS.split(_NO_CODE.sub(" ", cell)) if code.strip(".")]


def may_have_lost_zeros(code: str) -> bool:
    """Whether zeros before these digits make an ICD-9 code, as they make 0389 of 389."""
    return any(_is_known(code.zfill(width), 9) for width in range(max(len(code), 3) + 1, 6))


def is_prose(cell: str) -> bool:
    """Whether a cell has a phrase, or a word and a number that may be no code, as "Type 2" has."""
    parts = split_codes(cell)
    words = list(filter(_WORD.fullmatch, parts))
    is_phrase = len(words) > 1 and not "".join(words).isupper()
    return is_phrase or (bool(words) and any(map(_SHORT_NUMBER.fullmatch, parts)))


def normalise_codes(
    admissions: Sequence[Sequence[WrittenCode]], rule: CodeRule | None = None
) -> NormalisedCodes:
    """Normalises each admission's codes, keeping their order and dropping only repeats.

    A code that is valid in both versions takes the version of its admission's other codes, or
    else of all the admissions' codes; where those disagree, ICD-9 unless the system is ICD-10.
    """
    rule = rule or CodeRule()
    if rule.system == AS_WRITTEN:
        return _as_written(admissions, rule)
    usual, other = (10, 9) if rule.system == ICD10 else (9, 10)
    distinct = {pair for codes in admissions for pair in codes}
    spellings, rule = _spellings(distinct, rule)

    def versions(pairs: Iterable[WrittenCode]) -> set[int | None]:
        return {spelling.version for pair in pairs for spelling in spellings[pair]} - {None}

    everywhere = versions(distinct)
    occurrences: collections.Counter[tuple[_Spelling, int]] = collections.Counter()
    results: dict[tuple[_Spelling, int], tuple[tuple[str, ...], list[str]]] = {}
    normalised = []
    for written in admissions:
        neighbours = other if (versions(written) or everywhere) == {other} else usual
        keys = [(spelling, neighbours) for pair in written for spelling in spellings[pair]]
        for key in keys:
            if key not in results:
                results[key] = _normalise(*key, rule)
        occurrences.update(keys)
        normalised.append(tuple(dict.fromkeys(code for key in keys for code in results[key][0])))

    counted = UNKNOWN, *_CONVERSIONS[rule.system], _AMBIGUOUS, _PADDED, *_BORROWED.values()
    counts = dict.fromkeys(counted, 0)
    unknown: collections.Counter[str] = collections.Counter()
    for key, number in occurrences.items():
        codes, events = results[key]
        for event in events:
            counts[event] += number
        if UNKNOWN in events:
            unknown[codes[0]] += number
    foreign = {spelling.code for spelling, _ in results if spelling.foreign}
    forms = {form for code in foreign if (form := _form(code.replace(".", "")))}
    in_icd = {code for codes, events in results.values() if UNKNOWN not in events for code in codes}
    return NormalisedCodes(
        codes=normalised,
        counts=counts,
        unknown=[code for code, _ in unknown.most_common()],
        rule=rule,
        undescribed=frozenset(foreign - in_icd),
        warnings=_warnings(counts[UNKNOWN], occurrences.total(), forms & rule.foreign),
    )


def _as_written(admissions: Sequence[Sequence[WrittenCode]], rule: CodeRule) -> NormalisedCodes:
    codes = [tuple(dict.fromkeys(code for code, _ in written)) for written in admissions]
    bare = sum(code not in rule.descriptions for own in codes for code in own)
    return NormalisedCodes(codes, {BARE: bare}, [], rule, frozenset(), ())


def _spellings(
    written: Iterable[WrittenCode], rule: CodeRule
) -> tuple[dict[WrittenCode, list[_Spelling]], CodeRule]:
    """What each written code says, and `rule` with the forms of which most codes are unknown."""
    parts = {pair: _plain_parts(pair[0]) for pair in written}
    read = {(text, pair[1]): _read_icd(text, pair[1]) for pair in parts for text in parts[pair]}

    by_form = collections.defaultdict(list)
    for code in {spelling.code for spelling in read.values()}:
        by_form[_form(code)].append(_is_known(code, None))
    mostly_unknown = {
        form
        for form, known in by_form.items()
        if form and known.count(False) > max(1, known.count(True))
    }
    rule = dataclasses.replace(rule, foreign=rule.foreign | mostly_unknown)

    for (text, version), spelling in read.items():
        # A dot or a stated version marks a known code as ICD's, whatever is around it.
        plain = _WHOLE_FLOAT.sub(r"\1", text)
        marked = version or "." in plain.strip(".")
        known = _is_known(spelling.code, None)
        among_foreign = _form(spelling.code) in rule.foreign and not (marked and known)
        if among_foreign or (_HCPCS.fullmatch(plain) and not (marked or known)):
            read[text, version] = _Spelling(plain, None, foreign=True)
    return {pair: [read[text, pair[1]] for text in parts[pair]] for pair in parts}, rule


def _plain_parts(written: str) -> list[str]:
    """Without WHO's marks, or the full-width and invisible characters that pasted text can have."""
    visible = "".join(each for each in written if unicodedata.category(each) != "Cf")
    parts = _MARKS.sub(r"\1 ", visible.translate(_FULL_WIDTH)).upper().split()
    return [part for part in parts if part.strip(".")]


def _read_icd(text: str, version: int | None) -> _Spelling:
    """Drops a filler or adds zeros only where that makes a real code, and no other is meant."""
    spelling = _read(text, version)
    if not _is_known(spelling.code, None) and (bare := _FILLER.sub("", text)):
        unfilled = _read(bare, version)
        if _is_known(unfilled.code, None) and not unfilled.padded:
            return unfilled
    if spelling.padded and (text in icd9_procedures() or not _is_known(spelling.code, 9)):
        return _Spelling(text, None)
    return spelling


def _read(written: str, version: int | None) -> _Spelling:
    category, dot, decimals = _WHOLE_FLOAT.sub(r"\1", written.strip().upper()).partition(".")
    padded = category.isdigit() and len(category) < 3
    code = (category.zfill(3) if padded else category) + decimals.replace(".", "")
    if version is None and dot and re.fullmatch(r"E\d{2,3}", category):
        version = 9 if len(category) == 4 else 10
    if version is None:
        in_nine, in_ten = _is_known(code, 9), _is_known(code, 10)
        version = None if in_nine == in_ten else 9 if in_nine else 10
    return _Spelling(code, version, padded)


def _is_known(code: str, version: int | None) -> bool:
    """Whether `version` has the code; with None, whether either has."""
    in_nine = version != 10 and bool(code_list(9).under(code))
    return in_nine or (version != 9 and is_icd10(code))


def _form(code: str) -> str | None:
    return next((name for name, pattern in _FORMS.items() if pattern.fullmatch(code)), None)


def _normalise(
    spelling: _Spelling, neighbours: int, rule: CodeRule
) -> tuple[tuple[str, ...], list[str]]:
    """The codes that a spelling becomes, and what to count."""
    code, version = spelling.code, spelling.version or neighbours
    if spelling.foreign:
        return (code,), [UNKNOWN, BARE]
    events = [_PADDED] if spelling.padded else []
    if not (known := _is_known(code, version)):
        events.append(UNKNOWN)
    elif spelling.version is None:
        events.append(_AMBIGUOUS)
    if known and rule.system == CATEGORY:
        code = code[: category_length(code, version)]

    named_apart = version == 10 and rule.system != ICD10
    codes: tuple[str, ...] = (icd10_name(code) if named_apart else code,)
    if known and (version, rule.system) == (10, ICD9):
        equivalents, by_relative = icd9_equivalents(code)
        events.append(_MAPPED if equivalents else _UNMAPPED)
        codes = equivalents or codes
        if equivalents and by_relative:
            events.append(_BY_RELATIVE)
    elif known and (version, rule.system) == (9, ICD10):
        counterpart = _icd10_counterpart(code)
        events.append(_FORWARDED if counterpart else _KEPT)
        codes = (counterpart or KEPT_ICD9 + code,)
    origins = [rule.official(code)[1] for code in codes]
    return codes, events + [_BORROWED[x] for x in origins if x != "listed"]


def _icd10_counterpart(code: str) -> str | None:
    """CMS's only candidate, if it maps back to this very code."""
    candidates = set(backward_table().get(code, ()))
    only = candidates.pop() if len(candidates) == 1 else ""
    return only if is_icd10(only) and icd9_equivalents(only).codes == (code,) else None


def _warnings(unknown: int, total: int, foreign_forms: set[str]) -> tuple[str, ...]:
    warnings = []
    if 2 * unknown > total:
        warnings.append(
            f"Most of the codes are unknown: {unknown:,} of {total:,} are not diagnoses of ICD-9 "
            "or ICD-10. They are kept as written, and the model cannot tell what they mean. Check "
            "the column of codes, or set code_system to as_written and give code_descriptions."
        )
    if forms := sorted(foreign_forms):
        warnings.append(
            f"Codes written as {' or as '.join(forms)} are mostly unknown, here or in the model's "
            "training data, so they are taken for another system's, such as SNOMED CT or OMOP. "
            "None gets a description. Mark any that is ICD with its dot, or with icd_version."
        )
    return tuple(warnings)
