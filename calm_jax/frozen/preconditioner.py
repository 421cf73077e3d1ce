"""Takes a fit's steepest directions out of its conjugate gradients.

A few hundred directions, such as the intercept, common words and the states' main axes, have a far
larger second derivative than the prior's 1, and each would cost the solver a pass over the design.
A sketch finds them all in one wide pass: "Randomized Nyström Preconditioning" (Frangella et al.).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Root = Float[np.ndarray, "coefficients rank"]
Columns = Float[np.ndarray, "coefficients n"]

_PROBES_AT_ONCE = 32
_MOST_RANK, _MOST_NUMBERS, _RECORDS_FOR_A_DIRECTION = 128, 2**26, 32
# In float32, a second derivative this much smaller than the largest is lost in rounding.
_RESOLUTION = 1e-5


class Sketch(NamedTuple):
    """A `low_rank_root`, with each record's weighted second derivative when it was made."""

    root: Root
    bends: Float[np.ndarray, "records"]

    @classmethod
    def empty(cls, coefficients: int, records: int) -> "Sketch":
        rank = _batches(coefficients, records) * _PROBES_AT_ONCE
        root = np.zeros((coefficients, rank), np.float32)
        return cls(root, np.zeros(records, np.float32))


def low_rank_root(
    second_derivative: Callable[[Columns], Columns],
    scales: Float[np.ndarray, "coefficients"],
    records: int,
) -> Root:
    """F, such that F Fᵀ is at most the data's second derivative, and near it where that is large.

    It serves any later scales that are near these.
    """
    shape = _batches(len(scales), records), len(scales), _PROBES_AT_ONCE
    signs = np.random.default_rng(0).integers(2, size=shape, dtype=bool)
    probes = np.where(signs, scales[:, None], -scales[:, None])
    bent = np.hstack([second_derivative(some) for some in probes])
    crossed = np.vstack([some.T @ bent for some in probes]).astype(np.float64)
    sizes, axes = np.linalg.eigh((crossed + crossed.T) / 2)
    resolved = np.where(sizes > _RESOLUTION * max(sizes[-1], 0), sizes, np.inf)
    return bent @ (axes * resolved**-0.5).astype(np.float32)


def inverse(root: Root, scales: Float[np.ndarray, "coefficients"]) -> Callable:
    """The product with (1 + S F Fᵀ S)⁻¹, for the scales S, by Woodbury's identity."""
    scaled = scales[:, None] * root
    sizes, axes = np.linalg.eigh((scaled.T @ scaled).astype(np.float64))
    prior = max(1, _RESOLUTION * sizes.max(initial=0))
    middle = (axes / (sizes.clip(0) + prior) @ axes.T).astype(np.float32)

    def apply(x: np.ndarray) -> np.ndarray:
        along = (x.reshape(len(x), -1).T @ scaled).T
        return x - (scaled @ (middle @ along)).reshape(x.shape)

    return apply


def _batches(coefficients: int, records: int) -> int:
    rank = min(_MOST_RANK, _MOST_NUMBERS // coefficients, records // _RECORDS_FOR_A_DIRECTION)
    return max(min(rank, 2 * coefficients) // _PROBES_AT_ONCE, 1)
