"""Texts to segments of token ids, for decoders and for BERT.

A decoder's segment is the text's tokens within those that its tokenizer sets around a text, and
ends with an EOS if the tokenizer appends nothing. BERT's is [CLS], the text's tokens and [SEP],
which RoBERTa spells <s> and </s>.
"""

import dataclasses
import functools
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.tokenizer_files import (
    add_lower_casing,
    backend_of,
    encoders_tokenizer,
    transformers_tokenizer,
)
from common_jax.backbones.packing import Segment
from common_jax.backbones.unknown_tokens import UnknownTokens
from common_jax.backbones.usage import MODEL_SETTINGS, MODULE_SETTINGS, Usage, read_usage
from common_jax.errors import InputError

_TEXTS_AT_ONCE = 4096
_BARE = {
    "add_special_tokens": False,
    "split_special_tokens": True,
    "return_attention_mask": False,
    "verbose": False,
}
_SURROGATE = re.compile("[\ud800-\udfff]")
# Its tokens show a change of merges or of the normaliser, which leaves the vocabulary as it was.
_PROBE = (
    "Pt's BP 128/76,  SpO2 94%;\tCafé-au-lait NAÏVE\n\n   hydrochlorothiazide 12.5 µg ﬁbrosis 20250"
)
_BERT_PROBE = "No Fever; Ménière's disease, BP 120/80 [SEP] 5.0mg 肺炎"
_PRIVATE_CHARACTER = "\U0010fffd"


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """A segment that holds a text, or a stretch of a long one, after its lead.

    `tokens[start:stop]` are the text's own, and `text[slice(*offsets[i])]` is what the i-th of them
    stands for. The tokens of one character's bytes share its offsets. Characters that the tokenizer
    discards, such as the spaces between BERT's words, are in no token's. RoBERTa's offsets leave
    spaces out, so its token of spaces alone has an empty range.
    """

    tokens: Int[np.ndarray, "length"]
    start: int
    stop: int
    offsets: Int[np.ndarray, "stop-start 2"]


