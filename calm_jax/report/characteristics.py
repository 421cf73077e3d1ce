"""The table of a cohort's characteristics, as a paper's first table has them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from calm_jax.columns import Columns
from calm_jax.evaluation.summary import FEWEST_PATIENTS
from calm_jax.inputs import Labelled
from calm_jax.outcomes import Outcome
from common_jax.data.columns.column import Column
from common_jax.reporting.page import significant

_MOST_VALUES = 8
Cells = list[str]


def characteristics(
    splits: Mapping[str, Labelled], outcome: Outcome, columns: Columns, with_values: bool
) -> pd.DataFrame:
    """A column a split, without weights. Rare values, or without `with_values` all, go unnamed."""
    parts = list(splits.values())
    rows = [
        ("Records", "n", [f"{len(part.labels):,}" for part in parts]),
        ("Patients", "n", [f"{len(pd.unique(part.groups)):,}" for part in parts]),
    ]
    by_part = [outcome.reporting.characteristics(part.labels) for part in parts]
    for measure, values in by_part[0].items():
        summarise = _count_and_share if values.dtype == bool else _quartiles
        rows.append(("Outcome", measure, [summarise(own[measure]) for own in by_part]))
    everyone = pd.concat([part.texts for part in parts], ignore_index=True)
    groups = np.concatenate([part.groups.astype(object) for part in parts])
    cuts = np.cumsum([len(part.labels) for part in parts])[:-1]
    for name, column in columns.by_name.items():
        rows += [
            (name, *row)
            for row in _component_rows(everyone[name], column, groups, cuts, with_values)
        ]
    table = [[name, measure, *cells] for name, measure, cells in rows]
    return pd.DataFrame(table, columns=["characteristic", "measure", *splits])


def _component_rows(
    cells: pd.Series, column: Column, groups: np.ndarray, cuts: np.ndarray, with_values: bool
) -> Iterator[tuple[str, Cells]]:
    def shares(marks: np.ndarray) -> Cells:
        return [_count_and_share(own) for own in np.split(np.asarray(marks), cuts)]

    def quartiles(by_text: np.ndarray) -> Cells:
        written = "{:.1f}".format if column.kind == "date" else significant
        return [_quartiles(own, written) for own in np.split(by_text[values.codes], cuts)]

    values, texts = column.read(cells), cells.to_numpy(object)
    if column.are_levels and with_values:
        patients = pd.Series(groups).groupby(texts).nunique().drop("", errors="ignore")
        for value in sorted(patients[patients >= FEWEST_PATIENTS].nlargest(_MOST_VALUES).index):
            yield f"{value}, n (%)", shares(texts == value)
    elif column.has_numbers and not column.are_levels:
        unit = "" if column.kind == "number" else f"{column.unit_name}, "
        yield f"{unit}median (quartiles)", quartiles(values.numbers)
    elif column.kind == "text":
        words = np.array([len(text.split()) or np.nan for text in values.texts])
        yield "words, median (quartiles)", quartiles(words)
    if (empty := texts == "").any():
        yield "missing, n (%)", shares(empty)


def _count_and_share(marks: np.ndarray) -> str:
    return f"{marks.sum():,} ({marks.mean():.1%})"


def _quartiles(values: np.ndarray, written: Callable[[float], str] = significant) -> str:
    if np.isnan(values).all():
        return ""
    low, middle, high = map(written, np.nanpercentile(values, [25, 50, 75]))
    return f"{middle} ({low} to {high})"
