"""What the flash kernels share: how their two passes are joined, and Pallas's arithmetic.

Its scores are in base 2, whose exponential is the one that the hardware has. The forward pass
saves each query's `log_total`, the base-2 logarithm of its softmax denominator. With weights `p`:

    mean = sum(d_out * out)         d_scores = p * (d_out v^T - mean)
    d_q = scale * d_scores k        d_k = scale * d_scores^T q        d_v = p^T d_out
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from calm_kernels.layout import AttentionLayout, Tiles

Ref = Any  # a kernel's view of a block of memory

LOG2_E = math.log2(math.e)
LOWEST_PEAK = -1e30  # finite, so that a query that has seen no key yet gives no NaN

KEPT = "kept"  # the name, in a policy of `jax.checkpoint`, of what is too costly to compute again


class Inputs(NamedTuple):
    """What both passes read, padded to whole tiles. XLA's kernels hold it cut into tiles."""

    q: Float[Array, "queries heads dim"]
    k: Float[Array, "keys kv_heads dim"]
    v: Float[Array, "keys kv_heads dim"]
    layout: AttentionLayout
    tiles: Tiles


class Saved(NamedTuple):
    """What a forward pass leaves for the backward pass."""

    inputs: Inputs
    out: Float[Array, "queries heads dim"]
    log_total: Float[Array, "heads queries"]


def kept(arrays: Any) -> Any:
    """The same arrays, under the name `KEPT`."""
    return jax.tree.map(lambda x: checkpoint_name(x, KEPT), arrays)


def differentiable(forward: Callable, backward: Callable) -> Callable[..., Array]:
    """`attend(inputs, scale, interpret)`, whose gradient is the kernel's own backward pass.

    Args:
        forward: from those arguments to the output and `log_total`.
        backward: from `(saved, d_out, scale, interpret)` to the gradients of q, k and v.
    """

    def save(inputs: Inputs, *options: Any) -> tuple[Array, Saved]:
        q, k, v, out, log_total = kept((inputs.q, inputs.k, inputs.v, *forward(inputs, *options)))
        return out, Saved(inputs._replace(q=q, k=k, v=v), out, log_total)

    def pull_back(scale: float, interpret: object, saved: Saved, d_out: Array) -> tuple:
        return (Inputs._make([*backward(saved, d_out, scale, interpret), None, None]),)

    attend = jax.custom_vjp(lambda *arguments: save(*arguments)[0], nondiff_argnums=(1, 2))
    attend.defvjp(save, pull_back)
    return attend


def with_wider_heads(attend: Callable[..., Array], width: Callable[..., int]) -> Callable:
    """`attend`, with each head padded by zeros to `width(dim, dtype)` columns while it runs."""

    def padded(inputs: Inputs, *options: Any) -> Array:
        q, k, v, layout, tiles = inputs
        dim = q.shape[-1]
        if missing := width(dim, q.dtype) - dim:
            q, k, v = (jnp.pad(x, ((0, 0), (0, 0), (0, missing))) for x in (q, k, v))
        return attend(Inputs(q, k, v, layout, tiles), *options)[..., :dim]

    return padded


def product(
    a: Float[Array, "_ _"], b: Float[Array, "_ _"], axes: tuple[int, int] = (1, 0)
) -> Float[Array, "_ _"]:
    """Contracts one axis of each matrix, summing in float32; float32 inputs are not rounded."""
    # Naming the precision for bfloat16 too keeps `jax_default_matmul_precision` out of kernels.
    exact = a.dtype == jnp.float32
    return jax.lax.dot_general(
        a,
        b,
        (((axes[0],), (axes[1],)), ((), ())),
        precision=jax.lax.Precision.HIGHEST if exact else jax.lax.Precision.DEFAULT,
        preferred_element_type=jnp.float32,
    )
