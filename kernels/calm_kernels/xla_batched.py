"""Flash attention in plain XLA, with the listed tiles as a batch. For a GPU with no Pallas kernel.

The non-empty tiles of the whole mask form one list, and each product takes a batch of them. A row
of notes is one or two batches. A denser mask takes more, one after another, which bounds memory.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from calm_kernels.flash import LOWEST_PEAK, Inputs, Saved, differentiable
from calm_kernels.layout import DEFAULT_TILE, AttentionLayout, Tiles, visible
from calm_kernels.xla import Keys, Queries, by_tiles, product

Sums = TypeVar("Sums")

_TILES_FOR_EACH_QUERY_TILE = 2


class _Batch(NamedTuple):
    """Some listed tiles. One that only fills the batch has an `i` and a `j` past the end."""

    i: Int[Array, "batch"]
    j: Int[Array, "batch"]
    mask: Bool[Array, "batch 1 rows block_k"]


def tile_shape(head_dim: int, dtype: jnp.dtype) -> tuple[int, int]:
    """Queries and keys in a tile."""
    return DEFAULT_TILE


def _sum_batches(
    add: Callable[[_Batch, Sums], Sums],
    sums: Sums,
    layout: AttentionLayout,
    tiles: Tiles,
    rows: int,
) -> Sums:
    q_tiles, k_tiles = tiles.key_tiles.shape
    size = min(_TILES_FOR_EACH_QUERY_TILE * max(q_tiles, k_tiles), q_tiles * k_tiles)
    ends = jnp.cumsum(tiles.key_counts)
    row_query = jnp.arange(rows) // (rows // tiles.block_q)

    def add_batch(number: Int[Array, ""], sums: Sums) -> Sums:
        places = number * size + jnp.arange(size)
        i = jnp.searchsorted(ends, places, side="right", method="compare_all")
        j = tiles.key_tiles[i, places - (ends - tiles.key_counts)[i]]
        j = jnp.where(i < q_tiles, j, k_tiles)
        queries = (i[:, None] * tiles.block_q + row_query)[..., None]
        start, stop, key_positions = (
            x.reshape(k_tiles, 1, -1)[j]
            for x in (layout.q_start, layout.q_stop, layout.key_positions)
        )
        positions = layout.query_positions[queries]
        mask = visible(queries, positions, start, stop, key_positions, tiles.window)
        return add(_Batch(i, j, mask[:, None]), sums)

    return jax.lax.fori_loop(0, (ends[-1] + size - 1) // size, add_batch, sums)


def _scores(q: Queries, k: Keys, batch: _Batch, scale: float) -> Float[Array, "batch _ rows _"]:
    return jnp.where(batch.mask, scale * product("bhrd,bhkd->bhrk", q, k), -jnp.inf)


def _forward(inputs: Inputs, scale: float, _: object) -> tuple[Queries, Array]:
    q, k, v, layout, tiles = inputs

    def add(batch: _Batch, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        (out, peak, total), i, j = sums, batch.i, batch.j
        scores = _scores(q[i], k[j], batch, scale)
        new_peak = peak.at[i].max(scores.max(-1, keepdims=True), mode="drop")
        weights, decay = jnp.exp(scores - new_peak[i]), jnp.exp(peak - new_peak)
        return (
            (decay * out).at[i].add(product("bhrk,bhkd->bhrd", weights, v[j]), mode="drop"),
            new_peak,
            (decay * total).at[i].add(weights.sum(-1, keepdims=True), mode="drop"),
        )

    zero = jnp.zeros_like(q[..., :1], jnp.float32)
    empty: tuple[Array, ...] = (jnp.zeros(q.shape, jnp.float32), zero + LOWEST_PEAK, zero)
    out, peak, total = _sum_batches(add, empty, layout, tiles, q.shape[2])
    total = jnp.where(total == 0, 1, total)
    return (out / total).astype(q.dtype), peak + jnp.log(total)


def _backward(saved: Saved, d_out: Queries, scale: float, _: object) -> tuple[Queries, Keys, Keys]:
    (q, k, v, layout, tiles), out, log_total = saved
    mean = (d_out.astype(jnp.float32) * out).sum(-1, keepdims=True)

    def add(batch: _Batch, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        (d_q, d_k, d_v), i, j = sums, batch.i, batch.j
        q_i, k_j, d_out_i = q[i], k[j], d_out[i]
        weights = jnp.exp(_scores(q_i, k_j, batch, scale) - log_total[i])
        d_scores = scale * weights * (product("bhrd,bhkd->bhrk", d_out_i, v[j]) - mean[i])
        return (
            d_q.at[i].add(product("bhrk,bhkd->bhrd", d_scores, k_j), mode="drop"),
            d_k.at[j].add(product("bhrk,bhrd->bhkd", d_scores, q_i), mode="drop"),
            d_v.at[j].add(product("bhrk,bhrd->bhkd", weights, d_out_i), mode="drop"),
        )

    zeros = tuple(jnp.zeros(x.shape, jnp.float32) for x in (q, k, v))
    d_q, d_k, d_v = _sum_batches(add, zeros, layout, tiles, q.shape[2])
    return d_q.astype(q.dtype), d_k.astype(k.dtype), d_v.astype(v.dtype)


attend = by_tiles(differentiable(_forward, _backward))
