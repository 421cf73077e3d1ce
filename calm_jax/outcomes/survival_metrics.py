"""Risk sets, Breslow's and Kaplan-Meier's estimates, and the metrics of censored times."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from calm_jax.outcomes.metrics import Counts, Values, running_sums

# A column is a fit or a resample.
ByRecord = Float[np.ndarray, "records columns"]
ByTime = Float[np.ndarray, "times columns"]

_TIED_DIGITS = 8


class RiskSets:
    """Who is at risk at each of the distinct `times`. `places` gives each record's own time."""

    def __init__(self, labels: Float[np.ndarray, "records 2"]) -> None:
        self.events = labels[:, :1]
        self.times, self.places = np.unique(labels[:, 1], return_inverse=True)
        cells = np.ones(len(labels)), (self.places, np.arange(len(labels)))
        self._members = sparse.csr_array(cells)

    def ending(self, values: ByRecord) -> ByTime:
        """The sum over the records whose follow-up ends at each time."""
        return self._members @ values

    def at_risk(self, values: ByRecord) -> ByTime:
        """The sum over the records that are followed to each time or beyond."""
        return np.cumsum(self.ending(values)[::-1], axis=0)[::-1]

    def hazards(self, weights: ByRecord, ratios: ByRecord | float = 1.0) -> ByTime:
        """Breslow's baseline hazard at each time, given each record's hazard ratio."""
        return ratio_or_zero(self.ending(weights * self.events), self.at_risk(weights * ratios))

    def survival(self, weights: ByRecord) -> ByTime:
        """Kaplan-Meier's estimate, just after each time."""
        return np.cumprod(1 - self.hazards(weights), axis=0)

    def uncensored(self, weights: ByRecord) -> ByTime:
        """Kaplan-Meier's estimate of staying uncensored. At a tie, events come first."""
        died = self.ending(weights * self.events)
        return np.cumprod(
            1 - ratio_or_zero(self.ending(weights) - died, self.at_risk(weights) - died), axis=0
        )


def ratio_or_zero(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)


def stepwise(
    times: Float[np.ndarray, "times"], values: np.ndarray, at: np.ndarray | float, first: float
) -> np.ndarray:
    """The values of a step function `at` some times. It is `first` before its first step."""
    return np.insert(values, 0, first, axis=0)[np.searchsorted(times, at, side="right")]


class SurvivalMetrics:
    """Harrell's concordance and, at each of `times`, the Brier score and the mean risk.

    `predicted` holds a log hazard ratio, and then the risk by each time. The Brier score weighs
    records by the inverse of their chance of being uncensored, which these records estimate.
    """

    def __init__(
        self,
        labels: Float[np.ndarray, "records 2"],
        predicted: Float[np.ndarray, "records 1+times"],
        times: Sequence[float],
    ) -> None:
        self._labels, self._risks, self._times = labels, predicted[:, 1:], times
        self._sets = RiskSets(labels)
        self._concordance = Concordance(labels[:, 0] > 0, labels[:, 1], predicted[:, 0])

    def __call__(self, counts: Counts) -> Values:
        values, sets = {"concordance": self._concordance(counts)}, self._sets
        shares = (counts / counts.sum(axis=1, keepdims=True)).T
        uncensored, survival = sets.uncensored(shares), sets.survival(shares)
        for time, risk in zip(self._times, self._risks.T, strict=True):
            followed = self._labels[:, 1] > time
            died = (self._labels[:, 0] > 0) & ~followed
            brier = ((1 - risk) ** 2 * died) @ ratio_or_zero(shares, uncensored[sets.places])
            brier += ratio_or_zero(
                (risk**2 * followed) @ shares, stepwise(sets.times, uncensored, time, 1)
            )
            known = np.where(followed @ shares > 0, 1, np.nan)
            values[f"brier_at_{time:g}"] = known * brier
            values[f"mean_risk_at_{time:g}"] = risk @ shares
            observed = 1 - stepwise(sets.times, survival, time, 1)
            values[f"observed_rate_at_{time:g}"] = (
                known if time > sets.times[-1] else 1
            ) * observed
        return values


class Concordance:
    """The share of comparable pairs in which the earlier event has the higher risk.

    An event is compared with all who outlast it or are censored at its time: a run of records, once
    they are sorted. That run is cut into blocks of 2^k records, each sorted by risk beforehand, so
    a resample costs a few running sums and no pair is visited.
    """

    def __init__(
        self,
        events: Bool[np.ndarray, "records"],
        times: Float[np.ndarray, "records"],
        risks: Float[np.ndarray, "records"],
    ) -> None:
        lateness = 2 * np.unique(times, return_inverse=True)[1] + ~events
        ranks = np.unique(risks.round(_TIED_DIGITS), return_inverse=True)[1]
        self._order, self._events = np.argsort(-lateness, kind="stable"), np.flatnonzero(events)
        self._runs = np.searchsorted(-lateness[self._order], -lateness[events])
        self._levels, size = [], len(ranks)
        for level in range(size.bit_length()):
            keys = (np.arange(size) >> level) * size + ranks[self._order]
            by_risk, asking = np.argsort(keys), np.flatnonzero(self._runs >> level & 1)
            blocks = (self._runs[asking] >> level) - 1
            own = blocks * size + ranks[events][asking]
            ends = [np.searchsorted(keys[by_risk], own + tied) for tied in (0, 1)]
            self._levels.append(
                (self._order[by_risk], self._events[asking], blocks << level, *ends)
            )

    def __call__(self, counts: Counts) -> Float[np.ndarray, "batch"]:
        in_order = np.zeros(len(counts))
        for order, events, start, below, tied in self._levels:
            sums = running_sums(counts, order)
            lower = (sums[:, below] + sums[:, tied]) / 2 - sums[:, start]
            in_order += (counts[:, events] * lower).sum(axis=1)
        pairs = (counts[:, self._events] * running_sums(counts, self._order)[:, self._runs]).sum(
            axis=1
        )
        return in_order / np.where(pairs > 0, pairs, np.nan)
