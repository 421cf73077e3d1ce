"""A grid that walks the listed tiles: its blocks, its mask and its launch.

Arrays are seen as `[tokens, heads * dim]`, and a step takes a bundle of neighbouring heads, which
share its fixed cost and its mask. Scores have keys as rows and queries as columns, so whatever is
kept for each query is one dense row of lanes.

The tile list is one flat vector in scalar memory. An entry packs a row of the list, one of that
row's tiles, and three flags. A row with no tile still takes one step, which only writes its zeros.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Bool, Int

from calm_kernels.flash import Inputs, Ref
from calm_kernels.layout import visible

_LANES = 128
_BUNDLE_COLUMNS = 1024  # of queries: wide enough to fill a step, and well within vector memory

# The vector has room for a full mask, at four bytes a tile, and scalar memory is 1 MiB.
_MAX_TILES = 480 * 480

_BITS = 14
_ROW_SHIFT, _COLUMN_SHIFT = _BITS + 3, 3
_FIRST, _LAST, _FILLED = 4, 2, 1


def tile_shape(head_dim: int, dtype: jnp.dtype) -> tuple[int, int]:
    """Queries and keys in a tile: the smallest that fills the lanes, and so skips the most."""
    return _LANES, _LANES


class Step(NamedTuple):
    """One entry, unpacked. `first` and `last` are within its row."""

    row: Int[Array, ""]
    column: Int[Array, ""]
    first: Bool[Array, ""]
    last: Bool[Array, ""]
    filled: Bool[Array, ""]


def list_steps(
    lists: Int[Array, "rows columns"], counts: Int[Array, "rows"]
) -> tuple[Int[Array, "rows*columns"], Int[Array, ""]]:
    """The entries, row by row, and their number. The rest of the vector repeats the last one."""
    rows, columns = lists.shape
    if rows * columns > _MAX_TILES or max(rows, columns) > 1 << _BITS:
        raise ValueError(
            f"A mask of {rows} by {columns} tiles is too large for the TPU kernel, which lists at "
            f"most {_MAX_TILES:,} tiles, {1 << _BITS:,} to a side. Pack shorter rows."
        )
    slot, lengths = jnp.arange(columns), jnp.maximum(counts, 1)[:, None]
    entries = (
        jnp.arange(rows)[:, None] << _ROW_SHIFT
        | lists << _COLUMN_SHIFT
        | _FIRST * (slot == 0)
        | _LAST * (slot == lengths - 1)
        | _FILLED * (counts[:, None] > 0)
    )
    # The row is in the high bits, so a sort compacts the entries; a TPU scatters one at a time.
    entries = jnp.where(slot < lengths, entries, entries[-1].max())
    return jnp.sort(entries.ravel().astype(jnp.int32), stable=False), lengths.sum(dtype=jnp.int32)


def unpack(entry: Int[Array, ""]) -> Step:
    """The fields of an entry."""
    column = entry >> _COLUMN_SHIFT & (1 << _BITS) - 1
    first, last, filled = (entry & flag != 0 for flag in (_FIRST, _LAST, _FILLED))
    return Step(entry >> _ROW_SHIFT, column, first, last, filled)


class Walk:
    """The tiles in the order of their queries or, if `by_key`, of their keys.

    Attributes:
        query_block: of an array `[queries, heads * dim]`.
        key_block: of an array `[keys, kv_heads * dim]`.
        per_query_block: of an array `[bundles, heads / bundles, queries]`.
        qkv: q, k and v with their blocks, as `run` takes them.
    """

    def __init__(self, inputs: Inputs, by_key: bool = False) -> None:
        q, k, v, self.layout, self.tiles = inputs
        self.heads, (self.kv_heads, self.dim), self.by_key = q.shape[1], k.shape[1:], by_key
        block_q, block_k = self.tiles.block_q, self.tiles.block_k
        heads, kv_heads = self.heads // self.bundles, self.kv_heads // self.bundles
        self.query_block = self._block((block_q, heads * self.dim), lambda b, i, j: (i, b))
        self.key_block = self._block((block_k, kv_heads * self.dim), lambda b, i, j: (j, b))
        self.per_query_block = self._block((None, heads, block_q), lambda b, i, j: (b, 0, i))
        blocks = (q, self.query_block), (k, self.key_block), (v, self.key_block)
        self.qkv = [(x.reshape(len(x), -1), block) for x, block in blocks]

    @property
    def bundles(self) -> int:
        """The fewest bundles of heads that are narrow enough; each must be whole lanes wide."""
        legal = [
            n
            for n in range(1, self.kv_heads + 1)
            if n == 1 or (self.kv_heads % n == 0 and self.kv_heads // n * self.dim % _LANES == 0)
        ]
        return next((n for n in legal if self.heads // n * self.dim <= _BUNDLE_COLUMNS), legal[-1])

    def bundle(self) -> Iterator[tuple[slice, slice, slice]]:
        """For each head of a bundle: its row of per-query values, its columns, and its keys'."""
        for head in range(self.heads // self.bundles):
            kv_head = head // (self.heads // self.kv_heads)
            yield (
                slice(head, head + 1),
                slice(head * self.dim, (head + 1) * self.dim),
                slice(kv_head * self.dim, (kv_head + 1) * self.dim),
            )

    def run(
        self,
        name: str,
        inputs: Sequence[tuple[Array, pl.BlockSpec]],
        outputs: Sequence[tuple[jax.ShapeDtypeStruct, pl.BlockSpec]],
        sum_shapes: Sequence[tuple[int, int]],
        begin: Callable[..., None],
        add_tile: Callable[..., None],
        finish: Callable[..., None],
        interpret: object,
    ) -> list[Array]:
        """Folds each row of tiles into float32 sums, which stay in vector memory.

        On blocks, a row calls `begin(*sums)`, then `add_tile(mask, *inputs, *sums)` for each of its
        tiles, then `finish(*outputs, *sums)`.
        """
        tiles, layout = self.tiles, self.layout
        steps, count = (
            list_steps(tiles.query_tiles, tiles.query_counts)
            if self.by_key
            else list_steps(tiles.key_tiles, tiles.key_counts)
        )

        def kernel(steps_ref: Ref, mask_refs: Ref, ins: Ref, outs: Ref, sums: Ref) -> None:
            step = unpack(steps_ref[pl.program_id(1)])
            pl.when(step.first)(lambda: begin(*sums))
            pl.when(step.filled)(lambda: add_tile(self._mask(step, *mask_refs), *ins, *sums))
            pl.when(step.last)(lambda: finish(*outs, *sums))

        key_facts = jnp.stack([layout.q_start, layout.q_stop, layout.key_positions])
        mask_blocks = (
            self._block((1, tiles.block_q), lambda bundle, i, j: (0, i)),
            self._block((len(key_facts), tiles.block_k), lambda bundle, i, j: (0, j)),
        )
        (results,) = pl.pallas_call(
            kernel,
            name=name,
            grid_spec=pltpu.PrefetchScalarGridSpec(
                num_scalar_prefetch=1,
                grid=(self.bundles, count),
                in_specs=[mask_blocks, [block for _, block in inputs]],
                out_specs=[[block for _, block in outputs]],
                scratch_shapes=[[pltpu.VMEM(shape, jnp.float32) for shape in sum_shapes]],
            ),
            out_shape=[[shape for shape, _ in outputs]],
            compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
            interpret=interpret,
        )(steps, (layout.query_positions[None], key_facts), [array for array, _ in inputs])
        return results

    def _tile(self, step: Step) -> tuple[Int[Array, ""], Int[Array, ""]]:
        return (step.column, step.row) if self.by_key else (step.row, step.column)

    def _block(self, shape: tuple[int | None, ...], index: Callable[..., Any]) -> pl.BlockSpec:
        return pl.BlockSpec(
            shape, lambda bundle, n, steps: index(bundle, *self._tile(unpack(steps[n])))
        )

    def _mask(self, step: Step, positions_ref: Ref, facts_ref: Ref) -> Bool[Array, "keys queries"]:
        block_q, block_k = self.tiles.block_q, self.tiles.block_k
        offsets = jax.lax.broadcasted_iota(jnp.int32, (block_k, block_q), 1)
        query = self._tile(step)[0] * block_q + offsets
        # Stored as columns, each of these would be padded to a whole row of lanes in memory.
        start, stop, key_position = (
            jnp.broadcast_to(facts_ref[n : n + 1], (block_q, block_k)).T for n in range(3)
        )
        return visible(query, positions_ref[...], start, stop, key_position, self.tiles.window)


def clear(*refs: Ref) -> None:
    """Sets blocks to zero."""
    for ref in refs:
        ref[...] = jnp.zeros(ref.shape, ref.dtype)
