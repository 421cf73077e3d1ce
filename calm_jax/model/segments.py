"""Records as segments: each component's name or question, then its text."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax.model.variants import Form
from calm_jax.token_cache import remembered

if TYPE_CHECKING:
    from common_jax.backbones import Backbone
    from common_jax.backbones.packing import Segment
    from common_jax.backbones.tokenizing import SegmentTokenizer

logger = logging.getLogger(__name__)

# Truncation is heavy where it cuts this share of the records, or of all their tokens.
_HEAVY = 0.1
_NAMED_COLUMNS = 5


@dataclasses.dataclass(frozen=True)
class Segmented:
    """Records, with each column's distinct texts tokenised once.

    Attributes:
        index: each record's segments. Without `columns`, the i-th is the i-th column's.
        columns: the column of each of those, where a text may take several segments or none.
        shares: each one's weight in its column's state; 0 for padding.
        own: for mean pooling, the start and stop of each segment's own tokens.
    """

    segments: Sequence[Segment]
    index: Int[np.ndarray, "records slots"]
    columns: Int[np.ndarray, "records slots"] | None = None
    shares: Float[np.ndarray, "records slots"] | None = None
    own: Int[np.ndarray, "segments 2"] | None = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def lengths(self) -> Int[np.ndarray, "segments"]:
        return np.array([len(segment) for segment in self.segments], np.int64)

    def take(self, records: Int[np.ndarray, "taken"]) -> "Segmented":
        """Some of the records, with only the segments that they use."""
        used, index = np.unique(self.index[records], return_inverse=True)
        return self._with(used, index.reshape(len(records), -1), records)

    def unshared(self) -> "Segmented":
        """The same records, with a segment of its own for every cell."""
        index = np.arange(self.index.size).reshape(self.index.shape)
        return self._with(self.index.ravel(), index, np.arange(len(self)))

    def _with(self, segments: np.ndarray, index: np.ndarray, records: np.ndarray) -> "Segmented":
        return Segmented(
            segments=[self.segments[i] for i in segments],
            index=index,
            columns=None if self.columns is None else self.columns[records],
            shares=None if self.shares is None else self.shares[records],
            own=None if self.own is None else self.own[segments],
        )


class Lines(NamedTuple):
    """One column's texts, for mean pooling. Each is read after `lead`, in pieces of `limit`."""

    lead: str
    texts: list[str]  # distinct, and none empty
    codes: Int[np.ndarray, "records"]  # into `texts`; -1 for no text
    limit: int


class Tokenised(NamedTuple):
    """Records, with what truncation did to them."""

    records: Segmented
    uncut_tokens: Int[np.ndarray, "records components"]
    warnings: list[str]


@dataclasses.dataclass(frozen=True)
class Segmenter:
    """How a model reads a table of texts. A component without a prompt is introduced by its name.

    Attributes:
        pooling: "eos" cuts a long text and takes its last state. "mean" reads all of it.
        encoded_components: for each column of the form, the components that the backbone reads in
            it. By default they are the form's. A column with none is not read.
    """

    form: Form
    prompts: Mapping[str, str]
    max_segment_tokens: int
    max_record_tokens: int | None = None
    pooling: str = "eos"
    encoded_components: tuple[tuple[int, ...], ...] | None = None

    @property
    def joined(self) -> tuple[tuple[int, ...], ...]:
        return self.form.joined if self.encoded_components is None else self.encoded_components

    def lead(self, component: str) -> str:
        """What the backbone reads before a component's text: "Age:", or "How old?"."""
        prompt = self.prompts.get(component, component)
        return prompt if prompt.endswith(("?", ":")) else f"{prompt}:"

    def lines(self, texts: pd.DataFrame, positions: int) -> list[Lines]:
        """Each column's texts. `positions` is the most tokens that the backbone can read."""
        found, names = [], self.form.components
        for place, components in enumerate(self.joined):
            lead, limit = "", self.max_record_tokens or positions
            if not components:
                cells = [""] * len(texts)
            elif place < len(names) and not self.form.whole:
                lead, limit = self.lead(names[place]), self.max_segment_tokens
                cells = texts[names[place]].tolist()
            else:
                parts = [(self.lead(names[i]), texts[names[i]]) for i in components]
                by_part = [[_line(start, text) for text in column] for start, column in parts]
                cells = ["\n".join(record) for record in zip(*by_part, strict=True)]
            codes, distinct = pd.factorize(np.array([cell or None for cell in cells], object))
            found.append(Lines(lead, list(distinct), codes, min(limit, positions)))
        return found

    def prepare(self, texts: pd.DataFrame, backbone: Backbone) -> Segmented | list[Lines]:
        """The records as `state_table` takes them, which is the same for any adapters."""
        if self.pooling == "mean":
            return self.lines(texts, backbone.tokenizer.max_tokens)
        return self(texts, backbone)

    def __call__(self, texts: pd.DataFrame, backbone: Backbone) -> Segmented:
        """The records as token ids. Logs any truncation."""
        if self.pooling == "mean":
            return _in_pieces(self.lines(texts, backbone.tokenizer.max_tokens), backbone.tokenizer)
        found = self.tokenise(texts, backbone.tokenizer, backbone.tokenizer.max_tokens)
        for warning in found.warnings:
            logger.warning(warning)
        return found.records

    def tokenise(
        self, texts: pd.DataFrame, tokenizer: SegmentTokenizer, positions: int
    ) -> Tokenised:
        """For EOS pooling. It needs no weights."""
        prompts = [self.lead(name) for name in texts.columns]
        limit = min(self.max_segment_tokens, positions)
        tokenise = functools.partial(_tokenise, texts, prompts, tokenizer, limit)
        records, lost = remembered(
            tokenise, tokenizer.fingerprint(), tokenizer.usage, prompts, limit, texts
        )
        tokens = (records.lengths + lost)[records.index]
        cure = "max_segment_tokens" if limit < positions else None
        warnings = _truncation_warnings(records, lost, list(texts.columns), limit, cure)
        read = [column for column, components in enumerate(self.joined) if components]
        if self.form.whole or len(self.joined) > len(prompts):
            limit = min(self.max_record_tokens or positions, positions)
            records, lost = _join(records, [self.joined[i] for i in read], tokenizer, limit)
            cure = "max_record_tokens" if limit < positions else None
            names = np.array(list(self.form.terms), object)[read].tolist()
            warnings += _truncation_warnings(records, lost, names, limit, cure)
        elif len(read) < len(prompts):
            records = Segmented(records.segments, records.index[:, read])
            records = records.take(np.arange(len(records))) if len(records) else records
        if len(read) < len(self.joined):
            columns = np.tile(np.array(read, np.int32), (len(records), 1))
            records = dataclasses.replace(records, columns=columns, shares=np.ones(columns.shape))
        return Tokenised(records, tokens, warnings)


