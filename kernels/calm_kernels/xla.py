"""Flash attention in plain XLA: loops that visit only the listed tiles. The fast path on CPU.

The loops' lengths are data, so one compiled program serves every mask of a given size. JAX cannot
differentiate such loops; the backward pass is written out, and recomputes each tile's weights.
Scores are held keys by queries, so that no product sums over its left operand's rows: XLA's CPU
backend has no fast path for those.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from calm_kernels.flash import LOWEST_PEAK, Inputs, Saved, differentiable
from calm_kernels.layout import AttentionLayout, Tiles, visible

# A tile's rows are its queries, each repeated for the heads that share a key-value head.
Queries = Float[Array, "q_tiles kv_heads rows dim"]
Keys = Float[Array, "k_tiles kv_heads block_k dim"]


def tile_shape(head_dim: int, dtype: jnp.dtype) -> tuple[int, int]:
    """Queries and keys in a tile. Over notes these are two thirds full, and those of 64 half."""
    return 32, 32


def by_tiles(flash: Callable[..., Queries]) -> Callable[..., Array]:
    """`flash`, which takes `Queries` and `Keys`, as a function of arrays with a row a token."""

    def attend(inputs: Inputs, *options: Any) -> Float[Array, "queries heads dim"]:
        q, k, v, layout, tiles = inputs
        kv_heads, dim = k.shape[1:]

        def to_tiles(x: Float[Array, "tokens any dim"], block: int) -> Queries:
            split = x.reshape(len(x) // block, block, kv_heads, -1, dim).swapaxes(1, 2)
            return split.reshape(len(x) // block, kv_heads, -1, dim)

        keys, values = to_tiles(k, tiles.block_k), to_tiles(v, tiles.block_k)
        out = flash(Inputs(to_tiles(q, tiles.block_q), keys, values, layout, tiles), *options)
        split = out.reshape(len(out), kv_heads, tiles.block_q, -1, dim)
        return split.swapaxes(1, 2).reshape(q.shape)

    return attend


def product(equation: str, a: Array, b: Array) -> Array:
    """A float32 result, from operands in the narrower of their two types."""
    dtype = b.dtype if a.dtype == jnp.float32 else a.dtype
    precision = jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(equation, a, b, precision=precision, preferred_element_type=jnp.float32)


def _at(x: Array, index: Int[Array, ""]) -> Array:
    return jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def _scores(
    q: Float[Array, "kv_heads dim rows"],
    k: Float[Array, "kv_heads block_k dim"],
    layout: AttentionLayout,
    tiles: Tiles,
    i: Int[Array, ""],
    j: Int[Array, ""],
    scale: float,
) -> Float[Array, "kv_heads block_k rows"]:
    """Tile (i, j)'s scaled scores, and -inf where the mask hides a pair."""
    group = q.shape[2] // tiles.block_q
    queries = i * tiles.block_q + jnp.repeat(jnp.arange(tiles.block_q), group)
    positions = jnp.repeat(_at(layout.query_positions.reshape(-1, tiles.block_q), i), group)
    start, stop, key_positions = (
        _at(x.reshape(-1, tiles.block_k, 1), j)
        for x in (layout.q_start, layout.q_stop, layout.key_positions)
    )
    mask = visible(queries, positions, start, stop, key_positions, tiles.window)
    return jnp.where(mask, scale * product("hkd,hdr->hkr", k, q), -jnp.inf)


def _forward(inputs: Inputs, scale: float, _: object) -> tuple[Queries, Array]:
    q, k, v, layout, tiles = inputs
    v_t = v.mT

    def query_tile(i: Int[Array, ""]) -> tuple[Array, Array]:
        q_t = _at(q, i).mT

        def add_key_tile(slot: Int[Array, ""], sums: tuple[Array, ...]) -> tuple[Array, ...]:
            out, peak, total = sums
            j = tiles.key_tiles[i, slot]
            scores = _scores(q_t, _at(k, j), layout, tiles, i, j, scale)
            new_peak = jnp.maximum(peak, scores.max(1, keepdims=True))
            weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            out = decay * out + product("hdk,hkr->hdr", _at(v_t, j), weights)
            return out, new_peak, decay * total + weights.sum(1, keepdims=True)

        zero = jnp.zeros_like(q_t[:, :1], jnp.float32)
        empty = (jnp.zeros(q_t.shape, jnp.float32), zero + LOWEST_PEAK, zero)
        out, peak, total = jax.lax.fori_loop(0, tiles.key_counts[i], add_key_tile, empty)
        total = jnp.where(total == 0, 1, total)
        return (out / total).mT.astype(q.dtype), peak + jnp.log(total)

    return jax.lax.map(query_tile, jnp.arange(len(q)))


def _backward(saved: Saved, d_out: Queries, scale: float, _: object) -> tuple[Queries, Keys, Keys]:
    (q, k, v, layout, tiles), out, log_total = saved
    k_t = k.mT

    def add_at(x: Keys, j: Int[Array, ""], term: Array) -> Keys:
        return jax.lax.dynamic_update_index_in_dim(
            x, _at(x, j) + term, j, 0, allow_negative_indices=False
        )

    def query_tile(d_kv: tuple[Keys, Keys], i: Int[Array, ""]) -> tuple[tuple[Keys, Keys], Array]:
        q_i, d_out_i, log_total_i = _at(q, i), _at(d_out, i), _at(log_total, i)
        q_t, d_out_t = q_i.mT, d_out_i.mT
        mean = (d_out_i.astype(jnp.float32) * _at(out, i)).sum(-1)[:, None]

        def add_key_tile(slot: Int[Array, ""], sums: tuple[Array, ...]) -> tuple[Array, ...]:
            d_q, d_k, d_v = sums
            j = tiles.key_tiles[i, slot]
            weights = jnp.exp(_scores(q_t, _at(k, j), layout, tiles, i, j, scale) - log_total_i)
            d_scores = scale * weights * (product("hkd,hdr->hkr", _at(v, j), d_out_t) - mean)
            return (
                d_q + product("hdk,hkr->hdr", _at(k_t, j), d_scores),
                add_at(d_k, j, product("hkr,hrd->hkd", d_scores, q_i)),
                add_at(d_v, j, product("hkr,hrd->hkd", weights, d_out_i)),
            )

        sums = (jnp.zeros(q_t.shape, jnp.float32), *d_kv)
        d_q, d_k, d_v = jax.lax.fori_loop(0, tiles.key_counts[i], add_key_tile, sums)
        return (d_k, d_v), d_q.mT.astype(q.dtype)

    zeros = jnp.zeros(k.shape, jnp.float32)
    (d_k, d_v), d_q = jax.lax.scan(query_tile, (zeros, zeros), jnp.arange(len(q)))
    return d_q, d_k.astype(k.dtype), d_v.astype(v.dtype)


attend = by_tiles(differentiable(_forward, _backward))
