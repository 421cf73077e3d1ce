"""A backbone with its adapters, which turns texts into states without training."""

import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
from jaxtyping import Float, Int

from common_jax.backbones.backbone import Backbone, load_backbone
from common_jax.backbones.encoding import Network, encode, encode_tokens
from common_jax.backbones.lora import LoraSpec
from common_jax.backbones.lower_layers import LowerLayers
from common_jax.backbones.packing import PrefixTree, Segment
from common_jax.backbones.progress import Progress
from common_jax.backbones.spec import state_width
from common_jax.backbones.token_notes import Head, Line, Offsets, TokenNotes
from common_jax.backbones.tokenizing import Piece
from common_jax.backbones.vector_cache import LostTokens, VectorCache, VectorsInMemory
from common_jax.cache_folder import MEMORY
from common_jax.errors import InputError
from common_jax.training.memory import memory_advice
from common_jax.training.mesh import AXES, make_mesh, replicate, shard_count

# Raise it when the same model and text would give another state, as when pieces are cut elsewhere.
CACHE_VERSION = 1

States = Float[np.ndarray, "texts hidden"]
Advance = Callable[[float], None]  # notes that a share of a block has been read
_Cache = VectorCache | VectorsInMemory

# At about four characters a token, a block fills two dozen rows on each shard.
_BLOCK_CHARACTERS_PER_ROW_TOKEN = 96
_MOST_BYTES_IN_MEMORY = 2**28
_BROADCAST_TEXTS = 4096
_MEMORY_CURE = "Lower token_budget or max_segment_tokens, or keep fewer layers (num_layers)."

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Gives the final states of texts, pooled or by token, without dropout.

    With several hosts, all must make the same calls, and all get the same results.

    Attributes:
        lora: the shape of the adapters. It has no effect until `with_adapters` gives their values.
        token_budget: the tokens in a device's row; by default, the backbone's choice.
        adapters: the "lora" collection; empty for the base model.
        lower: keeps the states below the adapters, for a fit that reads its texts many times.
        notes: keeps what `token_scores` would have to read a second time, under the same heads.
        taps: depths whose states stand before the last layer's, in a mean's state or a token's.
    """

    backbone: Backbone
    lora: LoraSpec = dataclasses.field(default_factory=LoraSpec)
    token_budget: int | None = None
    adapters: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    lower: LowerLayers | None = None
    notes: TokenNotes | None = None
    taps: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        """That of a state."""
        return state_width(self.backbone.spec, self.taps)

    @property
    def network(self) -> Network:
        """The module to train."""
        return self.backbone.network(self.lora).clone(taps=self.taps)

    def keeping_lower_layers(self) -> Self:
        """The encoder that computes the layers below the adapters once for each segment."""
        if not self.lora.first_layer:
            return self
        lower = LowerLayers(self.backbone, self.lora.first_layer, self._budget, self.taps)
        return dataclasses.replace(self, lower=lower)

    def with_adapters(self, adapters: Mapping[str, Any]) -> Self:
        """The encoder that applies these adapters."""
        if adapters is self.adapters:  # They may be on the devices already.
            return self
        if adapters and not self.lora.targets:
            raise ValueError("Adapters need the LoraSpec that they were trained with.")
        # An adapter whose second factor is zero changes nothing, so the base model will do.
        trained = any(each["b"].any() for layer in adapters.values() for each in layer.values())
        return dataclasses.replace(self, adapters=adapters if trained else {})

    @property
    def fingerprint(self) -> tuple[str, ...]:
        """All that decides a token's state: weights, tokenizer, type, layers and any adapters."""
        backbone = self.backbone
        base = [backbone.fingerprint, backbone.tokenizer.fingerprint(), backbone.execution.dtype]
        base += [repr(each) for each in (backbone.tokenizer.usage.prompt, self.taps) if each]
        if not self.adapters:
            return tuple(base)
        digest = hashlib.sha256(repr((self.lora.targets, self.lora.alpha)).encode())
        for leaf in jax.tree.leaves(self.adapters):
            digest.update(leaf.tobytes())
        return *base, digest.hexdigest()

    @memory_advice(_MEMORY_CURE)
    def states(
        self,
        columns: Sequence[tuple[str, Sequence[str]]],
        max_tokens: int,
        pooling: Literal["mean", "token"] = "mean",
        cache: Path | None = None,
        progress: bool = False,
    ) -> States:
        """A float32 row for each text of each (lead, distinct texts), in the order given.

        A large result is a memory map of an unlinked temporary file.

        Args:
            max_tokens: the longest segment. The backbone's own limit holds too.
            pooling: "mean" averages the text's own tokens, or gives zeros if it has none, and
                reads a long text in pieces. "token" takes the state of a decoder's last token or
                of BERT's first, and truncates a long text with a warning.
            cache: a folder, or `MEMORY`, that keeps the base model's states. Adapters use none.
            progress: show a bar on a terminal.
        """
        lines = [(lead, text) for lead, texts in columns for text in texts]
        limit = int(min(max_tokens, self.backbone.tokenizer.max_tokens))
        pool = {"mean": self._pool_by_mean, "token": self._pool_by_token}[pooling]
        stored = self._open_cache(cache, pooling, limit)
        states, lost = self._recall(stored, lines)
        for index, line in enumerate(lines if self.notes and pooling == "mean" else ()):
            if note := self.notes and self.notes.by_line.get(line):
                states[index], lost[index] = note.mean, 0
        for block, advance in self._blocks(lines, np.flatnonzero(lost < 0).tolist(), progress):
            read = [lines[index] for index in block]
            found, lost[block] = pool(read, limit, advance)
            if not np.isfinite(found).all():
                raise InputError(
                    f"{self.backbone.name} gave states that are not finite. Its weights or its "
                    "adapters are damaged: download it again, or train with a lower learning_rate."
                )
            states[block] = found
            if stored:
                stored.add(map(json.dumps, read), found, lost[block])
        if truncated := np.count_nonzero(lost):
            logger.warning(
                f"Truncated {truncated:,} of {len(lines):,} distinct texts to {limit:,} tokens, "
                f"which leaves out {lost.sum():,} tokens."
            )
        return states

    def segment_states(
        self, segments: Sequence[Segment], advance: Advance = lambda share: None
    ) -> States:
        """For each list of token ids, the state of a decoder's last token or of BERT's first."""
        states = _zero_states(len(segments), self.width)
        if len(segments):
            tree = self._tree_of(segments)
            for some, found in encode(*self._model, tree, self._budget):
                states[some] = found
                advance(tree.lengths[some].sum() / tree.lengths.sum())
        return states

    @memory_advice(_MEMORY_CURE)
    def token_scores(
        self,
        lead: str,
        texts: Sequence[str],
        max_tokens: int,
        direction: Float[np.ndarray, "hidden outputs"],
        centre: Float[np.ndarray, "hidden"],
    ) -> list[tuple[Offsets, Float[np.ndarray, "tokens outputs"]]]:
        """For each text, its own tokens' offsets and `(state - centre) @ direction`, in float64.

        Up to the backbone's rounding, the mean of a text's scores is the score of its mean state.
        A text with no token has no scores.
        """
        head = Head(np.asarray(direction, np.float64), np.asarray(centre, np.float64))
        scored = [(np.zeros((0, 2), np.int32), np.zeros((0, direction.shape[1])))] * len(texts)
        lines, unread = [(lead, text) for text in texts], []
        for index, line in enumerate(lines):
            if note := self.notes and self.notes.by_line.get(line):
                scored[index] = note.offsets, note.scores
            else:
                unread.append(index)
        limit = min(max_tokens, self.backbone.tokenizer.max_tokens)
        for block, advance in self._blocks(lines, unread, progress=False):
            read = [lines[index] for index in block]
            for place, offsets, states in self._by_token(read, limit, advance):
                scored[block[place]] = offsets, head.scores(states)
        return scored

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Nothing in it changes, and its weights may fill a device.

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the base checkpoint, as a saved model does: devices cannot be pickled."""
        backbone, execution = self.backbone, self.backbone.execution
        axes = [execution.mesh.shape[axis] for axis in AXES]
        options = {name: getattr(execution, name) for name in ("dtype", "attention", "remat")}
        options |= {"num_layers": backbone.spec.depth, "revision": backbone.revision}
        fields = {x: getattr(self, x) for x in ("lora", "token_budget", "adapters", "taps")}
        fingerprint = self.fingerprint
        options |= {"lenient": backbone.misread, "usage": backbone.tokenizer.usage}
        return _reopen, (backbone.name, axes, options, fields, fingerprint)

    @property
    def _budget(self) -> int:
        return self.token_budget or self.backbone.default_token_budget

    @functools.cached_property
    def _model(self) -> tuple[Network, dict[str, Any]]:
        """The module and its variables. BERT's weights are read only when they are asked for."""
        backbone = self.backbone
        adapters = replicate(dict(self.adapters), backbone.execution.mesh)
        lora = self.lora if adapters else LoraSpec(first_layer=self.lora.first_layer)
        return self.network.clone(lora=lora), {"params": backbone.weights, "lora": adapters}

    def _open_cache(self, root: Path | None, pooling: str, limit: int) -> _Cache | None:
        # Hosts may see different folders, so the first one's cache serves them all.
        other_host = self.backbone.execution.mesh.is_multi_process and jax.process_index() != 0
        # A cached text would have to be read all the same, for its states below the adapters.
        if root is None or self.adapters or self.lower or other_host:
            return None
        model = json.dumps([*self.fingerprint, limit])
        if root == MEMORY:
            return VectorsInMemory(pooling + model)
        return VectorCache(Path(root).expanduser() / f"{pooling}-states-v{CACHE_VERSION}", model)

    def _recall(self, cache: _Cache | None, lines: Sequence[Line]) -> tuple[States, LostTokens]:
        """The cached states, and the tokens that each text lost; -1 where the cache has none."""
        states = _zero_states(len(lines), self.width)
        lost = np.full(len(lines), -1, np.int32)
        for indices, vectors, counts in cache.find(map(json.dumps, lines)) if cache else ():
            states[indices], lost[indices] = vectors, counts
        if self.backbone.execution.mesh.is_multi_process and len(lines):
            lost = np.array(broadcast_one_to_all(lost), np.int32)
            for first in range(0, len(lines), _BROADCAST_TEXTS):
                some = slice(first, first + _BROADCAST_TEXTS)
                if (lost[some] >= 0).any():
                    states[some] = broadcast_one_to_all(np.array(states[some]))
        return states, lost

    def _blocks(
        self, lines: Sequence[Line], wanted: Sequence[int], progress: bool
    ) -> Iterator[tuple[list[int], Advance]]:
        """Yields sorted blocks of the `wanted` lines, each with a function to note a share as done.

        Each block begins where the last one ended, so a resumed run has the unbroken run's blocks.
        """
        order = sorted(wanted, key=lines.__getitem__)
        sizes = np.array([sum(map(len, lines[index])) + 1 for index in order], np.int64)
        ends, start = np.cumsum(sizes), 0
        shards = shard_count(self.backbone.execution.mesh)
        room = _BLOCK_CHARACTERS_PER_ROW_TOKEN * self._budget * shards
        # A lead's tokens are shared, so they take memory but little time.
        work = np.array([len(lines[index][1]) + 1 for index in order], np.int64)
        done = Progress(self.backbone, len(order), int(work.sum()), progress)
        with done.bar:
            while start < len(order):
                stop = int(np.searchsorted(ends, ends[start] + room, side="right"))
                # A short last block would compile a program for shorter rows.
                if ends[-1] - ends[stop - 1] < room // 2:
                    stop = len(order)
                done.begin(int(work[:start].sum()), int(work[start:stop].sum()))
                yield order[start:stop], done.advance
                start = stop

    def _pieces(self, lines: Sequence[Line], limit: int) -> list[list[Piece]]:
        tokenizer, found = self.backbone.tokenizer, []
        for lead, alike in itertools.groupby(lines, key=lambda line: line[0]):
            found += tokenizer.pieces(lead, [text for _, text in alike], limit)
        return found

    def _tree_of(
        self, segments: Sequence[Segment], own: Int[np.ndarray, "segments 2"] | None = None
    ) -> PrefixTree:
        tree = self.backbone.tree(segments, own=own)
        if self.lower is not None:
            self.lower.add(segments)
            tree.lower = self.lower
        return tree

    def _tree(self, by_text: list[list[Piece]]) -> tuple[PrefixTree, Int[np.ndarray, "segments"]]:
        """The tree of all the pieces, and the text that each belongs to."""
        pieces = list(itertools.chain.from_iterable(by_text))
        own = np.array([(piece.start, piece.stop) for piece in pieces])
        tree = self._tree_of([piece.tokens for piece in pieces], own)
        return tree, np.repeat(np.arange(len(by_text)), [len(some) for some in by_text])

    def _by_token(
        self, lines: Sequence[Line], limit: int, advance: Advance
    ) -> Iterator[tuple[int, Offsets, Float[np.ndarray, "tokens hidden"]]]:
        """The place of each line that has tokens of its own, with their offsets and states."""
        if not any(by_text := self._pieces(lines, limit)):
            return
        tree, owners = self._tree(by_text)
        tokens = sum(len(piece.offsets) for pieces in by_text for piece in pieces)
        unfinished: dict[int, dict[int, np.ndarray]] = {}
        for segment, states in encode_tokens(*self._model, tree, self._budget):
            advance(len(states) / tokens)
            owner = owners[segment]
            unfinished.setdefault(owner, {})[segment] = states
            if len(unfinished[owner]) == len(by_text[owner]):
                parts = [part for _, part in sorted(unfinished.pop(owner).items())]
                offsets = np.concatenate([piece.offsets for piece in by_text[owner]])
                yield owner, offsets, np.concatenate(parts)

    def _pool_by_mean(
        self, lines: Sequence[Line], limit: int, advance: Advance
    ) -> tuple[States, LostTokens]:
        means = np.zeros((len(lines), self.width))
        if self.notes and not self.notes.is_full:
            for place, offsets, states in self._by_token(lines, limit, advance):
                means[place] = states.mean(axis=0, dtype=np.float64)
                self.notes.add(lines[place], offsets, states)
        elif any(by_text := self._pieces(lines, limit)):
            tree, owners = self._tree(by_text)
            counts = np.array([piece.stop - piece.start for some in by_text for piece in some])
            weights = counts / np.bincount(owners, counts)[owners]
            for segments, states in encode(*self._model, tree, self._budget):
                np.add.at(means, owners[segments], weights[segments, None] * states)
                advance(counts[segments].sum() / counts.sum())
        return means.astype(np.float32), np.zeros(len(lines), np.int32)

    def _pool_by_token(
        self, lines: Sequence[Line], limit: int, advance: Advance
    ) -> tuple[States, LostTokens]:
        segments, lost = [], []
        for lead, alike in itertools.groupby(lines, key=lambda line: line[0]):
            # A lone surrogate, which JSON can carry, has no UTF-8 form.
            texts = [" ".join(filter(None, x)).encode(errors="replace").decode() for x in alike]
            found, counts = self.backbone.tokenizer.tokenize(texts, limit, lead)
            segments += found
            lost.append(counts)
        return self.segment_states(segments, advance), np.concatenate(lost)


def _reopen(
    name: str, axes: list[Any], options: dict[str, Any], fields: dict, fingerprint: tuple[str, ...]
) -> Encoder:
    encoder = Encoder(load_backbone(name, mesh=make_mesh(*axes), **options), **fields)
    if encoder.fingerprint != fingerprint:
        raise InputError(
            f"{name} has changed since this model was pickled. Restore that checkpoint."
        )
    return encoder


def _zero_states(texts: int, hidden: int) -> States:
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
