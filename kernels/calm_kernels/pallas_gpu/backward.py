"""The backward pass, as two kernels. Each gradient has one writer, so none needs atomics."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from calm_kernels.flash import LOG2_E, Ref, Saved
from calm_kernels.pallas_gpu import blocks


def backward(
    saved: Saved, d_out: Float[Array, "queries heads dim"], scale: float, interpret: object
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v."""
    d_q, mean = _query_gradient(saved, d_out, scale, interpret)
    d_k, d_v = _key_value_gradients(saved, d_out, mean, scale, interpret)
    return d_q, d_k, d_v


def _query_gradient(
    saved: Saved, d_out: Float[Array, "queries heads dim"], scale: float, interpret: object
) -> tuple[Float[Array, "queries heads dim"], Float[Array, "heads queries"]]:
    """d_q, and each query's sum(d_out * out), which costs no extra pass over memory here."""
    (q, k, v, layout, tiles), out, log_total = saved
    queries, heads, dim = q.shape
    group = heads // k.shape[1]

    def kernel(
        q_ref: Ref,
        k_ref: Ref,
        v_ref: Ref,
        out_ref: Ref,
        d_out_ref: Ref,
        log_total_ref: Ref,
        mask_refs: tuple[Ref, ...],
        lists_ref: Ref,
        counts_ref: Ref,
        d_q_ref: Ref,
        mean_ref: Ref,
    ) -> None:
        i = pl.program_id(1)
        q_i, out_i, d_out_i = (blocks.load(r, slice(None)) for r in (q_ref, out_ref, d_out_ref))
        mean = sum((a.astype(jnp.float32) * b).sum(1) for a, b in zip(out_i, d_out_i, strict=True))
        mean_ref[...] = mean
        mean_i, log_total_i = jnp.expand_dims(mean, 1), log_total_ref[...][:, None]

        def add_key_tile(slot: Int[Array, ""], d_q: blocks.Parts) -> blocks.Parts:
            j = lists_ref[i, slot]
            keys = blocks.tile_rows(j, tiles.block_k)
            k_j = blocks.load(k_ref, keys)
            scores = blocks.inner_products(q_i, k_j) * (scale * LOG2_E)
            mask = blocks.tile_mask(mask_refs, tiles, i, j, key_axis=1)
            weights = jnp.where(mask, jnp.exp2(scores - log_total_i), 0)
            d_weights = blocks.inner_products(d_out_i, blocks.load(v_ref, keys))
            return blocks.add_product(d_q, weights * (d_weights - mean_i), k_j)

        d_q = jax.lax.fori_loop(0, counts_ref[i], add_key_tile, blocks.zeros_like(q_i))
        blocks.store(d_q_ref, [scale * part for part in d_q])

    query_tile = pl.BlockSpec((tiles.block_q, None, dim), lambda h, i: (i, h, 0))
    all_keys = pl.BlockSpec((len(k), None, dim), lambda h, i: (0, jax.lax.div(h, group), 0))
    per_query = pl.BlockSpec((None, tiles.block_q), lambda h, i: (h, i))
    whole = blocks.WHOLE
    return pl.pallas_call(
        kernel,
        name="packed_attention_dq",
        grid=(heads, queries // tiles.block_q),
        in_specs=[
            *(query_tile, all_keys, all_keys, query_tile, query_tile, per_query),
            *((whole,) * 4, whole, whole),
        ],
        out_specs=(query_tile, per_query),
        out_shape=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (q, log_total)),
        **blocks.launch_options(q, interpret),
    )(q, k, v, out, d_out, log_total, blocks.mask_arrays(layout), tiles.key_tiles, tiles.key_counts)


def _key_value_gradients(
    saved: Saved,
    d_out: Float[Array, "queries heads dim"],
    mean: Float[Array, "heads queries"],
    scale: float,
    interpret: object,
) -> tuple[Float[Array, "keys kv_heads dim"], Float[Array, "keys kv_heads dim"]]:
    """A program holds a key tile, and sums over its query tiles and the heads of its group."""
    (q, k, v, layout, tiles), _, log_total = saved
    keys, kv_heads, dim = k.shape
    group = q.shape[1] // kv_heads

    def kernel(
        q_ref: Ref,
        k_ref: Ref,
        v_ref: Ref,
        d_out_ref: Ref,
        log_total_ref: Ref,
        mean_ref: Ref,
        mask_refs: tuple[Ref, ...],
        lists_ref: Ref,
        counts_ref: Ref,
        d_k_ref: Ref,
        d_v_ref: Ref,
    ) -> None:
        j = pl.program_id(1)
        k_j, v_j = blocks.load(k_ref, slice(None)), blocks.load(v_ref, slice(None))

        # One flat loop, because Triton prefetches only within an innermost loop.
        def add_query_tile(step: Int[Array, ""], sums: tuple) -> tuple:
            d_k, d_v = sums
            i, head = lists_ref[j, jax.lax.div(step, group)], jax.lax.rem(step, group)
            rows = blocks.tile_rows(i, tiles.block_q)
            q_i, d_out_i = blocks.load(q_ref, rows, head), blocks.load(d_out_ref, rows, head)
            # With keys as rows, the weights go from registers into the next product untransposed.
            scores = blocks.inner_products(k_j, q_i) * (scale * LOG2_E)
            mask = blocks.tile_mask(mask_refs, tiles, i, j, key_axis=0)
            weights = jnp.where(mask, jnp.exp2(scores - log_total_ref[head, rows][None]), 0)
            d_v = blocks.add_product(d_v, weights, d_out_i)
            d_scores = weights * (blocks.inner_products(v_j, d_out_i) - mean_ref[head, rows][None])
            return blocks.add_product(d_k, d_scores, q_i), d_v

        empty = (blocks.zeros_like(k_j), blocks.zeros_like(v_j))
        d_k, d_v = jax.lax.fori_loop(0, counts_ref[j] * group, add_query_tile, empty)
        blocks.store(d_k_ref, [scale * part for part in d_k])
        blocks.store(d_v_ref, d_v)

    key_tile = pl.BlockSpec((tiles.block_k, None, dim), lambda h, j: (j, h, 0))
    all_queries = pl.BlockSpec((len(q), group, dim), lambda h, j: (0, h, 0))
    per_query = pl.BlockSpec((group, len(q)), lambda h, j: (h, 0))
    whole, mask = blocks.WHOLE, blocks.mask_arrays(layout)
    return pl.pallas_call(
        kernel,
        name="packed_attention_dkv",
        grid=(kv_heads, keys // tiles.block_k),
        in_specs=[
            *(all_queries, key_tile, key_tile, all_queries, per_query, per_query),
            *((whole,) * 4, whole, whole),
        ],
        out_specs=(key_tile, key_tile),
        out_shape=(jax.ShapeDtypeStruct(k.shape, k.dtype),) * 2,
        **blocks.launch_options(q, interpret),
    )(q, k, v, d_out, log_total, mean, mask, tiles.query_tiles, tiles.query_counts)
