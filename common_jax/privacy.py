"""How many patients must share something before a model, a log or a report may show it."""

import math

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

    That is a value which enough patients share, or else the roundest number in a span that holds
    enough. None lies where fewer are left beyond it. With too few patients, all are NaN.
    """
    pairs = pd.DataFrame({"number": numbers, "patient": patients}).dropna().drop_duplicates()
    pairs = pairs.sort_values("number")
    values, owners = pairs["number"].to_numpy(), pairs["patient"].to_numpy()
    rising, falling = (np.flatnonzero(~pairs["patient"].duplicated(x)) for x in ("first", "last"))
    if len(rising) < FEWEST_PATIENTS:
        return np.full(len(points), np.nan)
    ends = sorted([rising[FEWEST_PATIENTS - 1], falling[-FEWEST_PATIENTS]])

    def moved(place: int) -> float:
        same = slice(*(np.searchsorted(values, values[place], side) for side in ("left", "right")))
        span, reach = same, FEWEST_PATIENTS // 2
        while len(pd.unique(owners[span])) < FEWEST_PATIENTS:
            span, reach = slice(max(place - reach, 0), place + reach + 1), 2 * reach
        return _roundest(values[span][0], values[span][-1], float(values[place]))

    return np.array([moved(place) for place in np.searchsorted(values, points).clip(*ends)])


def _roundest(low: float, high: float, near: float) -> float:
    """A number from `low` to `high` with as few digits as can be, and close to `near`."""
    if low == high:
        return near
    digits = -math.ceil(math.log10(high - low))
    while True:
        for side in (0, -1, 1):
            if low <= (rounded := round(near + side * 10.0**-digits, digits)) <= high:
                return rounded
        digits += 1
