"""Tree packing: segments merged into a prefix tree, so that each shared token is computed once.

A cohort's tree is built once, with its nodes numbered depth first. Any set of segments is then
packed by sorting the union of their nodes, since that keeps the depth-first order.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

if TYPE_CHECKING:
    from common_jax.backbones.lower_layers import LowerLayers

Segment = Sequence[int] | Int[np.ndarray, "length"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackedRows:
    """A forest laid out depth first. On a mesh, indices count from the start of their shard.

    In a decoder, token `j` is visible to the tokens `j <= i < q_stop[j]`: itself and its subtree.
    BERT's segments share no token, and each token is visible to the whole of its segment.
    """

    tokens: Int[Array, "tokens"]
    positions: Int[Array, "tokens"]
    q_stop: Int[Array, "tokens"]
    long: Bool[Array, "tokens"]  # in a segment that takes LongRoPE's long frequencies
    pooled: Int[Array, "pooled"]  # where segments end, in rising order
    own: Int[Array, "pooled 2"] | None = None  # for mean pooling, each slot's range of positions
    states: Float[Array, "tokens width"] | None = None  # below the adapters, if they are known

    def by_layer(self, hidden: int, dtype: str) -> list[Float[Array, "tokens hidden"]]:
        """`states` as those of each tapped layer, and then the stream that enters the adapters."""
        assert self.states is not None
        states = self.states.astype(dtype)
        return [states[:, at : at + hidden] for at in range(0, states.shape[1], hidden)]


class PrefixTree:
    """The prefix tree of some segments, none of them empty.

    Args:
        segments: token ids.
        long_after: segments longer than this rotate differently, so they share no prefix with
            the others.
        share: False gives each segment nodes of its own: the paper's block-diagonal packing.
        own: for mean pooling, the (start, stop) of the tokens to average in each segment. An empty
            range gives zeros. Equal segments with different ranges get different leaves.
        causal: False for BERT, whose tokens also read what follows, so that only equal segments
            can share nodes.

    Attributes:
        lengths: each segment's tokens.
        leaves: the node of each segment's last token.
        lower: if it is set, rows carry their tokens' states below the adapters, which it must hold.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        long_after: int | None = None,
        share: bool = True,
        own: Int[np.ndarray, "segments 2"] | None = None,
        causal: bool = True,
    ) -> None:
        arrays = [np.asarray(segment, np.int32) for segment in segments]
        self.lengths: Int[np.ndarray, "segments"] = np.array([len(a) for a in arrays], np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        long = self.lengths > (np.inf if long_after is None else long_after)
        self.own, self.causal = own, causal
        self.lower: LowerLayers | None = None
        ranges = [None] * len(arrays) if own is None else own.tolist()
        order: Sequence[int] = range(len(arrays))
        if share:
            # Any order that is lexicographic in whole tokens keeps a subtree's segments together.
            order = sorted(order, key=lambda i: (long[i], arrays[i].tobytes(), ranges[i]))

        def shared_tokens(index: int, previous: int) -> int:
            common = _common_prefix(arrays[index], arrays[previous])
            # In this order, a segment that is a prefix of the previous one equals it.
            if common == len(arrays[index]) and ranges[index] == ranges[previous]:
                return common
            return min(common, len(arrays[index]) - 1) if causal else 0

        total = int(self.lengths.sum())
        self._paths, subtree_ends = np.empty(total, np.int32), np.empty(total, np.int32)
        size, path, previous = 0, self._paths[:0], None
        for index in order:
            shared = 0
            if share and previous is not None and long[index] == long[previous]:
                shared = shared_tokens(index, previous)
            subtree_ends[path[shared:]] = size
            start, length = self._starts[index], len(arrays[index])
            self._paths[start : start + shared] = path[:shared]
            path, previous = self._paths[start : start + length], index
            path[shared:] = np.arange(size, size + length - shared)
            size += length - shared
        subtree_ends[path] = size

        def by_node(by_token: np.ndarray) -> np.ndarray:
            values = np.empty(size, by_token.dtype)
            values[self._paths] = by_token
            return values

        self.size = size
        self.leaves: Int[np.ndarray, "segments"] = self._paths[self._starts + self.lengths - 1]
        self._subtree_ends = subtree_ends[:size].copy()
        self._tokens = by_node(np.concatenate(arrays))
        self._depths = by_node(_count_up(self.lengths).astype(np.int32))
        self._long = by_node(np.repeat(long, self.lengths))

    def nodes(self, segments: Int[np.ndarray, "..."]) -> Int[np.ndarray, "nodes"]:
        """The distinct nodes of these segments, in depth-first order."""
        nodes = np.sort(self._joined_paths(np.unique(segments)))
        return nodes[np.diff(nodes, prepend=-1) > 0]

    def slots(self, segments: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """Where each segment's state is among the pooled states of `pack(segments, ...)`."""
        leaves = self.leaves[segments]
        return np.searchsorted(np.unique(leaves), leaves).astype(np.int32)

    def places(self, segments: Int[np.ndarray, "segments"]) -> list[Int[np.ndarray, "_"]]:
        """Where each segment's tokens are in the row of `pack(segments, ...)`."""
        places = np.searchsorted(self.nodes(segments), self._joined_paths(segments))
        return np.split(places, np.cumsum(self.lengths[segments]))[:-1]

    def pack(self, segments: Int[np.ndarray, "..."], tokens: int, pooled: int) -> PackedRows:
        """These segments in a row of `tokens`, with room for `pooled` distinct segment ends."""
        nodes = self.nodes(segments)
        leaves, firsts = np.unique(self.leaves[segments], return_index=True)
        ends = np.searchsorted(nodes, leaves)
        if len(nodes) > tokens or len(ends) > pooled:
            raise ValueError(
                f"{len(nodes)} tokens and {len(ends)} ends do not fit in {tokens} and {pooled}."
            )
        q_stop = np.arange(1, tokens + 1, dtype=np.int32)
        q_stop[: len(nodes)] = np.searchsorted(nodes, self._subtree_ends[nodes])
        distinct = np.ravel(segments)[firsts]
        arrays: dict[str, Any] = {  # NumPy's, until they are placed on the devices
            "tokens": _padded(self._tokens[nodes], tokens),
            "positions": _padded(self._depths[nodes], tokens),
            "q_stop": q_stop,
            "long": _padded(self._long[nodes], tokens),
            "pooled": _padded(ends.astype(np.int32), pooled, tokens - 1),
            "own": None if self.own is None else _padded(self.own[distinct], pooled),
        }
        if self.lower is not None:
            states = np.zeros((tokens, self.lower.width), np.float32)
            for path in (self._joined_paths(one) for one in distinct[:, None]):
                states[np.searchsorted(nodes, path)] = self.lower.states(self._tokens[path])
            arrays["states"] = states
        return PackedRows(**arrays)

    def chunks(
        self, tokens: int, segments: Int[np.ndarray, "..."] | None = None
    ) -> list[Int[np.ndarray, "_"]]:
        """These segments, or all, in runs of neighbours that fit in `tokens` or hold one leaf."""
        chosen = np.arange(len(self.leaves)) if segments is None else np.unique(segments)
        order = chosen[np.argsort(self.leaves[chosen], kind="stable")]
        leaves, chunks, start = self.leaves[order], [], 0
        if segments is not None:
            leaves = np.searchsorted(self.nodes(chosen), leaves)
        while start < len(order):
            # A run costs its first segment's whole path, then every node up to its last leaf.
            room = max(tokens - self.lengths[order[start]], 0)
            stop = int(np.searchsorted(leaves, leaves[start] + room, side="right"))
            chunks.append(order[start:stop])
            start = stop
        return chunks

    def _joined_paths(self, segments: Int[np.ndarray, "segments"]) -> Int[np.ndarray, "nodes"]:
        lengths = self.lengths[segments]
        return self._paths[np.repeat(self._starts[segments], lengths) + _count_up(lengths)]


def _padded(values: np.ndarray, length: int, filler: int = 0) -> np.ndarray:
    """`np.pad` would take most of the time that packing does."""
    padded = np.full((length, *values.shape[1:]), filler, values.dtype)
    padded[: len(values)] = values
    return padded


def _common_prefix(a: Int[np.ndarray, "_"], b: Int[np.ndarray, "_"]) -> int:
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


def _count_up(lengths: Int[np.ndarray, "runs"]) -> Int[np.ndarray, "total"]:
    """0, 1, ..., n - 1 for each n, joined."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
