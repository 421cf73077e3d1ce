"""The backward pass: one walk by query tile for d_q, and one by key tile for d_k and d_v."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float

from calm_kernels.flash import LOG2_E, Ref, Saved, product
from calm_kernels.pallas_tpu.walk import Walk, clear


def backward(
    saved: Saved, d_out: Float[Array, "queries heads dim"], scale: float, interpret: object
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v."""
    mean = (d_out.astype(jnp.float32) * saved.out.astype(jnp.float32)).sum(-1).T
    d_q = _query_gradient(saved, d_out, mean, scale, interpret)
    d_k, d_v = _key_value_gradients(saved, d_out, mean, scale, interpret)
    return d_q, d_k, d_v


def _query_gradient(
    saved: Saved,
    d_out: Float[Array, "queries heads dim"],
    mean: Float[Array, "heads queries"],
    scale: float,
    interpret: object,
) -> Float[Array, "queries heads dim"]:
    queries, heads, dim = d_out.shape
    walk = Walk(saved.inputs)

    # The sum is kept transposed, so that the keys are transposed and not each head's scores.
    def add_tile(mask: Bool[Array, "keys queries"], *refs: Ref) -> None:
        _, k_ref, *_, sum_ref = refs
        for row, head, kv_head in walk.bundle():
            _, d_scores = _recompute(mask, refs[:-1], row, head, kv_head, scale)
            sum_ref[head] += product(k_ref[:, kv_head], d_scores, (0, 0))

    def finish(d_q_ref: Ref, sum_ref: Ref) -> None:
        d_q_ref[...] = (scale * sum_ref[...]).T.astype(d_q_ref.dtype)

    (d_q,) = walk.run(
        "packed_attention_dq",
        inputs=_inputs(walk, saved, d_out, mean),
        outputs=[(jax.ShapeDtypeStruct((queries, heads * dim), d_out.dtype), walk.query_block)],
        sum_shapes=[(heads // walk.bundles * dim, walk.tiles.block_q)],
        begin=clear,
        add_tile=add_tile,
        finish=finish,
        interpret=interpret,
    )
    return d_q.reshape(d_out.shape)


def _key_value_gradients(
    saved: Saved,
    d_out: Float[Array, "queries heads dim"],
    mean: Float[Array, "heads queries"],
    scale: float,
    interpret: object,
) -> tuple[Float[Array, "keys kv_heads dim"], Float[Array, "keys kv_heads dim"]]:
    keys, kv_heads, dim = shape = saved.inputs.k.shape
    walk = Walk(saved.inputs, by_key=True)

    def add_tile(mask: Bool[Array, "keys queries"], *refs: Ref) -> None:
        q_ref, _, _, d_out_ref, *_, k_sum_ref, v_sum_ref = refs
        for row, head, kv_head in walk.bundle():
            weights, d_scores = _recompute(mask, refs[:-2], row, head, kv_head, scale)
            k_sum_ref[:, kv_head] += product(d_scores, q_ref[:, head])
            v_sum_ref[:, kv_head] += product(weights, d_out_ref[:, head])

    def finish(d_k_ref: Ref, d_v_ref: Ref, k_sum_ref: Ref, v_sum_ref: Ref) -> None:
        d_k_ref[...] = (scale * k_sum_ref[...]).astype(d_k_ref.dtype)
        d_v_ref[...] = v_sum_ref[...].astype(d_v_ref.dtype)

    d_k, d_v = walk.run(
        "packed_attention_dkv",
        inputs=_inputs(walk, saved, d_out, mean),
        outputs=[(jax.ShapeDtypeStruct((keys, kv_heads * dim), d_out.dtype), walk.key_block)] * 2,
        sum_shapes=[(walk.tiles.block_k, kv_heads // walk.bundles * dim)] * 2,
        begin=clear,
        add_tile=add_tile,
        finish=finish,
        interpret=interpret,
    )
    return d_k.reshape(shape), d_v.reshape(shape)


def _inputs(
    walk: Walk,
    saved: Saved,
    d_out: Float[Array, "queries heads dim"],
    mean: Float[Array, "heads queries"],
) -> list[tuple[Array, pl.BlockSpec]]:
    """What `_recompute` reads, in its order."""
    queries = len(d_out)
    return [
        *walk.qkv,
        (d_out.reshape(queries, -1), walk.query_block),
        (saved.log_total.reshape(walk.bundles, -1, queries), walk.per_query_block),
        (mean.reshape(walk.bundles, -1, queries), walk.per_query_block),
    ]


def _recompute(
    mask: Bool[Array, "keys queries"],
    refs: tuple[Ref, ...],
    row: slice,
    head: slice,
    kv_head: slice,
    scale: float,
) -> tuple[Float[Array, "keys queries"], Float[Array, "keys queries"]]:
    """One head's weights on a tile, and the gradient of its scores, in the inputs' type."""
    q_ref, k_ref, v_ref, d_out_ref, log_total_ref, mean_ref = refs
    scores = product(k_ref[:, kv_head], q_ref[:, head], (1, 1)) * (scale * LOG2_E)
    weights = jnp.where(mask, jnp.exp2(scores - log_total_ref[row]), 0)
    d_scores = weights * (product(v_ref[:, kv_head], d_out_ref[:, head], (1, 1)) - mean_ref[row])
    return weights.astype(q_ref.dtype), d_scores.astype(q_ref.dtype)
