"""A baseline hazard in the form that a model may store: all of it rests on several patients."""

from typing import Any

import numpy as np
from jaxtyping import Float

from calm_jax.labels import Weights
from calm_jax.outcomes.risk_sets import RiskSets, stepwise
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


def pooled_baseline(
    labels: Float[np.ndarray, "records 2"], ratios: Numbers, weights: Weights, groups: Groups
) -> dict[str, Any]:
    """The fields of `Survival`, for records with these hazard ratios.

    A time at which enough patients have an event is a step. The events between two steps are
    pooled into gradual rises, or join the later step if they are too few for one.
    """
    sets, horizon = RiskSets(labels), follow_up_horizon(labels[:, 1], groups)
    steps = sets.hazards(weights[:, None], ratios[:, None])[:, 0]
    if np.isinf(steps[-1]):  # Half a record survives, so that no event is predicted for certain.
        last = sets.places == len(steps) - 1
        steps[-1] = np.log1p(2 * last.sum()) / np.average(ratios[last], weights=weights[last])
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
    return {
        "event_times": [float(time) for time, _, _ in points],
        "hazard": [float(hazard) for _, hazard, _ in points],
        "gradual": [place for place, (_, _, gradual) in enumerate(points) if gradual],
        "horizon": horizon,
        "times": _quartiles(one_a_patient(times, patients), shared, horizon),
    }


def follow_up_horizon(times: Numbers, groups: Groups) -> float:
    """About the latest time to which enough patients were followed."""
    followed = one_a_patient(times, groups)
    reached = max(len(followed) - FEWEST_PATIENTS + 1, FEWEST_PATIENTS)
    shared = shared_values(times, groups, FEWEST_PATIENTS)
    return float(shared.max(initial=rounded_down(followed[:reached][-FEWEST_PATIENTS:].mean(), 3)))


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


def _quartiles(
    times: Float[np.ndarray, "patients"], shared: Float[np.ndarray, "steps"], horizon: float
) -> list[float]:
    """Of the patients' events. One that few of them share gives way to the mean of those near."""
    if len(times) < FEWEST_PATIENTS:
        return [rounded_down(horizon / 2, 2)]
    found = set()
    for place in len(times) * np.arange(1, 4) // 4:
        first = np.clip(place - FEWEST_PATIENTS // 2, 0, len(times) - FEWEST_PATIENTS)
        mean = rounded_down(times[first : first + FEWEST_PATIENTS].mean(), 2)
        found.add(float(times[place]) if times[place] in shared else mean)
    return sorted(found)
