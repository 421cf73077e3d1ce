"""From a table to a labelled cohort, or to records to score. The data sets build on its parts."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped, UInt64

from common_jax.data.cohorts.cohort import OUTCOMES, Cohort, Records, strings
from common_jax.data.cohorts.copies import unnamed_patients
from common_jax.data.cohorts.labels import listed_cells, read_events, read_labels
from common_jax.data.columns.events import Causes
from common_jax.data.columns.flags import outcome_name
from common_jax.data.columns.kinds import read_numbers
from common_jax.data.columns.time_units import check_unit, shown_unit, unit_ratio
from common_jax.data.columns.wild_values import WILD_VALUE, wild_values
from common_jax.data.funnel import Funnel
from common_jax.data.notes.headings import HeadingSpec
from common_jax.data.notes.section_table import (
    log_report,
    note_components,
    split_notes,
    with_sections,
)
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.component_columns import component_columns, warn_of_odd_cells
from common_jax.data.reading.limits import check_columns, check_components
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table, read_table, table_chunks
from common_jax.data.splits import hash_split, read_split
from common_jax.errors import InputError

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordSource(ReadOptions):
    """A source that scores tables. `id` names their id column, if that is none of `usual_ids`."""

    id: str | None = None
    usual_ids: ClassVar[tuple[str, ...]] = ("id",)

    def locate(self, path: Path) -> tuple[Path, ReadOptions]:
        """The table's file, and how to read it."""
        return path, self

    def chunks(self, path: Path) -> Iterable[Table]:
        return table_chunks(*self.locate(path))

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        """The `components` of a table to score, which came from a file or a data frame."""
        return component_columns(table, components)

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        """Pairs each chunk's texts with the id column, named or usual, or else with numbers from 1.

        A blank row is a record without text only in a table of nothing but components.
        """
        id_names = [self.id] if self.id else self.usual_ids
        seen = np.zeros(0, np.uint64)
        count = empty = blank = 0
        for table in self.chunks(path):
            origin, texts = table.path, self.texts(table, components)
            name = next((name for name in id_names if table.has(name) and name not in texts), None)
            if name or len(table.cells.columns) > len(texts.columns):
                kept = table.cells.ne("").any(axis=1).to_numpy()
                blank += int((~kept).sum())
                table = dataclasses.replace(table, cells=table.cells[kept])
                texts = texts[kept].reset_index(drop=True)
            if not len(table):
                continue
            if name:
                seen = _with_new_ids(seen, table, name)
            elif not count:
                logger.warning(
                    "%s has no id column %r, so ids are row numbers", origin, id_names[0]
                )
            ids = table.ids(name) if name else range(count + 1, count + len(table) + 1)
            count += len(table)
            empty += texts.eq("").all(axis=1).sum()
            yield Records(strings(ids), texts, places=table.places)
        if not count:
            raise InputError(f"{origin} has no records. Add a row a record under the header.")
        if blank:
            logger.info("%s: skipped %d blank rows", origin, blank)
        if empty:
            logger.warning("%s: %d of %d records have no text at all", origin, empty, count)


