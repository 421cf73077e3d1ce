"""Dense masked attention: the definition, and on a CPU the fastest form for a short row."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from calm_kernels.flash import LOWEST_PEAK
from calm_kernels.layout import AttentionLayout
from calm_kernels.xla import product

_SCORES_IN_CACHE = 2**20


def attend(
    q: Float[Array, "queries heads dim"],
    k: Float[Array, "keys kv_heads dim"],
    v: Float[Array, "keys kv_heads dim"],
    layout: AttentionLayout,
    scale: float,
    window: int | None,
) -> Float[Array, "queries heads dim"]:
    """softmax(scale * q k^T + mask) v, in time and memory quadratic in the row's length."""
    (queries, heads, dim), kv_heads, mask = q.shape, k.shape[1], layout.mask(window)
    # A CPU fuses the softmax with both products if the heads lead and the mask is only added.
    hidden = jnp.tile(jnp.where(mask, 0, LOWEST_PEAK), (heads // kv_heads, 1))
    hidden = jax.lax.optimization_barrier(hidden)

    def mix(qkv: tuple[Array, Array, Array]) -> Float[Array, "*kv_heads rows dim"]:
        scores = product("...qd,...kd->...qk", *qkv[:2]) * scale + hidden
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        return product("...qk,...kd->...qd", weights, qkv[2]) / weights.sum(-1, keepdims=True)

    by_head = q.swapaxes(0, 1).reshape(kv_heads, -1, dim), k.swapaxes(0, 1), v.swapaxes(0, 1)
    at_once = kv_heads * hidden.size <= _SCORES_IN_CACHE
    out = mix(by_head) if at_once else jax.lax.map(mix, by_head)
    out = out.reshape(heads, queries, dim).swapaxes(0, 1).astype(q.dtype)
    return jnp.where(mask.any(1)[:, None, None], out, 0)
