"""What an outcome supplies to evaluations, explanations and reports."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from calm_jax.evaluation.summary import Judge
from calm_jax.explanations.explanation import Explanation, Explanations
from calm_jax.labels import Weights
from calm_jax.outcomes.intervals import LEVEL, LogitErrors
from calm_jax.outcomes.metrics import Predictions
from calm_jax.outcomes.protocol import ByClass, Labels, Logits, Outcome
from common_jax.privacy import FEWEST_IN_A_SUMMARY, Groups, pooling_cuts
from common_jax.reporting import figures

Rows = Int[np.ndarray, "chosen"]
Models = Mapping[str, ByClass]  # Each one's `probabilities`, by its name.

# The name and the meaning of each metric that several outcomes have.
SHARED_METRICS = {
    "brier": ("Brier score", "The probabilities' mean squared error; lower is better"),
    "mean_risk": ("Mean predicted risk", "Should be close to the observed rate"),
    "observed_rate": ("Observed rate", "The share of records with the outcome"),
    "calibration_slope": ("Calibration slope", "1 is ideal; below 1, risks are too extreme"),
}


class Events(NamedTuple):
    """The records that had one kind of event, and how the keys of its own metrics end."""

    name: str
    marks: Bool[np.ndarray, "records"]
    suffix: str = ""


class Estimate(NamedTuple):
    """One prediction for one patient, as text, with its interval if the model has them."""

    name: str
    value: str
    low: str = ""
    high: str = ""


class Reporting(abc.ABC):
    """An outcome's curves, rivals and wording. Its sentences on the page are templates/KIND.html.

    Attributes:
        rivals: the baselines that suit it, by their keys in `evaluation.rivals`.
        metrics: each metric's name and meaning. The key KEY also serves KEY_at_TIME.
        compared, in_subgroups, logged: the metrics that are compared between models, shown by
            subgroup, and logged at the end of a run, each as the start of its key.
        column, name: what tables and figures call `Outcome.risks`.
        heading: what the page calls a record's prediction.
        value_columns: the predicted and the observed column of `risk_by_value`.
        total, raised: what the terms add up to, and what a positive term raises.
        ratio: what the exponential of a difference of terms is, if it has a name.
        output, outputs, total_note: with several outputs, the words for them, and what follows a
            record's total.
    """

    rivals: Sequence[str]
    metrics: Mapping[str, tuple[str, str]]
    compared: tuple[str, ...]
    in_subgroups: tuple[str, ...]
    logged: tuple[str, ...]
    column: str
    name: str
    heading: str
    value_columns: tuple[str, str]
    total: str
    raised: str
    ratio = ""
    output, outputs, total_note = "output", "outputs", ""
    in_percent, fewest_patients = False, FEWEST_IN_A_SUMMARY

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    @property
    def subject(self) -> str:
        """What is predicted, for a sentence."""
        return f"“{self.outcome.name}”" if self.outcome.name else "the outcome"

    @property
    def tells_causes(self) -> bool:
        """Whether labels say which output's event a record had."""
        return True

    def cause_name(self, cause: Any) -> str:
        """What the page calls one of its outputs."""
        return str(cause)

    def metric_name(self, key: str) -> tuple[str, str]:
        """The name and the meaning of the metric with this key."""
        return self.metrics[key]

    def leading(self, keys: Sequence[str]) -> list[str]:
        """Those of some metrics that a table with a column for each has room for."""
        return list(keys)

    def events(self, labels: Labels) -> list[Events]:
        """Each kind of event that is counted beside the records."""
        return []

    @abc.abstractmethod
    def plain_ranking(self, metrics: Mapping[str, Any]) -> Iterator[str]:
        """Sentences for a clinician, on how well the model tells patients apart."""

    @abc.abstractmethod
    def plain_calibration(
        self, metrics: Mapping[str, Any], judge: Judge, predicted: ByClass
    ) -> Iterator[str]:
        """Sentences for a clinician, on whether its predictions are too high or too low."""

    def checks(
        self,
        judge: Judge,
        terms: Mapping[str, Float[np.ndarray, "records outputs"]],
        logits: Logits,
    ) -> dict[str, Any]:
        """The entries of metrics.json that test the model's assumptions."""
        return {}

    def curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool = False
    ) -> Explanations:
        """The curves that show how well the first model fits the labels.

        Each row of their tables pools `FEWEST_IN_A_SUMMARY` patients or more. Fewer have no curves.
        If they are to be `shared`, so does all that their figures show.
        """
        rows = weights > 0
        patients = pd.factorize(groups[rows])[0]
        if patients.max() + 1 < FEWEST_IN_A_SUMMARY:
            return Explanations()
        counted = {name: each[rows] for name, each in models.items()}
        found = self._curves(labels[rows], counted, weights[rows], patients, shared)
        return Explanations({name: each for name, each in found.items() if len(each.table)})

    @abc.abstractmethod
    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool
    ) -> Mapping[str, Explanation]:
        """The curves of enough patients, whose records all have a weight."""

    @abc.abstractmethod
    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        """For each reason to show a record, its candidates in order. `ranked` starts highest."""

    @abc.abstractmethod
    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        """The labels for the cohort's table, by row: flags to count, or numbers to summarise."""

    @abc.abstractmethod
    def format_prediction(self, risk: float) -> str:
        """One value of `Outcome.risks`, as text."""

    @abc.abstractmethod
    def format_label(self, label: Any) -> str:
        """One record's outcome, as text."""

    def heights(self, logits: Logits) -> Float[np.ndarray, "records"]:
        """What orders the records from the highest prediction to the lowest."""
        return logits[:, 0] if self.outcome.outputs == 1 else self.outcome.risks(logits).max(axis=1)

    def estimates(self, logits: Logits, errors: LogitErrors | None) -> list[list[Estimate]]:
        """For each record, the predictions on its page. The first is its headline."""
        risks = self.outcome.risks(logits)[..., None]
        if errors is not None:
            risks = np.concatenate([risks, self.outcome.interval(logits, errors, LEVEL)], axis=-1)
        likeliest = risks[np.arange(len(risks)), logits.argmax(axis=1)]
        return [[Estimate(self.heading, *map(self.format_prediction, own))] for own in likeliest]

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        """The labels' columns in predictions.csv."""
        return {"label": labels}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        """The predictions' columns in predictions.csv."""
        return {self.column: logits}

    def interval_columns(self, logits: Logits, errors: LogitErrors) -> dict[str, Logits]:
        """The columns of their 95% intervals."""
        ends = self.outcome.interval(logits, errors, LEVEL)
        return {"low": ends[..., 0], "high": ends[..., 1]}

    def predictions_of(self, model: Any, X: Any) -> ByClass:
        """Another fitted estimator's predictions, in the form of `Outcome.probabilities`."""
        return np.asarray(model.predict(X), float).reshape(-1, 1)

    def threshold(self, judge: Judge, probabilities: ByClass) -> float | None:
        """The risk from which F1 flags a record, chosen on the judge's records, if one applies."""
        return None

    def further_metrics(
        self, judge: Judge, model: Predictions, thresholds: Sequence[float]
    ) -> dict[str, Any]:
        """The entries of metrics.json that only this outcome has."""
        return {}


