"""A time to an event, which may be censored, fitted as proportional hazards."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.optimize import brentq

from calm_jax.labels import Weights, read_survival
from calm_jax.outcomes.baseline import pooled_baseline
from calm_jax.outcomes.metrics import Counts, Predictions, Statistics
from calm_jax.outcomes.protocol import SCORED_PARTS, ByClass, ByFit, Labels, Logits, Outcome
from calm_jax.outcomes.risk_sets import (
    Likelihood,
    RiskSets,
    event_pull,
    hazard_ratios,
    ratio_or_zero,
)
from calm_jax.outcomes.survival_metrics import Concordance, SurvivalMetrics
from common_jax.errors import InputError
from common_jax.privacy import Groups

if TYPE_CHECKING:
    from jaxtyping import Array

    from calm_jax.outcomes.reporting import Reporting

# Where a column puts the events in order, the likelihood rises with its term for ever. So the
# losses have half the square of what a log hazard ratio has beyond this, which no real one nears.
_WIDEST_LOGIT = 15.0
_LARGEST_SHIFT = 400.0


@dataclasses.dataclass(frozen=True)
class Survival(Outcome):
    """Labels are (event, time).

    Attributes:
        event_times, hazard: the cumulative hazard at a logit of zero, where each step ends.
        gradual: the places of the steps that rise evenly from the time before, and not at once.
        horizon: the latest time that has a prediction.
        times: where metrics judge the risks; by default, the quartiles of the training events.
    """

    event_times: Sequence[float] = ()
    hazard: Sequence[float] = ()
    gradual: Sequence[int] = ()
    horizon: float = np.inf
    times: Sequence[float] = ()

    kind, unit, measure = "survival", "log hazard ratio", ("concordance", "concordance")

    def cumulative_hazard(
        self, times: Sequence[float] | np.ndarray, side: Literal["left", "right"] = "right"
    ) -> Float[np.ndarray, "times"]:
        """Up to each time. From the left, a step at that very time is not counted."""
        ends, hazard = np.r_[0, self.event_times], np.r_[0, self.hazard]
        rates, rising = np.zeros(len(ends)), list(self.gradual)
        rates[rising] = ratio_or_zero(np.diff(hazard), np.diff(ends))[rising]
        passed = np.searchsorted(ends[1:], times, side)
        return hazard[passed] + rates[passed] * (times - ends[passed])

    def survival(self, logits: Logits, times: Sequence[float]) -> Float[np.ndarray, "... times"]:
        return np.exp(-hazard_ratios(logits) * self.cumulative_hazard(times))

    def at(self, times: Any) -> Self:
        chosen = np.atleast_1d(times)
        if all(isinstance(time, datetime.timedelta | np.timedelta64) for time in chosen.flat):
            chosen = np.array([pd.Timedelta(time) / pd.Timedelta(days=1) for time in chosen.flat])
        if chosen.ndim > 1 or chosen.dtype.kind not in "iuf" or not (chosen >= 0).all():
            raise InputError(f"times must be numbers of 0 or more, in y's unit, not {times!r}.")
        if chosen.max(initial=0) > self.horizon:
            raise InputError(
                f"The time {chosen.max():g} is beyond the follow-up in training, which supports "
                f"no prediction after {self.horizon:.10g}. Choose times up to that, in y's unit."
            )
        return dataclasses.replace(self, times=chosen.astype(float).tolist())

    def read(self, given: Any, records: int, where: str) -> Labels:
        return read_survival(given, records, where)

    def check(self, labels: Labels, where: str) -> None:
        if where in SCORED_PARTS and len(labels):
            return
        if not labels[:, 0].any():
            raise InputError(
                f"The {where} labels have no events: every record is censored. Check that an "
                "event is 1 or True, or add records."
            )
        if np.isnan(self.concordance(labels, np.zeros((len(labels), 1)))):
            raise InputError(f"No {where} record outlasts an event, so none can be compared.")

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return labels[:, 0].astype(int)

    def risks(self, logits: Logits) -> Logits:
        return hazard_ratios(logits)

    def probabilities(self, logits: Logits) -> ByClass:
        return np.concatenate([logits, 1 - self.survival(logits, self.times)], axis=-1)

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        losses = Likelihood(targets, logits[..., 0], weights).losses()
        return losses + _excess(logits)[..., 0] ** 2 / 2

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        return Likelihood(targets, logits[..., 0], weights).residuals()[..., None] + _excess(logits)

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        product = Likelihood(targets, logits[..., 0], weights).curvature()
        beyond = _excess(logits) != 0
        return lambda change: product(change[..., 0])[..., None] + beyond * change

    def statistics(self, labels: Labels, model: Predictions, complete: bool) -> Statistics:
        return SurvivalMetrics(labels, model.probabilities, self.times)

    def measurer(
        self, labels: Labels, logits: Logits
    ) -> Callable[[Counts], Float[np.ndarray, "batch"]]:
        return Concordance(labels[:, 0] > 0, labels[:, 1], logits[:, 0])

    def concordance(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        """Harrell's. It is NaN if a logit is, or if no two records can be compared."""
        return super().score(labels, logits, weights)

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        """The concordance. Records that cannot be compared put every model level, at a half."""
        found = self.concordance(labels, logits, weights)
        return 0.5 if np.isnan(found) and not np.isnan(logits).any() else found

    @property
    def reporting(self) -> "Reporting":
        from calm_jax.outcomes.survival_report import SurvivalReporting

        return SurvivalReporting(self)

    def description(self) -> dict[str, Any]:
        baseline = {name: x for name, x in vars(self).items() if name != "classes"}
        return super().description() | {"baseline": baseline}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records 2"], labels: Float[Array, "records 3"]
    ) -> Float[Array, "records"]:
        """The likelihood of grouped times under a fixed baseline.

        A microbatch holds no whole risk set, so the baseline cannot follow the logits.
        """
        import jax.numpy as jnp

        z = class_logits[:, 1] - class_logits[:, 0]
        outlasted, last = z + labels[:, 1], z + labels[:, 2]
        # Each part goes on as a straight line before float32 would fail it.
        high, low = jnp.minimum(outlasted, 20), jnp.clip(last, -20, 20)
        event = jnp.log(-jnp.expm1(-jnp.exp(low))) + jnp.minimum(last + 20, 0)
        return jnp.exp(high) * (1 + (outlasted - high)) - labels[:, 0] * event

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        """The event, and the logarithms of the baseline hazard before it and at it."""
        sets = RiskSets(labels)
        steps = sets.hazards(weights[:, None], hazard_ratios(start))
        hazards = np.c_[sets.outlasted(np.where(np.isinf(steps), 0, steps)), steps[sets.places]]
        return np.c_[labels[:, 0], np.log(hazards.clip(1e-300, 1e300))]

    def with_baseline(
        self, labels: Labels, logits: Logits, weights: Weights, groups: Groups
    ) -> Self:
        rows = weights > 0
        ratios = hazard_ratios(logits[rows, 0])
        found = pooled_baseline(labels[rows], ratios, weights[rows], groups[rows])
        found["times"] = self.times or found["times"]
        return dataclasses.replace(self, **found)

    def level(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        events, times = labels[:, 0] * (labels[:, 1] <= self.horizon), labels[:, 1]
        ratios, reached = hazard_ratios(logits[:, 0]), self.cumulative_hazard(times)
        last = events * (reached - self.cumulative_hazard(times, "left")).clip(0)
        expected = weights @ (ratios * (reached - last))
        if not expected or not events.any():
            raise InputError(
                "Recalibration needs events, and records that outlast some, within the follow-up "
                f"that the model was trained on: up to {self.horizon:g}. Check the times' unit."
            )

        def surplus(shift: float) -> float:
            pulls = event_pull(np.exp(shift) * ratios * last)
            return weights @ (events * pulls) - np.exp(shift) * expected

        # With no event at a step, the shift is this bound: observed over expected events.
        highest = np.log(weights @ events / expected)
        return float(brentq(surplus, highest - _LARGEST_SHIFT, highest + 1))


def _excess(logits: Logits) -> Logits:
    return logits - logits.clip(-_WIDEST_LOGIT, _WIDEST_LOGIT)
