"""Packed attention: one function over several implementations."""

import functools
import importlib
from types import ModuleType

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from calm_kernels import reference
from calm_kernels.choice import checked, choose_implementation, needs_check
from calm_kernels.flash import Inputs
from calm_kernels.layout import AttentionLayout, pad_rows


def prepare_layout(
    layout: AttentionLayout,
    head_dim: int,
    dtype: DTypeLike,
    window: int | None = None,
    implementation: str = "auto",
) -> AttentionLayout:
    """Stores the tile lists that `packed_attention` will want, so that no layer builds them."""
    implementation = choose_implementation(implementation, dtype=dtype, head_dim=head_dim)
    if implementation == "reference":
        return layout
    tile = _kernel(implementation).tile_shape(head_dim, jnp.dtype(dtype))
    return layout.with_tiles(tile[0], tile[1], window)


def packed_attention(
    q: Float[Array, "queries heads dim"],
    k: Float[Array, "keys kv_heads dim"],
    v: Float[Array, "keys kv_heads dim"],
    layout: AttentionLayout,
    scale: float | None = None,
    window: int | None = None,
    implementation: str = "auto",
    interpret: object = False,
) -> Float[Array, "queries heads dim"]:
    """softmax(scale * q k^T) v over the keys that `layout` lets each query see.

    Args:
        q: queries. Head `h` reads key-value head `h // (heads / kv_heads)`.
        k: keys, of the same type: float32 or bfloat16.
        v: values.
        layout: from `attention_layout`.
        scale: by default `dim ** -0.5`.
        window: keep only keys with `position > query position - window`.
        implementation: "auto", or one of `IMPLEMENTATIONS`. On a GPU or TPU, a Pallas kernel is
            first checked on a small case. If it fails, a warning names the XLA form that runs.
        interpret: run a Pallas kernel on the CPU: True, or Pallas's interpreter parameters.
    """
    _check(q, k, v, layout, window)
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    kernel = choose_implementation(implementation, dtype=q.dtype, head_dim=q.shape[-1])
    if not interpret and needs_check(kernel, q.dtype, q.shape[-1]):
        kernel = checked(unchecked_attention, kernel, q.dtype.name, q.shape[-1], window is not None)
    return unchecked_attention(q, k, v, layout, scale, window, kernel, interpret)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
def unchecked_attention(
    q: Float[Array, "queries heads dim"],
    k: Float[Array, "keys kv_heads dim"],
    v: Float[Array, "keys kv_heads dim"],
    layout: AttentionLayout,
    scale: float,
    window: int | None,
    implementation: str,
    interpret: object,
) -> Float[Array, "queries heads dim"]:
    """`packed_attention`, with no check of its arguments or of the kernel."""
    if implementation == "reference":
        return reference.attend(q, k, v, layout, scale, window)
    kernel = _kernel(implementation)
    block_q, block_k = kernel.tile_shape(q.shape[-1], q.dtype)
    inputs = Inputs(
        pad_rows(q, block_q),
        pad_rows(k, block_k),
        pad_rows(v, block_k),
        layout.padded(block_q, block_k),
        layout.tiles_for(block_q, block_k, window),
    )
    return kernel.attend(inputs, scale, interpret)[: q.shape[0]]


def _kernel(implementation: str) -> ModuleType:
    """A module with `tile_shape` and `attend`; imported late, since Pallas is slow to load."""
    return importlib.import_module(f"calm_kernels.{implementation}")


def _check(q: Array, k: Array, v: Array, layout: AttentionLayout, window: int | None) -> None:
    if q.ndim != 3 or k.ndim != 3 or k.shape != v.shape or q.shape[2] != k.shape[2]:
        raise ValueError(
            "Expected q [tokens, heads, dim] and k, v [tokens, kv_heads, dim], "
            f"but got {q.shape}, {k.shape} and {v.shape}."
        )
    if q.shape[1] % k.shape[1]:
        raise ValueError(f"{k.shape[1]} key-value heads do not divide {q.shape[1]} query heads.")
    if not q.dtype == k.dtype == v.dtype or q.dtype not in (jnp.float32, jnp.bfloat16):
        raise ValueError(
            f"q, k and v must be all float32 or all bfloat16, not {q.dtype}, {k.dtype}, {v.dtype}."
        )
    described = (layout.query_positions.shape[0], layout.q_start.shape[0])
    if described != (q.shape[0], k.shape[0]):
        raise ValueError(
            f"The layout describes {described[0]} queries and {described[1]} keys, "
            f"but q has {q.shape[0]} and k has {k.shape[0]}."
        )
    if window is not None and window < 1:
        raise ValueError(f"window must be None or at least 1, not {window}.")
