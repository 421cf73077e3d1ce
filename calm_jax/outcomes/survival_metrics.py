"""The metrics of censored times."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from calm_jax.outcomes.metrics import Counts, Values, running_sums
from calm_jax.outcomes.risk_sets import RiskSets, ratio_or_zero

_TIED_DIGITS = 8


class SurvivalMetrics:
    """Harrell's concordance and, at each of `times`, the Brier score and the mean risk.

    `predicted` holds a log hazard ratio, and then the risk by each time. The Brier score weighs
    each record whose state at that time is known. The weight is the inverse of the chance, which
    these records estimate, of being uncensored just before its event or else just before that time.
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
        uncensored = sets.uncensored(shares)
        at_own_time = ratio_or_zero(shares, uncensored[sets.places])
        observed = 1 - sets.survival_at(shares, np.array(self._times, float))
        events, ends = self._labels[:, 0] > 0, self._labels[:, 1]
        for time, risk, rate in zip(self._times, self._risks.T, observed, strict=True):
            died = events & (ends <= time)
            survivors = (risk**2 * ((ends >= time) & ~died)) @ shares
            brier = ratio_or_zero(survivors, uncensored[np.searchsorted(sets.times, time)])
            brier += ((1 - risk) ** 2 * died) @ at_own_time
            values[f"brier_at_{time:g}"] = np.where(np.isnan(rate), np.nan, brier)
            values[f"mean_risk_at_{time:g}"] = risk @ shares
            values[f"observed_rate_at_{time:g}"] = rate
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
        self._defined = not np.isnan(risks).any()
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
        return in_order / np.where((pairs > 0) & self._defined, pairs, np.nan)
