"""Splits a clinical note at its headings, for both models."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

from common_jax.data.notes.heading_marks import LINE_MARK, Mark, find_marks
from common_jax.data.notes.heading_patterns import AFTER_ADMISSION, OTHER
from common_jax.data.notes.headings import ADMISSION, DISCHARGE, Headings, heading_key

ADMISSION_SECTIONS = ADMISSION.names
PREAMBLE = "preamble"

_LINE_MARK = re.compile(rf" ?{LINE_MARK} ?")
_NARRATIVES = ("present illness", "hospital course")
_ASIDE = re.compile(r"exam|pe|labs|results|imaging|studies|meds|medications|disposition|follow.?up")


@dataclasses.dataclass(frozen=True)
class Section:
    """A stretch of a note. The headings and bodies of a note's sections add up to the note."""

    name: str
    heading: str
    body: str

    @property
    def text(self) -> str:
        """The body, with real line breaks in place of marks for them."""
        return (_LINE_MARK.sub("\n", self.body) if LINE_MARK in self.body else self.body).strip()


def split_sections(note: str, headings: Headings = DISCHARGE) -> list[Section]:
    """Cuts `note` at each known heading. Any other, such as "In the ED:", is ordinary text.

    The first section is always the `PREAMBLE`, which may be empty.
    """
    return cut_at(note, find_marks(note, headings), headings)


def cut_at(note: str, marks: Iterable[Mark], headings: Headings) -> list[Section]:
    """Returns the sections that `marks` open."""
    known = [(mark.name, mark) for mark in marks if mark.name]
    last_start = {name: mark.start for name, mark in known if not _is_aside(mark)}
    sections = []
    name, heading, position = PREAMBLE, "", 0
    for next_name, mark in known:
        # "Labs:" within the story of an illness is not the section of results that comes later.
        if name in _NARRATIVES and _is_aside(mark) and last_start.get(next_name, 0) > mark.start:
            continue
        sections.append(Section(name, heading, note[position : mark.start]))
        name, heading, position = next_name, note[mark.start : mark.stop], mark.stop
    sections.append(Section(name, heading, note[position:]))
    return _without_hindsight(sections) if headings.at_discharge == AFTER_ADMISSION else sections


def gather(sections: Iterable[Section], headings: Headings) -> dict[str, str]:
    """Joins the stretches of each section. Those of no section in the set are left out."""
    words: dict[str, list[str]] = {name: [] for name in headings.names}
    for section in sections:
        name = component_of(section)
        if name in words and (body := section.text.split()):
            if name in headings.mixed:
                words[name] += section.heading.replace(LINE_MARK, " ").strip(" ,").split()
            words[name] += body
    return {name: " ".join(found) for name, found in words.items()}


def component_of(section: Section) -> str:
    """Returns the name under which a section's text is kept."""
    return OTHER if section.name == PREAMBLE and not section.heading else section.name


def _is_aside(mark: Mark) -> bool:
    return bool(_ASIDE.fullmatch(heading_key(mark.words)))


def _without_hindsight(sections: Sequence[Section]) -> list[Section]:
    """Renames the admission headings that, after the hospital course, belong to that course."""
    renamed: list[Section] = []
    filled: set[str] = set()
    later = False
    for section in sections:
        name, heading = section.name, section.heading.lower()
        explicit = re.search("admission|home|outpatient|initial|presentation", heading)
        if later and name in ADMISSION_SECTIONS and not explicit:
            changes_in_hospital = name in ("physical exam", "medications on admission")
            if name in filled or (changes_in_hospital and renamed[-1].name == AFTER_ADMISSION):
                name = AFTER_ADMISSION
        if section.text:
            filled.add(name)
        # The list of procedures comes before the present illness in MIMIC's template.
        later |= name == AFTER_ADMISSION and "procedure" not in heading
        renamed.append(Section(name, section.heading, section.body))
    return renamed
