"""How classes are reported: ROC and other curves, thresholds, rivals and wording."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from calm_jax.evaluation.summary import Judge
from calm_jax.explanations.explanation import Explanation, truncated_title
from calm_jax.labels import Weights
from calm_jax.outcomes.class_metrics import ClassMetrics, f1_threshold
from calm_jax.outcomes.intervals import Z
from calm_jax.outcomes.metrics import Counts, Predictions, Values, point_estimates
from calm_jax.outcomes.protocol import ByClass, Labels, Logits
from calm_jax.outcomes.reporting import (
    SHARED_METRICS,
    Events,
    Models,
    Reporting,
    Rows,
    bin_means,
    in_a_hundred,
    level_of_risks,
    risk_bins,
    spread_of_risks,
)
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_IN_A_SUMMARY, Groups, pooling_cuts
from common_jax.reporting import figures
from common_jax.reporting.bootstrap import RESAMPLES, resample_batches
from common_jax.reporting.page import percent

logger = logging.getLogger(__name__)

Positive = Bool[np.ndarray, "records"]
Risk = Float[np.ndarray, "records"]

_MOST_POINTS = 1000


class _ClassReporting(Reporting):
    rivals = "tfidf", "logistic", "boosted_trees", "trees_on_states", "ebm"
    metrics = SHARED_METRICS | {
        "auc_pr": ("AUC-PR", "Average precision; chance is the share of records in the class"),
        "auc_roc": ("AUC-ROC", "How often a record in the class outranks one outside it"),
        "f1": ("F1", "The harmonic mean of precision and recall"),
        "calibration_intercept": (
            "Calibration intercept",
            "0 is ideal; below 0, risks are too high",
        ),
    }
    compared, logged = ("auc", "f1", "brier"), ("auc_roc", "auc_pr")
    column, name, value_columns = "probability", "Probability", ("risk", "observed_rate")
    output, outputs, in_percent = "class", "classes", True
    ranking: str  # The sentence that AUC-ROC goes into.

    def plain_ranking(self, metrics: Mapping[str, Any]) -> Iterator[str]:
        if often := in_a_hundred(metrics, "auc_roc"):
            yield self.ranking.format(often)

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        return {f"{name}, n (%)": labels == at for at, name in enumerate(self.outcome.classes)}

    def format_prediction(self, risk: float) -> str:
        return percent(risk)

    def format_label(self, label: Any) -> str:
        return f"true class “{self.outcome.classes[label]}”"

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        return {"probability": self.outcome.risks(logits), "logit": logits}

    def predictions_of(self, model: Any, X: Any) -> ByClass:
        if list(getattr(model, "classes_", ())) != list(self.outcome.classes):
            raise InputError(f"black_box must have the classes {list(self.outcome.classes)}.")
        return model.predict_proba(X)

    def threshold(self, judge: Judge, probabilities: ByClass) -> float | None:
        return f1_threshold(judge.labels, probabilities, judge.weights)

    def further_metrics(
        self, judge: Judge, model: Predictions, thresholds: Sequence[float]
    ) -> dict[str, Any]:
        members = np.float64(judge.labels[:, None] == np.unique(judge.labels))
        batches = resample_batches(judge.groups, seed=judge.seed)
        if lacking := sum((counts @ members == 0).any(axis=1).sum() for counts in batches):
            logger.warning(
                f"{lacking} of {RESAMPLES} resamples lack a class, so the intervals are rough: "
                "a class is very rare."
            )
        return {}

    def class_counts(self, labels: Labels) -> list[tuple[Any, int]]:
        """Each class, with its number of records."""
        return [(name, np.sum(labels == at)) for at, name in enumerate(self.outcome.classes)]


class TwoClassReporting(_ClassReporting):
    in_subgroups = "auc", "brier", "mean_risk", "observed_rate"
    heading, total, raised = "Risk", "log-odds", "the risk"
    ratio = "odds ratio"
    ranking = (
        "Of two patients, one with the outcome and one without, the first gets the higher risk {}."
    )

    def events(self, labels: Labels) -> list[Events]:
        return [Events("with the outcome", labels == 1)]

    def plain_calibration(
        self, metrics: Mapping[str, Any], judge: Judge, predicted: ByClass
    ) -> Iterator[str]:
        test, intervals = metrics["test"], metrics["intervals"]
        yield (
            f"It predicted {percent(test['mean_risk'])} on average, and "
            f"{percent(test['observed_rate'])} had the outcome: "
            f"{level_of_risks(intervals.get('calibration_intercept'), 0)}."
            + spread_of_risks(intervals.get("calibration_slope"))
        )

    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool
    ) -> dict[str, Explanation]:
        """Each model has a line."""
        lines = {name: (labels == 1, each[:, 1]) for name, each in models.items()}
        return _curves(lines, weights, groups)

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Highest risk": ranked,
            "Lowest risk": ranked[::-1],
            "Highest risk without the outcome": ranked[labels[ranked] == 0],
            "Lowest risk with the outcome": ranked[labels[ranked] == 1][::-1],
        }

    def further_metrics(
        self, judge: Judge, model: Predictions, thresholds: Sequence[float]
    ) -> dict[str, Any]:
        chosen = sorted(float(x) for x in {*thresholds, model.threshold} if x is not None)
        rows = [_flagging(judge, model.probabilities[:, 1], threshold) for threshold in chosen]
        return super().further_metrics(judge, model, thresholds) | {"thresholds": rows}


class ManyClassReporting(_ClassReporting):
    in_subgroups = "auc", "brier", "f1"
    heading, total = "Probability", "logit"
    raised = "the logit of the predicted class, relative to the average class"
    total_note = ", given the other classes\N{RIGHT SINGLE QUOTATION MARK} totals"
    ranking = (
        "Of two patients, one in a class and one outside it, the first gets the higher "
        "probability of that class {}, on average over the classes."
    )

    def plain_calibration(
        self, metrics: Mapping[str, Any], judge: Judge, predicted: ByClass
    ) -> Iterator[str]:
        gaps, said = self.outcome.targets(judge.labels) - predicted, False
        common = {
            str(name): gaps[:, at]
            for at, name in enumerate(self.outcome.classes)
            if judge.patients(judge.labels == at) >= FEWEST_IN_A_SUMMARY
        }
        _, intervals = judge.estimate(lambda counts: {x: counts @ y for x, y in common.items()})
        for sign, fault in ((1, "low"), (-1, "high")):
            if names := [f"“{x}”" for x, ends in intervals.items() if min(sign * np.r_[ends]) > 0]:
                said = True
                yield f"Its probabilities are too {fault} for {', '.join(names)}."
        if common and not said:
            yield "Each common class's mean probability is within chance of its true share."
        if spread := spread_of_risks(
            metrics["intervals"].get("calibration_slope"), "probabilities"
        ):
            yield spread.strip()

    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool
    ) -> dict[str, Explanation]:
        """Each class that occurs has a line against the rest, the commonest first."""
        risks, names = next(iter(models.values())), self.outcome.classes
        counts = np.bincount(labels)
        present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        lines = {str(names[c]): (labels == c, risks[:, c]) for c in present}
        return _curves(lines, weights, groups)

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Most confident": ranked,
            "Least confident": ranked[::-1],
            "Most confident mistakes": ranked[labels[ranked] != logits[ranked].argmax(axis=1)],
        }

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"label": np.array(self.outcome.classes)[labels]}

    def metrics_by_class(
        self, labels: Labels, probabilities: ByClass, weights: Weights | None
    ) -> list[dict[str, float]]:
        """The metrics of each class against the rest."""
        sides = [(1 * (labels == at), np.c_[1 - p, p]) for at, p in enumerate(probabilities.T)]
        statistics = [ClassMetrics(*side, calibration=True) for side in sides]
        return [point_estimates(each, len(labels), weights) for each in statistics]


def _flagging(judge: Judge, risks: Risk, threshold: float) -> dict[str, Any]:
    """Sensitivity and the like, with intervals, if a risk of at least `threshold` is flagged."""
    flagged, true = risks >= threshold, judge.labels == 1
    shares = {
        "sensitivity": (flagged, true),
        "specificity": (~flagged, ~true),
        "ppv": (true, flagged),
        "npv": (~true, ~flagged),
        "flagged": (flagged, np.ones_like(true)),
    }

    def statistics(counts: Counts) -> Values:
        return {name: counts @ (x & of) / (counts @ of) for name, (x, of) in shares.items()}

    metrics, intervals = judge.estimate(statistics)
    return {"threshold": threshold, "metrics": metrics, "intervals": intervals}


def _curves(
    lines: Mapping[str, tuple[Positive, Risk]], weights: Weights, groups: Groups
) -> dict[str, Explanation]:
    if any(positive.min() == positive.max() for positive, _ in lines.values()):
        raise InputError("Curves need outcomes of two classes or more: call explain(X, y).")
    rates = [float(np.average(positive, weights=weights)) for positive, _ in lines.values()]
    curves = {}
    for key, (title, points, decorate) in _CURVES.items():
        tables = {name: points(*line, weights, groups) for name, line in lines.items()}
        table = pd.concat(tables, names=["line", None]).reset_index(0).reset_index(drop=True)
        draw = functools.partial(_draw, decorate=decorate, rates=rates)
        curves[key] = Explanation(title, table, draw)
    return curves


def _flagged(
    positive: Positive, risk: Risk, weights: Weights, groups: Groups
) -> Float[np.ndarray, "3 points"]:
    """The true and the false positives at falling thresholds, which lie between bins of risk."""
    bins = risk_bins(risk, groups, _MOST_POINTS, 0)
    ends = pd.Series(risk).groupby(bins).agg(["min", "max"]).to_numpy()
    thresholds = np.r_[0, (ends[:-1, 1] + ends[1:, 0]) / 2, np.inf][::-1]
    sides = (np.bincount(bins, weights * side)[::-1] for side in (positive, ~positive))
    return np.stack([*(np.r_[0, np.cumsum(side)] for side in sides), thresholds])


def _roc(positive: Positive, risk: Risk, weights: Weights, groups: Groups) -> pd.DataFrame:
    hits, alarms, thresholds = _flagged(positive, risk, weights, groups)
    rates = {"false_positive_rate": alarms / alarms[-1], "sensitivity": hits / hits[-1]}
    return pd.DataFrame(rates | {"threshold": thresholds})


def _precision_recall(
    positive: Positive, risk: Risk, weights: Weights, groups: Groups
) -> pd.DataFrame:
    hits, alarms, thresholds = _flagged(positive, risk, weights, groups)[:, ::-1]
    precision = hits[:-1] / (hits + alarms)[:-1]
    table = {"recall": hits / hits[0], "precision": np.r_[precision, precision[-1]]}
    return pd.DataFrame(table | {"threshold": thresholds})


def _calibration(positive: Positive, risk: Risk, weights: Weights, groups: Groups) -> pd.DataFrame:
    """Bins of about equal size, with Wilson's interval, which takes records as independent."""
    bins = risk_bins(risk, groups, usual_size=0)
    table = bin_means(bins, weights, mean_risk=risk, observed_rate=positive)
    table["records"], rate = np.bincount(bins), table["observed_rate"]
    n = np.bincount(bins, weights) ** 2 / np.bincount(bins, weights**2)  # Kish's effective size
    middle = (n * rate + Z**2 / 2) / (n + Z**2)
    half = Z * np.sqrt(n * rate * (1 - rate) + Z**2 / 4) / (n + Z**2)
    return table.assign(low=middle - half, high=middle + half)


