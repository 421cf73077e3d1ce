"""Matrix products whose backward pass stays on the fast path of XLA's CPU backend.

The right operand's gradient sums over the rows of two matrices, which that backend does at half
speed. Transposing the narrower one first is cheaper.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def matmul(
    a: Float[Array, "*batch rows inner"], b: Float[Array, "*#batch inner columns"]
) -> Float[Array, "*batch rows columns"]:
    """`a @ b`, where `b` is one matrix or has the batch axes of `a`."""
    if b.ndim == 2:
        return _matmul(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    return _matmul(a, b)


def dense_product(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """`matmul`, as the `dot_general` of a Flax `Dense`."""
    return matmul(x, kernel)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def _backward(saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    a, b = saved
    # Without barriers the compiler folds the transposes back into the product.
    keep = jax.lax.optimization_barrier
    if a.shape[-1] <= d_y.shape[-1]:
        d_b = _product(keep(a.mT), d_y)
    else:
        d_b = keep(_product(keep(d_y.mT), a)).mT
    return _product(d_y, b.mT), d_b


_matmul = jax.custom_vjp(_product)
_matmul.defvjp(lambda a, b: (_product(a, b), (a, b)), _backward)
