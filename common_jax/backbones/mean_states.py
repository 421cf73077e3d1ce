"""Reads texts without training: each text's mean state, or the state of each of its tokens."""

import itertools
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
from jaxtyping import Bool, Float, Int
from tqdm import tqdm

from common_jax.backbones.backbone import Backbone
from common_jax.backbones.encoding import encode, encode_tokens
from common_jax.backbones.lora import LoraSpec
from common_jax.backbones.packing import PrefixTree
from common_jax.backbones.tokenizing import Piece
from common_jax.backbones.vector_cache import VectorCache
from common_jax.errors import InputError
from common_jax.training.memory import memory_advice
from common_jax.training.mesh import mesh_platform, replicate, shard_count

# Raise it when the same model and text would give another state, as when pieces are cut elsewhere.
FORMAT_VERSION = 1

Line = tuple[str, str]  # a lead and a text
Offsets = Int[np.ndarray, "tokens 2"]
States = Float[np.ndarray, "texts hidden"]

# At about four characters a token, a block fills two dozen rows on each shard.
_BLOCK_CHARACTERS_PER_ROW_TOKEN = 96
_MOST_BYTES_IN_MEMORY = 2**28
_BROADCAST_TEXTS = 4096
_SECONDS_TO_ESTIMATE, _SECONDS_WORTH_SAYING = 3.0, 20.0
_MEMORY_CURE = "Lower token_budget or max_segment_tokens, or keep fewer layers (num_layers)."

logger = logging.getLogger(__name__)


