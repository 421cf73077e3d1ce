"""What the Mosaic kernels share: tiles in shared memory, the ring that streams them, and masks.

A program is one warpgroup. Arrays keep their `[tokens, heads, dim]` order, and the copy engine
reads a head's tile from them with a stride.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Bool, Float, Int

from calm_kernels.flash import Ref
from calm_kernels.layout import AttentionLayout, visible

Carry = TypeVar("Carry")
Index = Int[Array, ""]

TILE = 64  # the rows of one wgmma
WIDEST_SUM = 128  # two float32 sums of more columns do not fit in the registers
ROWS, COLUMNS = 0, 1

# jax 0.10 wants an index, which later versions first deprecate and then refuse.
_INDEX = inspect.signature(plgpu.load).parameters.get("idx")
_NO_INDEX = ((),) if _INDEX and _INDEX.default is inspect.Parameter.empty else ()


def tile_shape(head_dim: int, dtype: jnp.dtype) -> tuple[int, int]:
    """Queries and keys in a tile."""
    return TILE, TILE


def padded_width(dim: int, dtype: jnp.dtype) -> int:
    """The head size that the kernels compute: 32, 64, 96, 128 or 256."""
    if dtype != jnp.bfloat16 or dim > 256:
        raise ValueError(
            f"mosaic_gpu takes bfloat16 heads of size 256 at most, not {dtype} of size {dim}. "
            "Use the implementation auto."
        )
    return -(-dim // 32) * 32 if dim <= WIDEST_SUM else 2 * WIDEST_SUM


def launch(kernel: Callable, name: str, grid: tuple[int, int], interpret: object, **io: Any) -> Any:
    """A kernel with a program for each tile and head. `io` is its outputs and scratch space."""
    return plgpu.kernel(
        kernel,
        kernel_name=f"packed_attention_{name}",
        grid=grid,
        grid_names=("tile", "head"),
        interpret=(
            plgpu.InterpretGPUParams()  # type: ignore[attr-defined]  # Older jax has none.
            if interpret is True
            else interpret or None
        ),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            reduction_scratch_bytes=0,  # No sum crosses warps, and head size 256 needs the room.
            lowering_semantics=plgpu.LoweringSemantics.Warpgroup,
        ),
        **io,
    )


def tile_buffer(width: int, *slots: int) -> Any:
    """Shared memory for a tile, laid out as wgmma reads it."""
    run = 64 if width % 64 == 0 else 32
    transforms = plgpu.TilingTransform((8, run)), plgpu.SwizzleTransform(2 * run)
    return plgpu.SMEM((*slots, TILE, width), jnp.bfloat16, transforms=transforms)


def held_buffers(width: int, count: int) -> tuple[list[Any], Any]:
    """Scratch for the tiles that a program keeps throughout."""
    return [tile_buffer(width) for _ in range(count)], plgpu.Barrier(num_arrivals=count)


def ring_buffers(width: int, slots: int) -> tuple[list[Any], Any]:
    """Scratch for the pairs of tiles of a `Stream`."""
    barriers = plgpu.Barrier(num_arrivals=2, num_barriers=slots)
    return [tile_buffer(width, slots) for _ in range(2)], barriers


def vector_buffer() -> Any:
    """Scratch for one float32 a row."""
    return plgpu.SMEM((TILE,), jnp.float32)


def span(tile: Index) -> Any:
    """The tokens of a tile."""
    return pl.ds(tile * TILE, TILE)


class Stream(NamedTuple):
    """The two tiles of each of a program's steps, which pass through `ring_buffers`."""

    steps: Index
    sources: Callable[[Index], tuple[Ref, Ref]]
    ring: Any

    def start(self, own: Sequence[Ref], held: Any) -> list[Ref]:
        """Copies the program's own tiles into `held_buffers`, and waits for them.

        Most programs take only a few steps, so the first steps' tiles travel at the same time.
        """
        buffers, barrier = held
        for source, buffer in zip(own, buffers, strict=True):
            plgpu.copy_gmem_to_smem(source, buffer, barrier)
        for slot in range(self._slots):
            self._fetch(jnp.int32(slot), slot)
        plgpu.barrier_wait(barrier)
        return buffers

    def walk(self, visit: Callable[[Index, Ref, Ref, Carry], Carry], carry: Carry) -> Carry:
        """After `start`, calls `visit` on each step's tiles while the other slots fill."""
        buffers, barriers = self.ring

        def take_step(step: Index, carry: Carry) -> Carry:
            slot = jax.lax.rem(step, self._slots)
            plgpu.barrier_wait(barriers.at[slot])
            carry = visit(step, buffers[0].at[slot], buffers[1].at[slot], carry)
            # Products read the slot asynchronously. No interpreter would notice this line's loss.
            plgpu.wgmma_wait(0)
            self._fetch(step + self._slots, slot)
            return carry

        return jax.lax.fori_loop(0, self.steps, take_step, carry)

    @property
    def _slots(self) -> int:
        return self.ring[0][0].shape[0]

    def _fetch(self, step: Index, slot: Any) -> None:
        buffers, barriers = self.ring

        # Only a step that will come is fetched, so each copy is awaited exactly once.
        @pl.when(step < self.steps)
        def _() -> None:
            for source, buffer in zip(self.sources(step), buffers, strict=True):
                plgpu.copy_gmem_to_smem(source, buffer.at[slot], barriers.at[slot])


