"""How well predicted probabilities fit the labels of classes.

`labels` index the columns of `probabilities`. With two classes the metrics are those of class 1.
With more they are macro averages, one class against the rest; a class without a record has no
curve, and is left out of the areas and of calibration.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from calm_jax.labels import Weights
from calm_jax.outcomes.intervals import log_odds
from calm_jax.outcomes.metrics import Counts, Values, mean_of_defined, point_estimates, running_sums
from calm_jax.outcomes.protocol import ByClass, Labels
from common_jax.errors import InputError

# Risks this close, as a share of the larger, may be one risk that was rounded in two ways.
_SAME_RISK = 1e-5
_TOLERANCE = 1e-4  # Newton's method squares the error, so what is left after such a step is 1e-8.
_MOST_STEPS = 200


class Ranking:
    """One class against the rest, sorted once so that each resample costs two running sums.

    The curves turn only at the scores of positive records, so those are the thresholds.
    """

    def __init__(
        self, positive: Bool[np.ndarray, "records"], scores: Float[np.ndarray, "records"]
    ) -> None:
        self._order = np.argsort(-scores)
        self._positives = self._order[positive[self._order]]
        thresholds = np.unique(scores[positive])[::-1]
        self._above = np.searchsorted(-scores[self._order], -thresholds, "left")
        self._reached = np.searchsorted(-scores[self._order], -thresholds, "right")
        self._hit = np.searchsorted(-scores[self._positives], -thresholds, "right")

    def areas(self, weights: Counts) -> Float[np.ndarray, "2 batch"]:
        """The areas under the PR and ROC curves; NaN unless there are records on both sides."""
        everyone = running_sums(weights, self._order)
        flagged, above = everyone[:, self._reached], everyone[:, self._above]
        hits = running_sums(weights, self._positives)[:, self._hit]
        new_hits = np.diff(hits, axis=1, prepend=0)
        positives = new_hits.sum(axis=1)
        negatives = weights.sum(axis=1) - positives
        tied = flagged - above - new_hits
        outranked = negatives[:, None] - (flagged - hits) + tied / 2
        positives = np.where(positives * negatives > 0, positives, np.nan)
        pr = np.sum(new_hits * hits / np.maximum(flagged, 1e-300), axis=1) / positives
        return np.stack([pr, np.sum(new_hits * outranked, axis=1) / (positives * negatives)])


class CalibrationFit:
    """Logistic regressions of an outcome on its predicted log-odds, for many weightings at once.

    The slope is the coefficient of the log-odds, in a fit that has an intercept too; 1 is ideal,
    and below 1 the risks are too extreme. The intercept is fitted with the slope held at 1;
    0 is ideal, and below 0 the risks are too high.
    """

    def __init__(
        self, positive: Bool[np.ndarray, "records"], risk: Float[np.ndarray, "records"]
    ) -> None:
        self._logits, self._positive = log_odds(risk), positive
        ones = np.ones((len(risk), 1))
        self._level = _LogisticFit(positive, ones, self._logits)
        centred = self._logits - self._logits.mean()
        self._line = _LogisticFit(positive, np.c_[ones, centred], np.zeros(len(risk)))
        # A resample's fit is close to that of the records as they are, so it starts from there.
        self(ones.T, remember=True)

    def __call__(
        self, weights: Float[np.ndarray, "batch records"], remember: bool = False
    ) -> Float[np.ndarray, "2 batch"]:
        """The slopes and the intercepts. NaN where there is no finite fit."""
        both_classes = (weights @ self._positive > 0) & (weights @ ~self._positive > 0)
        intercepts = self._level.fit(weights, both_classes, remember)[:, 0]
        return np.stack([self.slopes(weights, remember), intercepts])

    def slopes(
        self, weights: Float[np.ndarray, "batch records"], remember: bool = False
    ) -> Float[np.ndarray, "batch"]:
        (least, most), (least_other, most_other) = (
            self._range(weights, side) for side in (self._positive, ~self._positive)
        )
        overlapping = (least < most_other) & (least_other < most)
        return self._line.fit(weights, overlapping, remember)[:, 1]

    def _range(
        self, weights: Float[np.ndarray, "batch records"], side: Bool[np.ndarray, "records"]
    ) -> tuple[Float[np.ndarray, "batch"], Float[np.ndarray, "batch"]]:
        present = np.where(weights.compress(side, axis=1) > 0, self._logits[side], np.nan)
        return (
            np.fmin.reduce(present, axis=1, initial=np.inf),
            np.fmax.reduce(present, axis=1, initial=-np.inf),
        )


class _LogisticFit:
    """Weighted logistic regression with an offset, by Newton's method."""

    def __init__(
        self,
        positive: Bool[np.ndarray, "records"],
        design: Float[np.ndarray, "records unknowns"],
        offset: Float[np.ndarray, "records"],
    ) -> None:
        self.design, self.offset, self.start = design, offset, np.zeros(design.shape[1])
        self.observed = design * positive[:, None]
        self.products = np.einsum("ri,rj->rij", design, design).reshape(len(design), -1)
        self.extremes = np.stack([design.min(axis=0), design.max(axis=0)], axis=1)

    def fit(
        self,
        weights: Float[np.ndarray, "batch records"],
        solvable: Bool[np.ndarray, "batch"],
        remember: bool,
    ) -> Float[np.ndarray, "batch unknowns"]:
        unknowns, observed = len(self.start), weights @ self.observed
        fitted = np.where(solvable[:, None], self.start, np.nan)
        active = np.flatnonzero(solvable)
        for _ in range(_MOST_STEPS):
            if not active.size:
                break
            with np.errstate(over="ignore"):
                risk = 1 / (1 + np.exp(-fitted[active] @ self.design.T - self.offset))
            expected = weights[active] * risk
            gradient = observed[active] - expected @ self.design
            curvature = ((expected - expected * risk) @ self.products).reshape(-1, *[unknowns] * 2)
            curvature += 1e-12 * np.eye(unknowns)
            step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
            # Shortened so, a step never lowers the likelihood, however far off its start is.
            reach = np.abs(step @ self.extremes).max(axis=1, keepdims=True) + 1e-300
            fitted[active] += step * np.log1p(reach) / reach
            active = active[reach[:, 0] > _TOLERANCE]
        fitted[active] = np.nan
        if remember and np.isfinite(fitted[0]).all():
            self.start = fitted[0]
        return fitted


