"""The forward pass: a program holds one head's query tile and walks that tile's list of keys."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from calm_kernels.flash import LOG2_E, LOWEST_PEAK, Inputs, Ref
from calm_kernels.pallas_gpu import blocks


def forward(
    inputs: Inputs, scale: float, interpret: object
) -> tuple[Float[Array, "queries heads dim"], Float[Array, "heads queries"]]:
    """The output, and each query's `log_total`."""
    q, k, v, layout, tiles = inputs
    queries, heads, dim = q.shape
    group = heads // k.shape[1]

    def kernel(
        q_ref: Ref,
        k_ref: Ref,
        v_ref: Ref,
        mask_refs: tuple[Ref, ...],
        lists_ref: Ref,
        counts_ref: Ref,
        out_ref: Ref,
        log_total_ref: Ref,
    ) -> None:
        i = pl.program_id(1)
        q_i = blocks.load(q_ref, slice(None))

        def add_key_tile(slot: Int[Array, ""], sums: tuple) -> tuple:
            out, peak, total = sums
            j = lists_ref[i, slot]
            keys = blocks.tile_rows(j, tiles.block_k)
            scores = blocks.inner_products(q_i, blocks.load(k_ref, keys)) * (scale * LOG2_E)
            mask = blocks.tile_mask(mask_refs, tiles, i, j, key_axis=1)
            scores = jnp.where(mask, scores, -jnp.inf)
            new_peak = jnp.maximum(peak, scores.max(1))
            weights, decay = jnp.exp2(scores - new_peak[:, None]), jnp.exp2(peak - new_peak)
            out = [decay[:, None] * part for part in out]
            out = blocks.add_product(out, weights, blocks.load(v_ref, keys))
            return out, new_peak, decay * total + weights.sum(1)

        zero = jnp.zeros(tiles.block_q, jnp.float32)
        empty = (blocks.zeros_like(q_i), zero + LOWEST_PEAK, zero)
        out, peak, total = jax.lax.fori_loop(0, counts_ref[i], add_key_tile, empty)
        total = jnp.where(total == 0, 1, total)
        blocks.store(out_ref, [part * (1 / total)[:, None] for part in out])
        log_total_ref[...] = peak + jnp.log(total) * LOG2_E

    query_tile = pl.BlockSpec((tiles.block_q, None, dim), lambda h, i: (i, h, 0))
    all_keys = pl.BlockSpec((len(k), None, dim), lambda h, i: (0, jax.lax.div(h, group), 0))
    per_query = pl.BlockSpec((None, tiles.block_q), lambda h, i: (h, i))
    whole = blocks.WHOLE
    return pl.pallas_call(
        kernel,
        name="packed_attention_forward",
        # Heads vary fastest, so programs that read the same keys run together and share the cache.
        grid=(heads, queries // tiles.block_q),
        in_specs=[query_tile, all_keys, all_keys, (whole,) * 4, whole, whole],
        out_specs=(query_tile, per_query),
        out_shape=(
            jax.ShapeDtypeStruct(q.shape, q.dtype),
            jax.ShapeDtypeStruct((heads, queries), jnp.float32),
        ),
        **blocks.launch_options(q, interpret),
    )(q, k, v, blocks.mask_arrays(layout), tiles.key_tiles, tiles.key_counts)
