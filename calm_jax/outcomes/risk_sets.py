"""Who is at risk at each time, and the estimates and the likelihood that follow from it.

Nothing here depends on the scale of the weights, and a record of weight 0 counts as absent.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

# A column is a fit or a resample.
ByRecord = Float[np.ndarray, "records columns"]
ByEvent = Float[np.ndarray, "events columns"]
ByTime = Float[np.ndarray, "times columns"]

# Products and quotients of hazard ratios within this logarithm still fit in float64.
_LARGEST_LOGIT = 150.0
_MOST_STEPS = 100
_TOLERANCE = 1e-5  # Newton's method squares the error, so what is left after such a step is 1e-10.


class RiskSets:
    """The records at each of the distinct `times`. At a tie, events come before censoring.

    Attributes:
        places: each record's own time, among `times`.
        failing, failing_at: the records that have an event, in order of time, and their places.
    """

    def __init__(self, labels: Float[np.ndarray, "records 2"]) -> None:
        self._events, events = labels[:, 0], labels[:, 0] > 0
        self.times, self.places = np.unique(labels[:, 1], return_inverse=True)
        failing = np.flatnonzero(events)
        self.failing = failing[np.argsort(self.places[failing], kind="stable")]
        self.failing_at = self.places[self.failing]
        # A record outlasts the times before its own, and its own too if it is censored.
        self._outlasts = self.places + ~events
        self._leaving = _adder(self._outlasts, len(self.times) + 1)
        self._tied = _adder(self.failing_at, len(self.times))

    def tied(self, values: ByEvent) -> ByTime:
        """The sum over the events at each time."""
        return self._tied @ values

    def surviving(self, values: ByRecord) -> ByTime:
        """The sum over the records that are followed to each time, and have no event at it."""
        return np.cumsum((self._leaving @ values)[:0:-1], axis=0)[::-1]

    def at_risk(self, values: ByRecord) -> ByTime:
        """The sum over the records that are followed to each time or beyond."""
        return self.surviving(values) + self.tied(values[self.failing])

    def outlasted(self, values: ByTime) -> ByRecord:
        """The sum over the times that each record is known to outlast."""
        return np.insert(np.cumsum(values, axis=0), 0, 0, axis=0)[self._outlasts]

    def incidence_at(
        self, weights: ByRecord, times: Float[np.ndarray, "asked"], cause: int | None = None
    ) -> ByTime:
        """Aalen and Johansen's estimate for a cause. For any event, it is 1 less Kaplan-Meier's.

        It is NaN beyond the follow-up, unless every record has had an event by then.
        """
        free, steps, _ = self._incidence(weights, cause)
        found = stepwise(self.times, np.cumsum(steps, axis=0), times, 0).clip(0, 1)
        longest = np.where(weights > 0, self.times[self.places, None], -np.inf).max(axis=0)
        return np.where((times[:, None] <= longest) | (free[-1] == 0), found, np.nan)

    def incidence_errors(
        self,
        weights: Float[np.ndarray, "records"],
        patients: Int[np.ndarray, "records"],
        times: Float[np.ndarray, "asked"],
        cause: int | None = None,
    ) -> Float[np.ndarray, "asked"]:
        """The standard error of `incidence_at`, from how far each patient's weight moves it.

        With one record a patient and no weights, that of Kaplan-Meier's estimate is Greenwood's.
        """
        free, steps, hazards = (x[:, 0] for x in self._incidence(weights[:, None], cause))
        reached, at_risk = np.cumsum(steps), self.at_risk(weights)
        is_own, is_event = self._of_cause(cause), self._events > 0
        direct = ratio_or_zero(free[:-1], at_risk)
        expected = ratio_or_zero(steps, at_risk)
        through_survival, by_patient = ratio_or_zero(1, self.surviving(weights)), _adder(patients)
        errors = np.zeros(len(times))
        for at, passed in enumerate(np.searchsorted(self.times, times, "right")):
            counted = np.arange(len(self.times)) < passed
            # An event leaves fewer records for this cause's later events.
            lost = counted * (reached[passed - 1] - reached) * through_survival
            moves = is_own * (counted * direct)[self.places] - is_event * lost[self.places]
            moves += np.cumsum(lost * hazards - counted * expected)[self.places]
            errors[at] = np.linalg.norm(by_patient @ (weights * moves))
        return errors

    def _incidence(self, weights: ByRecord, cause: int | None) -> tuple[ByTime, ByTime, ByTime]:
        """Survival before each time and after the last, the cause's steps, and all the hazard."""
        failing, at_risk = weights[self.failing], self.at_risk(weights)
        hazards = own = ratio_or_zero(self.tied(failing), at_risk)
        if cause is not None:
            own = ratio_or_zero(
                self.tied(failing * self._of_cause(cause)[self.failing, None]), at_risk
            )
        free = np.insert(np.cumprod(1 - hazards, axis=0), 0, 1, axis=0)
        return free, free[:-1] * own, hazards

    def _of_cause(self, cause: int | None) -> Bool[np.ndarray, "records"]:
        return self._events > 0 if cause is None else self._events == cause

    def uncensored(self, weights: ByRecord) -> ByTime:
        """Kaplan-Meier's estimate of being uncensored just before each time, and after the last."""
        later = np.vstack([self.at_risk(weights)[1:], np.zeros_like(weights[:1])])
        staying = ratio_or_zero(later, self.surviving(weights))
        return np.insert(np.cumprod(staying, axis=0), 0, 1, axis=0)

    def hazards(self, weights: ByRecord, ratios: ByRecord) -> ByTime:
        """The baseline hazard h at each time, where an event has the chance 1 - exp(-h ratio).

        This is Kalbfleisch and Prentice's estimate, which is Kaplan-Meier's if all ratios are 1.
        It solves  sum_events weight ratio / expm1(h ratio) = sum_survivors weight ratio.
        It is infinite where no record survives.
        """
        own, counts = ratios[self.failing], weights[self.failing]
        survivors, failed = self.surviving(weights * ratios), self.tied(counts * own)
        # The root if tied events have one ratio. If not it is lower, and Newton's steps on the
        # logarithm of the left side, which is convex, rise to the root.
        found = np.log1p(ratio_or_zero(failed, survivors))
        found *= ratio_or_zero(self.tied(counts), failed)
        for _ in range(_MOST_STEPS):
            exposures = own * found[self.failing_at]
            pulls = event_pull(exposures)
            total, slope = (self.tied(counts * pulls * x) for x in (1, pulls + exposures))
            excess = ratio_or_zero(total, survivors * found)
            step = np.log(np.maximum(excess, 1)) * ratio_or_zero(total, slope)
            found *= 1 + step
            if not (step > _TOLERANCE).any():
                break
        return np.where((failed > 0) & (survivors == 0), np.inf, found)