def _line(lead: str, text: str) -> str:
    return f"{lead} {text}" if text else lead


def _in_pieces(columns: Sequence[Lines], tokenizer: SegmentTokenizer) -> Segmented:
    """Every record gets as many slots as the longest needs. The spare ones name a stub segment."""
    segments: list[Segment] = [np.zeros(1, np.int32)]
    own, shares, owners = [(0, 0)], [0.0], [0]
    by_record: list[list[int]] = [[] for _ in columns[0].codes]
    for column, lines in enumerate(columns):
        of_text = []
        for pieces in tokenizer.pieces(lines.lead, lines.texts, lines.limit):
            of_text.append(range(len(segments), len(segments) + len(pieces)))
            tokens = sum(piece.stop - piece.start for piece in pieces)
            segments += [piece.tokens for piece in pieces]
            own += [(piece.start, piece.stop) for piece in pieces]
            shares += [(piece.stop - piece.start) / tokens for piece in pieces]
            owners += [column] * len(pieces)
        for record in np.flatnonzero(lines.codes >= 0):
            by_record[record] += of_text[lines.codes[record]]
    index = np.zeros((len(by_record), max(1, *map(len, by_record))), np.int64)
    for row, slots in zip(index, by_record, strict=True):
        row[: len(slots)] = slots
    return Segmented(
        segments,
        index,
        columns=np.array(owners, np.int32)[index],
        shares=np.array(shares)[index],
        own=np.array(own),
    )


def _tokenise(
    texts: pd.DataFrame, prompts: Sequence[str], tokenizer: SegmentTokenizer, limit: int
) -> tuple[Segmented, Int[np.ndarray, "segments"]]:
    """A column a component, and the tokens that each segment lost."""
    segments: list[Segment] = []
    lost = [np.zeros(0, np.int64)]
    index = np.empty(texts.shape, np.int64)
    for column, name in enumerate(texts.columns):
        codes, values = pd.factorize(texts[name])
        index[:, column] = len(segments) + codes
        lines = [_line(prompts[column], value) for value in values]
        found, counts = tokenizer.tokenize(lines, limit, prompts[column])
        segments += found
        lost.append(counts)
    return Segmented(segments, index), np.concatenate(lost)


def _join(
    records: Segmented, joined: Sequence[Sequence[int]], tokenizer: SegmentTokenizer, limit: int
) -> tuple[Segmented, Int[np.ndarray, "segments"]]:
    """A column for each list of components, and the tokens that each segment lost.

    Joining tokens, not texts, keeps the first text's tokens as they are, for the tree to share.
    """
    segments: list[Segment] = []
    lost, index = [], np.empty((len(records), len(joined)), np.int64)
    for column, components in enumerate(joined):
        distinct, codes = np.unique(records.index[:, list(components)], axis=0, return_inverse=True)
        index[:, column] = len(segments) + codes.ravel()
        for parts in distinct:
            ids = tokenizer.join([records.segments[part] for part in parts])
            lost.append(max(len(ids) - limit, 0))
            segments.append(tokenizer.shorten(ids, limit) if lost[-1] else ids)
    return Segmented(segments, index), np.array(lost, np.int64)


def _truncation_warnings(
    records: Segmented,
    lost: Int[np.ndarray, "segments"],
    names: Sequence[str],
    limit: int,
    setting: str | None,
) -> list[str]:
    if not lost.any():
        return []
    by_cell = lost[records.index]
    kept = records.lengths[records.index].sum()
    cut, share = by_cell.any(axis=1), by_cell.sum() / (by_cell.sum() + kept)
    counts = (by_cell > 0).sum(axis=0)
    worst = [column for column in np.argsort(-counts, kind="stable") if counts[column]]
    where = ", ".join(f"{counts[i]:,} in {names[i]!r}" for i in worst[:_NAMED_COLUMNS])
    if len(worst) > _NAMED_COLUMNS:
        where += ", and more elsewhere"
    return [
        f"{'Heavy truncation' if max(cut.mean(), share) >= _HEAVY else 'Truncation'}: "
        f"{cut.sum():,} of {len(cut):,} records have a text cut to {limit:,} tokens ({where}), "
        f"which leaves out {by_cell.sum():,} tokens, {share:.1%} of all. "
        + (f"Raise {setting} to keep them." if setting else "The backbone can read no more.")
    ]
