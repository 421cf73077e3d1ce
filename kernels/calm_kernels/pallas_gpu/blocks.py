"""How the GPU kernels cut their arrays into blocks, and how they are launched.

Arrays keep their `[tokens, heads, dim]` order: a program reads its head with a stride. Triton's
shapes are powers of two, so a head is held as a list of parts: size 96 is 64 + 32 columns.
"""

import functools
import operator
from typing import Any

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float, Int

from calm_kernels.choice import NO_TRITON, has_triton
from calm_kernels.flash import Ref, product
from calm_kernels.layout import AttentionLayout, Tiles, visible

Parts = list[Float[Array, "rows _"]]

_NARROWEST = 16  # the fewest columns that Triton multiplies
WHOLE = pl.BlockSpec()


def tile_shape(head_dim: int, dtype: jnp.dtype) -> tuple[int, int]:
    """Queries and keys in a tile."""
    # Small tiles skip the most, and 64 rows are the fewest that Hopper's wgmma takes. True float32
    # runs outside the tensor cores, with its operands in registers.
    return (64, 64) if dtype == jnp.bfloat16 else (32, 32)


def padded_width(dim: int, dtype: jnp.dtype) -> int:
    """The head size that the kernels compute."""
    return -(-dim // _NARROWEST) * _NARROWEST


def launch_options(q: Float[Array, "queries heads dim"], interpret: object) -> dict[str, Any]:
    """The arguments of `pallas_call` that choose between Triton and an interpreter."""
    if interpret:
        return {"interpret": interpret}
    if not has_triton():
        raise ImportError(NO_TRITON)
    from jax.experimental.pallas import triton

    # Four warps wherever their registers hold the sums. At head size 128, two stages let two
    # programs share a multiprocessor's memory in every pass, and three do not.
    warps = 4 if q.dtype == jnp.bfloat16 and q.shape[-1] <= 128 else 8
    return {"compiler_params": triton.CompilerParams(num_warps=warps, num_stages=2)}


def tile_rows(index: Int[Array, ""], block: int) -> pl.Slice | slice:
    """The rows of a tile."""
    return pl.ds(pl.multiple_of(index * block, block), block)


def load(ref: Ref, *rows: Any) -> Parts:
    """The parts of `ref[*rows, :]`."""
    return [ref[*rows, columns] for columns in _columns(ref.shape[-1])]


def store(ref: Ref, parts: Parts) -> None:
    """Fills a block from its parts."""
    for columns, part in zip(_columns(ref.shape[-1]), parts, strict=True):
        ref[:, columns] = part.astype(ref.dtype)


def zeros_like(parts: Parts) -> Parts:
    """Float32 sums to add to."""
    return [jnp.zeros(part.shape, jnp.float32) for part in parts]


def inner_products(a: Parts, b: Parts) -> Float[Array, "a_rows b_rows"]:
    """a b^T."""
    terms = (product(x, y, (1, 1)) for x, y in zip(a, b, strict=True))
    return functools.reduce(operator.add, terms)


def add_product(sums: Parts, weights: Float[Array, "rows b_rows"], b: Parts) -> Parts:
    """sums + weights b."""
    weights = weights.astype(b[0].dtype)
    return [total + product(weights, part) for total, part in zip(sums, b, strict=True)]


def mask_arrays(layout: AttentionLayout) -> tuple[Int[Array, "_"], ...]:
    """What `tile_mask` reads, in its order."""
    return layout.query_positions, layout.q_start, layout.q_stop, layout.key_positions


def tile_mask(
    refs: tuple[Ref, ...], tiles: Tiles, i: Int[Array, ""], j: Int[Array, ""], key_axis: int
) -> Bool[Array, "_ _"]:
    """The mask of query tile `i` and key tile `j`, with its keys along `key_axis`."""
    queries = i * tiles.block_q + jnp.arange(tiles.block_q)
    by_query = (queries, refs[0][tile_rows(i, tiles.block_q)])
    by_key = (ref[tile_rows(j, tiles.block_k)] for ref in refs[1:])
    query, position = (jnp.expand_dims(x, key_axis) for x in by_query)
    start, stop, key_position = (jnp.expand_dims(x, 1 - key_axis) for x in by_key)
    return visible(query, position, start, stop, key_position, tiles.window)


def _columns(dim: int) -> list[slice]:
    """One run of columns for each binary digit of `dim`, the widest first."""
    widths = [1 << bit for bit in reversed(range(dim.bit_length())) if dim >> bit & 1]
    return [slice(sum(widths[:n]), sum(widths[: n + 1])) for n in range(len(widths))]
