"""Sets of headings: the built-in ones, and the user's own with their synonyms."""

import dataclasses
import enum
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from common_jax.data.notes.heading_patterns import (
    ADMISSION_PATTERNS,
    AFTER_ADMISSION,
    BRIEF_GROUPS,
    DISCHARGE_PATTERNS,
    FIELD_WORDS,
    GENERAL_PATTERNS,
    NAME_WORDS,
    NOT_ADMISSION_PATTERNS,
    OTHER,
    VARIANT_DISCHARGE_PATTERNS,
    VARIANT_GENERAL_PATTERNS,
)
from common_jax.data.reading.limits import check_components
from common_jax.errors import InputError
from common_jax.files import read_json

LONGEST_HEADING = 80

_NAME_WORD, _FIELD_WORD = re.compile(NAME_WORDS), re.compile(FIELD_WORDS)


class Wording(enum.Enum):
    """How much the words of a known heading say."""

    NAME = "only its section, as 'Past Medical History' does"
    FIELD = "what its text is about, as 'Estimated blood loss' does"
    LOOSE = "something of the patient, perhaps, as 'Penicillin allergy' does"


@dataclasses.dataclass(frozen=True, eq=False)
class Headings:
    """The sections into which notes are split.

    Attributes:
        spec: Plain JSON from which `heading_set` makes this set again.
        names: The sections that become components.
        patterns: Pairs of a section and a pattern for its headings. The first match wins.
        at_discharge: The section that takes an exam marked as made at discharge.
        mixed: Sections that gather unlike headings, and so keep them in their text.
        listed: The user's own headings, as `heading_key` writes them.
    """

    spec: Any
    names: tuple[str, ...]
    patterns: tuple[tuple[str, str], ...]
    at_discharge: str
    mixed: tuple[str, ...] = (OTHER,)
    listed: frozenset[str] = frozenset()

    def section_of(self, heading: str) -> str | None:
        """Returns the section that `heading` opens, or None if it is unknown."""
        return _section_of(self, heading)

    def wording_of(self, heading: str) -> Wording:
        key = heading_key(heading)
        return Wording.NAME if key in self.listed else _wording_of(key)

    @functools.cached_property
    def known(self) -> re.Pattern[str]:
        """Matches every heading of the set, with a group for each of `patterns`."""
        return re.compile("|".join(f"({pattern})" for _, pattern in self.patterns))


@functools.lru_cache(maxsize=2**14)
def _section_of(headings: Headings, heading: str) -> str | None:
    found = headings.known.fullmatch(heading_key(heading))
    return headings.patterns[found.lastindex - 1][0] if found and found.lastindex else None


@functools.lru_cache(maxsize=2**12)
def _wording_of(key: str) -> Wording:
    words = re.findall(r"[^\W_]+", key)
    telling = [word for word in words if not _NAME_WORD.fullmatch(word)]
    if not telling:
        return Wording.NAME
    is_field = len(words) == 1 or all(map(_FIELD_WORD.fullmatch, telling))
    return Wording.FIELD if is_field else Wording.LOOSE


HeadingSpec: TypeAlias = str | Path | Sequence[str] | Mapping[str, str | Sequence[str]] | Headings


_VARIANTS = VARIANT_DISCHARGE_PATTERNS.items()
_GROUP_OF = {name: group for group, names in BRIEF_GROUPS.items() for name in names}

