"""How many patients must share something before a model, a log or a report may show it.

The functions blur or pool numbers, so that no knot, step or curve shows one patient's.
"""

import decimal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped
from numpy.lib.stride_tricks import sliding_window_view

Groups = Shaped[np.ndarray, "records"]
Numbers = Float[np.ndarray, "records"]
Cuts = Float[np.ndarray, "cuts"]

# A stored word, value, knot or step, and a cell that a message quotes, rests on this many.
FEWEST_PATIENTS = 5
# A report summarises no smaller set of patients.
FEWEST_IN_A_SUMMARY = 11
_MOST_MEANS = 100


def enough_patients(patients: Groups) -> bool:
    """Whether something that rests on these patients' records may be stored or shown."""
    return len(pd.unique(patients)) >= FEWEST_PATIENTS


def blurred(
    points: Float[np.ndarray, "points"], numbers: Numbers, patients: Groups
) -> Float[np.ndarray, "points"]:
    """Each of some points among the `numbers`, moved to where it is no patient's own.

    That is a value which enough patients share, or else the mean of the nearest numbers of enough
    patients. Numbers that too few reach, at either end, play no part. If too few patients are
    left, all the points are NaN.
    """
    pairs = pd.DataFrame({"number": numbers, "patient": patients}).dropna().drop_duplicates()
    by_patient = pairs.groupby("patient")["number"]
    low = by_patient.min().nsmallest(FEWEST_PATIENTS).max()
    high = by_patient.max().nlargest(FEWEST_PATIENTS).min()
    pairs = pairs[pairs["number"].between(low, high)].sort_values("number", kind="stable")
    values, owners = pairs["number"].to_numpy(), pairs["patient"].to_numpy()
    if not enough_patients(owners):
        return np.full(len(points), np.nan)

    def moved(place: int) -> float:
        same = slice(*(np.searchsorted(values, values[place], side) for side in ("left", "right")))
        span, size = same, FEWEST_PATIENTS
        while not enough_patients(owners[span]):
            start = max(min(place - size // 2, len(values) - size), 0)
            span, size = slice(start, start + size), 2 * size
        return values[place] if span == same else values[span].mean()

    return np.array([moved(place) for place in np.searchsorted(values[:-1], points)])


def pooling_cuts(values: Numbers, groups: Groups, cuts: Cuts, fewest: int) -> Bool[np.ndarray, "_"]:
    """Marks rising cuts that leave no patients, or at least `fewest`, on each side and between.

    A value that equals a cut lies below it.
    """
    order = np.argsort(values, kind="stable")
    patients = pd.factorize(groups[order])[0]
    from_the_end = np.sort(np.unique(patients[::-1], return_index=True)[1])
    latest = len(order) - 1 - from_the_end[fewest - 1] if len(from_the_end) >= fewest else 0
    kept, start, run = np.zeros(len(cuts), bool), 0, set[int]()
    for place, stop in enumerate(np.searchsorted(values[order], cuts, "right")):
        run.update(patients[start:stop].tolist())
        start = stop
        if not 0 < len(run) < fewest and (stop <= latest or stop == len(order)):
            kept[place] = True
            run.clear()
    return kept


def shared_values(values: Numbers, groups: Groups, fewest: int) -> Cuts:
    """The values that at least `fewest` patients have, in order."""
    patients = pd.Series(groups).groupby(values).nunique()
    return patients.index[patients >= fewest].to_numpy(float)


def one_a_patient(values: Numbers, groups: Groups) -> Float[np.ndarray, "patients"]:
    """Each patient's greatest value, in order."""
    return np.sort(pd.Series(values).groupby(pd.factorize(groups)[0]).max().to_numpy(float))


def running_means(values: Numbers, groups: Groups, fewest: int) -> Cuts:
    """Rounded means of `fewest` neighbouring patients, none of which is a record's own value."""
    if len(own := one_a_patient(values, groups)) < fewest:
        return np.zeros(0)
    means = sliding_window_view(own, fewest).mean(axis=1)
    found = np.array([rounded_down(mean, 4) for mean in means])
    found = found[~np.isin(found, values)]
    return np.unique(found[:: len(found) // _MOST_MEANS + 1])


def rounded_down(value: float, digits: int) -> float:
    """`value`, cut to so many significant digits."""
    return float(decimal.Context(digits, decimal.ROUND_DOWN).create_decimal(f"{value:.12g}"))
