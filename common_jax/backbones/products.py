"""Products with weight matrices, which are stored (outputs, inputs) as in the checkpoints."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def product(
    x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "tokens outputs"]:
    """`x W^T` in x's type."""
    return _einsum("ti,oi->to", x, weight.astype(x.dtype))


@jax.custom_vjp
def thin_product(
    x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "tokens outputs"]:
    """`product`, for a trained weight with few inputs or few outputs.

    The weight's gradient sums over the rows of both its operands, for which XLA's CPU backend has
    no fast path. So the backward pass transposes the narrow one first.
    """
    return product(x, weight)


def _forward(x: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return product(x, weight), (x, weight)


def _backward(saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    x, weight = saved
    few_outputs = d_y.shape[1] <= x.shape[1]
    narrow, wide = (d_y, x) if few_outputs else (x, d_y)
    # Without the barriers the compiler folds the transposes back into the product.
    summed = _einsum("nt,tw->nw", jax.lax.optimization_barrier(narrow.T), wide)
    d_weight = summed if few_outputs else jax.lax.optimization_barrier(summed).T
    return _einsum("to,oi->ti", d_y, weight.astype(x.dtype)), d_weight.astype(weight.dtype)


thin_product.defvjp(_forward, _backward)


def _einsum(equation: str, a: Array, b: Array) -> Array:
    """Accelerators would otherwise round float32 inputs to fewer bits."""
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.einsum(equation, a, b, precision=precision)
