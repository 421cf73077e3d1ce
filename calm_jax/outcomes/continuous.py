"""The outcomes that are no classes: a quantity, and a time to an event that may be censored."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float, Int

from calm_jax.evaluation.continuous_metrics import (
    Counts,
    RegressionMetrics,
    SurvivalMetrics,
    Values,
)
from calm_jax.evaluation.risk_sets import RiskSets, share, stepwise
from calm_jax.evaluation.weighted_metrics import as_they_are
from calm_jax.labels import Weights, read_quantities, read_survival
from calm_jax.outcomes.protocol import ByClass, ByFit, Labels, Logits, Outcome, outcome_of
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

_LEAST_DISPERSION = 1e-3


class Continuous(Outcome):
    @abc.abstractmethod
    def statistics(self, labels: Labels, predicted: ByClass) -> Callable[[Counts], Values]:
        """The metrics of `probabilities`, as a function of how often each record counts."""

    @abc.abstractmethod
    def label_text(self, label: Any) -> str:
        """One record's outcome, for a reader."""

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        return self.metrics(labels, logits, None, weights).get(self.measure[0], np.nan)

    def metrics(
        self,
        labels: Labels,
        logits: Logits,
        threshold: float | None = None,
        weights: Weights | None = None,
    ) -> dict[str, float]:
        statistics = self.statistics(labels, self.probabilities(logits))
        return as_they_are(statistics, np.ones(len(labels)) if weights is None else weights)


class Regression(Continuous):
    """Squared error. The logit is the prediction itself."""

    kind, unit = "regression", "outcome's unit"
    measure, predicted = ("r2", "R²"), ("prediction", "Prediction")

    def read(self, given: Any, records: int, where: str) -> Labels:
        return read_quantities(given, records, where)

    def check(self, labels: Labels, where: str) -> None:
        if len(np.unique(labels)) < 2:
            raise InputError(f"The {where} labels are all the same. Give records that differ.")

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return _two_strata(labels > np.median(labels))

    def risks(self, logits: Logits) -> Logits:
        return logits

    def probabilities(self, logits: Logits) -> ByClass:
        return logits

    def format_prediction(self, risk: float) -> str:
        return f"{risk:,.0f}" if abs(risk) >= 1000 else f"{risk:.4g}"

    def label_text(self, label: Any) -> str:
        return f"observed {self.format_prediction(label)}"

    def targets(self, labels: Labels) -> Float[np.ndarray, "records 1"]:
        return labels[:, None]

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        return (logits[..., 0] - targets) ** 2 / 2

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        return lambda change: change

    def statistics(self, labels: Labels, predicted: ByClass) -> RegressionMetrics:
        return RegressionMetrics(labels, predicted)

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"label": labels}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        return {"prediction": logits}

    def description(self) -> dict[str, Any]:
        return {"outcome": self.kind}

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


