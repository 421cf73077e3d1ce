"""Gumbel-Softmax over a masked set of choices.

Source: "Categorical Reparameterization with Gumbel-Softmax".
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32


def gumbel_noise(bits: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Gumbel(0, 1) draws from the high 23 of each 32 random bits. They are always finite."""
    uniform = ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23
    return -jnp.log(-jnp.log(uniform))


def gumbel_softmax(
    logits: Float[Array, "*draws choices"],
    allowed: Bool[Array, "*#draws #choices"],
    temperature: Float[Array, ""] | float,
    bits: UInt32[Array, "*draws choices"] | None = None,
) -> Float[Array, "*draws choices"]:
    """`softmax((logits + G) / temperature)` over the allowed choices, and zero for the others.

    G is `gumbel_noise(bits)`, or zero without `bits`. Where no choice is allowed, every weight
    and gradient is zero.
    """
    noisy = logits if bits is None else logits + gumbel_noise(bits)
    return _softmax(jnp.where(allowed, noisy / temperature, -jnp.inf))


@jax.custom_jvp
def _softmax(scores: Float[Array, "*draws choices"]) -> Float[Array, "*draws choices"]:
    top = scores.max(axis=-1, keepdims=True, initial=jnp.finfo(scores.dtype).min)
    weights = jnp.exp(scores - top)
    # The best allowed choice has weight 1, so the floor touches only draws that have none.
    return weights * (1 / jnp.maximum(weights.sum(axis=-1, keepdims=True), 1))


@_softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights, (tangent,) = _softmax(*primals), tangents
    return weights, weights * (tangent - (weights * tangent).sum(axis=-1, keepdims=True))
