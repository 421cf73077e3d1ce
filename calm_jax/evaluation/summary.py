"""A model's test metrics in full: with intervals, beside other models, and by subgroup."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from calm_jax.evaluation.metrics import classification_metrics, metric_intervals, paired_difference
from calm_jax.evaluation.weighted_metrics import WeightedMetrics
from common_jax.data.reading.cells import component_text
from common_jax.reporting.bootstrap import bootstrap_intervals

# A subgroup of fewer patients has no useful metrics, and its name could point to one of them.
FEWEST_PATIENTS = 11
MOST_SUBGROUPS = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A model's probabilities for the test records, and its F1 threshold if one was chosen."""

    probabilities: Float[np.ndarray, "records classes"]
    threshold: float | None = None


def evaluate(
    labels: Int[np.ndarray, "records"],
    model: Predictions,
    others: Mapping[str, Predictions],
    groups: Shaped[np.ndarray, "records"],
    subgroups: pd.DataFrame,
    seed: int,
) -> dict[str, Any]:
    """`test`, `intervals`, `baselines`, `differences` and `subgroups`, as in metrics.json."""
    baselines, differences = {}, {}
    for name, other in others.items():
        thresholds = model.threshold, other.threshold
        baselines[name] = classification_metrics(labels, other.probabilities, other.threshold)
        differences[name] = paired_difference(
            labels,
            model.probabilities,
            other.probabilities,
            groups,
            thresholds=thresholds,
            seed=seed,
        )
        if thresholds.count(None) == 1:  # F1 at a chosen threshold and F1 at 0.5 do not compare.
            del baselines[name]["f1"], differences[name]["f1"]
    return {
        "test": classification_metrics(labels, model.probabilities, model.threshold),
        "intervals": metric_intervals(labels, model.probabilities, model.threshold, groups, seed),
        "baselines": baselines,
        "differences": differences,
        "subgroups": subgroup_metrics(labels, model, groups, subgroups, seed),
    }


def subgroup_metrics(
    labels: Int[np.ndarray, "records"],
    model: Predictions,
    groups: Shaped[np.ndarray, "records"],
    subgroups: pd.DataFrame,
    seed: int,
) -> list[dict[str, Any]]:
    """A row for each value of each column of `subgroups`, with counts, metrics and intervals.

    Values past the twelve commonest, and those of ten patients or fewer, share a last row, whose
    `value` is None. A metric that is undefined in a subgroup is left out.
    """
    rows = []
    for column, cells in subgroups.items():
        values = np.array([component_text(cell) for cell in cells], dtype=object)
        patients = pd.Series(groups).groupby(values).nunique(dropna=False)
        named = patients[patients >= FEWEST_PATIENTS].nlargest(MOST_SUBGROUPS).sort_index().index
        members: dict[str | None, np.ndarray] = {value: values == value for value in named}
        if len(named) < len(patients):
            members[None] = ~pd.Index(values).isin(named)
        for value, inside in members.items():
            probabilities = model.probabilities[inside]
            metrics = WeightedMetrics(labels[inside], probabilities, model.threshold)
            intervals = bootstrap_intervals(metrics, groups[inside], seed=seed, warn=False)
            by_class = np.bincount(labels[inside], minlength=probabilities.shape[1])
            rows.append(
                {
                    "column": str(column),
                    "value": value,
                    "records": int(inside.sum()),
                    "patients": len(pd.unique(groups[inside])),
                    "records_by_class": by_class.tolist(),
                    "metrics": metrics.unweighted(),
                    "intervals": intervals,
                }
            )
    return rows


def class_metrics(
    labels: Int[np.ndarray, "records"], probabilities: Float[np.ndarray, "records classes"]
) -> list[dict[str, float]]:
    """The metrics of each class against the rest."""
    return [
        WeightedMetrics(1 * (labels == index), np.c_[1 - risk, risk], calibration=True).unweighted()
        for index, risk in enumerate(probabilities.T)
    ]