@dataclasses.dataclass(frozen=True)
class TableSource(RecordSource):
    """The roles of a table's columns. docs/data.md describes each."""

    label: str | None = None
    group: str | None = None
    split: str | None = None
    subgroups: str | Sequence[str] = ()
    components: str | Sequence[str] = ()
    positive: str | None = None
    text: str | None = None
    sections: HeadingSpec | None = None
    outcome: str | None = None
    time: str | None = None
    weight: str | None = None
    where: str | None = None
    exclude: str | Sequence[str] = ()
    causes: Causes | None = None
    time_unit: str | None = None

    def cohort(self, path: Path) -> Cohort:
        if self.sections and not self.text:
            raise InputError("data.sections splits a column of notes. Name that in data.text.")
        table = read_table(path, self, self._check_width)
        funnel = Funnel(path)
        funnel.count("rows", len(table), "Add a row a record under the header.")
        if not self.label:
            raise InputError(
                f"{path}: name the column to predict with --config.data.label=NAME. "
                f"{table.listed_columns}."
            )
        table = table.without_blank_rows()
        if len(table) < funnel.counts[0][1]:
            funnel.count("rows that are not blank", len(table))

        numbers = pd.Series(range(1, len(table) + 1), table.cells.index)
        table = chosen_rows(table, self.where, funnel, self.group)

        subgroups = _column_names(table, self.subgroups)
        names = self._component_names(table, subgroups)
        outcome = outcome_kind(self.outcome, self.time)
        labels, described = self._outcome(table, self.label, outcome)
        if outcome == "regression" and (wild := wild_values(labels)).any():
            said = f"is {WILD_VALUE}. Such rows are left out. If it is true, predict the logarithm."
            table.warn(table.column(self.label), pd.Series(wild, table.cells.index), said)
            table, labels = dataclasses.replace(table, cells=table.cells[~wild]), labels[~wild]
            funnel.count("with a plausible outcome", len(table))
        ids = strings(table.ids(self.id) if self.id else numbers[table.cells.index])
        patients = strings(table.ids(self.group)) if self.group else None
        texts, section_report = component_columns(table, names), ""
        for name in names:
            warn_of_odd_cells(table, texts[name].set_axis(table.cells.index))
        if self.text:
            notes = table.column(self.text).name
            sections, report = split_notes(texts[notes], self.sections or "general", patients)
            log_report(report, path)
            texts, section_report = with_sections(texts, notes, sections), str(report)
        split = strings(read_split(table, self.split)) if self.split else None
        groups = _by_copies(ids, texts, split) if patients is None else patients
        return Cohort(
            ids=ids,
            places=table.places,
            texts=texts,
            labels=labels,
            groups=groups,
            split=hash_split(groups) if split is None else split,
            subgroups=component_columns(table, subgroups),
            counts=funnel.counts,
            description=f"The table {path.name}, labelled by its column {self.label!r}.",
            section_report=section_report,
            outcome=outcome,
            weights=read_weights(table, self.weight) if self.weight else None,
            **described,
        )

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        if not self.text:
            return super().texts(table, components)
        return note_components(table, components, [self.text], self.sections or "general")

    def _outcome(self, table: Table, label: str, kind: str) -> tuple[np.ndarray, dict[str, Any]]:
        """The labels, and the other fields of a cohort that describe them."""
        if kind == "survival":
            return self._events_and_times(table, label)
        if self.causes or self.time_unit:
            raise InputError(
                "data.causes and data.time_unit need data.time. Set it, or unset them."
            )
        if kind == "regression":
            return read_quantities(table, label), {"classes": (), "outcome_name": label}
        labels, classes = read_labels(table, label, self.positive, self.group)
        name = outcome_name(label, classes[1]) if len(classes) == 2 else label
        return labels, {"classes": classes, "outcome_name": name}

    def _events_and_times(self, table: Table, label: str) -> tuple[np.ndarray, dict[str, Any]]:
        if not self.time:
            raise InputError("A survival outcome needs data.time, the column of follow-up times.")
        times = read_quantities(table, self.time, "Count times from the start of follow-up.")
        shown, unit = shown_unit(self.time, table.column(self.time)), check_unit(self.time_unit)
        events, causes, name = read_events(table, label, self.positive, self.causes, self.group)
        if not events.any():
            raise InputError(f"{table.path}: {label!r} has no events: every record is censored.")
        fields = {"classes": (), "causes": causes, "outcome_name": name, "time_unit": unit or shown}
        return np.c_[events, times * unit_ratio(shown, unit)], fields

    @property
    def _roles(self) -> tuple[str | None, ...]:
        """The columns that are no components. The first two tell the outcome."""
        chooses = self.where and self.where.partition("=")[0].strip()
        return self.label, self.time, self.id, self.group, self.split, self.weight, chooses

    def _check_width(self, columns: int, path: object) -> None:
        """Refuses too many components from the header, before the rows are read."""
        check_columns(columns, path)
        if self.components:
            check_components(min(columns, len(set(_listed(self.components)))), path)
        else:
            roles = {*self._roles, *_listed(self.exclude)}
            check_components(columns - len(roles - {None, ""}), path)

    def _component_names(self, table: Table, subgroups: list[str]) -> list[str]:
        named = [table.column(name).name for name in self._roles if name]
        chosen = _column_names(table, self.components)
        notes = [table.column(self.text).name] if self.text else []
        if telling := [name for name in named[: 1 + bool(self.time)] if name in chosen + notes]:
            raise InputError(
                f"{table.path}: the label {telling[0]!r} is also in data.components or data.text, "
                "which gives the answer away. Remove it there."
            )
        excluded = _column_names(table, self.exclude)
        if both := [name for name in excluded if name in chosen + notes]:
            raise InputError(
                f"{table.path}: {both[0]!r} is in data.exclude, and also in data.components or "
                "data.text. Remove it from one."
            )
        if not chosen:
            chosen = [name for name in table.cells if name not in named + excluded]
            if inputs := [name for name in subgroups if name in chosen]:
                logger.info(f"The subgroups {inputs} are components too, unless in data.exclude.")
        chosen += [name for name in notes if name not in chosen]
        check_components(len(chosen), table.path)
        if not chosen:
            raise InputError(
                f"{table.path}: no column is left to be a component. Add a column of text, or "
                "list columns in data.components."
            )
        logger.info("Components: %s", ", ".join(chosen))
        return chosen