class MeanReader:
    """The final states of texts' own tokens, each text read after a lead such as "Age:".

    With several hosts, all must make the same calls, and all get the same results.

    Args:
        backbone: a decoder or a BERT.
        max_tokens: the longest segment, within the backbone's positions. A longer text is read in
            pieces.
        lora: the settings of `adapters`. Without adapters it has no effect.
        adapters: the "lora" collection; by default none, for the base model.
        token_budget: the tokens in a device's row; by default, the backbone's choice.
        cache: a folder that keeps the results of `states`. It is not used with adapters.
        progress: show a bar on a terminal.
    """

    def __init__(
        self,
        backbone: Backbone,
        max_tokens: int,
        lora: LoraSpec | None = None,
        adapters: Mapping[str, Any] | None = None,
        token_budget: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        progress: bool = False,
    ) -> None:
        if adapters and not (lora and lora.targets):
            raise ValueError("Adapters need the LoraSpec that they were trained with.")
        self._backbone, self._mesh, self._progress = backbone, backbone.execution.mesh, progress
        self._max_tokens = int(min(max_tokens, backbone.spec.max_positions))
        self._budget = token_budget or backbone.default_token_budget
        self._network = backbone.network(lora if adapters else None)
        self._adapters = replicate(dict(adapters or {}), self._mesh)
        self._cache = None
        # Hosts may see different folders, so the first one's cache serves them all.
        first_host = not self._mesh.is_multi_process or jax.process_index() == 0
        if cache is not None and not adapters and first_host:
            model = backbone.fingerprint, backbone.tokenizer.fingerprint(), backbone.execution.dtype
            self._cache = VectorCache(
                Path(cache).expanduser(),
                model=json.dumps([*model, self._max_tokens]),
                kind=f"mean-states-v{FORMAT_VERSION}",
            )

    @memory_advice(_MEMORY_CURE)
    def states(self, columns: Sequence[tuple[str, Sequence[str]]]) -> States:
        """A float32 row for each text of each (lead, distinct texts), in the order given.

        It is the mean over the own tokens of all the text's pieces, and zeros for a text with no
        token. A large result is a memory map of an unlinked temporary file.
        """
        lines = [(lead, text) for lead, texts in columns for text in texts]
        states = zero_states(len(lines), self._backbone.spec.hidden)
        missing = np.flatnonzero(~self._recall(lines, states)).tolist()
        for block, advance in self._blocks(lines, missing):
            read = [lines[index] for index in block]
            states[block] = means = self._means(read, advance)
            if self._cache:
                self._cache.add(map(_cache_key, read), means, np.zeros(len(read), np.int32))
        return states

    def token_states(
        self, lead: str, texts: Sequence[str]
    ) -> Iterator[tuple[int, Offsets, Float[np.ndarray, "tokens hidden"]]]:
        """Yields each text's index, with its own tokens' offsets and states, in no fixed order."""
        lines, hidden = [(lead, text) for text in texts], self._backbone.spec.hidden
        for block, advance in self._blocks(lines, range(len(lines))):
            by_text = self._pieces([lines[index] for index in block])
            for index, pieces in zip(block, by_text, strict=True):
                if not pieces:
                    yield index, np.zeros((0, 2), np.int32), np.zeros((0, hidden), np.float32)
            if not any(by_text):
                continue
            tree, owners = self._tree(by_text)
            tokens = sum(len(piece.offsets) for pieces in by_text for piece in pieces)
            unfinished: dict[int, dict[int, np.ndarray]] = {}
            for segment, states in encode_tokens(
                self._network, self._variables, tree, self._budget
            ):
                advance(len(states) / tokens)
                owner = owners[segment]
                unfinished.setdefault(owner, {})[segment] = states
                if len(unfinished[owner]) == len(by_text[owner]):
                    parts = [part for _, part in sorted(unfinished.pop(owner).items())]
                    offsets = np.concatenate([piece.offsets for piece in by_text[owner]])
                    yield block[owner], offsets, np.concatenate(parts)

    @memory_advice(_MEMORY_CURE)
    def token_scores(
        self,
        lead: str,
        texts: Sequence[str],
        direction: Float[np.ndarray, "hidden outputs"],
        centre: Float[np.ndarray, "hidden"],
    ) -> list[tuple[Offsets, Float[np.ndarray, "tokens outputs"]]]:
        """For each text, its own tokens' offsets and `(state - centre) @ direction`, in float64.

        Up to the backbone's rounding, the mean of a text's scores is the score of its row of
        `states`. A text with no token has no scores.
        """
        direction, centre = np.asarray(direction, np.float64), np.asarray(centre, np.float64)
        scored = {
            index: (offsets, (states - centre) @ direction)
            for index, offsets, states in self.token_states(lead, texts)
        }
        return [scored[index] for index in range(len(texts))]

    @property
    def _variables(self) -> dict[str, Any]:
        return {"params": self._backbone.weights, "lora": self._adapters}

    def _recall(self, lines: Sequence[Line], states: States) -> Bool[np.ndarray, "texts"]:
        """Fills in the states that the cache has, and says which they are."""
        found = np.zeros(len(lines), bool)
        for indices, stored, _ in self._cache.find(map(_cache_key, lines)) if self._cache else ():
            states[indices], found[indices] = stored, True
        if self._mesh.is_multi_process and len(lines):
            found = np.asarray(broadcast_one_to_all(found), bool)
            for first in range(0, len(lines), _BROADCAST_TEXTS):
                some = slice(first, first + _BROADCAST_TEXTS)
                if found[some].any():
                    states[some] = broadcast_one_to_all(np.array(states[some]))
        return found

    def _blocks(
        self, lines: Sequence[Line], wanted: Sequence[int]
    ) -> Iterator[tuple[list[int], Callable[[float], None]]]:
        """Yields sorted blocks of the `wanted` lines, each with a function to note a share as done.

        Each block begins where the last one ended, so a resumed run has the unbroken run's blocks.
        """
        order = sorted(wanted, key=lines.__getitem__)
        sizes = np.array([sum(map(len, lines[index])) + 1 for index in order], np.int64)
        ends, start = np.cumsum(sizes), 0
        room = _BLOCK_CHARACTERS_PER_ROW_TOKEN * self._budget * shard_count(self._mesh)
        # A lead's tokens are shared, so they take memory but little time.
        work = np.array([len(lines[index][1]) + 1 for index in order], np.int64)
        with _Progress(self._backbone, len(order), int(work.sum()), self._progress) as progress:
            while start < len(order):
                stop = int(np.searchsorted(ends, ends[start] + room, side="right"))
                # A short last block would compile a program for shorter rows.
                if ends[-1] - ends[stop - 1] < room // 2:
                    stop = len(order)
                progress.begin(int(work[:start].sum()), int(work[start:stop].sum()))
                yield order[start:stop], progress.advance
                start = stop

    def _pieces(self, lines: Sequence[Line]) -> list[list[Piece]]:
        tokenizer, found = self._backbone.tokenizer, []
        for lead, alike in itertools.groupby(lines, key=lambda line: line[0]):
            found += tokenizer.pieces(lead, [text for _, text in alike], self._max_tokens)
        return found

    def _tree(self, by_text: list[list[Piece]]) -> tuple[PrefixTree, Int[np.ndarray, "segments"]]:
        """The tree of all the pieces, and the text that each belongs to."""
        pieces = list(itertools.chain.from_iterable(by_text))
        own = np.array([(piece.start, piece.stop) for piece in pieces])
        tree = self._backbone.tree([piece.tokens for piece in pieces], own=own)
        return tree, np.repeat(np.arange(len(by_text)), [len(some) for some in by_text])

    def _means(self, lines: Sequence[Line], advance: Callable[[float], None]) -> States:
        by_text = self._pieces(lines)
        means = np.zeros((len(lines), self._backbone.spec.hidden))
        if any(by_text):
            tree, owners = self._tree(by_text)
            counts = np.array([piece.stop - piece.start for some in by_text for piece in some])
            weights = counts / np.bincount(owners, counts)[owners]
            for segments, states in encode(self._network, self._variables, tree, self._budget):
                np.add.at(means, owners[segments], weights[segments, None] * states)
                advance(counts[segments].sum() / counts.sum())
        if not np.isfinite(means).all():
            raise InputError(
                f"{self._backbone.name} gave states that are not finite. Its weights or its "
                "adapters are damaged: download it again, or train with a lower learning_rate."
            )
        return means.astype(np.float32)


