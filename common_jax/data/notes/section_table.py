"""Splits clinical notes into a text a section, and reports where the text went."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Sequence

import pandas as pd

from common_jax.data.notes.admission import UNKNOWN, prepared_sections, without_hindsight
from common_jax.data.notes.heading_patterns import AFTER_ADMISSION, OTHER
from common_jax.data.notes.headings import (
    DISCHARGE,
    Headings,
    HeadingSpec,
    has_only_usual_words,
    heading_key,
    heading_set,
)
from common_jax.data.notes.layout import (
    LINE_MARK,
    PREAMBLE,
    Mark,
    Section,
    cut_at,
    find_marks,
    with_line_breaks,
)
from common_jax.data.reading.cells import find_column
from common_jax.data.reading.component_columns import component_columns
from common_jax.data.reading.quoting import are_shared, described
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

_LISTED_UNKNOWN = 15

logger = logging.getLogger(__name__)


def split_sections(note: str, headings: Headings = DISCHARGE) -> list[Section]:
    """Cuts `note` at its headings. The first section is the `PREAMBLE`, which may be empty."""
    return _sections_and_marks(note, headings)[0]


def _sections_and_marks(note: str, headings: Headings) -> tuple[list[Section], list[Mark]]:
    """The sections, and all that looked like a heading, known or not."""
    at_admission = headings.at_discharge == AFTER_ADMISSION
    if at_admission and (prepared := prepared_sections(note)):
        return prepared, []
    marks = list(find_marks(note, headings))
    sections = cut_at(note, marks)
    if at_admission:
        lined = "\n" in with_line_breaks(note).strip()
        sections = without_hindsight(sections, lined)
    return sections, marks


def _gather(sections: Iterable[Section], headings: Headings) -> dict[str, str]:
    """Joins the stretches of each section. Those of no section in the set are left out."""
    words: dict[str, list[str]] = {name: [] for name in headings.names}
    for section in sections:
        if (name := _component_of(section)) in words:
            body = section.text.split()
            if section.telling or (body and name in headings.mixed):
                words[name] += section.heading.replace(LINE_MARK, " ").strip(" ,").split()
            words[name] += body
    return {name: " ".join(found) for name, found in words.items()}


def _component_of(section: Section) -> str:
    """Returns the name under which a section's text is kept."""
    return OTHER if section.name == PREAMBLE and not section.heading else section.name


@dataclasses.dataclass
class SectionReport:
    """Splits notes, and keeps count.

    Attributes:
        headings: The set that it splits by.
        total: The notes seen.
        divided: Those that gave two or more sections.
        headless: Those with text but no known heading.
        notes: For each section, the notes that have it.
        characters: For each section, the length of its text. Sections outside the set, whose text
            is left out, are here too.
        unknown: For each unknown heading, the notes that have it.
        ending: The same for those that ended an admission section, whose text is left out.
        first: For each of either, the first note that has it, from 1.
        patients: For each of either, its patients, where those are known.
    """

    headings: Headings
    total: int = 0
    divided: int = 0
    headless: int = 0
    notes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    characters: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    unknown: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    ending: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    first: dict[str, int] = dataclasses.field(default_factory=dict)
    patients: dict[str, set[object]] = dataclasses.field(default_factory=dict)

    def split(self, note: str, patient: object = None) -> dict[str, str]:
        """Returns the text of each section of `note`."""
        sections, marks = _sections_and_marks(note, self.headings)
        lengths: collections.Counter[str] = collections.Counter()
        for section in sections:
            lengths[_component_of(section)] += len(section.text)
        texts = _gather(sections, self.headings)
        self.total += 1
        self.divided += sum(map(bool, texts.values())) > 1
        self.headless += len(sections) == 1 and bool(note.strip())
        self.notes.update(list(+lengths))
        self.characters.update(lengths)
        ending = {heading_key(section.heading) for section in sections if section.name == UNKNOWN}
        self.ending.update(sorted(ending))
        unknown = {heading_key(mark.words) for mark in marks if not mark.name}
        self.unknown.update(sorted(unknown - ending))
        for heading in unknown | ending:
            self.first.setdefault(heading, self.total)
            if patient is not None and not are_shared(len(self.patients.get(heading, ()))):
                self.patients.setdefault(heading, set()).add(patient)
        return texts

    def _listed(self, heading: str, notes: int) -> str:
        """A heading may be a patient's name, which each of their notes repeats."""
        known = self.patients.get(heading)
        is_shared = are_shared(len(known)) if known else are_shared(notes, self.total)
        if is_shared or has_only_usual_words(heading):
            return f"{heading} ({notes:,})"
        return f"{described(heading)} in note {self.first[heading]:,} ({notes:,})"

    def __str__(self) -> str:
        names, whole = self.headings.names, max(self.characters.total(), 1)
        labels = {name: name for name in names}
        labels |= {name: f"(left out: {name})" for name in +self.characters if name not in names}
        width = max(map(len, [*labels.values(), "section"]))
        lines = [
            f"{self.divided:,} of {self.total:,} notes ({self.divided / max(self.total, 1):.1%}) "
            f"give two or more sections; {self.headless:,} have no known heading.",
            f"  {'section':<{width}}     notes  share of text",
        ]
        for name, label in labels.items():
            share = self.characters[name] / whole
            lines.append(f"  {label:<{width}}  {self.notes[name]:>8,}  {share:>13.1%}")
        for fate, counts in (("left out", self.ending), ("kept as text", self.unknown)):
            commonest = counts.most_common(_LISTED_UNKNOWN)
            if frequent := [self._listed(heading, n) for heading, n in commonest if n > 1]:
                lines.append(f"Frequent unknown headings, {fate}: {', '.join(frequent)}")
        return "\n".join(lines)


