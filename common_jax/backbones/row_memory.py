"""The longest row that an accelerator has the memory to train on, and whether that needs remat."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp

from common_jax.backbones.classic.spec import ClassicSpec
from common_jax.backbones.spec import Spec

# An accelerator needs long rows to be busy. Remat costs a third more work, so down to 4,096
# tokens a shorter row is the better way to save memory.
_ROWS = {False: (16384, 8192, 4096), True: (16384, 8192, 4096, 2048, 1024)}
_FILLED = 0.9  # the rest is for the adapters, the optimizer, and gaps between arrays
_WORKING_LAYERS = 4  # a layer's own passes need this many times what it stores
_CLASSIC_BYTES = 12  # for each number that `Decoder` would store: these store more, and in float32


class Row(NamedTuple):
    tokens: int
    remat: bool


def fitting_row(
    spec: Spec,
    dtype: str,
    mesh_shape: Mapping[str, int],
    memory: int | None,
    remat: bool | None = None,
    tokens: int | None = None,
) -> Row:
    """The best row that keeps the user's `remat` and `tokens`. If none fits, the smallest."""
    rows = [
        Row(tokens or length, recomputes)
        for recomputes, lengths in _ROWS.items()
        for length in lengths
        if remat in (None, recomputes)
    ]
    if memory is None:
        return rows[0]
    fits = (row for row in rows if step_bytes(spec, dtype, mesh_shape, row) <= _FILLED * memory)
    return next(fits, rows[-1])


def step_bytes(spec: Spec, dtype: str, mesh_shape: Mapping[str, int], row: Row) -> int:
    """An estimate of one device's memory in training, which errs on the high side."""
    size, is_classic = jnp.dtype(dtype).itemsize, isinstance(spec, ClassicSpec)
    shapes = [spec.shape(name) for group in spec.matrix_groups.values() for name in group]
    weights = spec.vocab_size * spec.hidden + spec.depth * sum(a * b for a, b in shapes)
    parts = 1 if is_classic else mesh_shape["fsdp"] * mesh_shape["tensor"]
    # A layer stores about as many numbers a token as its matrices read and write.
    by_layer = sum(a + b for a, b in shapes) * (_CLASSIC_BYTES if is_classic else size)
    stored = 4 * spec.hidden if row.remat else by_layer
    return size * weights // parts + row.tokens * (spec.depth * stored + _WORKING_LAYERS * by_layer)
