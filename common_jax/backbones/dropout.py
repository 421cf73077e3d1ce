"""Dropout from a counter hash, which costs a few integer operations an element.

`jax.random.bernoulli` would take about a sixth of a training step on CPU.
"""

import zlib

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt32

from calm_kernels.counter_hash import mix, stir


def keep_mask(
    seed: UInt32[Array, ""], stream: str, shape: tuple[int, int], rate: float
) -> Bool[Array, "rows columns"]:
    """True with probability `1 - rate`, independently for each seed, stream, row and column."""
    rows = mix(mix(seed) + jnp.arange(shape[0], dtype=jnp.uint32))
    # As constants, these take a fifth off a step's compile time.
    columns = np.random.default_rng(zlib.crc32(stream.encode())).integers(
        2**32, size=shape[1], dtype=np.uint32
    )
    return stir(rows[:, None] ^ columns) >= jnp.uint32(int(rate * 2**32))
