"""Baseline hazards in the form that a model may store: all of it rests on several patients."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from calm_jax.labels import Weights
from calm_jax.outcomes.risk_sets import RiskSets, ratio_or_zero, stepwise
from common_jax.privacy import (
    FEWEST_PATIENTS,
    Groups,
    Numbers,
    enough_patients,
    one_a_patient,
    pooling_cuts,
    rounded_down,
    running_means,
    shared_values,
)

Times = Sequence[float] | Float[np.ndarray, "times"]
EventsAndTimes = Float[np.ndarray, "records 2"]


@dataclasses.dataclass(frozen=True)
class Baseline:
    """One cause's cumulative hazard at a logit of zero.

    Attributes:
        event_times, hazard: where each step ends, and the hazard that it reaches.
        gradual: the places of the steps that rise evenly from the time before, and not at once.
        errors: the standard error of each `hazard`'s logarithm, if the logits were known.
    """

    event_times: Sequence[float] = ()
    hazard: Sequence[float] = ()
    gradual: Sequence[int] = ()
    errors: Sequence[float] = ()

    def at(
        self, times: Times, side: Literal["left", "right"] = "right"
    ) -> Float[np.ndarray, "times"]:
        """Up to each time. From the left, a step at that very time is not counted."""
        ends, hazard = np.r_[0, self.event_times], np.r_[0, self.hazard]
        rates, rising = np.zeros(len(ends)), list(self.gradual)
        rates[rising] = ratio_or_zero(np.diff(hazard), np.diff(ends))[rising]
        passed = np.searchsorted(ends[1:], times, side)
        return hazard[passed] + rates[passed] * (times - ends[passed])

    def error_at(self, times: Times) -> Float[np.ndarray, "times"]:
        return np.interp(times, self.event_times, self.errors)


def hazard_path(
    baselines: Sequence[Baseline], times: Times
) -> tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points causes"]]:
    """The corners of all the hazards, up to the last of `times`, which are corners too.

    Each time comes twice: before its step and after it. Between corners the hazards are straight.
    """
    corners = np.union1d(np.concatenate([each.event_times for each in baselines]), times)
    corners = corners[corners <= np.max(times, initial=-1)]
    sides = [np.c_[each.at(corners, "left"), each.at(corners)].ravel() for each in baselines]
    return corners.repeat(2), np.stack(sides, axis=1)


def incidence(
    baselines: Sequence[Baseline], ratios: Float[np.ndarray, "... causes"], times: Times
) -> Float[np.ndarray, "... causes times"]:
    """The chance that each cause comes first, by each time, under these hazard ratios.

    Those who have an event between two corners are shared out by the causes' hazards there, which
    is exact for straight hazards. So the incidences and survival sum to 1.
    """
    if len(baselines) == 1:
        return -np.expm1(-ratios[..., None] * baselines[0].at(times))
    corners, path = hazard_path(baselines, times)
    found = np.zeros((*ratios.shape, len(times)))
    so_far, free = np.zeros(ratios.shape), np.ones((*ratios.shape[:-1], 1))
    for corner, rise in zip(corners, np.diff(path, axis=0, prepend=0).clip(0), strict=True):
        if rise.any():
            total = (ratios @ rise)[..., None]
            leaving = free * -np.expm1(-total)
            so_far += leaving / total * ratios * rise
            free = free - leaving
        found[..., np.equal(times, corner)] = so_far[..., None]
    return found


def pooled_baseline(
    labels: EventsAndTimes, cause: int, ratios: Numbers, weights: Weights, groups: Groups
) -> Baseline:
    """That of the `cause` with this number, for records with these hazard ratios.

    A time at which enough patients have the event is a step. The events between two steps are
    pooled into gradual rises, or join the later step if they are too few for one.
    """
    sets = RiskSets(np.c_[labels[:, 0] == cause, labels[:, 1]])
    horizon, failed = follow_up_horizon(labels[:, 1], groups), sets.tied(weights[sets.failing])
    steps = sets.hazards(weights[:, None], ratios[:, None])[:, 0]
    if np.isinf(steps[-1]):  # Half a record survives, so that no event is predicted for certain.
        last = sets.places == len(steps) - 1
        steps[-1] = np.log1p(2 * last.sum()) / np.average(ratios[last], weights=weights[last])
    steps *= _for_tied_causes(RiskSets(labels), failed, weights)
    totals = np.cumsum(steps)

    events = sets.failing[labels[sets.failing, 1] <= horizon]
    times, patients = labels[events, 1], groups[events]
    shared = shared_values(times, patients, FEWEST_PATIENTS)
    points: list[tuple[float, float, bool]] = []  # The time, the hazard, and whether it is gradual.
    firsts = np.r_[0, np.searchsorted(times, shared, "right")]
    lasts = np.r_[np.searchsorted(times, shared), len(times)]
    for place, (start, stop) in enumerate(zip([0, *shared], [*shared, horizon], strict=True)):
        between = slice(firsts[place], lasts[place])
        if enough_patients(patients[between]):
            knots, end = _rises(times[between], patients[between], start, stop)
            reached = stepwise(sets.times, totals, np.r_[knots, times[between][-1]], 0)
            points += [(*point, True) for point in zip([*knots, end], reached, strict=True)]
        if place < len(shared):
            points.append((stop, totals[np.searchsorted(sets.times, stop)], False))
    points = points or [(horizon, float(stepwise(sets.times, totals, horizon, 0)), True)]

    hazard = np.array([hazard for _, hazard, _ in points])
    # A patient's records mostly share their event, and so are no more evidence than one.
    copies = len(patients) / max(len(np.unique(patients)), 1)
    variances = copies * np.cumsum(ratio_or_zero(steps**2, failed))
    errors = ratio_or_zero(np.sqrt(variances[np.searchsorted(totals[:-1], hazard)]), hazard)
    return Baseline(
        event_times=[float(time) for time, _, _ in points],
        hazard=hazard.tolist(),
        gradual=[place for place, (_, _, gradual) in enumerate(points) if gradual],
        errors=[rounded_down(error, 3) for error in errors],
    )


def follow_up_horizon(times: Numbers, groups: Groups) -> float:
    """About the latest time to which enough patients were followed."""
    followed = one_a_patient(times, groups)
    reached = max(len(followed) - FEWEST_PATIENTS + 1, FEWEST_PATIENTS)
    shared = shared_values(times, groups, FEWEST_PATIENTS)
    return float(shared.max(initial=rounded_down(followed[:reached][-FEWEST_PATIENTS:].mean(), 3)))


def usual_times(labels: EventsAndTimes, groups: Groups, horizon: float) -> list[float]:
    """The quartiles of the patients' events. One that few share gives way to a mean nearby."""
    events = (labels[:, 0] > 0) & (labels[:, 1] <= horizon)
    shared = shared_values(labels[events, 1], groups[events], FEWEST_PATIENTS)
    if len(times := one_a_patient(labels[events, 1], groups[events])) < FEWEST_PATIENTS:
        return [rounded_down(horizon / 2, 2)]
    found = set()
    for place in len(times) * np.arange(1, 4) // 4:
        first = np.clip(place - FEWEST_PATIENTS // 2, 0, len(times) - FEWEST_PATIENTS)
        mean = rounded_down(times[first : first + FEWEST_PATIENTS].mean(), 2)
        found.add(float(times[place]) if times[place] in shared else mean)
    return sorted(found)


def _for_tied_causes(
    any_cause: RiskSets, failed: Float[np.ndarray, "times"], weights: Weights
) -> Float[np.ndarray, "times"]:
    """What to multiply a cause's steps by where other causes have events at the same time.

    Its own estimate takes those records to have outlasted the time. With this factor and no
    predictor, the incidences are Aalen and Johansen's.
    """
    at_risk, all_failed = any_cause.at_risk(weights), any_cause.tied(weights[any_cause.failing])
    tied = (failed > 0) & (all_failed > failed * (1 + 1e-9))
    most = 1 - 1 / (1 + 2 * any_cause.at_risk(np.ones(len(weights))))
    together = np.log1p(-np.minimum(all_failed / at_risk, most)[tied]) / all_failed[tied]
    factors = np.ones(len(failed))
    factors[tied] = together * failed[tied] / np.log1p(-failed[tied] / at_risk[tied])
    return factors


def _rises(times: Numbers, groups: Groups, start: float, stop: float) -> tuple[np.ndarray, float]:
    """Where the rises over these events meet, and where the last one ends."""
    cuts = running_means(times, groups, FEWEST_PATIENTS)
    cuts = cuts[(cuts > times[0]) & (cuts < times[-1])]
    cuts = cuts[np.unique(np.searchsorted(times, cuts), return_index=True)[1]]
    knots = cuts[pooling_cuts(times, groups, cuts, FEWEST_PATIENTS)]
    # Events may cease long before `stop`, so the last rise is centred on its own.
    begins = knots.max(initial=start)
    middle = times[times >= begins].mean()
    return knots, float(np.clip(rounded_down(2 * middle - begins, 4), begins, stop))
