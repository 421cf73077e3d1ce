"""Packed rows of several kinds, as the attention contenders are given them."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from experiments.benchmarks.records import question_records, section_lengths, texts_of, token_ids
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.worker import Unavailable

MIXES = ("notes", "short", "tree", "single")

_SHORT_SEGMENT = 16
_TREE_RECORDS = 16
_COMPARED_ROWS = 1024
_LONGEST_DENSE_ROW = 32768


@dataclasses.dataclass(frozen=True)
class AttentionJob:
    """One row, in which key `j` is visible to the queries `j <= i < q_stop[j]`."""

    settings: Settings
    q_stop: Int[np.ndarray, "tokens"]
    heads: int
    kv_heads: int
    head_dim: int
    backward: bool
    device_bytes: int

    @property
    def compared(self) -> slice:
        """The tokens whose results are compared, which are spread over the whole row."""
        return slice(None, None, (len(self.q_stop) // _COMPARED_ROWS) | 1)

    @property
    def least_bytes(self) -> int:
        """The forward pass moves q, k, v and the output. The backward pass adds their gradients."""
        numbers = 2 * len(self.q_stop) * (self.heads + self.kv_heads) * self.head_dim
        return (
            numbers * (3 if self.backward else 1) * (4 if self.settings.dtype == "float32" else 2)
        )

    def arrays(self) -> list[Float[np.ndarray, "tokens _ dim"]]:
        """q, k, v, and the gradient of the output."""
        random = np.random.default_rng(self.settings.seed)
        return [
            random.standard_normal((len(self.q_stop), heads, self.head_dim), np.float32)
            for heads in (self.heads, self.kv_heads, self.kv_heads, self.heads)
        ]

    def offsets(self) -> Int[np.ndarray, "bounds"]:
        """Where each segment starts, and the row's end."""
        if (np.diff(self.q_stop) < 0).any():
            raise Unavailable("it cannot express a prefix tree")
        return np.append(0, np.unique(self.q_stop)).astype(np.int32)

    def require(self, size: float) -> None:
        """Raises `Unavailable` unless this many bytes fit beside the other contenders."""
        if size > 0.7 * self.device_bytes:
            raise Unavailable(f"it needs about {size / 2**30:,.0f} GiB")

    def require_dense(self, size: float) -> None:
        """The same for a whole mask, which on a very long row would use up the suite's time."""
        self.require(size)
        if len(self.q_stop) > _LONGEST_DENSE_ROW:
            raise Unavailable(f"a whole mask is timed up to {_LONGEST_DENSE_ROW:,} tokens")


def row_mask(mix: str, tokens: int, seed: int) -> Int[np.ndarray, "tokens"]:
    """`q_stop` for note sections, short segments, trees of question records, or one segment."""
    if mix == "tree":
        from common_jax.backbones.packing import PrefixTree

        texts = texts_of(question_records(_TREE_RECORDS, 2**15, seed))
        tree = PrefixTree([token_ids(text) for text in texts])
        one = np.asarray(tree.pack(np.arange(len(texts)), tree.size, len(texts)).q_stop)
        stops = np.concatenate([one + start for start in range(0, tokens, tree.size)])
    else:
        lengths = {
            "notes": section_lengths(tokens // 16 + 1, seed).ravel(),
            "short": np.full(tokens // _SHORT_SEGMENT + 1, _SHORT_SEGMENT),
            "single": np.array([tokens]),
        }[mix]
        stops = np.repeat(np.cumsum(lengths), lengths)
    return np.minimum(stops[:tokens], tokens).astype(np.int32)
