"""The backward pass, as two kernels. Each gradient has one writer, so none needs atomics."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from calm_kernels.flash import LOG2_E, Ref, Saved
from calm_kernels.mosaic_gpu import blocks
from calm_kernels.mosaic_gpu.blocks import COLUMNS, ROWS, TILE, WIDEST_SUM, Index, span, widen


def backward(
    saved: Saved, d_out: Float[Array, "queries heads dim"], scale: float, interpret: object
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v."""
    d_q, mean = _query_gradient(saved, d_out, scale, interpret)
    dim = d_out.shape[-1]
    parts = [
        _key_value_gradients(saved, d_out, mean, first, min(dim, WIDEST_SUM), scale, interpret)
        for first in range(0, dim, WIDEST_SUM)
    ]
    d_k, d_v = (jnp.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True))
    return d_q, d_k, d_v


def _query_gradient(
    saved: Saved, d_out: Float[Array, "queries heads dim"], scale: float, interpret: object
) -> tuple[Float[Array, "queries heads dim"], Float[Array, "heads queries"]]:
    """d_q, and each query's sum(d_out * out), which costs no extra pass over memory here."""
    (q, k, v, layout, tiles), out, log_total = saved
    queries, heads, dim = q.shape
    group = heads // k.shape[1]

    def kernel(
        own_refs: tuple[Ref, ...],
        k_ref: Ref,
        v_ref: Ref,
        out_ref: Ref,
        log_total_ref: Ref,
        mask_refs: tuple[Ref, ...],
        lists_ref: Ref,
        counts_ref: Ref,
        d_q_ref: Ref,
        mean_ref: Ref,
        held: Any,
        ring: Any,
        vector: Ref,
    ) -> None:
        i, head = jax.lax.axis_index("tile"), jax.lax.axis_index("head")

        def key_tiles(step: Index) -> tuple[Ref, Ref]:
            place = span(lists_ref[i, step]), jax.lax.div(head, group)
            return k_ref.at[place], v_ref.at[place]

        stream = blocks.Stream(counts_ref[i], key_tiles, ring)
        q_i, d_out_i = stream.start([ref.at[span(i), head] for ref in own_refs], held)
        # With this tile in shared memory too, two programs would not fit on a multiprocessor.
        out_i = blocks.load_matrix(out_ref.at[span(i), head], is_shared=False)
        mean = (out_i * blocks.load_matrix(d_out_i, is_shared=True)).sum(axis=1)

        def summed(d_q: Ref) -> Array:
            def add_key_tile(step: Index, k_j: Ref, v_j: Ref, _: None) -> None:
                mask = blocks.tile_mask(mask_refs, tiles.window, i, lists_ref[i, step], COLUMNS)
                scores = blocks.inner_products(q_i, k_j) * (scale * LOG2_E)
                scores -= blocks.load_along(log_total_ref.at[head, span(i)], ROWS)
                weights = jnp.exp2(jnp.where(mask, scores, -jnp.inf))
                d_scores = weights * (blocks.inner_products(d_out_i, v_j) - widen(mean))
                plgpu.wgmma(d_q, d_scores.astype(k.dtype), k_j)

            stream.walk(add_key_tile, None)
            return d_q[...]

        d_q = pl.run_scoped(summed, plgpu.ACC((TILE, dim), jnp.float32))
        blocks.write(scale * d_q, q_i, d_q_ref.at[span(i), head])
        blocks.write(mean, vector, mean_ref.at[head, span(i)])

    mask = blocks.mask_arrays(layout)
    return blocks.launch(
        kernel,
        "dq",
        (queries // TILE, heads),
        interpret,
        out_type=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (q, log_total)),
        scratch_types=[
            blocks.held_buffers(dim, 2),
            blocks.ring_buffers(dim, slots=2),
            blocks.vector_buffer(),
        ],
    )((q, d_out), k, v, out, log_total, mask, tiles.key_tiles, tiles.key_counts)