def _by_copies(
    ids: Shaped[np.ndarray, " records"],
    texts: pd.DataFrame,
    split: Shaped[np.ndarray, " records"] | None,
) -> Shaped[np.ndarray, " records"]:
    """For each record, the least id among its copies. A given split is left as it is."""
    keys = [unnamed_patients(texts), *([] if split is None else [split])]
    return strings(pd.Series(ids).groupby(keys).transform("min"))


def outcome_kind(outcome: str | None, time: str | None = None) -> str:
    """One of `OUTCOMES`, from the options of those names."""
    kind = outcome or ("survival" if time else "classes")
    if kind not in OUTCOMES:
        raise InputError(f"data.outcome is {outcome!r}. Choose one of {', '.join(OUTCOMES)}.")
    if time and kind != "survival":
        raise InputError(f"data.time makes the outcome survival, not {kind}. Unset one of the two.")
    return kind


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return names.split(",") if isinstance(names, str) else names


def _column_names(table: Table, names: str | Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) and table.has(names) else _listed(names)
    return list(dict.fromkeys(table.column(name).name for name in names if name.strip()))


def _with_new_ids(
    seen: UInt64[np.ndarray, "earlier"], table: Table, name: str
) -> UInt64[np.ndarray, "all"]:
    """Refuses a repeated id. Sorted hashes remember the earlier ones, at 8 bytes each."""
    ids = table.ids(name)
    hashes = pd.util.hash_array(ids.to_numpy(dtype=object))
    earlier = np.searchsorted(seen, hashes, "left") < np.searchsorted(seen, hashes, "right")
    cure = "That id occurs more than once. Give each record an id of its own."
    table.refuse(ids, ids.duplicated() | earlier, cure)
    hashes.sort()
    return np.insert(seen, np.searchsorted(seen, hashes), hashes)


def read_quantities(table: Table, name: str, negative: str = "") -> Float[np.ndarray, " records"]:
    """A column of finite numbers. Given the cure for a `negative` one, it refuses those."""
    column = table.typed_column(name)
    numbers = read_numbers(table.of(column), name, "Write a number, or remove the row.")
    if negative:
        table.refuse(column, pd.Series(numbers < 0), f"That is negative. {negative}")
    return numbers


def read_weights(table: Table, name: str) -> Float[np.ndarray, " records"]:
    weights = read_quantities(table, name, "Give a weight of 0 or more.")
    if not weights.any():
        raise InputError(f"{table.path}: all weights in {name!r} are zero, so no record counts.")
    return weights


def chosen_rows(table: Table, where: str | None, funnel: Funnel, group: str | None = None) -> Table:
    """The rows in which `where`, as "COLUMN=VALUE" or "COLUMN=A,B", holds; without it, all."""
    if not where:
        return table
    name, equals, values = where.partition("=")
    if not equals:
        raise InputError(f"where is {where!r}. Write it as COLUMN=VALUE, or COLUMN=A,B.")
    cells = table.column(name.strip()).map(component_text)
    kept = cells.isin([component_text(value) for value in (values, *values.split(","))])
    found = listed_cells(table, cells, group)
    funnel.count(f"with {where}", int(kept.sum()), f"That column holds {found}.")
    return dataclasses.replace(table, cells=table.cells[kept])
