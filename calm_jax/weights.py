"""What the weights of records and classes come to in a fit."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.optimize import brentq

from calm_jax.labels import Weights
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

# Weights must leave this effective sample size, or else this share of the records' number.
_LEAST_SIZE, _LEAST_SHARE = 100, 0.25


def class_weights(
    chosen: str | Mapping[Any, float],
    classes: tuple[Any, ...],
    labels: Int[np.ndarray, "records"],
    weights: Weights | None,
) -> Float[np.ndarray, "classes"]:
    """From "balanced", a dict by class, or its form in a config: "0=1, 1=5"."""
    if chosen == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        return totals.sum() / (len(classes) * totals)
    given: Any = chosen
    if isinstance(chosen, str):
        by_text = {str(name): name for name in classes}
        pairs = (each.rpartition("=") for each in chosen.split(","))
        given = {by_text.get(name.strip(), name): value for name, _, value in pairs}
    found = pd.to_numeric(pd.Series([given.get(name, 1) for name in classes]), errors="coerce")
    if set(given) - set(classes) or not (np.isfinite(found) & (found > 0)).all():
        raise InputError(
            f"class_weight must be 'balanced', or give some of the classes {list(classes)} a "
            f"number above 0, not {chosen!r}."
        )
    return found.to_numpy(float)


def in_records(weights: Weights) -> Weights:
    """Relative weights, scaled to sum to their effective sample size. Their own scale is lost."""
    relative = weights / weights.max()
    return relative * relative.sum() / (relative @ relative)


def trimmed(weights: Weights) -> Weights:
    """The weights, with the largest cut down if a few records would otherwise decide the fit."""
    relative, wanted = weights / weights.max(), min(_LEAST_SIZE, _LEAST_SHARE * len(weights))
    if (size := in_records(relative).sum()) >= wanted:
        return weights

    def surplus(log_cap: float) -> float:
        return in_records(relative.clip(max=np.exp(log_cap))).sum() - wanted

    cap = np.exp(brentq(surplus, np.log(relative.min()), 0))
    logger.warning(
        f"The weights are so uneven that {len(weights):,} records have an effective sample size of "
        f"{size:.0f}. The {np.sum(relative > cap):,} largest are cut down until it is {wanted:.0f}."
    )
    return relative.clip(max=cap)
