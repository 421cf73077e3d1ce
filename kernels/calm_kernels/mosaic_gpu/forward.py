"""The forward pass: a program holds one head's query tile and walks that tile's list of keys."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from calm_kernels.flash import LOG2_E, LOWEST_PEAK, Inputs, Ref
from calm_kernels.mosaic_gpu import blocks
from calm_kernels.mosaic_gpu.blocks import COLUMNS, TILE, Index, span, widen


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
        held: Any,
        ring: Any,
        vector: Ref,
    ) -> None:
        i, head = jax.lax.axis_index("tile"), jax.lax.axis_index("head")

        def key_tiles(step: Index) -> tuple[Ref, Ref]:
            place = span(lists_ref[i, step]), jax.lax.div(head, group)
            return k_ref.at[place], v_ref.at[place]

        stream = blocks.Stream(counts_ref[i], key_tiles, ring)
        [q_i] = stream.start([q_ref.at[span(i), head]], held)

        def add_key_tile(step: Index, k_j: Ref, v_j: Ref, sums: tuple) -> tuple:
            out, peak, total = sums
            mask = blocks.tile_mask(mask_refs, tiles.window, i, lists_ref[i, step], COLUMNS)
            scores = blocks.inner_products(q_i, k_j) * (scale * LOG2_E)
            scores = jnp.where(mask, scores, -jnp.inf)
            new_peak = jnp.maximum(peak, scores.max(axis=1))
            weights, decay = jnp.exp2(scores - widen(new_peak)), jnp.exp2(peak - new_peak)
            total = decay * total + weights.sum(axis=1)
            add = pl.run_state(lambda sums: plgpu.wgmma(sums, weights.astype(v.dtype), v_j))
            return add(plgpu.ACC.init(out * widen(decay, width=dim))), new_peak, total

        empty = blocks.filled(0, dim), blocks.filled(LOWEST_PEAK), blocks.filled(0)
        out, peak, total = stream.walk(add_key_tile, empty)
        # A query that has seen a key has a total of at least 1, from its peak.
        total = jnp.maximum(total, 0.5)
        blocks.write(out * widen(1 / total, width=dim), q_i, out_ref.at[span(i), head])
        blocks.write(peak + jnp.log(total) * LOG2_E, vector, log_total_ref.at[head, span(i)])

    return blocks.launch(
        kernel,
        "forward",
        (queries // TILE, heads),
        interpret,
        out_type=(
            jax.ShapeDtypeStruct(q.shape, q.dtype),
            jax.ShapeDtypeStruct((heads, queries), jnp.float32),
        ),
        scratch_types=[
            blocks.held_buffers(dim, 1),
            # One slot leaves room for a third program, which hides more waiting than a second slot.
            blocks.ring_buffers(dim, slots=1),
            blocks.vector_buffer(),
        ],
    )(q, k, v, blocks.mask_arrays(layout), tiles.key_tiles, tiles.key_counts)
