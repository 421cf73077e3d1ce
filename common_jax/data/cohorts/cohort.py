"""Records as the models take them, and the checks that a cohort passes before training."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from common_jax.data.cohorts.leaks import give_aways, repeats
from common_jax.data.columns.notation import decimal_mark, with_points
from common_jax.data.reading.component_columns import PREPARED
from common_jax.data.reading.limits import check_components
from common_jax.data.reading.quoting import Places, quoted, shared_values
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table
from common_jax.data.source_options import logged_warnings
from common_jax.data.splits import SPLITS, check_split_name, halves, hash_split
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

OUTCOMES = ("classes", "regression", "survival")
_MANY_CLASSES = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """Records to score. `texts` has a column a component, with "" where one is missing."""

    ids: Shaped[np.ndarray, " records"]
    texts: pd.DataFrame
    places: pd.Index | None = dataclasses.field(default=None, kw_only=True)  # `Table.places`

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def by_id(self) -> pd.DataFrame:
        """`texts`, indexed so that a report names a record by its id."""
        return self.texts.set_axis(pd.Index(self.ids))

    @property
    def by_place(self) -> pd.DataFrame:
        """`texts`, indexed so that a message names a record's line, or else its number from 1."""
        numbers = pd.RangeIndex(1, len(self) + 1, name=Places("The records", "record"))
        return self.texts.set_axis(numbers if self.places is None else self.places)

    def place(self, row: Any) -> str:
        index = self.by_place.index
        return f"{index.name.unit} {index[row]}"


@dataclasses.dataclass(frozen=True, eq=False)
class Cohort(Records):
    """Labelled records, split for training.

    Attributes:
        ids: A distinct string a record.
        texts: A column a component, with "" where one is missing.
        labels: Indices into `classes`; or numbers, or (event, time) pairs, as `outcome` says.
        classes: The names of the classes. Of two, the second is the positive one.
        groups: Each record's patient. Where the source names none, its id or that of a copy.
        split: "train", "validation" or "test".
        subgroups: Text columns by which to break results down.
        counts: Each filter's name, and the number of records left after it.
        description: What the data are, for logs and reports.
        synthetic: Whether the records are generated.
        prompts: What the language model reads before a column's text, if not the column's name.
        section_report: Where the notes' text went, if they were split into sections.
        warnings: What was odd in the file, and what could flatter the scores.
        leaks: The warnings that the splits are not apart.
        give_aways: Those that a column tells the outcome.
        outcome: One of `OUTCOMES`.
        weights: How much each record counts, if not all alike.
        outcome_name: What a report calls the outcome.
        causes: The names of the events 1, 2 and so on, of a survival outcome.
        time_unit: That of its times, if it is known.
    """

    labels: Shaped[np.ndarray, " records *parts"]
    classes: tuple[str, ...]
    groups: Shaped[np.ndarray, " records"]
    split: Shaped[np.ndarray, " records"]
    subgroups: pd.DataFrame
    counts: tuple[tuple[str, int], ...] = ()
    description: str = ""
    synthetic: bool = False
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    section_report: str = ""
    warnings: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    give_aways: tuple[str, ...] = ()
    outcome: str = "classes"
    weights: Float[np.ndarray, " records"] | None = None
    outcome_name: str = ""
    causes: tuple[int | str, ...] = (1,)
    time_unit: str = ""

    @classmethod
    def ungrouped(cls, ids: Shaped[np.ndarray, " records"], **fields: Any) -> Self:
        """A cohort in which each record is a patient, and is split by its id."""
        fields.setdefault("subgroups", pd.DataFrame(index=range(len(ids))))
        return cls(ids, groups=ids, split=hash_split(ids), **fields)

    def part(self, name: str) -> "Cohort":
        """Returns the records of one split."""
        check_split_name(name)
        return self.take(np.flatnonzero(self.split == name))

    @property
    def strata(self) -> Int[np.ndarray, " records"]:
        """The classes; or else a record's event, or whether it is in the upper half."""
        if self.outcome == "regression":
            return halves(self.labels)
        return self.labels[:, 0].astype(int) if self.outcome == "survival" else self.labels

    def event_counts(self) -> dict[str, int]:
        """The records of each class, or with each event, under a heading for them."""
        if self.outcome == "survival":
            names = [f"event {x}" for x in self.causes] if self.causes[1:] else ["events"]
            return {x: int(np.sum(self.strata == at)) for at, x in enumerate(names, 1)}
        return {f"class {x}": int(np.sum(self.labels == at)) for at, x in enumerate(self.classes)}

    def take(self, rows: Int[np.ndarray, " taken"]) -> "Cohort":
        return dataclasses.replace(
            self,
            weights=None if self.weights is None else self.weights[rows],
            ids=self.ids[rows],
            places=self.by_place.index[rows],
            texts=self.texts.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows],
            groups=self.groups[rows],
            split=self.split[rows],
            subgroups=self.subgroups.iloc[rows].reset_index(drop=True),
        )

    def fingerprint(self) -> str:
        """Returns a hash of all that training reads; the file's name and format play no part."""
        digest = hashlib.sha256()
        digest.update(json.dumps([self.classes, list(self.texts), self.prompts]).encode())
        columns = [self.texts[name] for name in self.texts]
        columns += [] if self.weights is None else [pd.Series(self.weights)]
        for values in (self.ids, self.labels, self.groups, self.split, *columns):
            digest.update(json.dumps(values.tolist()).encode())
        return digest.hexdigest()[:16]


