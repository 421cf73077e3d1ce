"""A model's test metrics in full: with intervals, beside other models, and by subgroup."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from calm_jax.evaluation.metrics import (
    classification_metrics,
    metric_intervals,
    paired_difference,
    with_intervals,
)
from calm_jax.evaluation.weighted_metrics import WeightedMetrics, as_they_are
from calm_jax.labels import Weights
from calm_jax.outcomes import Labels, Outcome
from calm_jax.outcomes.continuous import Continuous
from common_jax.data.reading.cells import component_text
from common_jax.reporting.bootstrap import bootstrap_intervals

# A subgroup of fewer patients has no useful metrics, and its name could point to one of them.
FEWEST_PATIENTS = 11
MOST_SUBGROUPS = 12
THRESHOLDS = (0.1, 0.2, 0.5)
# How the names begin of the metrics by which two models are compared.
COMPARED = ("auc", "f1", "brier", "r2", "rmse", "mae", "concordance")


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A model's `Outcome.probabilities` for some records, and its F1 threshold if it has one."""

    probabilities: Float[np.ndarray, "records classes"]
    threshold: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
    """Labelled records, on which any model's predictions are scored. By default, of classes."""

    labels: Labels
    groups: Shaped[np.ndarray, "records"]
    seed: int
    weights: Weights | None = None
    outcome: Outcome | None = None

    def metrics(self, model: Predictions) -> dict[str, float]:
        if isinstance(self.outcome, Continuous):
            return as_they_are(self.statistics(model), np.ones(len(self.labels)))
        return classification_metrics(
            self.labels, model.probabilities, model.threshold, self.weights
        )

    def intervals(self, model: Predictions) -> dict[str, list[float]]:
        if isinstance(self.outcome, Continuous):
            found = bootstrap_intervals(
                self.statistics(model), self.groups, seed=self.seed, warn=False
            )
            return {name: found[name] for name in self.metrics(model) if name in found}
        predicted = model.probabilities, model.threshold
        return metric_intervals(self.labels, *predicted, self.groups, self.seed, self.weights)

    def difference(self, model: Predictions, other: Predictions) -> dict[str, dict[str, float]]:
        """The model's metrics less the other's, with paired intervals."""
        if not isinstance(self.outcome, Continuous):
            return paired_difference(
                self.labels,
                model.probabilities,
                other.probabilities,
                self.groups,
                thresholds=(model.threshold, other.threshold),
                seed=self.seed,
                weights=self.weights,
            )
        first, second = self.statistics(model), self.statistics(other)

        def differences(counts: Float[np.ndarray, "batch records"]) -> dict[str, np.ndarray]:
            ours, theirs = first(counts), second(counts)
            return {name: ours[name] - theirs[name] for name in ours if name.startswith(COMPARED)}

        return with_intervals(differences, self.groups, self.seed)

    def statistics(self, model: Predictions, rows: Any = slice(None)) -> Callable:
        """The metrics of some records, as a function of how often each is drawn."""
        labels, predicted = self.labels[rows], model.probabilities[rows]
        weights = np.ones(len(labels)) if self.weights is None else self.weights[rows]
        if not isinstance(self.outcome, Continuous):
            return WeightedMetrics(labels, predicted, model.threshold, weights=weights)
        statistics = self.outcome.statistics(labels, predicted)
        return np.errstate(invalid="ignore")(lambda counts: statistics(counts * weights))


def evaluate(
    labels: Labels,
    model: Predictions,
    others: Mapping[str, Predictions],
    groups: Shaped[np.ndarray, "records"],
    subgroups: pd.DataFrame,
    seed: int,
    weights: Weights | None = None,
    outcome: Outcome | None = None,
) -> dict[str, Any]:
    """`test`, `intervals`, `baselines`, `differences` and `subgroups`, as in metrics.json."""
    judge, baselines, differences = Judge(labels, groups, seed, weights, outcome), {}, {}
    for name, other in others.items():
        baselines[name], differences[name] = judge.metrics(other), judge.difference(model, other)
        # F1 at a chosen threshold and F1 at 0.5 do not compare.
        if (model.threshold is None) != (other.threshold is None):
            del baselines[name]["f1"], differences[name]["f1"]
    return {
        "test": judge.metrics(model),
        "intervals": judge.intervals(model),
        "baselines": baselines,
        "differences": differences,
        "subgroups": subgroup_metrics(labels, model, groups, subgroups, seed, weights, outcome),
    }