class _Located(NamedTuple):
    """A text's tokens, with each one's first character and the one past its last."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class SegmentTokenizer:
    """A decoder's tokenizer, under which a user's text never turns into special tokens."""

    _pieces_are_closed = False  # a decoder's tokens cannot see the EOS after them

    def __init__(self, checkpoint: Checkpoint, positions: int = sys.maxsize) -> None:
        self._positions = positions
        lower_first, _ = self._open(checkpoint)
        tokenizer = self._tokenizer = transformers_tokenizer(checkpoint)
        added = tokenizer.added_tokens_decoder.items()
        special = {index for index, token in added if token.special}.union(
            tokenizer.all_special_ids
        )
        # Given no tokenizer files, transformers builds one that knows only its special tokens.
        if len(tokenizer) <= len(special):
            raise InputError(f"{checkpoint.name} has no tokenizer. Add its tokenizer.json.")
        if lower_first:
            add_lower_casing(backend_of(tokenizer), checkpoint)
        self._start, self._end = _frame(tokenizer, checkpoint)
        self._unknown: int | None = tokenizer.unk_token_id
        self._special = special - {self._unknown}

    @functools.cached_property
    def usage(self) -> Usage:
        """The checkpoint's own prompt and length limit. Every segment keeps to them."""
        return read_usage(self._checkpoint)

    @property
    def max_tokens(self) -> int:
        """No segment is longer, whatever a call allows."""
        return min(self._positions, self.usage.max_tokens or self._positions)

    def fingerprint(self) -> str:
        """A hash of the vocabulary, of the tokens around a segment, and of a fixed text's."""
        return self._fingerprint

    def tokenize(
        self, texts: Sequence[str], max_tokens: int, lead: str = ""
    ) -> tuple[list[Int[np.ndarray, "_"]], Int[np.ndarray, "texts"]]:
        """Each text's segment, and how many tokens it lost: a long text's last, never the EOS.

        `lead` is not added to the texts. It names them in a warning about unknown tokens.
        """
        room = max(min(max_tokens, self.max_tokens) - len(self._start) - len(self._end), 0)
        segments, lost = [], []
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            some = [self.usage.prompt + text for text in texts[first : first + _TEXTS_AT_ONCE]]
            for ids in self._encode(some):
                if not self._special.isdisjoint(ids):
                    ids = [part for token in ids for _, part in self._spell_out(token)]
                lost.append(max(len(ids) - room, 0))
                segments.append(np.array(self._start + ids[:room] + self._end, np.int32))
        own = [segment[len(self._start) : -len(self._end)] for segment in segments]
        self._check_unknown(lead, len(texts), own)
        return segments, np.array(lost, np.int64)

    def join(self, segments: Sequence[Segment]) -> Int[np.ndarray, "_"]:
        """One segment with the texts of these, a line each. It begins as the first one does."""
        end = -len(self._end)
        parts = [segments[0][:end]]
        for segment in segments[1:]:
            parts += [self._line_break, segment[len(self._start) : end]]
        parts.append(self._end)
        return np.concatenate([np.asarray(part, np.int32) for part in parts])

    def shorten(self, segment: Int[np.ndarray, "length"], limit: int) -> Int[np.ndarray, "_"]:
        """The segment within `limit` tokens. It loses its text's last ones, and keeps its end."""
        return np.delete(segment, slice(limit - len(self._end), -len(self._end)))

    def pieces(self, lead: str, texts: Sequence[str], max_tokens: int) -> list[list[Piece]]:
        """Each text in consecutive segments of at most `max_tokens`, which all begin with `lead`.

        The tokens are those of `f"{prompt}{lead} {text}"`, and none is lost. A piece ends between
        words where it can. A text with no token has no piece.
        """
        prefix = self.usage.prompt + (f"{lead} " if lead else "")
        limit, found = min(max_tokens, self.max_tokens), []
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[first : first + _TEXTS_AT_ONCE]
            # A lone surrogate, which JSON can carry, has no UTF-8 form.
            lines = [_SURROGATE.sub("\ufffd", prefix + text) for text in some]
            for text, line, located in zip(some, lines, self._locate(lines), strict=True):
                spelt = self._without_special_tokens(line, located)
                found.append(list(self._cut(prefix, text, spelt, limit)))
        own = [piece.tokens[piece.start : piece.stop] for pieces in found for piece in pieces]
        self._check_unknown(lead, len(texts), own)
        return found

    def _open(self, checkpoint: Checkpoint) -> tuple[bool, dict[str, Any]]:
        """Whether sentence-transformers lower-cases texts first, and the tokenizer's settings."""
        self._checkpoint, self._unknowns = checkpoint, UnknownTokens(checkpoint.name)
        checkpoint.complete(MODULE_SETTINGS, MODEL_SETTINGS)
        lower_first = checkpoint.optional_settings(MODULE_SETTINGS).get("do_lower_case")
        settings = checkpoint.optional_settings("tokenizer_config.json")
        if settings.get("auto_map"):
            checkpoint.refuse(
                "the auto_map of its tokenizer_config.json tokenises with code of its own",
                "Use a checkpoint without that.",
            )
        return bool(lower_first), settings

    def _check_unknown(self, lead: str, texts: int, own: list[Int[np.ndarray, "_"]]) -> None:
        if own and self._unknown is not None:
            tokens = np.concatenate(own)
            self._unknowns.check(lead, texts, int((tokens == self._unknown).sum()), len(tokens))

    def _cut(self, prefix: str, text: str, line: _Located, max_tokens: int) -> Iterator[Piece]:
        lead, shift = prefix.removesuffix(" "), len(prefix)
        ids, offsets = line.ids, np.array(line.offsets, np.int32).reshape(-1, 2)
        reached = np.maximum.accumulate(offsets[:, 1])
        # The space after the lead may be a token of its own, which only the first piece needs.
        in_lead, start = np.searchsorted(reached, [len(lead), shift], side="right").tolist()
        before, end = self._start + ids[:start], self._end if self._pieces_are_closed else []
        offsets = np.maximum(offsets - shift, 0)
        while text and start < len(ids):
            room = max_tokens - len(before) - len(end)
            if room < 1:
                raise InputError(
                    f"The name or question {lead!r} takes {len(before) + len(end):,} tokens, which "
                    f"leaves no room for its text in a segment of {max_tokens:,}. Shorten it, or "
                    "raise max_segment_tokens."
                )
            stop = _piece_stop(text, offsets, start, room)
            yield Piece(
                tokens=np.array(before + ids[start:stop] + end, np.int32),
                start=len(before),
                stop=len(before) + stop - start,
                offsets=offsets[start:stop],
            )
            before, start = self._start + ids[:in_lead], stop

    @functools.cached_property
    def _fingerprint(self) -> str:
        vocabulary = sorted(self._tokenizer.get_vocab().items())
        return hashlib.sha256(json.dumps([vocabulary, *self._probed_ids()]).encode()).hexdigest()

    def _probed_ids(self) -> list[Any]:
        return [self._start, *self._end, self._encode([_PROBE])]

    @functools.cached_property
    def _line_break(self) -> list[int]:
        return self._encode(["\n"])[0]

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), **_BARE)["input_ids"]

    def _spelling(self, token: int) -> str:
        return self._tokenizer.convert_ids_to_tokens(token)

    def _locate(self, texts: list[str]) -> Iterator[_Located]:
        backend_of(self._tokenizer)  # Refuses one that gives no offsets.
        found = self._tokenizer(texts, return_offsets_mapping=True, **_BARE)
        return map(_Located, found["input_ids"], found["offset_mapping"])

    def _without_special_tokens(self, text: str, located: _Located) -> _Located:
        if self._special.isdisjoint(located.ids):
            return located
        spelt = _Located([], [])
        for token, (start, stop) in zip(*located, strict=True):
            at = -1
            if token in self._special:
                at = text.find(self._spelling(token), start, stop)
            for letter, part in self._spell_out(token):
                spelt.ids.append(part)
                spelt.offsets.append((start, stop) if at < 0 else (at + letter, at + letter + 1))
        return spelt

    def _spell_out(self, token: int) -> list[tuple[int, int]]:
        """(letter's place, token) pairs: some vocabularies reach a special token as a word."""
        if token not in self._special:
            return [(0, token)]
        letters = self._encode(list(self._spelling(token)))
        return [(place, part) for place, ids in enumerate(letters) for part in ids]


