"""Random bits as a hash of a seed and a place, which costs a few integer operations an element.

An element's bits do not depend on the array's shape, so padding and sharding change no draw.
"""

import zlib

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt32


def grid_bits(
    seeds: UInt32[Array, "*grids"],
    stream: str,
    rows: Integer[Array | np.ndarray, "rows"],
    columns: Integer[Array | np.ndarray, "columns"],
) -> UInt32[Array, "*grids rows columns"]:
    """Independent draws for each seed, stream, row number and column number. Use the high bits."""
    key = mix(mix(seeds) ^ jnp.uint32(zlib.crc32(stream.encode())))[..., None]
    by_row = mix(key + rows.astype(jnp.uint32))
    by_column = mix(mix(~key) + columns.astype(jnp.uint32))
    return stir(by_row[..., :, None] ^ by_column[..., None, :])


def stir(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Makes the high bits depend on all the others. The multipliers are MurmurHash3's."""
    x = x * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)


def mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Makes every bit depend on all the others."""
    x = stir(x ^ (x >> 16))
    return x ^ (x >> 16)
