"""Remembers what an explanation will ask of the texts that are scored, so none is read twice."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Line = tuple[str, str]  # a lead, such as "Age:", and the text that is read after it
Offsets = Int[np.ndarray, "tokens 2"]

_MOST_BYTES = 2**28


class Head(NamedTuple):
    """A token's score is `(state - centre) @ direction`."""

    direction: Float[np.ndarray, "hidden outputs"]
    centre: Float[np.ndarray, "hidden"]

    def scores(self, states: Float[np.ndarray, "tokens hidden"]) -> Float[np.ndarray, "tokens _"]:
        return (states.astype(np.float64) - self.centre) @ self.direction


class Note(NamedTuple):
    mean: Float[np.ndarray, "hidden"]
    offsets: Offsets
    scores: Float[np.ndarray, "tokens outputs"]


class TokenNotes:
    """Texts' mean states, and their tokens' scores under each lead's head, until it is full."""

    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.heads, self.by_line = heads, dict[Line, Note]()
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES

    def add(self, line: Line, offsets: Offsets, states: Float[np.ndarray, "tokens hidden"]) -> None:
        if line[0] in self.heads:
            mean = states.mean(axis=0, dtype=np.float64).astype(np.float32)
            note = self.by_line[line] = Note(mean, offsets, self.heads[line[0]].scores(states))
            self._bytes += sum(array.nbytes for array in note)
