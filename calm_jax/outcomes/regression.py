"""A quantity, fitted by least squares."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from calm_jax.labels import Weights, read_quantities
from calm_jax.outcomes.intervals import LogitErrors
from calm_jax.outcomes.metrics import Counts, Predictions, Statistics, Values
from calm_jax.outcomes.protocol import SCORED_PARTS, ByFit, Labels, Logits, Outcome
from common_jax.data.columns.wild_values import wild_values
from common_jax.data.splits import halves
from common_jax.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Array

    from calm_jax.outcomes.reporting import Reporting

_LEAST_DISPERSION = 1e-3


@dataclasses.dataclass(frozen=True)
class Regression(Outcome):
    """The prediction is the logit, or the `floor` if there is one and the logit is below it."""

    floor: float | None = None

    kind, unit, measure = "regression", "outcome's unit", ("r2", "R²")

    def read(self, given: Any, records: int, where: str) -> Labels:
        return read_quantities(given, records, where)

    def check(self, labels: Labels, where: str) -> None:
        if len(np.unique(labels)) < (1 if where in SCORED_PARTS else 2):
            raise InputError(f"The {where} labels are all the same. Give records that differ.")

    def plausible(self, labels: Labels) -> Bool[np.ndarray, "records"]:
        return ~wild_values(labels)

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return halves(labels)

    def risks(self, logits: Logits) -> Logits:
        return logits if self.floor is None else np.maximum(logits, self.floor)

    def interval(
        self, logits: Logits, errors: LogitErrors, level: float
    ) -> Float[np.ndarray, "records outputs 2"]:
        return self.risks(super().interval(logits, errors, level))

    def bounded(self, labels: Labels) -> Self:
        # The least label would be a closer bound, but it is one patient's.
        return dataclasses.replace(self, floor=0.0 if labels.min() >= 0 else None)

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        return logits - targets[:, None]

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        return (logits[..., 0] - targets) ** 2 / 2

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        return lambda change: change

    def statistics(self, labels: Labels, model: Predictions, complete: bool) -> Statistics:
        origin = labels.mean()  # Sums of squares about zero would lose digits.
        y, p = labels - origin, model.probabilities[:, 0] - origin

        def metrics(counts: Counts) -> Values:
            shares = counts / counts.sum(axis=1, keepdims=True)
            squared, mean_y, mean_p = shares @ (y - p) ** 2, shares @ y, shares @ p

            def variance(x: np.ndarray, mean: np.ndarray) -> np.ndarray:
                found = shares @ x**2 - mean**2
                return np.where(found > 1e-12 * (shares @ x**2), found, np.nan)

            return {
                "r2": 1 - squared / variance(y, mean_y),
                "rmse": np.sqrt(squared),
                "mae": shares @ np.abs(y - p),
                "mean_prediction": mean_p + origin,
                "observed_mean": mean_y + origin,
                "calibration_slope": (shares @ (y * p) - mean_y * mean_p) / variance(p, mean_p),
            }

        return metrics

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        """R². Labels that are all the same borrow the variance of training's, which is 1."""
        if np.isfinite(found := super().score(labels, logits, weights)):
            return found
        return float(1 - np.average((labels - logits[:, 0]) ** 2, weights=weights))

    @property
    def reporting(self) -> "Reporting":
        from calm_jax.outcomes.regression_report import RegressionReporting

        return RegressionReporting(self)

    def description(self) -> dict[str, Any]:
        return super().description() | {"floor": self.floor}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records 2"], labels: Float[Array, "records"]
    ) -> Float[Array, "records"]:
        return (class_logits[:, 1] - class_logits[:, 0] - labels) ** 2 / 2

    def scale(self, labels: Labels, weights: Weights) -> tuple[float, float]:
        mean = float(np.average(labels, weights=weights))
        return mean, float(np.sqrt(np.average((labels - mean) ** 2, weights=weights)))

    def dispersion(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        return max(np.average((labels - logits[:, 0]) ** 2, weights=weights), _LEAST_DISPERSION)