class BertTokenizer(SegmentTokenizer):
    """An encoder's tokenizer. No call gives a segment longer than its own `max_tokens`."""

    _pieces_are_closed = True

    def __init__(self, checkpoint: Checkpoint, max_tokens: int) -> None:
        lower_first, settings = self._open(checkpoint)
        self._tokenizer = encoders_tokenizer(checkpoint, settings, lower_first)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        if self._tokenizer.num_special_tokens_to_add(False) != 2:
            raise InputError(
                f"The tokenizer of {checkpoint.name} does not set a text between [CLS] and [SEP]. "
                "Use the tokenizer that was published with the checkpoint."
            )
        frame = self._tokenizer.encode("").ids
        self._start, self._end, self._positions = frame[:1], frame[1:], max_tokens
        self._unknown = _unknown_token(self._tokenizer)
        added = self._tokenizer.get_added_tokens_decoder().items()
        special = {index for index, token in added if token.special}
        self._special = special.difference([self._unknown]).union(frame)

    def _probed_ids(self) -> list[Any]:
        return [self._tokenizer.encode(_BERT_PROBE).ids]

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        found = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in found]

    def _spelling(self, token: int) -> str:
        return self._tokenizer.id_to_token(token)

    def _locate(self, texts: list[str]) -> Iterator[_Located]:
        found = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return (_Located(encoding.ids, encoding.offsets) for encoding in found)


def _piece_stop(text: str, offsets: Int[np.ndarray, "tokens 2"], start: int, room: int) -> int:
    """The last cut in the second half of the room: between words, or else between characters."""
    if start + room >= len(offsets):
        return len(offsets)
    latest_first = range(start + room, start + room // 2, -1)
    cuts = [cut for cut in latest_first if offsets[cut - 1, 1] <= offsets[cut, 0]]
    between_words = (
        cut for cut in cuts if text[offsets[cut - 1, 1] : offsets[cut - 1, 1] + 1].isspace()
    )
    return next(between_words, cuts[0] if cuts else start + room)


def _frame(tokenizer: Any, checkpoint: Checkpoint) -> tuple[list[int], list[int]]:
    """The tokens before and after a decoder's text."""
    framed, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
    first = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
    start, end = framed[:first], framed[first + len(bare) :]
    bos = start[:1] if start[:1] == [tokenizer.bos_token_id] else []
    eos = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    if not (end or eos):
        raise InputError(f"The tokenizer of {checkpoint.name} has no EOS token to pool at.")
    if start != bos and checkpoint.forgives("texts lacked its tokenizer's opening tokens"):
        start = bos
    other_end = "texts ended with eos_token, not its tokenizer's end, which only EOS pooling reads"
    if not end or (end != eos and checkpoint.forgives(other_end)):
        end = eos
    return start, end


def _unknown_token(tokenizer: Tokenizer) -> int | None:
    """The id that a character outside the vocabulary gets. A vocabulary of bytes has none."""
    try:
        tokens = tokenizer.model.tokenize(_PRIVATE_CHARACTER)
    except Exception:  # the library raises no narrower type for a model without such a token
        return None
    return tokens[0].id if len(tokens) == 1 else None