@dataclasses.dataclass(frozen=True)
class Survival(Continuous):
    """Cox's partial likelihood, with Breslow's rule for ties. Labels are (event, time).

    Attributes:
        event_times, hazard: the cumulative hazard at a logit of zero, as a step function.
        horizon: the longest follow-up in training.
        times: where metrics judge the risks; by default, the quartiles of the training events.
    """

    event_times: Sequence[float] = ()
    hazard: Sequence[float] = ()
    horizon: float = np.inf
    times: Sequence[float] = ()

    kind, unit = "survival", "log hazard ratio"
    measure, predicted = ("concordance", "concordance"), ("hazard_ratio", "Hazard ratio")

    def cumulative_hazard(self, times: Sequence[float] | np.ndarray) -> np.ndarray:
        return stepwise(np.array(self.event_times), np.array(self.hazard), np.asarray(times), 0)

    def survival(self, logits: Logits, times: Sequence[float]) -> Float[np.ndarray, "... times"]:
        return np.exp(-np.exp(logits) * self.cumulative_hazard(times))

    def at(self, times: Any) -> Self:
        """The same outcome, judged at a user's times."""
        chosen = np.atleast_1d(times)
        if chosen.ndim > 1 or chosen.dtype.kind not in "iuf" or not (chosen >= 0).all():
            raise InputError(f"times must be numbers of 0 or more, in y's unit, not {times!r}.")
        if chosen.max(initial=0) > self.horizon:
            logger.warning(
                f"No training record was followed beyond {self.horizon:g}. Later times get that "
                "time's survival, which is too high."
            )
        return dataclasses.replace(self, times=chosen.astype(float).tolist())

    def read(self, given: Any, records: int, where: str) -> Labels:
        return read_survival(given, records, where)

    def check(self, labels: Labels, where: str) -> None:
        if not labels[:, 0].any():
            raise InputError(
                f"The {where} labels have no events: every record is censored. Check that an "
                "event is 1 or True, or add records."
            )
        if np.isnan(self.score(labels, np.zeros((len(labels), 1)))):
            raise InputError(f"No {where} record outlasts an event, so none can be compared.")

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return _two_strata(labels[:, 0] > 0)

    def risks(self, logits: Logits) -> Logits:
        return np.exp(logits)

    def probabilities(self, logits: Logits) -> ByClass:
        return np.concatenate([logits, 1 - self.survival(logits, self.times)], axis=-1)

    def format_prediction(self, risk: float) -> str:
        return f"{risk:.2f}"

    def label_text(self, label: Any) -> str:
        return f"{'event' if label[0] else 'censored'} at {label[1]:g}"

    def targets(self, labels: Labels) -> Float[np.ndarray, "records 2"]:
        return labels

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        sets, ratios = RiskSets(targets), _ratios(logits)
        shares = share(ratios, sets.at_risk(weights * ratios)[sets.places])
        return -sets.events * np.log(np.where(weights > 0, np.maximum(shares, 1e-300), 1))

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        sets, ratios = RiskSets(targets), _ratios(logits)
        hazard = np.cumsum(sets.hazards(weights, ratios), axis=0)
        return (ratios * hazard[sets.places] - sets.events)[..., None]

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        sets, ratios = RiskSets(targets), _ratios(logits)
        weighted, steps = weights * ratios, sets.hazards(weights, ratios)
        own, by_set = np.cumsum(steps, axis=0)[sets.places], share(steps, sets.at_risk(weighted))

        def product(change: Logits) -> Logits:
            shared = np.cumsum(by_set * sets.at_risk(weighted * change[..., 0]), axis=0)
            return (ratios * (own * change[..., 0] - shared[sets.places]))[..., None]

        return product

    def statistics(self, labels: Labels, predicted: ByClass) -> SurvivalMetrics:
        return SurvivalMetrics(labels, predicted, self.times)

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"event": labels[:, 0].astype(int), "time": labels[:, 1]}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        risks = {f"risk_by:{time:g}": 1 - self.survival(logits, [time]) for time in self.times}
        return {"log_hazard_ratio": logits} | risks

    def description(self) -> dict[str, Any]:
        baseline = {name: x for name, x in vars(self).items() if name != "classes"}
        return {"outcome": self.kind, "baseline": baseline}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records 2"], labels: Float[Array, "records 2"]
    ) -> Float[Array, "records"]:
        """The full likelihood under a fixed baseline, since a microbatch holds no whole risk set.

        Where training starts, its gradient is that of the partial likelihood.
        """
        import jax.numpy as jnp  # Reports are made without JAX.

        z = class_logits[:, 1] - class_logits[:, 0]
        return labels[:, 1] * jnp.exp(z) - labels[:, 0] * z

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        hazard = self.with_baseline(labels, start, weights).cumulative_hazard(labels[:, 1])
        return np.c_[labels[:, 0], hazard].astype(np.float32)

    def with_baseline(self, labels: Labels, logits: Logits, weights: Weights) -> Self:
        sets = RiskSets(labels)
        steps = sets.hazards(weights[:, None], np.exp(logits))[:, 0]
        quartiles = np.quantile(labels[labels[:, 0] > 0, 1], [0.25, 0.5, 0.75])
        return dataclasses.replace(
            self,
            event_times=sets.times[steps > 0].tolist(),
            hazard=np.cumsum(steps)[steps > 0].tolist(),
            horizon=float(sets.times[-1]),
            times=self.times or sorted({float(f"{time:.2g}") for time in quartiles}),
        )

    def level(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        events, times = labels[:, 0] * (labels[:, 1] <= self.horizon), labels[:, 1]
        expected = weights @ (np.exp(logits[:, 0]) * self.cumulative_hazard(times))
        if not expected or not events.any():
            raise InputError("No event lies within the follow-up that the model was trained on.")
        return float(np.log(weights @ events / expected))


def stored_outcome(described: Mapping[str, Any]) -> Outcome:
    """The outcome whose `description` a stored model holds."""
    if "outcome" not in described:
        return outcome_of(described["classes"])
    return Survival(**described["baseline"]) if "baseline" in described else Regression()


def _two_strata(marked: np.ndarray) -> Int[np.ndarray, "records"]:
    return marked.astype(int) * (min(marked.sum(), (~marked).sum()) > 1)


def _ratios(logits: Logits) -> ByFit:
    """Hazard ratios against each fit's highest, which no loss depends on."""
    z = logits[..., 0].astype(np.float64)
    return np.exp(z - z.max(axis=0))