def split_notes(
    notes: Iterable[str], spec: HeadingSpec, patients: Iterable[object] | None = None
) -> tuple[pd.DataFrame, SectionReport]:
    """Returns a row a note and a column a section, with "" where one is missing.

    With each note's patient, the report can name the unknown headings that several patients share.
    """
    report = SectionReport(heading_set(spec))
    rows = list(map(report.split, notes, itertools.repeat(None) if patients is None else patients))
    return pd.DataFrame(rows, columns=list(report.headings.names), dtype=str), report


def split_column(
    texts: pd.DataFrame, column: str, spec: HeadingSpec, *, log: bool = True
) -> pd.DataFrame:
    """Returns `texts` with the notes in `column` replaced by their sections."""
    column = find_column(list(texts), column, "The table")
    sections, report = split_notes(texts[column], spec)
    if log:
        log_report(report, f"The column {column!r}")
    return with_sections(texts, column, sections)


def with_sections(texts: pd.DataFrame, column: str, sections: pd.DataFrame) -> pd.DataFrame:
    """Puts `sections` where `column` stands."""
    if clash := [name for name in sections if name in texts and name != column]:
        raise InputError(
            f"{clash[0]!r} is both a column and a section of {column!r}. Rename the column."
        )
    place = list(texts).index(column)
    parts = texts.iloc[:, :place], sections.set_axis(texts.index), texts.iloc[:, place + 1 :]
    return pd.concat(parts, axis=1)


def note_components(
    table: Table, components: Sequence[str], note_columns: Sequence[str], spec: HeadingSpec
) -> pd.DataFrame:
    """Returns the `components` of a table of notes, or of one with a column a section."""
    headings = heading_set(spec)
    sections = [name for name in components if name in headings.names]
    others = [name for name in components if name not in sections]
    column = next((name for name in note_columns if table.has(name)), None)
    if column is None and table.has(*sections):
        written = component_columns(table, sections)
        found = written.map(lambda text: " ".join(text.split())).astype(str)
    else:
        notes = component_columns(table, [column or note_columns[0]]).iloc[:, 0]
        found, report = split_notes(notes, headings)
        _warn_if_headless(report, table.path)
    return pd.concat([found, component_columns(table, others)], axis=1)[list(components)]


def log_report(report: SectionReport, origin: object) -> None:
    """Logs the report, and warns if the headings do not fit the notes."""
    logger.info("%s: %s", origin, report)
    _warn_if_headless(report, origin)


def _warn_if_headless(report: SectionReport, origin: object) -> None:
    if report.headless > report.total / 2:
        logger.warning(
            "%s: %d of %d notes have no known heading. Check that the sections fit these notes.",
            origin,
            report.headless,
            report.total,
        )