def _decision(positive: Positive, risk: Risk, weights: Weights, groups: Groups) -> pd.DataFrame:
    """Net benefit per record: true positives, minus false ones times the threshold's odds."""
    # Risks are negated, since one that equals a threshold is flagged with those above it.
    falling = np.arange(199, 0, -1) / 200
    thresholds = falling[pooling_cuts(-risk, groups, -falling, FEWEST_IN_A_SUMMARY)][::-1]
    order, shares = np.argsort(risk), weights / weights.sum()
    places = np.searchsorted(risk[order], thresholds)
    hits, alarms = (
        np.r_[np.cumsum((shares * side)[order][::-1])[::-1], 0][places]
        for side in (positive, ~positive)
    )
    odds, rate = thresholds / (1 - thresholds), shares @ positive
    benefits = {"net_benefit": hits - alarms * odds, "treat_all": rate - (1 - rate) * odds}
    return pd.DataFrame({"threshold": thresholds, **benefits})


def _decorate_roc(axes: "figures.Axes", table: pd.DataFrame, rates: Sequence[float]) -> None:
    axes.set(xlabel="False positive rate", ylabel="Sensitivity")
    axes.plot([0, 1], [0, 1], **figures.GUIDE_LINE)


def _decorate_precision(axes: "figures.Axes", table: pd.DataFrame, rates: Sequence[float]) -> None:
    axes.set(xlabel="Recall", ylabel="Precision")
    for line in axes.lines:
        line.set_drawstyle("steps-post")  # Average precision is the area under such steps.
    if len(set(rates)) == 1:
        axes.axhline(rates[0], **figures.GUIDE_LINE)