def threshold_metrics(
    judge: Judge, risks: Float[np.ndarray, "records"], thresholds: Sequence[float]
) -> list[dict[str, Any]]:
    """What comes of flagging each record whose risk is at least a threshold, with intervals."""
    weights, true = 1.0 if judge.weights is None else judge.weights, judge.labels == 1

    def row(threshold: float) -> dict[str, Any]:
        flagged = risks >= threshold
        shares = {
            "sensitivity": (flagged, true),
            "specificity": (~flagged, ~true),
            "ppv": (true, flagged),
            "npv": (~true, ~flagged),
            "flagged": (flagged, np.ones_like(true)),
        }

        @np.errstate(invalid="ignore")
        def statistics(counts: Float[np.ndarray, "batch records"]) -> dict[str, np.ndarray]:
            counted = counts * weights
            return {name: counted @ (x & of) / (counted @ of) for name, (x, of) in shares.items()}

        return {
            "threshold": threshold,
            "metrics": as_they_are(statistics, np.ones(len(true))),
            "intervals": bootstrap_intervals(statistics, judge.groups, seed=judge.seed, warn=False),
        }

    return [row(threshold) for threshold in sorted(set(thresholds))]


def subgroup_metrics(
    labels: Labels,
    model: Predictions,
    groups: Shaped[np.ndarray, "records"],
    subgroups: pd.DataFrame,
    seed: int,
    weights: Weights | None = None,
    outcome: Outcome | None = None,
) -> list[dict[str, Any]]:
    """A row for each value of each column of `subgroups`, with counts, metrics and intervals.

    Values past the twelve commonest, and those of ten patients or fewer, share a last row, whose
    `value` is None. A metric that is undefined in a subgroup is left out.
    """
    judge, rows = Judge(labels, groups, seed, weights, outcome), []
    for column, cells in subgroups.items():
        values = np.array([component_text(cell) for cell in cells], dtype=object)
        patients = pd.Series(groups).groupby(values).nunique(dropna=False)
        named = patients[patients >= FEWEST_PATIENTS].nlargest(MOST_SUBGROUPS).sort_index().index
        members: dict[str | None, np.ndarray] = {value: values == value for value in named}
        if len(named) < len(patients):
            members[None] = ~pd.Index(values).isin(named)
        for value, inside in members.items():
            metrics, by_class = judge.statistics(model, inside), np.zeros(0, int)
            intervals = bootstrap_intervals(metrics, groups[inside], seed=seed, warn=False)
            if not isinstance(outcome, Continuous):
                by_class = np.bincount(labels[inside], minlength=model.probabilities.shape[1])
            rows.append(
                {
                    "column": str(column),
                    "value": value,
                    "records": int(inside.sum()),
                    "patients": len(pd.unique(groups[inside])),
                    "records_by_class": by_class.tolist(),
                    "metrics": as_they_are(metrics, np.ones(inside.sum())),
                    "intervals": intervals,
                }
            )
    return rows


def class_metrics(
    labels: Int[np.ndarray, "records"],
    probabilities: Float[np.ndarray, "records classes"],
    weights: Weights | None = None,
) -> list[dict[str, float]]:
    """The metrics of each class against the rest."""
    return [
        WeightedMetrics(
            1 * (labels == index), np.c_[1 - risk, risk], calibration=True, weights=weights
        ).unweighted()
        for index, risk in enumerate(probabilities.T)
    ]
