"""What the weights of records and classes come to in a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax.labels import Weights
from common_jax.errors import InputError

_MOST_REPEATS = 10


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


def weight_unit(weights: Weights) -> float:
    """What counts as one record. Small whole weights are repeats; others are only relative."""
    are_repeats = (weights == weights.round()).all() and weights.mean() <= _MOST_REPEATS
    return 1.0 if are_repeats else float(weights.mean())
