"""Decodes a JSON text a value at a time, so that a long list need not fit in memory."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from common_jax.errors import InputError

_SPACE = re.compile(r"[ \t\r\n]*")
# A number may go on past what has been read: "1" is followed by "e+" before it becomes 1e+5.
_LOOK_AHEAD = len("e+5")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


class JsonStream:
    """A position in the text that `blocks` make up, whose first line is `line` of `path`."""

    def __init__(self, blocks: Iterable[str], path: Path, line: int = 1) -> None:
        self._blocks, self._path = iter(blocks), path
        self._text, self._at = "", 0
        self._line, self._column = line, 1  # Where `_text` starts in the file.

    def peek(self) -> str:
        """Moves past white space, and returns the next character, or "" at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        """Decodes the next value whole."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_on():
                    raise self._invalid(error.msg, error.pos) from None
            except (ValueError, RecursionError) as error:
                line, _ = self._place(self._at)
                raise InputError(
                    f"{self._path}, from line {line}: {error}. Correct the file."
                ) from None
            else:
                if end + _LOOK_AHEAD <= len(self._text) or not self._read_on():
                    self._at = end
                    return value

    def items(self) -> Iterator[Any]:
        """Yields each value of the list that comes next."""
        return (self.value() for _ in self._entries("[", "]"))

    def keys(self) -> Iterator[str]:
        """Yields each key of the object that comes next. The caller must read its value."""
        seen = set()
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a key in double quotes", self._at)
            if (key := self.value()) in seen:
                raise self._invalid(f"An object has the key {key!r} twice", self._at)
            seen.add(key)
            self._take(":")
            yield key

    def finish(self) -> None:
        """Refuses any further text."""
        if self.peek():
            raise self._invalid("Extra data", self._at)

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(f"Expecting {mark!r}", self._at)
        self._at += 1

    def _read_on(self) -> bool:
        """Drops what is decoded and doubles the rest, so that a long value takes linear time."""
        more, missing = [], max(len(self._text) - self._at, 1)
        while missing > 0 and (block := next(self._blocks, None)) is not None:
            more.append(block)
            missing -= len(block)
        if not any(more):
            return False
        self._line, self._column = self._place(self._at)
        self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return True

    def _place(self, index: int) -> tuple[int, int]:
        if breaks := self._text.count("\n", 0, index):
            return self._line + breaks, index - self._text.rindex("\n", 0, index)
        return self._line, self._column + index

    def _invalid(self, problem: str, index: int) -> InputError:
        line, column = self._place(index)
        return InputError(
            f"{self._path}, line {line}, column {column}: not valid JSON ({problem}). A .json "
            "file holds one list, and a .jsonl file an object a line."
        )
