"""Checks whether a model's hazard ratios stay the same over the follow-up.

The method is that of "Proportional hazards tests and diagnostics based on weighted residuals"
(Grambsch and Therneau), with a term of the model as the covariate and time as the events' rank.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.optimize import minimize_scalar
from scipy.special import ndtr

from calm_jax.labels import Weights
from calm_jax.outcomes.intervals import Z
from calm_jax.outcomes.protocol import Labels
from calm_jax.outcomes.reporting import risk_bins
from calm_jax.outcomes.risk_sets import Likelihood, RiskSets, hazard_ratios, ratio_or_zero
from common_jax.privacy import FEWEST_IN_A_SUMMARY, rounded_down

ByRecord = Float[np.ndarray, "records"]
ByTime = Float[np.ndarray, "times"]

_MOST_PERIODS, _EVENTS_IN_A_PERIOD, _STEEPEST = 6, 20, 20.0


class Trend(NamedTuple):
    """A z-score, which is negative where an effect fades with time, and its two-sided p-value."""

    z: float
    p: float


class HazardCheck:
    """One cause's events among records that all have a weight, under the best multiple of `logits`.

    So a model whose effects are all too large, or too small, does not fail for that.
    """

    def __init__(
        self,
        labels: Labels,
        logits: ByRecord,
        weights: Weights,
        patients: Int[np.ndarray, "records"],
    ) -> None:
        self._labels, self._logits, self._patients = labels, logits - logits.mean(), patients
        self._sets = sets = RiskSets(labels)
        self._weights = weights = weights / weights.mean()

        def loss(slope: float) -> float:
            likelihood = Likelihood(labels, slope * self._logits[:, None], weights[:, None])
            return float(weights @ likelihood.losses()[:, 0])

        self.slope = float(minimize_scalar(loss, bounds=(-_STEEPEST, _STEEPEST)).x)
        self._ratios = hazard_ratios(self.slope * self._logits)
        self._failed, self._at_risk = (
            sets.tied(weights[sets.failing]),
            sets.at_risk(weights * self._ratios),
        )

    @property
    def is_possible(self) -> bool:
        """Whether enough patients have an event, at two times or more, under logits that differ."""
        enough = len(np.unique(self._patients[self._sets.failing])) >= FEWEST_IN_A_SUMMARY
        return bool(enough and np.count_nonzero(self._failed) > 1 and np.ptp(self._logits))

    def trend(self, term: ByRecord) -> Trend | None:
        """How the effect of `term` changes with time; None if the term does not vary."""
        if not np.ptp(term):
            return None
        ranks = np.cumsum(self._failed) - self._failed / 2
        score, _, variance = self._score(term, ranks, centred=True)
        if variance <= 0:
            return None
        return Trend(z := float(score / np.sqrt(variance)), float(2 * ndtr(-abs(z))))

    def slopes_by_period(self) -> pd.DataFrame:
        """The coefficient of the logits in periods with equal events, by one Newton step each."""
        sets, rows = self._sets, []
        times, patients = self._labels[sets.failing, 1], self._patients[sets.failing]
        periods = risk_bins(times, patients, _MOST_PERIODS, _EVENTS_IN_A_PERIOD)
        for inside in (periods == each for each in np.unique(periods)):
            during = 1.0 * np.isin(sets.times, times[inside])
            score, information, variance = self._score(self._logits, during, centred=False)
            if information > 0:
                slope = self.slope + score / information
                half = Z * np.sqrt(variance) / information
                middle = rounded_down(times[inside].mean(), 3)
                rows.append([middle, slope, slope - half, slope + half, inside.sum(), self.slope])
        return pd.DataFrame(rows, columns=["time", "slope", "low", "high", "events", "overall"])

    def _score(self, term: ByRecord, by_time: ByTime, centred: bool) -> tuple[float, float, float]:
        """The score, the information and the score's variance, for `term` times `by_time`.

        If `centred`, the term's own constant effect is allowed for.
        """
        sets, weights, term = self._sets, self._weights, term - term.mean()
        means, squares = (
            sets.at_risk(weights * self._ratios * term**power) / self._at_risk for power in (1, 2)
        )
        spreads = self._failed * (squares - means**2).clip(0)
        if centred:
            by_time = by_time - ratio_or_zero(spreads @ by_time, spreads.sum())
        own = (self._labels[:, 0] > 0) * by_time[sets.places] * (term - means[sets.places])
        information = float(spreads @ by_time**2)
        # Each patient's share of the score gives a variance that allows for weights and repeated
        # records. The information serves where few events make that one too small.
        steps = by_time * self._failed / self._at_risk
        expected = term * np.cumsum(steps)[sets.places] - np.cumsum(steps * means)[sets.places]
        shares = np.bincount(self._patients, weights * (own - self._ratios * expected))
        return weights @ own, information, max(float(shares @ shares), information)
