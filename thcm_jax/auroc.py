"""Micro AUROC: the share of pairs of a true and a false code that the scores put in order.

It is scikit-learn's micro average, in forms that stay quick on millions of patient-code pairs.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

# Searching from both sides, and halving, counts a tie as half an ordered pair.
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def micro_auroc(
    scores: Float[np.ndarray, "patients codes"], present: Bool[np.ndarray, "patients codes"]
) -> float:
    """NaN if every code is true, or none is."""
    negatives, positives = np.sort(scores[~present]), scores[present]
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in _SIDES)
    pairs = len(negatives) * len(positives)
    return float(beaten / 2 / pairs) if pairs else np.nan


def resampled_auroc(
    scores: Float[np.ndarray, "patients codes"], present: Bool[np.ndarray, "patients codes"]
) -> Callable[[Int[np.ndarray, "resamples patients"]], Float[np.ndarray, "resamples"]]:
    """`micro_auroc` as a function of how often each patient is drawn.

    The ordered pairs are a quadratic form in those counts, so a resample needs no sort. The form
    takes four bytes a pair of patients.
    """
    order = np.argsort(scores[present])
    owners, positives = np.nonzero(present)[0][order], scores[present][order]
    # Entry [i, j] counts the pairs in which a true code of j outranks a false code of i.
    ordered = np.empty((len(scores), len(scores)), dtype=np.float32)
    for row in range(len(scores)):
        negatives = np.sort(scores[row, ~present[row]])
        places = [np.searchsorted(positives, negatives, side) for side in _SIDES]
        beaten = np.bincount(np.concatenate(places), minlength=len(positives) + 1).cumsum()[:-1]
        ordered[row] = np.bincount(owners, beaten / 2, minlength=len(scores))
    true, false = (table.sum(axis=1, dtype=np.float64) for table in (present, ~present))

    def auroc(counts: Int[np.ndarray, "resamples patients"]) -> Float[np.ndarray, "resamples"]:
        in_order = np.sum((counts.astype(np.float32) @ ordered) * counts, axis=-1)
        pairs = (counts @ true) * (counts @ false)
        return in_order / np.where(pairs > 0, pairs, np.nan)

    return auroc