def write(value: Array, buffer: Ref, target: Ref) -> None:
    """Registers reach global memory through shared memory. `buffer` is free again afterwards."""
    buffer[...] = value.astype(buffer.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(buffer, target)
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def inner_products(a: Ref, b: Ref) -> Float[Array, "tile tile"]:
    """a b^T, of two tiles in shared memory."""

    def multiply(total: Ref) -> Array:
        plgpu.wgmma(total, a, b.transpose((1, 0)))
        return total[...]

    return pl.run_scoped(multiply, plgpu.ACC((TILE, TILE), jnp.float32))


def filled(value: float, *width: int) -> Float[Array, "tile *width"]:
    """A loop's first sums: a matrix, or without `width` one number a row."""
    layout = plgpu.Layout.WGMMA if width else _layout(ROWS)
    return plgpu.layout_cast(jnp.full((TILE, *width), value, jnp.float32), layout)


def load_matrix(source: Ref, is_shared: bool) -> Float[Array, "tile width"]:
    """A tile of shared or of global memory, in float32."""
    tile = plgpu.load(source, *_NO_INDEX, layout=plgpu.Layout.WGMMA, optimized=is_shared)
    return tile.astype(jnp.float32)


def load_along(source: Ref, axis: int) -> Array:
    """A tile's numbers in global memory, as a square in which they vary along `axis`."""
    return widen(plgpu.load(source, *_NO_INDEX, layout=_layout(axis), optimized=False), axis)


def widen(vector: Array, axis: int = ROWS, width: int = TILE) -> Array:
    """A matrix in which the vector's numbers vary along `axis`."""
    return jax.lax.broadcast_in_dim(vector, (TILE, width), [axis])


def mask_arrays(layout: AttentionLayout) -> tuple[Int[Array, "queries"], Int[Array, "3 keys"]]:
    """What `tile_mask` reads. The keys' numbers share one array, and so one address register."""
    return layout.query_positions, jnp.stack([layout.q_start, layout.q_stop, layout.key_positions])


def tile_mask(
    refs: Sequence[Ref], window: int | None, i: Index, j: Index, key_axis: int
) -> Bool[Array, "tile tile"]:
    """The mask of query tile `i` and key tile `j`, with its keys along `key_axis`."""
    (by_query, by_key), query_axis = refs, 1 - key_axis
    query = plgpu.broadcasted_iota(jnp.int32, (TILE, TILE), query_axis, layout=plgpu.Layout.WGMMA)
    start, stop = (load_along(by_key.at[row, span(j)], key_axis) for row in range(2))
    position = key_position = query
    if window is not None:
        position = load_along(by_query.at[span(i)], query_axis)
        key_position = load_along(by_key.at[2, span(j)], key_axis)
    return visible(query, position, start - i * TILE, stop - i * TILE, key_position, window)


def _layout(axis: int) -> Any:
    return plgpu.Layout.WGMMA.reduce(1 - axis)
