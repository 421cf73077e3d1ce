"""Cuts ordered records into runs of several patients, so that no curve shows one of them."""

import decimal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped
from numpy.lib.stride_tricks import sliding_window_view

Groups = Shaped[np.ndarray, "records"]
Numbers = Float[np.ndarray, "records"]
Cuts = Float[np.ndarray, "cuts"]

_MOST_MEANS = 100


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