def _decorate_calibration(
    axes: "figures.Axes", table: pd.DataFrame, rates: Sequence[float]
) -> None:
    axes.set(xlabel="Mean predicted risk", ylabel="Observed rate")
    for line in axes.lines:
        line.set(marker="o", markersize=3)
    first = table[table["line"] == table["line"].iloc[0]]
    axes.vlines(first["mean_risk"], first["low"], first["high"], color=figures.ACCENT, lw=0.8)
    top = min(1.0, 1.05 * max(table["mean_risk"].max(), table["high"].max()))
    axes.plot([0, top], [0, top], **figures.GUIDE_LINE)
    axes.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))


def _decorate_decision(axes: "figures.Axes", table: pd.DataFrame, rates: Sequence[float]) -> None:
    axes.set(xlabel="Risk threshold", ylabel="Net benefit")
    axes.axhline(0, color=figures.MUTED, lw=0.8, zorder=1)
    if len(set(rates)) == 1:
        first = table[table["line"] == table["line"].iloc[0]]
        axes.plot(first["threshold"], first["treat_all"], **figures.GUIDE_LINE)
    top = max(rates)
    axes.set(xlim=(0, np.clip(5 * top, 0.5, 1)), ylim=(-0.15 * top, 1.1 * top))


_CURVES = {
    "roc": ("ROC", _roc, _decorate_roc),
    "precision_recall": ("Precision and recall", _precision_recall, _decorate_precision),
    "calibration": ("Calibration", _calibration, _decorate_calibration),
    "decision": ("Decision curve", _decision, _decorate_decision),
}


def _draw(
    title: str, table: pd.DataFrame, decorate: Callable, rates: Sequence[float]
) -> "figures.Figure":
    shown = table["line"].unique()[: len(figures.SERIES)]
    title = truncated_title(title, len(shown), len(rates))
    legend = 0.17 * -(-len(shown) // 2)
    with figures.styled_axes(2.8, 2.85 + legend, (0.6, 0.5 + legend, 0.12, 0.38)) as axes:
        lines = []
        for order, (name, colour) in enumerate(zip(shown, figures.SERIES, strict=False)):
            points = table[table["line"] == name].iloc[:, 1:3].to_numpy().T
            lines += axes.plot(*points, color=colour, lw=1.1 if order else 1.5, zorder=20 - order)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        decorate(axes, table[table["line"].isin(shown)], rates)
        figure = figures.figure_of(axes)
        labels = [figures.wrapped(name, 1.3, 8, 1) for name in shown]
        tight = {"borderaxespad": 0, "handlelength": 1.2, "handletextpad": 0.5, "columnspacing": 1}
        figure.legend(lines, labels, loc="lower center", ncols=2, fontsize=8, **tight)
        return figures.titled_figure(axes, title)
