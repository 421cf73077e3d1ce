"""A model's test metrics in full: with intervals, beside other models, and by subgroup."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from calm_jax.labels import Weights
from calm_jax.outcomes.metrics import Counts, Predictions, Statistics, Values, point_estimates
from calm_jax.outcomes.protocol import Labels, Outcome
from common_jax.data.reading.cells import component_text
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_IN_A_SUMMARY
from common_jax.reporting.bootstrap import RESAMPLES, bootstrap_intervals

MOST_SUBGROUPS = 12
THRESHOLDS = (0.1, 0.2, 0.5)
# How the keys start of metrics that rest on the patients with an event, and that read no label.
_RANKING, _PREDICTED = ("auc", "f1", "concordance"), "mean_"


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
    """Labelled records, on which any model's predictions are scored."""

    labels: Labels
    groups: Shaped[np.ndarray, "records"]
    seed: int
    weights: Weights | None
    outcome: Outcome

    def patients(self, marked: Bool[np.ndarray, "records"] | bool = True) -> int:
        """How many patients have a marked record that counts."""
        counted = np.ones(len(self.groups), bool) if self.weights is None else self.weights > 0
        return len(pd.unique(self.groups[marked & counted]))

    def singles_out(self, marked: Bool[np.ndarray, "records"]) -> bool:
        """Whether those marked, or the others, are some patients but too few to summarise."""
        return any(0 < self.patients(side) < FEWEST_IN_A_SUMMARY for side in (marked, ~marked))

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
    judge: Judge,
    model: Predictions,
    others: Mapping[str, Predictions],
    subgroups: pd.DataFrame,
    shared: bool = False,
) -> dict[str, Any]:
    """`test`, `intervals`, `baselines`, `differences` and `subgroups`, as in metrics.json.

    If they are to be `shared`, no subgroup's row tells the outcomes of a few patients.
    """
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
            {"column": str(column), "value": value} | _subgroup(judge, model, inside, shared)
            for column, cells in subgroups.items()
            for value, inside in _members(cells, judge, shared).items()
        ],
    }


def _members(
    cells: pd.Series, judge: Judge, shared: bool
) -> dict[str | None, Bool[np.ndarray, "records"]]:
    """The records of each common value. Those of all the other values are under None."""
    values = np.array([component_text(cell) for cell in cells], dtype=object)
    counted = slice(None) if judge.weights is None else judge.weights > 0
    patients = pd.Series(judge.groups[counted]).groupby(values[counted]).nunique(dropna=False)
    named = patients[patients >= FEWEST_IN_A_SUMMARY].nlargest(MOST_SUBGROUPS).index
    if shared and 0 < judge.patients(~pd.Index(values).isin(named)) < FEWEST_IN_A_SUMMARY:
        named = named[:-1]  # The whole less the other rows would give a small rest away.
    members: dict[str | None, np.ndarray] = {value: values == value for value in sorted(named)}
    if len(named) < len(patients):
        members[None] = ~pd.Index(values).isin(named)
    return members


def _subgroup(
    judge: Judge, model: Predictions, inside: Bool[np.ndarray, "records"], shared: bool
) -> dict[str, Any]:
    labels, groups, outcome = judge.labels[inside], judge.groups[inside], judge.outcome
    weights = None if judge.weights is None else judge.weights[inside]
    own = Judge(labels, groups, judge.seed, weights, outcome)
    by_class = [labels == at for at in range(len(outcome.classes))]
    events = outcome.reporting.events(labels)
    # By how its metrics' keys end, whether a kind of event is too rare, or a class too common.
    few = {each.suffix: own.patients(each.marks) < FEWEST_IN_A_SUMMARY for each in events}
    few[""] = any(few.values()) or any(own.patients(~x) < FEWEST_IN_A_SUMMARY for x in by_class)
    metrics, intervals = dict[str, float](), dict[str, list[float]]()
    if own.patients() >= FEWEST_IN_A_SUMMARY:
        predicted = Predictions(model.probabilities[inside], model.threshold)
        metrics, intervals = own.estimate(outcome.statistics(labels, predicted, False))
    for name in [name for name in metrics if few["".join(name.partition(":")[1:])]]:
        if not name.startswith(_PREDICTED) if shared else name.startswith(_RANKING):
            del metrics[name]
    by_event = [each.marks for each in events]
    marks = [*by_class, *by_event, np.any(by_event, axis=0)] if events else by_class
    withheld = shared and (few[""] or any(map(own.singles_out, marks)))
    return {
        "records": len(labels),
        "patients": own.patients(),
        "records_by_class": [None if withheld else int(marks.sum()) for marks in by_class],
        "events": {each.name: None if withheld else int(each.marks.sum()) for each in events},
        "metrics": metrics,
        "intervals": {name: ends for name, ends in intervals.items() if name in metrics},
    }
