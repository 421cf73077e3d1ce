"""The backbone's states for a table of records, with each distinct text read once."""

from __future__ import annotations

import dataclasses
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from calm_jax.model.segments import Lines, Segmented
from common_jax.cache_folder import keep_compiled_programs
from common_jax.training.memory import memory_advice

if TYPE_CHECKING:
    from common_jax.backbones.encoder import Encoder

_ROWS_AT_ONCE = 256  # few enough to stay in a core's cache


@dataclasses.dataclass(frozen=True)
class StateTable:
    """The backbone's state for each distinct text. A large table lies in a temporary file."""

    states: Float[np.ndarray, "texts hidden"]
    index: Int[np.ndarray, "records columns"]  # into `states`; -1 where nothing was read

    @classmethod
    def empty(cls, records: int, columns: int, hidden: int = 0) -> "StateTable":
        return cls(np.zeros((0, hidden), np.float32), np.full((records, columns), -1))

    def take(self, records: Int[np.ndarray, "taken"] | slice) -> "StateTable":
        return StateTable(self.states, self.index[records])

    def moments(
        self, weights: Float[np.ndarray, "records"] | None = None
    ) -> tuple[Float[np.ndarray, "columns hidden"], Float[np.ndarray, "hidden"]]:
        """Each column's mean over the records that fill it, and the variance about those means."""
        means = np.zeros((self.index.shape[1], self.states.shape[1]))
        weights = np.ones(len(self.index)) if weights is None else weights
        squares, filled = np.zeros(means.shape[1]), weights @ (self.index >= 0)
        for column in np.flatnonzero(filled):
            rows, places = np.unique(self.index[:, column], return_inverse=True)
            counts = np.bincount(places, weights)
            for some in _runs(np.flatnonzero(rows >= 0)):
                states = self.states[rows[some]].astype(np.float64)
                means[column] += counts[some] @ states / filled[column]
                squares += counts[some] @ states**2
        total = max(filled.sum(), 1)
        means[filled == 0] = filled @ means / total
        return means.astype(np.float32), np.maximum(squares - filled @ means**2, 0) / total

    def project(
        self, column: int, centre: Float[np.ndarray, "hidden"], maps: Float[np.ndarray, "hidden n"]
    ) -> Float[np.ndarray, "records n"]:
        """(state - centre) @ maps for a column, in float64; 0 where nothing was read."""
        rows, places = np.unique(self.index[:, column], return_inverse=True)
        by_text = np.zeros((len(rows), maps.shape[1]))
        for some in _runs(np.flatnonzero(rows >= 0)):
            states = self.states[rows[some]].astype(np.float64)
            states -= centre
            by_text[some] = states @ maps
        return by_text[places]


@memory_advice("Lower token_budget, or score fewer records at once.")
def state_table(
    encoder: Encoder,
    records: Segmented | list[Lines],
    columns: int,
    cache: Path | None = None,
    progress: bool = False,
) -> StateTable:
    """The states of what `Segmenter.prepare` gave. `cache` keeps mean states between fits."""
    keep_compiled_programs()
    if isinstance(records, Segmented):
        index = records.index
        if records.columns is not None:
            index = np.full((len(records), columns), -1)
            np.put_along_axis(index, records.columns, records.index, axis=1)
        return StateTable(encoder.segment_states(records.segments), index)
    tables, read = [], [lines for lines in records if lines.texts]
    for limit, alike in itertools.groupby(read, key=lambda lines: lines.limit):
        texts = [(lines.lead, lines.texts) for lines in alike]
        tables.append(encoder.states(texts, limit, "mean", cache, progress))
    if not tables:
        return StateTable.empty(len(records[0].codes), columns, encoder.width)
    states = tables[0] if len(tables) == 1 else np.concatenate(tables)
    starts = np.cumsum([0, *(len(lines.texts) for lines in records)])[:-1]
    codes = np.stack([lines.codes for lines in records], axis=1)
    index = np.where(codes < 0, -1, codes + starts)
    # A tokenizer may discard all of a text, such as a lone control character.
    return StateTable(states, np.where(np.take(states.any(axis=1), index), index, -1))


def spread_of(variances: Float[np.ndarray, "hidden"]) -> float:
    """One standard deviation for all dimensions; 1 if there is none."""
    return float(np.sqrt(variances.mean())) if variances.any() else 1.0


def _runs(places: Int[np.ndarray, "places"]) -> list[Int[np.ndarray, "_"]]:
    return [places[at : at + _ROWS_AT_ONCE] for at in range(0, len(places), _ROWS_AT_ONCE)]
