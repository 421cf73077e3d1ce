"""A model's test metrics in full: with intervals, beside other models, and by subgroup."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from calm_jax.labels import Weights
from calm_jax.outcomes.metrics import Counts, Predictions, Statistics, Values, point_estimates
from calm_jax.outcomes.protocol import Labels, Outcome
from common_jax.data.reading.cells import component_text
from common_jax.errors import InputError
from common_jax.reporting.bootstrap import RESAMPLES, bootstrap_intervals

# A subgroup of fewer patients has no useful metrics, and its name could point to one of them.
FEWEST_PATIENTS = 11
MOST_SUBGROUPS = 12
THRESHOLDS = (0.1, 0.2, 0.5)


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
    """Labelled records, on which any model's predictions are scored."""

    labels: Labels
    groups: Shaped[np.ndarray, "records"]
    seed: int
    weights: Weights | None
    outcome: Outcome

    def metrics(self, model: Predictions) -> dict[str, float]:
        """The model's metrics, without those that are undefined on these records."""
        statistics = self.outcome.statistics(self.labels, model, True)
        return point_estimates(statistics, len(self.labels), self.weights)

    @np.errstate(invalid="ignore")
    def estimate(
        self, statistics: Statistics, warn: bool = False
    ) -> tuple[dict[str, float], dict[str, list[float]]]:
        """The statistics that are defined, and their 95% intervals from resamples of the groups."""
        values = point_estimates(statistics, len(self.labels), self.weights)

        def resampled(counts: Counts) -> Values:
            found = statistics(counts * (1.0 if self.weights is None else self.weights))
            return {name: found[name] for name in values}

        return values, bootstrap_intervals(
            resampled, self.groups, seed=self.seed, resamples=RESAMPLES, warn=warn
        )

    def difference(self, model: Predictions, other: Predictions) -> dict[str, dict[str, float]]:
        """By metric, the model's `difference` from the other, with its interval's `low` and `high`.

        Both are scored on the same resamples. A single group gives no interval.
        """
        if model.probabilities.shape != other.probabilities.shape:
            raise InputError(
                "Two models are compared on the same records and outcome, but their predictions "
                f"have shapes {model.probabilities.shape} and {other.probabilities.shape}."
            )
        first, second = (self.outcome.statistics(self.labels, x, False) for x in (model, other))
        compared = self.outcome.reporting.compared

        def differences(counts: Counts) -> Values:
            ours, theirs = first(counts), second(counts)
            return {name: ours[name] - theirs[name] for name in ours if name.startswith(compared)}

        values, intervals = self.estimate(differences)
        keys = "difference", "low", "high"
        return {
            name: dict(zip(keys, [value, *intervals.get(name, ())], strict=False))
            for name, value in values.items()
        }


def evaluate(
    judge: Judge, model: Predictions, others: Mapping[str, Predictions], subgroups: pd.DataFrame
) -> dict[str, Any]:
    """`test`, `intervals`, `baselines`, `differences` and `subgroups`, as in metrics.json."""
    test, intervals = judge.estimate(judge.outcome.statistics(judge.labels, model, True), warn=True)
    baselines, differences = {}, {}
    for name, other in others.items():
        baselines[name], differences[name] = judge.metrics(other), judge.difference(model, other)
        # F1 at a chosen threshold and F1 at 0.5 do not compare.
        if (model.threshold is None) != (other.threshold is None):
            del baselines[name]["f1"], differences[name]["f1"]
    return {
        "test": test,
        "intervals": intervals,
        "baselines": baselines,
        "differences": differences,
        "subgroups": [
            {"column": str(column), "value": value} | _subgroup(judge, model, inside)
            for column, cells in subgroups.items()
            for value, inside in _members(cells, judge.groups).items()
        ],
    }


def _members(cells: pd.Series, groups: np.ndarray) -> dict[str | None, np.ndarray]:
    """The records of each common value. Those of all the other values are under None."""
    values = np.array([component_text(cell) for cell in cells], dtype=object)
    patients = pd.Series(groups).groupby(values).nunique(dropna=False)
    named = patients[patients >= FEWEST_PATIENTS].nlargest(MOST_SUBGROUPS).sort_index().index
    members: dict[str | None, np.ndarray] = {value: values == value for value in named}
    if len(named) < len(patients):
        members[None] = ~pd.Index(values).isin(named)
    return members


def _subgroup(judge: Judge, model: Predictions, inside: np.ndarray) -> dict[str, Any]:
    labels, groups, outcome = judge.labels[inside], judge.groups[inside], judge.outcome
    weights = None if judge.weights is None else judge.weights[inside]
    own = Predictions(model.probabilities[inside], model.threshold)
    statistics = outcome.statistics(labels, own, False)
    metrics, intervals = Judge(labels, groups, judge.seed, weights, outcome).estimate(statistics)
    return {
        "records": len(labels),
        "patients": len(pd.unique(groups)),
        "records_by_class": [int(np.sum(labels == at)) for at in range(len(outcome.classes))],
        "metrics": metrics,
        "intervals": intervals,
    }