class ClassMetrics:
    """The `Statistics` `auc_pr`, `auc_roc`, `f1` and `brier`, and perhaps those of `calibration`.

    Two classes also have `mean_risk` and `observed_rate`. F1 predicts class 1 where its
    probability is at least `threshold` (by default 0.5); with more classes, the likeliest.
    """

    def __init__(
        self,
        labels: Int[np.ndarray, "records"],
        probabilities: Float[np.ndarray, "records classes"],
        threshold: float | None = None,
        calibration: bool = False,
    ) -> None:
        probabilities = probabilities.astype(np.float64)
        classes = np.arange(probabilities.shape[1])
        truth = labels[:, None] == classes
        self._averaged = {"brier": np.mean((probabilities - truth) ** 2, axis=1)}
        if len(classes) == 2:
            truth, probabilities = truth[:, 1:], probabilities[:, 1:]
            flagged = probabilities >= (0.5 if threshold is None else threshold)
            self._averaged |= {"mean_risk": probabilities[:, 0], "observed_rate": 1.0 * labels}
        else:
            flagged = probabilities.argmax(axis=1)[:, None] == classes
        self._hits, self._true_and_flagged = 1.0 * (truth & flagged), 1.0 * truth + flagged
        sides = list(zip(truth.T, probabilities.T, strict=True))
        self._rankings = [Ranking(*side) for side in sides]
        self._fits = [CalibrationFit(*side) for side in sides if calibration]

    def __call__(self, weights: Counts) -> Values:
        pr, roc = mean_of_defined([ranking.areas(weights) for ranking in self._rankings])
        seen = weights @ self._true_and_flagged
        f1 = mean_of_defined((2 * (weights @ self._hits) / np.where(seen > 0, seen, np.nan)).T)
        total = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
        values = {"auc_pr": pr, "auc_roc": roc, "f1": f1}
        values |= {name: weights @ each / total for name, each in self._averaged.items()}
        if self._fits:
            slope, intercept = mean_of_defined([fit(weights) for fit in self._fits])
            values |= {"calibration_slope": slope, "calibration_intercept": intercept}
        return values


def auc_pr(labels: Labels, probabilities: ByClass, weights: Weights | None = None) -> float:
    """Average precision: the mean, over positive records, of the precision at their score."""
    check_predictions(labels, probabilities)
    return point_estimates(ClassMetrics(labels, probabilities), len(labels), weights)["auc_pr"]


def f1_threshold(
    labels: Labels, probabilities: ByClass, weights: Weights | None = None
) -> float | None:
    """The risk from which predicting class 1 has the best F1; None with more than two classes.

    It lies midway between two risks, so that rounding cannot move a record across it.
    """
    check_predictions(labels, probabilities)
    if probabilities.shape[1] != 2:
        return None
    order = np.argsort(-probabilities[:, 1], kind="stable")
    counts = np.ones(len(order)) if weights is None else weights[order]
    risks, hits = probabilities[order, 1].astype(float), np.cumsum(counts * labels[order])
    lower = np.r_[risks[1:], 0.0]
    cuts = np.r_[np.flatnonzero((risks - lower > _SAME_RISK * risks)[:-1]), len(risks) - 1]
    best = cuts[np.argmax(hits[cuts] / (np.cumsum(counts)[cuts] + hits[-1]))]
    return float((risks[best] + lower[best]) / 2)


def check_predictions(labels: Labels, probabilities: ByClass) -> None:
    """Refuses labels and probabilities that have no metrics."""
    if probabilities.ndim != 2 or labels.shape != probabilities.shape[:1]:
        raise InputError(
            "Metrics need a label a record and a probability a record and class, "
            f"not arrays of shapes {labels.shape} and {probabilities.shape}."
        )
    if not np.isfinite(probabilities).all():
        raise InputError("Some probabilities are not finite. Train with a lower learning rate.")
    if len(np.unique(labels)) < 2:
        raise InputError(
            f"Cannot score {len(labels)} records with no more than a single class among them. "
            "Use more data, or a split that puts at least two classes in every part."
        )
    if labels.min() < 0 or labels.max() >= probabilities.shape[1]:
        raise InputError(f"Labels must be class indices from 0 to {probabilities.shape[1] - 1}.")
