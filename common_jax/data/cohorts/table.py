"""A cohort from any table that has a label and columns of text."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from common_jax.data.cohorts.checks import checked
from common_jax.data.cohorts.cohort import Cohort, Records, strings
from common_jax.data.cohorts.labels import read_labels
from common_jax.data.cohorts.records import table_records
from common_jax.data.funnel import Funnel
from common_jax.data.limits import check_components
from common_jax.data.notes.headings import HeadingSpec
from common_jax.data.notes.section_table import (
    log_report,
    note_components,
    split_notes,
    with_sections,
)
from common_jax.data.reading.component_columns import component_columns
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table, read_table, table_chunks
from common_jax.data.splits import hash_split, read_split
from common_jax.errors import InputError

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TableSource(ReadOptions):
    """The roles of a table's columns. docs/data.md describes each."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    split: str | None = None
    subgroups: str | Sequence[str] = ()
    components: str | Sequence[str] = ()
    positive: str | None = None
    text: str | None = None
    sections: HeadingSpec | None = None

    def cohort(self, path: Path) -> Cohort:
        if self.sections and not self.text:
            raise InputError("data.sections splits a column of notes. Name that in data.text.")
        table = read_table(path, self)
        funnel = Funnel(path)
        funnel.count("rows", len(table), "Add a row a record under the header.")
        if not self.label:
            raise InputError(
                f"{path}: name the column to predict with --config.data.label=NAME. The columns "
                f"are {', '.join(table.cells)}."
            )
        table = table.without_blank_rows()
        if len(table) < funnel.counts[0][1]:
            funnel.count("rows that are not blank", len(table))

        subgroups = _column_names(table, self.subgroups)
        names = self._component_names(table, subgroups)
        labels, classes = read_labels(table, self.label, self.positive)
        ids = strings(table.ids(self.id) if self.id else range(1, len(table) + 1))
        groups = strings(table.ids(self.group)) if self.group else ids
        texts, section_report = component_columns(table, names), ""
        if self.text:
            notes = table.column(self.text).name
            sections, report = split_notes(texts[notes], self.sections or "general")
            log_report(report, path)
            texts, section_report = with_sections(texts, notes, sections), str(report)
        cohort = Cohort(
            ids=ids,
            texts=texts,
            labels=labels,
            classes=classes,
            groups=groups,
            split=strings(read_split(table, self.split)) if self.split else hash_split(groups),
            subgroups=component_columns(table, subgroups),
            counts=funnel.counts,
            description=f"The table {path.name}, labelled by its column {self.label!r}.",
            section_report=section_report,
        )
        return checked(cohort, path)

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        chunks = table_chunks(path, self)
        if not self.text:
            return table_records(
                chunks, lambda table: component_columns(table, components), self.id, ["id"]
            )
        texts_of = note_components(components, [self.text], self.sections or "general")
        return table_records(chunks, texts_of, self.id, ["id"])

    def _component_names(self, table: Table, subgroups: list[str]) -> list[str]:
        roles = (self.label, self.id, self.group, self.split)
        named = [table.column(name).name for name in roles if name]
        chosen = _column_names(table, self.components)
        notes = [table.column(self.text).name] if self.text else []
        if named[0] in chosen + notes:
            raise InputError(
                f"{table.path}: the label {named[0]!r} is also in data.components or data.text, "
                "which gives the answer away. Remove it there."
            )
        chosen = chosen or [name for name in table.cells if name not in named + subgroups]
        chosen += [name for name in notes if name not in chosen]
        check_components(len(chosen), table.path)
        if not chosen:
            raise InputError(
                f"{table.path}: no column is left to be a component. Add a column of text, or "
                "list columns in data.components."
            )
        logger.info("Components: %s", ", ".join(chosen))
        return chosen


def _column_names(table: Table, names: str | Sequence[str]) -> list[str]:
    if isinstance(names, str):
        names = [names] if table.has(names) else names.split(",")
    return list(dict.fromkeys(table.column(name).name for name in names if name.strip()))
