"""Splits a batch of records over devices and microbatches, in rows of a few fixed sizes."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from common_jax.backbones.packing import PrefixTree

Records = Int[np.ndarray, "records"]

_FITTED_BUCKETS = 4
# A bucket is a program to compile, so it must save at least this share of all tokens.
_LEAST_SAVING = 0.02
_TOKEN_STEP, _POOLED_STEP = 64, 16


class RowSize(NamedTuple):
    """What a device's row holds, or has room for."""

    tokens: int
    pooled: int
    records: int


@dataclasses.dataclass(frozen=True)
class Microbatch:
    """The records of one forward and backward pass. A record is whole on one shard."""

    records: tuple[Records, ...]  # for each shard, indices into the batch
    sizes: tuple[RowSize, ...]

    @property
    def largest(self) -> RowSize:
        return RowSize(*map(max, zip(*self.sizes, strict=True)))


def split_batch(
    tree: PrefixTree, segments: Int[np.ndarray, "records components"], shards: int, budget: int
) -> list[Microbatch]:
    """Balances shards by tokens, then cuts each shard's records into rows of `budget` tokens.

    A record longer than the budget gets a row to itself.
    """
    all_nodes = tree.nodes(segments)
    if shards == 1 and len(all_nodes) <= budget:
        rows_by_shard = [[list(range(len(segments)))]]
    else:
        nodes = [np.searchsorted(all_nodes, tree.nodes(record)) for record in segments]
        rows_by_shard = [
            _fill_rows(nodes, records, len(all_nodes), budget)
            for records in _deal(nodes, len(all_nodes), shards)
        ]

    def size(records: Records) -> RowSize:
        held = segments[records]
        return RowSize(len(tree.nodes(held)), len(np.unique(tree.leaves[held])), len(records))

    microbatches = []
    for rows in itertools.zip_longest(*rows_by_shard):
        records = tuple(np.array(row or [], np.int64) for row in rows)
        microbatches.append(Microbatch(records, tuple(map(size, records))))
    return microbatches


def fit_buckets(sample: Sequence[RowSize], budget: int, limit: RowSize) -> tuple[RowSize, ...]:
    """At most six row sizes, smallest first, that pad rows like the sample's little.

    The last ones are for rows unlike the sample's, and are compiled only if such a row comes.

    Args:
        sample: the sizes of typical rows.
        budget: the tokens in a row of several records.
        limit: the most tokens in one record, and the most segments and records in a batch.
    """
    sizes = np.array(sample)
    tokens = _round_up(sizes[:, 0], _TOKEN_STEP)

    def padded_total(cuts: list[int]) -> int:
        ordered = np.sort(cuts)
        return int(ordered[np.searchsorted(ordered, tokens)].sum())

    cuts = [int(tokens.max())]
    while len(cuts) < _FITTED_BUCKETS:
        best = min(np.unique(tokens).tolist(), key=lambda cut: padded_total([*cuts, cut]))
        if padded_total([*cuts, best]) > (1 - _LEAST_SAVING) * padded_total(cuts):
            break
        cuts.append(best)

    def bucket(cut: int, pooled: float, records: float) -> RowSize:
        room = int(_round_up(min(pooled, limit.pooled), _POOLED_STEP))
        return RowSize(cut, min(room, cut), int(min(records, limit.records)))

    buckets = set()
    for cut in cuts:
        _, pooled, records = sizes[tokens <= cut].max(axis=0)
        buckets.add(bucket(cut, 1.05 * pooled, 2 * records))
    for cut in (budget, max(budget, limit.tokens)):
        buckets.add(bucket(int(_round_up(cut, _TOKEN_STEP)), limit.pooled, limit.records))
    return tuple(sorted(buckets))


def bucket_for(size: RowSize, buckets: Sequence[RowSize]) -> RowSize:
    """The smallest bucket with room for a row."""
    return next(b for b in buckets if all(n <= room for n, room in zip(size, b, strict=True)))


def _deal(nodes: list[np.ndarray], node_count: int, shards: int) -> list[list[int]]:
    """Gives each record, longest first, to the shard that then has the fewest tokens."""
    held, loads = np.zeros((shards, node_count), bool), np.zeros(shards, np.int64)
    dealt: list[list[int]] = [[] for _ in range(shards)]
    for record in sorted(range(len(nodes)), key=lambda record: -len(nodes[record])):
        after = loads + (~held[:, nodes[record]]).sum(axis=1)
        shard = int(after.argmin())
        held[shard, nodes[record]], loads[shard] = True, after[shard]
        dealt[shard].append(record)
    return dealt


def _fill_rows(
    nodes: list[np.ndarray], records: list[int], node_count: int, budget: int
) -> list[list[int]]:
    """Starts each row with the longest waiting record, and fills it as nearly as it can."""
    rows = []
    while records:
        held, row = np.zeros(node_count, bool), list[int]()
        chosen = records[:1]
        # Records that share prefixes take less room together, which may leave room for more.
        while chosen:
            row += chosen
            for record in chosen:
                held[nodes[record]] = True
            records = [record for record in records if record not in chosen]
            costs = [int((~held[nodes[record]]).sum()) for record in records]
            chosen = [records[i] for i in _fullest_subset(costs, budget - int(held.sum()))]
        rows.append(row)
    return rows


def _fullest_subset(costs: list[int], room: int) -> list[int]:
    """The places of the costs with the largest sum within `room`, early ones by preference."""
    if room < 0:
        return []
    # Bit s of reachable[i] says that some of the first i costs sum to s.
    reachable, within = [1], (2 << room) - 1
    for cost in costs:
        reachable.append((reachable[-1] | reachable[-1] << cost) & within)
    total, chosen = reachable[-1].bit_length() - 1, []
    for place in reversed(range(len(costs))):
        if not costs[place] or not reachable[place] >> total & 1:
            chosen.append(place)
            total -= costs[place]
    return chosen


def _round_up(x: float | np.ndarray, step: int) -> np.ndarray:
    return (np.ceil(np.asarray(x) / step) * step).astype(np.int64)