class _Progress:
    """The bar, and one early estimate of the time. Work is counted in characters."""

    def __init__(self, backbone: Backbone, texts: int, total: int, show: bool) -> None:
        self._backbone, self._texts, self._total = backbone, texts, total
        self._done, self._block = 0.0, 0
        self._first: tuple[float, float] | None = None
        self._estimated = False
        self._bar = tqdm(
            desc=f"Reading {texts:,} texts",
            total=total,
            leave=False,
            disable=None if show and total and jax.process_index() == 0 else True,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        )

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def begin(self, done: int, block: int) -> None:
        self._done, self._block = done, block

    def advance(self, share_of_block: float) -> None:
        self._done += share_of_block * self._block
        self._bar.update(int(self._done) - self._bar.n)
        # The first row's time is mostly compilation, so the clock starts after it.
        self._first = self._first or (time.monotonic(), self._done)
        seconds, work = time.monotonic() - self._first[0], self._done - self._first[1]
        if self._estimated or seconds < _SECONDS_TO_ESTIMATE or work <= 0:
            return
        left = seconds * (self._total - self._done) / work
        if left > _SECONDS_WORTH_SAYING:
            self._estimated = True
            with tqdm.external_write_mode():
                logger.info(self._advice(left))

    def _advice(self, seconds: float) -> str:
        backbone = self._backbone
        cures = "fewer layers (num_layers), a smaller backbone, or "
        on_cpu = mesh_platform(backbone.execution.mesh) == "cpu"
        cures += "a GPU or TPU" if on_cpu else "more devices"
        if seconds < 120:
            duration = f"{seconds:.0f} more seconds"
        elif seconds < 7200:
            duration = f"{seconds / 60:.0f} more minutes"
        else:
            duration = f"{seconds / 3600:.1f} more hours"
        return (
            f"Reading {self._texts:,} distinct texts with {backbone.spec.depth} layers of "
            f"{backbone.name} will take about {duration}. To shorten it, use {cures}."
        )


def _cache_key(line: Line) -> str:
    return json.dumps(line)


def zero_states(texts: int, hidden: int) -> States:
    """Room for states: in memory or, if they are many, in a temporary file."""
    if 4 * texts * hidden <= _MOST_BYTES_IN_MEMORY:
        return np.zeros((texts, hidden), np.float32)
    try:
        with tempfile.TemporaryFile() as file:
            # In a sparse file, a full disk would kill the process at some later assignment.
            file.writelines(itertools.repeat(bytes(4 * hidden), texts))
            file.flush()
            return np.memmap(file, np.float32, "r+", shape=(texts, hidden))
    except OSError as error:
        raise InputError(
            f"The states of {texts:,} texts need {4 * texts * hidden / 2**30:.1f} GiB in "
            f"{tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a folder with room."
        ) from error
