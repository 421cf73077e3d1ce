"""Encodes any number of segments in bounded rows, each distinct prefix about once.

On one CPU device each core takes short rows of its own, which stay in its cache. Elsewhere a row
is as long as the budget allows, and each shard takes one.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from common_jax.backbones.classic.network import ClassicTransformer
from common_jax.backbones.decoder.network import Decoder
from common_jax.backbones.packing import PackedRows, PrefixTree
from common_jax.backbones.rows import Chunk, Row, Shape, plan_rows, power_of_two
from common_jax.cores import core_count, in_threads
from common_jax.training.mesh import constrain, is_one_cpu, place_shards, shard_count
from common_jax.training.stages import Staged

Network = Decoder | ClassicTransformer

_CPU_ROW = 512
# An encoder's attention costs the square of a block's length, so like lengths go together.
_ENCODER_SHAPES = (Shape(4, 128), Shape(2, 256), Shape(1, 384))
_LONGEST_DENSE_BLOCK = 2048  # At 8,192 tokens, each core would hold 256 MiB of scores a head.
_TOKENS_WORTH_MORE_SHAPES = 4096
_FEWEST_SLOTS = 32


def encode(
    network: Network, variables: dict[str, Any], tree: PrefixTree, token_budget: int
) -> Iterator[tuple[Chunk, Float[np.ndarray, "segments hidden"]]]:
    """Yields segments' indices with their pooled states, until every segment has come once."""
    for chunk, states in _run_rows(network, variables, tree, token_budget, by_token=False):
        yield chunk, states[tree.slots(chunk)]


def encode_tokens(
    network: Network, variables: dict[str, Any], tree: PrefixTree, token_budget: int
) -> Iterator[tuple[int, Float[np.ndarray, "tokens hidden"]]]:
    """Yields each segment's index with its tokens' states: those of `tree.own`, or else all."""
    for chunk, states in _run_rows(network, variables, tree, token_budget, by_token=True):
        for segment, places in zip(chunk.tolist(), tree.places(chunk), strict=True):
            own = slice(None) if tree.own is None else slice(*tree.own[segment])
            yield segment, states[places[own]]


@functools.lru_cache(16)
def row_reader(network: Network, by_token: bool, in_blocks: bool = False) -> Staged:
    """From variables and rows to each token's or each slot's state, in float32 on every device.

    `in_blocks`, every array has a first axis of blocks, and attention is one batched product.
    """
    mesh = network.execution.mesh
    if in_blocks:
        dense = dataclasses.replace(network.execution, attention="reference")
        network = network.clone(execution=dense)

    def read(variables: dict[str, Any], rows: PackedRows) -> Float[Array, "outputs hidden"]:
        # Read by token, a decoder keeps more digits than it does for a training step's mean.
        is_mean = not by_token and rows.own is not None
        states: Any = network.apply(variables, rows, by_token=by_token or is_mean)
        states = network.execution.means(states, rows) if is_mean else states
        return constrain(states, mesh).astype(jnp.float32)

    return Staged(jax.vmap(read, (None, 0)) if in_blocks else read, mesh)


def _run_rows(
    network: Network, variables: dict[str, Any], tree: PrefixTree, budget: int, by_token: bool
) -> Iterator[tuple[Chunk, Float[np.ndarray, "outputs hidden"]]]:
    """Yields each block's segments with its outputs. The next rows are packed while these run."""
    mesh = network.execution.mesh
    in_blocks = is_one_cpu(mesh) and not tree.causal and network.execution.attention == "xla"
    readers = {dense: row_reader(network, by_token, dense) for dense in {False, in_blocks}}

    def start(row: Row) -> tuple[Row, Array]:
        slots = row.tokens if by_token else _slots(tree, row)

        def pack(block: int) -> PackedRows:
            return tree.pack(row.blocks[block], row.tokens, slots)

        if not in_blocks or row.tokens > _LONGEST_DENSE_BLOCK:
            return row, readers[False](variables, place_shards(pack, mesh))
        blocks = map(pack, range(len(row.blocks)))
        return row, readers[True](variables, jax.tree.map(lambda *x: np.stack(x), *blocks))

    if is_one_cpu(mesh):
        rows = plan_rows(tree, _cpu_shapes(tree, budget, in_blocks))
        started = in_threads(lambda row: jax.block_until_ready(start(row)), rows, core_count())
    else:
        started = _one_ahead(start, _sharded_rows(tree, budget, shard_count(mesh)))
    for row, outputs in started:
        by_block = np.asarray(outputs).reshape(len(row.blocks), -1, outputs.shape[-1])
        yield from zip(row.blocks, by_block, strict=True)


def _one_ahead(start: Callable[[Row], Any], rows: list[Row]) -> Iterator[Any]:
    """Devices that exchange arrays must all be given their programs in one order, by one thread."""
    return (found for found, _ in itertools.pairwise(itertools.chain(map(start, rows), [None])))


def _cpu_shapes(tree: PrefixTree, budget: int, in_blocks: bool) -> list[Shape]:
    shapes = [Shape(1, _CPU_ROW << power) for power in range(3)]
    if tree.size < _TOKENS_WORTH_MORE_SHAPES:
        shapes = shapes[:1]
    elif in_blocks:
        shapes = [*_ENCODER_SHAPES, shapes[0]]
    return [shape for shape in shapes if shape.size <= budget] or [Shape(1, budget)]


def _sharded_rows(tree: PrefixTree, budget: int, shards: int) -> list[Row]:
    """Rows with a block for each shard."""
    # Each block repeats the path to its first segment, hence the margin.
    margin = tree.lengths.max() if shards > 1 else 0
    budget = min(budget, power_of_two(tree.size / shards + margin))
    singles, rows = plan_rows(tree, [Shape(1, budget)]), []
    for first in range(0, len(singles), shards):
        group = singles[first : first + shards]
        blocks = [row.blocks[0] for row in group]
        blocks += [blocks[0][:0]] * (shards - len(blocks))
        rows.append(Row(blocks, max(budget, *(row.tokens for row in group))))
    return rows


def _slots(tree: PrefixTree, row: Row) -> int:
    """Room for a block's pooled states, in one of three sizes."""
    ends = max(len(np.unique(tree.leaves[chunk])) for chunk in row.blocks)
    sizes = max(row.tokens // 8, _FEWEST_SLOTS), row.tokens // 2, row.tokens
    return next(size for size in sizes if ends <= size)