def in_a_hundred(metrics: Mapping[str, Any], key: str) -> str:
    """A measure of ranking as a count, with its interval; nothing if it is undefined."""
    if key not in metrics["test"]:
        return ""
    ends = " to ".join(f"{100 * end:.0f}" for end in metrics["intervals"].get(key, ()))
    return f"{100 * metrics['test'][key]:.0f} times in 100" + f" (95% interval {ends})" * bool(ends)


def level_of_risks(interval: Sequence[float] | None, ideal: float, noun: str = "risks") -> str:
    """What the interval of something that rises with the observed outcomes says of predictions."""
    if interval and interval[0] > ideal:
        return f"its {noun} are too low"
    if interval and interval[1] < ideal:
        return f"its {noun} are too high"
    return "the gap is within chance"


def spread_of_risks(slopes: Sequence[float] | None, noun: str = "risks") -> str:
    """A further sentence, if the interval of the calibration slope leaves out 1."""
    if slopes and slopes[1] < 1:
        return f" Its highest and lowest {noun} are too extreme."
    return f" Its {noun} stay too close to the average." if slopes and slopes[0] > 1 else ""


def risk_bins(
    risks: Float[np.ndarray, "records"], groups: Groups, most: int = 10, usual_size: int = 20
) -> Int[np.ndarray, "records"]:
    """Each record's bin, from 0 for the lowest risks.

    The bins are of about equal size, and none has fewer patients than a summary needs.
    """
    count = int(np.clip(len(np.unique(groups)) // max(usual_size, FEWEST_IN_A_SUMMARY), 1, most))
    cuts = np.sort(risks)[len(risks) * np.arange(1, count) // count - 1]
    cuts = cuts[pooling_cuts(risks, groups, cuts, FEWEST_IN_A_SUMMARY)]
    return np.unique(np.searchsorted(cuts, risks), return_inverse=True)[1]


def bin_means(bins: Int[np.ndarray, "records"], weights: Weights, **columns: Any) -> pd.DataFrame:
    """A row a bin, with the weighted mean of each column."""
    totals = np.bincount(bins, weights)
    return pd.DataFrame({x: np.bincount(bins, weights * y) / totals for x, y in columns.items()})


def curve(
    title: str,
    table: pd.DataFrame,
    draw: Callable[["figures.Axes", pd.DataFrame], None],
    width: float = 3.6,
    height: float = 3.1,
) -> Explanation:
    """An explanation whose figure is one pair of axes, which `draw` fills."""
    return Explanation(title, table, functools.partial(_figure, draw=draw, size=(width, height)))


def _figure(
    title: str, table: pd.DataFrame, draw: Callable, size: tuple[float, float]
) -> "figures.Figure":
    with figures.styled_axes(*size, (0.7, 0.5, 0.15, 0.38)) as axes:
        draw(axes, table)
        return figures.titled_figure(axes, title)
