"""Deals segments that are only read, not trained on, into rows of a few shapes.

Each shape is a program to compile. A row is one block of tokens, or several of one length.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from common_jax.backbones.packing import PrefixTree

Chunk = Int[np.ndarray, "segments"]

_SHORTEST_ROW = 64
_RUNS_IN_A_ROW = 16
_FULL_ENOUGH = 0.9


class Shape(NamedTuple):
    blocks: int
    tokens: int  # in each block

    @property
    def size(self) -> int:
        return self.blocks * self.tokens


class Row(NamedTuple):
    """The segments of each block, and the tokens that a block has room for."""

    blocks: list[Chunk]
    tokens: int


def plan_rows(tree: PrefixTree, shapes: Sequence[Shape]) -> list[Row]:
    """Every segment in one row. `shapes` are in order of preference, with the cheapest first.

    A segment too long for any of them, and a last few that would fill none, get a power of two.
    """
    tokens = shapes[0].tokens
    # Texts that share little are best dealt out singly, and those that share much in long runs.
    rooms = (tokens // _RUNS_IN_A_ROW, tokens) if tree.causal else (0,)
    plans = [_filled_rows(tree, tree.chunks(room), shapes) for room in rooms]
    return min(plans, key=lambda rows: sum(len(row.blocks) * row.tokens for row in rows))


def power_of_two(at_least: float) -> int:
    """The length of the shortest row that holds so many tokens."""
    return max(_SHORTEST_ROW, 1 << (int(np.ceil(at_least)) - 1).bit_length())


def _filled_rows(tree: PrefixTree, runs: list[Chunk], shapes: Sequence[Shape]) -> list[Row]:
    """Each row starts with the longest run that is left, in the first shape that fills well."""
    firsts, lasts = np.array([(run[0], run[-1]) for run in runs]).T
    sizes = tree.lengths[firsts] + tree.leaves[lasts] - tree.leaves[firsts]
    waiting = sorted((size, run) for run, size in enumerate(sizes.tolist()))
    left, rows = sizes.sum(), []
    while waiting:
        longest, best = waiting[-1][0], (0.0, shapes[0])
        usable = [shape for shape in shapes if shape.tokens >= longest]
        if (rest := Shape(1, power_of_two(left))).size < (usable or [rest])[0].size:
            usable = [rest]
        for shape in usable or [Shape(1, power_of_two(longest))]:
            taken = [run for _ in range(shape.blocks) for run in _take(waiting, shape.tokens)]
            for run in taken:
                bisect.insort(waiting, run)
            if (fill := sum(size for size, _ in taken) / shape.size) > best[0]:
                best = fill, shape
            if fill >= _FULL_ENOUGH:
                break
        shape = best[1]
        blocks = [_take(waiting, shape.tokens) for _ in range(shape.blocks)]
        left -= sum(size for block in blocks for size, _ in block)
        chunks = [np.concatenate([firsts[:0], *(runs[run] for _, run in own)]) for own in blocks]
        rows.append(Row(chunks, shape.tokens))
    return rows


def _take(waiting: list[tuple[int, int]], room: int) -> list[tuple[int, int]]:
    """Removes the longest (size, run) that fits, again and again until none does."""
    taken = []
    while place := bisect.bisect_left(waiting, (room + 1, 0)):
        taken.append(waiting.pop(place - 1))
        room -= taken[-1][0]
    return taken
