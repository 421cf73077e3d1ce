"""Encodes any number of segments in bounded rows, each distinct prefix about once."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from common_jax.backbones.classic.network import ClassicTransformer
from common_jax.backbones.decoder.network import Decoder
from common_jax.backbones.execution import Execution
from common_jax.backbones.packing import PackedRows, PrefixTree
from common_jax.training.mesh import constrain, place_shards, shard_count
from common_jax.training.stages import Staged

Network = Decoder | ClassicTransformer
Chunk = Int[np.ndarray, "segments"]

_SHORTEST_ROW = 64
_RUNS_IN_A_ROW = 16


def encode(
    network: Network, variables: dict[str, Any], tree: PrefixTree, token_budget: int
) -> Iterator[tuple[Chunk, Float[np.ndarray, "segments hidden"]]]:
    """Yields segments' indices with their pooled states, until every segment has come once."""

    def pooled(rows: PackedRows) -> Array:
        if rows.own is None:
            return row_reader(network, by_token=False)(variables, rows)
        return _means(network.execution, _by_token(network, variables, rows), rows)

    for chunk, states in _run_rows(pooled, network.execution, tree, token_budget):
        yield chunk, states[tree.slots(chunk)]


def encode_tokens(
    network: Network, variables: dict[str, Any], tree: PrefixTree, token_budget: int
) -> Iterator[tuple[int, Float[np.ndarray, "own hidden"]]]:
    """Yields each segment's index with the states of its own tokens, whose mean `encode` gives."""
    if tree.own is None:
        raise ValueError("The tree must say which tokens are each segment's own.")

    def by_token(rows: PackedRows) -> Array:
        return constrain(_by_token(network, variables, rows), network.execution.mesh)

    for chunk, states in _run_rows(by_token, network.execution, tree, token_budget):
        for segment, places in zip(chunk.tolist(), tree.places(chunk), strict=True):
            yield segment, states[places[slice(*tree.own[segment])]]


def _run_rows(
    run: Callable[[PackedRows], Array], execution: Execution, tree: PrefixTree, token_budget: int
) -> Iterator[tuple[Chunk, Float[np.ndarray, "outputs hidden"]]]:
    """Yields each row's segments with its outputs. The next rows are packed while these run."""
    mesh = execution.mesh
    shards = shard_count(mesh)
    # Each chunk repeats the path to its first segment, hence the margin.
    margin = tree.lengths.max() if shards > 1 else 0
    budget = min(token_budget, _power_of_two(tree.size / shards + margin))
    chunks = tree.chunks(budget)
    if tree.own is not None:
        chunks = min(chunks, _filled_chunks(tree, budget), key=len)

    def start(first: int) -> tuple[list[Chunk], Array]:
        group = chunks[first : first + shards]
        tokens, pooled = _row_shape(tree, group, budget)
        group += [group[0][:0]] * (shards - len(group))
        return group, run(place_shards(lambda shard: tree.pack(group[shard], tokens, pooled), mesh))

    # Taken in pairs, the next rows have started before these are read.
    started: Iterator[Any] = itertools.chain(map(start, range(0, len(chunks), shards)), [None])
    for (group, outputs), _ in itertools.pairwise(started):
        yield from zip(group, np.split(np.asarray(outputs), shards), strict=True)


def _filled_chunks(tree: PrefixTree, budget: int) -> list[Chunk]:
    """Short runs of neighbours, longest first, each put in the first row that has room for it.

    Long texts share little, and rows of neighbours alone would end in much padding.
    """
    runs = tree.chunks(budget // _RUNS_IN_A_ROW)
    sizes = np.array([len(tree.nodes(run)) for run in runs])
    room, rows = np.full(len(runs), budget), dict[int, list[Chunk]]()
    for run in np.argsort(-sizes, kind="stable"):
        row = int((room[: len(rows) + 1] >= min(sizes[run], budget)).argmax())
        room[row] -= sizes[run]
        rows.setdefault(row, []).append(runs[run])
    return [np.concatenate(row) for row in rows.values()]


@functools.lru_cache(8)
def row_reader(network: Network, by_token: bool) -> Staged:
    """From variables and rows to each token's state, or else to each slot's on every device."""
    mesh = network.execution.mesh

    def read(variables: dict[str, Any], rows: PackedRows) -> Float[Array, "outputs hidden"]:
        states: Any = network.apply(variables, rows, by_token=by_token)
        return states if by_token else constrain(states, mesh).astype(jnp.float32)

    return Staged(read, mesh)


def _by_token(
    network: Network, variables: dict[str, Any], rows: PackedRows
) -> Float[Array, "tokens hidden"]:
    """One program for each length of row, however many slots are pooled from it."""
    unpooled = dataclasses.replace(rows, pooled=rows.tokens, own=None)
    return row_reader(network, by_token=True)(variables, unpooled)


@functools.partial(jax.jit, static_argnums=0)
def _means(
    execution: Execution, states: Float[Array, "tokens hidden"], rows: PackedRows
) -> Float[Array, "pooled hidden"]:
    return constrain(execution.means(states, rows), execution.mesh)


def _row_shape(tree: PrefixTree, group: list[Chunk], budget: int) -> tuple[int, int]:
    """One of a few shapes, since each is a program to compile."""
    longest = max(tree.lengths[chunk].max() for chunk in group)
    tokens = budget if longest <= budget else _power_of_two(longest)
    ends = max(len(np.unique(tree.leaves[chunk])) for chunk in group)
    return tokens, next(size for size in (tokens // 8, tokens // 2, tokens) if ends <= size)


def _power_of_two(at_least: float) -> int:
    return max(_SHORTEST_ROW, 1 << (int(np.ceil(at_least)) - 1).bit_length())
