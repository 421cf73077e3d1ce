"""A time to an event, which may be censored, fitted by Cox's partial likelihood."""

import dataclasses
import datetime
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from calm_jax.labels import Weights, read_survival
from calm_jax.outcomes.metrics import Predictions, Statistics
from calm_jax.outcomes.protocol import ByClass, ByFit, Labels, Logits, Outcome, two_strata
from calm_jax.outcomes.survival_metrics import RiskSets, SurvivalMetrics, ratio_or_zero, stepwise
from common_jax.errors import InputError

if TYPE_CHECKING:
    from calm_jax.outcomes.reporting import Reporting

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Survival(Outcome):
    """Labels are (event, time). Ties follow Breslow's rule.

    Attributes:
        event_times, hazard: the cumulative hazard at a logit of zero, as a step function.
        horizon: the longest follow-up in training.
        times: where metrics judge the risks; by default, the quartiles of the training events.
    """

    event_times: Sequence[float] = ()
    hazard: Sequence[float] = ()
    horizon: float = np.inf
    times: Sequence[float] = ()

    kind, unit, measure = "survival", "log hazard ratio", ("concordance", "concordance")

    def cumulative_hazard(self, times: Sequence[float] | np.ndarray) -> np.ndarray:
        return stepwise(np.array(self.event_times), np.array(self.hazard), np.asarray(times), 0)

    def survival(self, logits: Logits, times: Sequence[float]) -> Float[np.ndarray, "... times"]:
        return np.exp(-np.exp(logits) * self.cumulative_hazard(times))

    def at(self, times: Any) -> Self:
        chosen = np.atleast_1d(times)
        if all(isinstance(time, datetime.timedelta | np.timedelta64) for time in chosen.flat):
            chosen = np.array([pd.Timedelta(time) / pd.Timedelta(days=1) for time in chosen.flat])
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
        return two_strata(labels[:, 0] > 0)

    def risks(self, logits: Logits) -> Logits:
        return np.exp(logits)

    def probabilities(self, logits: Logits) -> ByClass:
        return np.concatenate([logits, 1 - self.survival(logits, self.times)], axis=-1)

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        sets, ratios = RiskSets(targets), _ratios(logits)
        shares = ratio_or_zero(ratios, sets.at_risk(weights * ratios)[sets.places])
        return -sets.events * np.log(np.where(weights > 0, np.maximum(shares, 1e-300), 1))

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        sets, ratios = RiskSets(targets), _ratios(logits)
        hazard = np.cumsum(sets.hazards(weights, ratios), axis=0)
        return (ratios * hazard[sets.places] - sets.events)[..., None]

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        sets, ratios = RiskSets(targets), _ratios(logits)
        weighted, steps = weights * ratios, sets.hazards(weights, ratios)
        own = np.cumsum(steps, axis=0)[sets.places]
        by_set = ratio_or_zero(steps, sets.at_risk(weighted))

        def product(change: Logits) -> Logits:
            shared = np.cumsum(by_set * sets.at_risk(weighted * change[..., 0]), axis=0)
            return (ratios * (own * change[..., 0] - shared[sets.places]))[..., None]

        return product

    def statistics(self, labels: Labels, model: Predictions, complete: bool) -> Statistics:
        return SurvivalMetrics(labels, model.probabilities, self.times)

    @property
    def reporting(self) -> "Reporting":
        from calm_jax.outcomes.survival_report import SurvivalReporting

        return SurvivalReporting(self)

    def description(self) -> dict[str, Any]:
        baseline = {name: x for name, x in vars(self).items() if name != "classes"}
        return super().description() | {"baseline": baseline}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records 2"], labels: Float[Array, "records 2"]
    ) -> Float[Array, "records"]:
        """The full likelihood under a fixed baseline, since a microbatch holds no whole risk set.

        Where training starts, its gradient is that of the partial likelihood.
        """
        import jax.numpy as jnp

        z = class_logits[:, 1] - class_logits[:, 0]
        return labels[:, 1] * jnp.exp(z) - labels[:, 0] * z

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        hazard = self.with_baseline(labels, start, weights).cumulative_hazard(labels[:, 1])
        return np.c_[labels[:, 0], hazard]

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


def _ratios(logits: Logits) -> ByFit:
    """Hazard ratios against each fit's highest, which no loss depends on."""
    z = logits[..., 0].astype(np.float64)
    return np.exp(z - z.max(axis=0))