def _key_value_gradients(
    saved: Saved,
    d_out: Float[Array, "queries heads dim"],
    mean: Float[Array, "heads queries"],
    first: int,
    width: int,
    scale: float,
    interpret: object,
) -> tuple[Float[Array, "keys kv_heads width"], Float[Array, "keys kv_heads width"]]:
    """`width` columns from `first` on. A program holds a key tile, and sums over its queries."""
    (q, k, v, layout, tiles), _, log_total = saved
    keys, kv_heads, dim = k.shape
    group = q.shape[1] // kv_heads

    def columns(tile: Ref) -> Ref:
        return tile if width == dim else tile.at[:, pl.ds(first, width)]

    def kernel(
        own_refs: tuple[Ref, ...],
        q_ref: Ref,
        d_out_ref: Ref,
        log_total_ref: Ref,
        mean_ref: Ref,
        mask_refs: tuple[Ref, ...],
        lists_ref: Ref,
        counts_ref: Ref,
        d_k_ref: Ref,
        d_v_ref: Ref,
        held: Any,
        ring: Any,
        outgoing: Ref,
    ) -> None:
        j, kv_head = jax.lax.axis_index("tile"), jax.lax.axis_index("head")

        def tile_and_head(step: Index) -> tuple[Index, Index]:
            i = lists_ref[j, jax.lax.div(step, group)]
            return i, kv_head * group + jax.lax.rem(step, group)

        def query_tiles(step: Index) -> tuple[Ref, Ref]:
            i, head = tile_and_head(step)
            return q_ref.at[span(i), head], d_out_ref.at[span(i), head]

        stream = blocks.Stream(counts_ref[j] * group, query_tiles, ring)
        k_j, v_j = stream.start([ref.at[span(j), kv_head] for ref in own_refs], held)

        def summed(d_k: Ref, d_v: Ref) -> tuple[Array, Array]:
            def add_query_tile(step: Index, q_i: Ref, d_out_i: Ref, _: None) -> None:
                i, head = tile_and_head(step)
                # With keys as rows, the weights enter the next product from registers as they are.
                scores = blocks.inner_products(k_j, q_i) * (scale * LOG2_E)
                mask = blocks.tile_mask(mask_refs, tiles.window, i, j, ROWS)
                scores = jnp.where(mask, scores, -jnp.inf)
                scores -= blocks.load_along(log_total_ref.at[head, span(i)], COLUMNS)
                # Held in float32 across the next product, the weights would spill registers.
                weights = jnp.exp2(scores).astype(q.dtype)
                d_weights = blocks.inner_products(v_j, d_out_i)
                d_weights -= blocks.load_along(mean_ref.at[head, span(i)], COLUMNS)
                d_scores = weights.astype(jnp.float32) * d_weights
                plgpu.wgmma(d_k, d_scores.astype(q.dtype), columns(q_i))
                plgpu.wgmma(d_v, weights, columns(d_out_i))

            stream.walk(add_query_tile, None)
            return d_k[...], d_v[...]

        d_k, d_v = pl.run_scoped(summed, *[plgpu.ACC((TILE, width), jnp.float32)] * 2)
        blocks.write(scale * d_k, outgoing, d_k_ref.at[span(j), kv_head])
        blocks.write(d_v, outgoing, d_v_ref.at[span(j), kv_head])

    mask = blocks.mask_arrays(layout)
    return blocks.launch(
        kernel,
        "dkv",
        (keys // TILE, kv_heads),
        interpret,
        out_type=(jax.ShapeDtypeStruct((keys, kv_heads, width), k.dtype),) * 2,
        scratch_types=[
            blocks.held_buffers(dim, 2),
            blocks.ring_buffers(dim, slots=2),
            blocks.tile_buffer(width),
        ],
    )((k, v), q, d_out, log_total, mean, mask, tiles.query_tiles, tiles.query_counts)
