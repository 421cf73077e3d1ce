"""Finds values of a quantity that cannot be measurements of it, such as a code of 9999."""

import re

import numpy as np
from jaxtyping import Bool, Float

WILD_VALUE = (
    "far beyond all the others, as a code for a missing value or a slip of the unit would be"
)

_CODE = re.compile(r"-?(9{2,}[678]?(\.9+)?|8{3,}|7{3,})")
# How many times further from the median a wild value lies than any other, at the least.
_GAP, _GAP_OF_A_CODE = 10.0, 3.0
_FEWEST_OTHERS, _FEWEST_BESIDE_A_CODE = 20, 8
_LARGEST_SHARE, _LARGEST_SHARE_OF_CODES = 0.05, 0.4
# More values than this, which are no codes, are a second population, such as the patients admitted.
_MOST_SLIPS = 2


def wild_values(values: Float[np.ndarray, "records"]) -> Bool[np.ndarray, "records"]:
    """Marks codes, and one or two other values, that a wide gap parts from the rest.

    A skewed quantity has wide gaps in its tail, so the longer the tail, the wider the gap must be.
    """
    distances = np.abs(values - np.median(values)) if len(values) else values
    rising = np.sort(distances[distances > 0])
    for others in np.flatnonzero(rising[1:] > _GAP_OF_A_CODE * rising[:-1]) + 1:
        beyond = distances >= rising[others]
        if beyond.mean() > _LARGEST_SHARE_OF_CODES or others < _FEWEST_BESIDE_A_CODE:
            continue
        codes = [x for x in np.unique(values[beyond]) if _CODE.fullmatch(f"{x:.15g}")]
        uncoded = beyond & ~np.isin(values, codes)
        if not uncoded.any():
            return beyond
        gap, tail = rising[others] / rising[others - 1], rising[others - 1] / rising[others // 2]
        are_few = len(set(values[uncoded])) <= _MOST_SLIPS and uncoded.mean() <= _LARGEST_SHARE
        if are_few and others >= _FEWEST_OTHERS and gap > max(_GAP, tail**1.5):
            return beyond
    return np.zeros(len(values), bool)