class Likelihood:
    """The likelihood of grouped times, at the baseline hazard h that suits the logits best.

    With x = h ratio, outlasting a time costs a record x, and an event that is tied with others
    costs -log(1 - exp(-x)). An event that is alone at its time costs x - log(x), so without ties
    this is Cox's partial likelihood. Where few events are tied it agrees with Efron's rule, which
    shrinks the largest ratios where many are.
    """

    def __init__(
        self, labels: Float[np.ndarray, "records 2"], logits: ByRecord, weights: ByRecord
    ) -> None:
        self._sets = sets = RiskSets(labels)
        self._ratios, self._weights = ratios, weights = hazard_ratios(logits), weights.astype(float)
        counts, at = weights[sets.failing], sets.failing_at
        alone = sets.tied(1.0 * (counts > 0)) < 2
        breslow = ratio_or_zero(sets.tied(counts), sets.at_risk(weights * ratios))
        steps = np.where(alone, breslow, sets.hazards(weights, ratios))
        self._steps = np.where(np.isinf(steps), 0, steps)  # An event that is certain costs nothing.
        self._outlasted = ratios * sets.outlasted(self._steps)
        self._alone, self._counted = alone[at], (counts > 0) & (self._steps[at] > 0)
        self._x = np.where(self._counted, ratios[sets.failing] * self._steps[at], 1)

    def losses(self) -> ByRecord:
        x = self._x
        return self._added(self._outlasted, self._own(x - np.log(x), -np.log(-np.expm1(-x))))

    def residuals(self) -> ByRecord:
        return self._added(self._outlasted, self._own(self._x - 1, -event_pull(self._x)))

    def curvature(self) -> Callable[[ByRecord], ByRecord]:
        """How the residuals move with a small change of the logits, which the baseline follows."""
        sets, x, weights, ratios = self._sets, self._x, self._weights, self._ratios
        pulls = event_pull(x)
        bends = self._own(x, pulls * (pulls + x - 1))

        def by_time(values: ByRecord) -> ByTime:
            surviving = self._steps * sets.surviving(ratios * values)
            return surviving + sets.tied(bends * values[sets.failing])

        own, totals = self._added(self._outlasted, bends), by_time(weights)

        def product(change: ByRecord) -> ByRecord:
            means = ratio_or_zero(by_time(weights * change), totals)
            outlasted = ratios * sets.outlasted(self._steps * means)
            return own * change - self._added(outlasted, bends * means[sets.failing_at])

        return product

    def _own(self, alone: ByEvent, tied: ByEvent) -> ByEvent:
        return self._counted * np.where(self._alone, alone, tied)

    def _added(self, by_record: ByRecord, by_event: ByEvent) -> ByRecord:
        found = by_record.copy()
        found[self._sets.failing] += by_event
        return found


def hazard_ratios(logits: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """exp(logits), but neither 0 nor infinite, even where a column puts all events in order."""
    return np.exp(np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT, dtype=np.float64))


def event_pull(exposures: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """x / expm1(x): the slope of log(1 - exp(-x)), an event's log-likelihood, in log x."""
    x = exposures.clip(1e-300, 700)
    return x / np.expm1(x)


def ratio_or_zero(part: np.ndarray | float, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)


def stepwise(
    times: Float[np.ndarray, "times"], values: np.ndarray, at: np.ndarray | float, first: float
) -> np.ndarray:
    """The values of a step function `at` some times. It is `first` before its first step."""
    return np.insert(values, 0, first, axis=0)[np.searchsorted(times, at, side="right")]


def _adder(places: Int[np.ndarray, "members"], size: int | None = None) -> sparse.csr_array:
    """The matrix that adds up the members at each place."""
    cells = np.ones(len(places)), (places, np.arange(len(places)))
    return sparse.csr_array(cells, shape=(size or places.max() + 1, len(places)))
