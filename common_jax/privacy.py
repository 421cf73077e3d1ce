"""How many patients must share something before a model, a log or a report may show it."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

# A stored word, value, knot or step, and a cell that a message quotes, rests on this many.
FEWEST_PATIENTS = 5
# A report summarises no smaller set of patients.
FEWEST_IN_A_SUMMARY = 11


def blurred(
    points: Float[np.ndarray, "points"],
    numbers: Float[np.ndarray, "records"],
    patients: Int[np.ndarray, "records"],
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
    if len(pd.unique(owners)) < FEWEST_PATIENTS:
        return np.full(len(points), np.nan)

    def moved(place: int) -> float:
        same = slice(*(np.searchsorted(values, values[place], side) for side in ("left", "right")))
        span, size = same, FEWEST_PATIENTS
        while len(pd.unique(owners[span])) < FEWEST_PATIENTS:
            start = max(min(place - size // 2, len(values) - size), 0)
            span, size = slice(start, start + size), 2 * size
        return values[place] if span == same else values[span].mean()

    return np.array([moved(place) for place in np.searchsorted(values[:-1], points)])
