"""The NOTEARS penalty, h(A) = tr(exp(A∘A)) - n, with its gradient in closed form.

Source: "DAGs with NO TEARS: Continuous Optimization for Structure Learning".
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# A cycle of k edges first shows in the k-th power, so a small h needs a longer series than a small
# error in the norm would. At this norm, 16 terms leave out less than 2e-13 a node.
_POWERS, _BLOCKS = 4, 4
# Above 1, so that edges from a softmax never need a squaring.
_SERIES_NORM = 1.25
_MOST_SQUARINGS = 128


def acyclicity(a: Float[ArrayLike, "*graphs n n"]) -> Float[Array, "*graphs"]:
    """`tr(exp(a∘a)) - n`, which is zero when the weighted graph `a` has no cycle, else positive.

    The gradient is `2 a ∘ exp(a∘a)ᵀ`. Both keep their relative accuracy near zero, in float32
    too. For a block triangular matrix, add the values of its diagonal blocks: that is cheaper.
    """
    a = jnp.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"acyclicity takes square matrices, [..., n, n], not shape {a.shape}.")
    return _jitted(a.astype(jnp.promote_types(a.dtype, jnp.float32)))


@jax.custom_vjp
def _penalty(a: Float[Array, "*graphs n n"]) -> Float[Array, "*graphs"]:
    return _forward(a)[0]


def _forward(a: Float[Array, "*graphs n n"]) -> tuple[Float[Array, "*graphs"], tuple[Array, Array]]:
    excess = _exp_minus_identity(a * a)
    return jnp.diagonal(excess, axis1=-2, axis2=-1).sum(axis=-1), (a, excess)


def _backward(
    saved: tuple[Array, Array], cotangent: Float[Array, "*graphs"]
) -> tuple[Float[Array, "*graphs n n"]]:
    a, excess = saved
    exponential = excess.mT + jnp.eye(a.shape[-1], dtype=a.dtype)
    return (2 * cotangent[..., None, None] * a * exponential,)


_penalty.defvjp(_forward, _backward)
_jitted = jax.jit(_penalty)


def _exp_minus_identity(m: Float[Array, "*graphs n n"]) -> Float[Array, "*graphs n n"]:
    """By scaling and squaring. `m` is not negative and I is never added, so nothing cancels."""
    norm = m.sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True, initial=0)
    # A graph that is not finite gives NaN for itself, and must not decide the others' squarings.
    needed = jnp.where(jnp.isfinite(norm), jnp.ceil(jnp.log2(norm / _SERIES_NORM)), 0)
    squarings = jnp.clip(needed, 0, _MOST_SQUARINGS).astype(jnp.int32)

    def square(done: Array, excess: Array) -> Array:
        return jnp.where(done < squarings, 2 * excess + _product(excess, excess), excess)

    scale = jnp.ldexp(jnp.ones_like(norm), -squarings)
    return jax.lax.fori_loop(0, squarings.max(initial=0), square, _series(m * scale))


def _series(m: Float[Array, "*graphs n n"]) -> Float[Array, "*graphs n n"]:
    """m + m²/2! + ... + m¹⁶/16! in six products, by Paterson and Stockmeyer's grouping."""
    powers = [m]
    while len(powers) < _POWERS:
        powers.append(_product(powers[-1], m))

    def block(index: int) -> Array:
        first = index * _POWERS + 1
        terms = [power * (1 / math.factorial(first + k)) for k, power in enumerate(powers)]
        return sum(terms[1:], terms[0])

    total = block(_BLOCKS - 1)
    for index in reversed(range(_BLOCKS - 1)):
        total = block(index) + _product(powers[-1], total)
    return total


def _product(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y, precision=jax.lax.Precision.HIGHEST)
