"""The forward pass: a running softmax over each query tile's keys, streamed tile by tile."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from calm_kernels.flash import LOG2_E, LOWEST_PEAK, Inputs, Ref, product
from calm_kernels.pallas_tpu.walk import Walk, clear


def forward(
    inputs: Inputs, scale: float, interpret: object
) -> tuple[Float[Array, "queries heads dim"], Float[Array, "heads queries"]]:
    """The output, and each query's `log_total`."""
    q, _, v, _, tiles = inputs
    queries, heads, dim = q.shape
    walk = Walk(inputs)
    bundled = heads // walk.bundles

    # `sum_ref` is the output transposed, so that a row of per-query factors broadcasts over it.
    def begin(sum_ref: Ref, peak_ref: Ref, total_ref: Ref) -> None:
        clear(sum_ref, total_ref)
        peak_ref[...] = jnp.full(peak_ref.shape, LOWEST_PEAK, jnp.float32)

    def add_tile(mask: Bool[Array, "keys queries"], *refs: Ref) -> None:
        q_ref, k_ref, v_ref, sum_ref, peak_ref, total_ref = refs
        for row, head, kv_head in walk.bundle():
            scores = product(k_ref[:, kv_head], q_ref[:, head], (1, 1)) * (scale * LOG2_E)
            scores = jnp.where(mask, scores, -jnp.inf)
            peak = peak_ref[row]
            new_peak = jnp.maximum(peak, scores.max(0, keepdims=True))
            weights, decay = jnp.exp2(scores - new_peak), jnp.exp2(peak - new_peak)
            term = product(v_ref[:, kv_head], weights.astype(v.dtype), (0, 0))
            sum_ref[head] = decay * sum_ref[head] + term
            total_ref[row] = decay * total_ref[row] + weights.sum(0, keepdims=True)
            peak_ref[row] = new_peak

    def finish(out_ref: Ref, log_total_ref: Ref, *sums: Ref) -> None:
        sum_ref, peak_ref, total_ref = sums
        total = total_ref[...]
        total = jnp.where(total == 0, 1, total)
        for row, head, _ in walk.bundle():
            sum_ref[head] *= 1 / total[row]
        out_ref[...] = sum_ref[...].T.astype(q.dtype)
        log_total_ref[...] = peak_ref[...] + jnp.log(total) * LOG2_E

    per_query = jax.ShapeDtypeStruct((walk.bundles, bundled, queries), jnp.float32)
    out, log_total = walk.run(
        "packed_attention_forward",
        inputs=walk.qkv,
        outputs=[
            (jax.ShapeDtypeStruct((queries, heads * dim), q.dtype), walk.query_block),
            (per_query, walk.per_query_block),
        ],
        sum_shapes=[(rows, tiles.block_q) for rows in (bundled * dim, bundled, bundled)],
        begin=begin,
        add_tile=add_tile,
        finish=finish,
        interpret=interpret,
    )
    return out.reshape(q.shape), log_total.reshape(heads, queries)
