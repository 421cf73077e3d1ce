"""Splits a clinical note at its headings, for both models."""

from collections.abc import Iterable

from common_jax.data.notes import admission, layout
from common_jax.data.notes.heading_patterns import AFTER_ADMISSION, OTHER
from common_jax.data.notes.headings import ADMISSION, DISCHARGE, Headings
from common_jax.data.notes.marks import LINE_MARK, PREAMBLE, Mark, Section, cut_at

ADMISSION_SECTIONS = ADMISSION.names


def split_sections(note: str, headings: Headings = DISCHARGE) -> list[Section]:
    """Cuts `note` at its headings. The first section is the `PREAMBLE`, which may be empty."""
    return sections_and_marks(note, headings)[0]


def sections_and_marks(note: str, headings: Headings) -> tuple[list[Section], list[Mark]]:
    """The sections, and all that looked like a heading, known or not."""
    at_admission = headings.at_discharge == AFTER_ADMISSION
    if at_admission and (prepared := admission.prepared_sections(note)):
        return prepared, []
    marks = list(layout.find_marks(note, headings))
    sections = cut_at(note, marks)
    if at_admission:
        lined = "\n" in layout.with_line_breaks(note).strip()
        sections = admission.without_hindsight(sections, lined)
    return sections, marks


def gather(sections: Iterable[Section], headings: Headings) -> dict[str, str]:
    """Joins the stretches of each section. Those of no section in the set are left out."""
    words: dict[str, list[str]] = {name: [] for name in headings.names}
    for section in sections:
        if (name := component_of(section)) in words:
            body = section.text.split()
            if section.telling or (body and name in headings.mixed):
                words[name] += section.heading.replace(LINE_MARK, " ").strip(" ,").split()
            words[name] += body
    return {name: " ".join(found) for name, found in words.items()}


def component_of(section: Section) -> str:
    """Returns the name under which a section's text is kept."""
    return OTHER if section.name == PREAMBLE and not section.heading else section.name