ADMISSION = Headings(
    spec="admission",
    names=tuple(ADMISSION_PATTERNS),
    patterns=(
        *((name if name in ADMISSION_PATTERNS else AFTER_ADMISSION, x) for name, x in _VARIANTS),
        *ADMISSION_PATTERNS.items(),
        *NOT_ADMISSION_PATTERNS.items(),
    ),
    at_discharge=AFTER_ADMISSION,
)
DISCHARGE = Headings(
    spec="discharge",
    names=tuple(DISCHARGE_PATTERNS),
    patterns=(*_VARIANTS, *DISCHARGE_PATTERNS.items()),
    at_discharge="discharge condition",
    mixed=("discharge condition", OTHER),
)
GENERAL = Headings(
    spec="general",
    names=tuple(GENERAL_PATTERNS),
    patterns=(*VARIANT_GENERAL_PATTERNS.items(), *GENERAL_PATTERNS.items()),
    at_discharge="course",
    mixed=("anesthesia and operative data", "results", "course", OTHER),
)
_BRIEF = Headings(
    spec="brief",
    names=tuple(BRIEF_GROUPS),
    patterns=tuple((_GROUP_OF[name], pattern) for name, pattern in GENERAL.patterns),
    at_discharge=_GROUP_OF["course"],
)
_BUILT_IN = {each.spec: each for each in (ADMISSION, DISCHARGE, GENERAL, _BRIEF)}
ADMISSION_SECTIONS = ADMISSION.names
_FORMS = (
    f"Give one of {', '.join(_BUILT_IN)}; headings joined by commas; or a .json file "
    'such as {"history": ["HPI", "Anamnesis"], "plan": []}.'
)


@functools.lru_cache(maxsize=2**12)
def heading_key(heading: str) -> str:
    """Returns the form in which headings are compared: case and spacing play no part."""
    return " ".join(heading.casefold().replace("_", " ").split()).strip(" -:")


def has_only_usual_words(key: str) -> bool:
    """Whether a heading has no word but those of known headings, and so names nobody."""
    words = re.findall(r"[^\W_]+", key)
    return all(x.isalpha() and (_NAME_WORD.fullmatch(x) or _FIELD_WORD.fullmatch(x)) for x in words)


def heading_set(spec: HeadingSpec) -> Headings:
    """Returns a built-in set by name, or makes one from names, synonyms or a JSON file."""
    if isinstance(spec, Headings):
        return spec
    if isinstance(spec, str | Path):
        text = str(spec).strip()
        if text.lower() in _BUILT_IN:
            return _BUILT_IN[text.lower()]
        if text.lower().endswith(".json"):
            return _own_set(read_json(Path(text).expanduser()), text)
        if "," not in text:
            raise InputError(f"There is no set of headings named {text!r}. {_FORMS}")
        spec = [name for name in text.split(",") if name.strip()]
    return _own_set(spec, "sections")


def _own_set(given: Any, origin: str) -> Headings:
    synonyms = _synonyms(given, origin)
    owners: dict[str, str] = {}
    for name, others in synonyms.items():
        for heading in (name, *others):
            key = heading_key(heading)
            if not 0 < len(key) <= LONGEST_HEADING or ":" in key:
                raise InputError(
                    f"{origin}: {heading[:100]!r} cannot be a heading. Write 1 to "
                    f"{LONGEST_HEADING} characters, with no colon among them."
                )
            if owners.setdefault(key, name) != name:
                raise InputError(
                    f"{origin}: the heading {heading!r} is under both {owners[key]!r} and "
                    f"{name!r}. Keep it under one."
                )
    names = (*(name for name in synonyms if name != OTHER), OTHER)
    check_components(len(names), origin)
    # A usual heading joins the listed one that means the same, and else ends the section before it.
    heirs = {DISCHARGE.section_of(key): name for key, name in reversed(owners.items())}
    usual = [
        (OTHER if name == OTHER else heirs.get(name, OTHER), pattern)
        for name, pattern in DISCHARGE.patterns
    ]
    listed = [(name, re.escape(key)) for key, name in owners.items()]
    return Headings(
        spec=synonyms,
        names=names,
        patterns=(*listed, *usual),
        at_discharge=OTHER,
        listed=frozenset(owners),
    )


def _synonyms(given: Any, origin: str) -> dict[str, list[str]]:
    def is_texts(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)

    if is_texts(given):
        given = dict.fromkeys(given, ())
    if not (given and isinstance(given, Mapping)):
        raise InputError(f"{origin} lists no headings. {_FORMS}")
    synonyms: dict[str, list[str]] = {}
    for name, value in given.items():
        others = [value] if isinstance(value, str) else value
        if not (isinstance(name, str) and is_texts(others)):
            raise InputError(f"{origin}: the synonyms of {name!r} are not all text. {_FORMS}")
        name = OTHER if heading_key(name) == OTHER else name.strip(" :")
        synonyms.setdefault(name, []).extend(others)
    return synonyms
