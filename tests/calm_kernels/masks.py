"""Seeded packed rows for the kernel tests, built in plain NumPy."""

from typing import NamedTuple

import numpy as np

from calm_kernels import attention_layout


class Row(NamedTuple):
    q_start: np.ndarray
    q_stop: np.ndarray
    positions: np.ndarray

    def layout(self, selected=None):
        layout = attention_layout(*self)
        return layout if selected is None else layout.select_queries(selected)

    def dense(self, window=None, selected=None):
        """The [queries, keys] mask, filled in a key at a time."""
        mask = np.zeros((len(self.positions),) * 2, bool)
        for key, (start, stop, position) in enumerate(zip(*self, strict=True)):
            near = window is None or self.positions[start:stop] - position < window
            mask[start:stop, key] = near
        return mask if selected is None else mask[selected]


def segments(lengths, causal=True):
    stop = np.repeat(np.cumsum(lengths), lengths)
    start, index = stop - np.repeat(lengths, lengths), np.arange(sum(lengths))
    return Row(index if causal else start, stop, index - start)


def random_lengths(rng, tokens):
    """One-token segments among others that are longer than any tile."""
    stops = np.cumsum(np.resize(rng.permutation([1, 1, 1, 7, 40, 150]), tokens))
    return np.diff([0, *stops[stops < tokens], tokens])


def causal_blocks(rng, tokens):
    return segments(random_lengths(rng, tokens))


def bidirectional_blocks(rng, tokens):
    return segments(random_lengths(rng, tokens), causal=False)


def local_blocks(rng, tokens):
    """Bidirectional segments, in which a token sees 20 others on each side."""
    (start, stop, positions), index = bidirectional_blocks(rng, tokens), np.arange(tokens)
    return Row(np.maximum(start, index - 20), np.minimum(stop, index + 21), positions)


def one_record(rng, tokens):
    return segments([tokens])


def padding(rng, tokens):
    return segments([1] * tokens)


def tree(rng, tokens):
    """A forest in depth-first order: now and then a token hangs from an earlier ancestor."""
    stop, depth, path = np.zeros(tokens, int), np.zeros(tokens, int), []
    for token in range(tokens):
        if rng.random() < 0.04:
            del path[rng.integers(len(path) + 1) :]
        depth[token] = len(path)
        path.append(token)
        stop[path] = token + 1
    return Row(np.arange(tokens), stop, depth)


def padded_tree(rng, tokens):
    real = tree(rng, tokens - tokens // 3)
    added = np.arange(len(real.positions), tokens)
    return Row(*map(np.concatenate, zip(real, (added, added + 1, 0 * added), strict=True)))


def scattered(rng, tokens):
    """Any intervals, some empty. The last half of the queries see no key at all."""
    start = rng.integers(tokens // 2 + 1, size=tokens)
    stop = np.minimum(start + rng.integers(40, size=tokens), tokens // 2)
    return Row(start, stop, rng.integers(100, size=tokens))


MODEL_MASKS = (causal_blocks, tree, bidirectional_blocks, one_record, padding, padded_tree)