def strings(values: Iterable[object]) -> Shaped[np.ndarray, " records"]:
    """Returns a NumPy array of strings."""
    return np.array([str(value) for value in values], dtype=str)


def check_ids(ids: Shaped[np.ndarray, " records"], origin: object) -> None:
    """Raises an `InputError` if an id occurs twice."""
    if len(repeats := np.flatnonzero(pd.Index(ids).duplicated())):
        raise InputError(
            f"{origin}: the id of record {repeats[0] + 1:,} occurs more than once "
            f"({len(repeats):,} repeats in all). Give each record an id of its own; a column that "
            "names the patient belongs in data.group."
        )


def checked(cohort: Cohort, origin: object) -> Cohort:
    """Returns `cohort` if a model can be trained and judged on it, with its warnings."""
    check_components(cohort.texts.shape[1], origin)
    cohort = _with_points(cohort)
    present = np.unique(cohort.labels)
    if cohort.outcome == "classes" and len(present) < 2:
        found = " ".join(_class_named(cohort, label) for label in present)
        raise InputError(
            f"{origin}: all {len(cohort):,} records have a single class, {found}. Training needs "
            "records of at least two classes."
        )
    if not cohort.texts.ne("").any(axis=None):
        raise InputError(f"{origin}: every component is empty. Choose columns that hold text.")
    _check_groups(cohort, origin)
    for name in SPLITS:
        _check_split(cohort, name, origin)
    seen = cohort.take(np.flatnonzero(cohort.split != "test"))
    leaks = repeats(cohort.texts, cohort.groups, cohort.split, cohort.strata)
    telling = give_aways(seen.texts, seen.labels, seen.groups, seen.outcome)
    for warning in (*leaks, *telling):
        logger.warning("%s", warning)
    warnings = tuple(dict.fromkeys([*cohort.warnings, *leaks, *telling]))
    return dataclasses.replace(cohort, warnings=warnings, leaks=(*leaks,), give_aways=(*telling,))


def _with_points(cohort: Cohort) -> Cohort:
    """With `decimal=comma`, training's cells show each column's mark, and are rewritten by it."""
    options = ReadOptions(**cohort.texts.attrs.get(PREPARED, {}))
    if options.decimal != "comma":
        return cohort
    table = Table.of_texts(cohort.by_place, options)
    with logged_warnings() as logged:
        marks = {name: decimal_mark(table, name) for name in cohort.texts}
    texts = cohort.texts.assign(**{x: with_points(cohort.texts[x], marks[x]) for x in marks})
    return dataclasses.replace(cohort, texts=texts, warnings=(*cohort.warnings, *logged))


def _check_groups(cohort: Cohort, origin: object) -> None:
    spread = pd.Series(cohort.split).groupby(cohort.groups).nunique()
    shared = spread.index[spread > 1]
    if len(shared):
        names = " and ".join(np.unique(cohort.split[cohort.groups == shared[0]]))
        raise InputError(
            f"{origin}: the patient of {cohort.place((cohort.groups == shared[0]).argmax())} is in "
            f"{names} ({len(shared):,} patients are in more than one split), which would flatter "
            "the scores. Keep each patient's records in one split."
        )


def _class_named(cohort: Cohort, label: int) -> str:
    """A label that few patients share may be a name or an id, in the wrong column."""
    name, rows = cohort.classes[label], np.flatnonzero(cohort.labels == label)
    said = quoted(name, shared_values([name] * len(rows), cohort.groups[rows]))
    return said or (f"of {cohort.place(rows[0])}" if len(rows) else f"number {label + 1}")


def _check_split(cohort: Cohort, name: str, origin: object) -> None:
    inside = cohort.split == name
    if not inside.any():
        raise InputError(
            f"{origin}: none of the {len(cohort):,} records is in the {name} split. Add records, "
            f"or give a split that has each of {', '.join(SPLITS)}."
        )
    if cohort.outcome != "classes":
        events = ", ".join(f"{x}: {n:,}" for x, n in cohort.part(name).event_counts().items())
        logger.info(f"{name} split: {inside.sum():,} records" + f" ({events})" * bool(events))
        return
    sizes = np.bincount(cohort.labels[inside], minlength=len(cohort.classes))
    if not sizes.all():
        lacking = int(sizes.argmin())
        numbers = pd.to_numeric(pd.Series(cohort.classes), errors="coerce")
        if len(numbers) > _MANY_CLASSES and not numbers.hasnans:
            raise InputError(
                f"{origin}: the labels are {len(numbers):,} numbers, too many to be classes. "
                "To predict a quantity, as CalmRegressor does, set data.outcome=regression. For a "
                "time to an event, name the event in data.label and the time in data.time."
            )
        if len(rows := np.flatnonzero(cohort.labels == lacking)) == 1:
            raise InputError(
                f"{origin}: the {name} split lacks the class whose only record is "
                f"{cohort.place(rows[0])}. If that row is a total or a remark, remove it; if not, "
                "add records of the class, or predict some classes against the rest with "
                "data.positive."
            )
        raise InputError(
            f"{origin}: the {name} split has no record of the class "
            f"{_class_named(cohort, lacking)}, which has {len(rows):,} in all. Add records, merge "
            "rare classes with data.positive, or give a split that has every class in each part."
        )
    by_class = ", ".join(f"class {_class_named(cohort, c)}: {n:,}" for c, n in enumerate(sizes))
    logger.info("%s split: %s records (%s)", name, f"{sizes.sum():,}", by_class)
