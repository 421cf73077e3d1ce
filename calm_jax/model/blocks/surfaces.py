"""The pairs that the default fit finds: for each, a table of heights over its two components."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from calm_jax.model.blocks.block import Amounts, BagAmounts, Block, TypedRecords
from calm_jax.model.blocks.keyed import level_keys
from common_jax.keys import places_among


class Places(NamedTuple):
    """Records along one side of a table. Each is a mean of two of its `size` rows."""

    rows: Int[np.ndarray, "records 2"]
    shares: Float[np.ndarray, "records 2"]
    size: int

    def matrix(self) -> sparse.csr_array:
        """[records, size]."""
        return _matrix(self.rows, self.shares, self.size)

    def crossed(self, other: "Places") -> sparse.csr_array:
        """[records, size * other.size]: each record as a mean of four cells of the table."""
        cells = self.rows[:, :, None] * other.size + other.rows[:, None]
        shares = self.shares[:, :, None] * other.shares[:, None]
        return _matrix(cells.reshape(-1, 4), shares.reshape(-1, 4), self.size * other.size)


class Axis(NamedTuple):
    """One side of a table: a row for each knot or level, and a last for any other value, or none.

    Attributes:
        knots: of a number, or of a text's score. The table is flat beyond them.
        levels: the keys of a category's levels, in rising order.
        direction: for a text, what turns its own term into its score.
    """

    knots: Sequence[float] = ()
    levels: Sequence[int] = ()
    direction: Sequence[float] = ()

    @property
    def size(self) -> int:
        return len(self.knots) + len(self.levels) + 1

    def numbers(self, component: str, records: TypedRecords) -> Float[np.ndarray, "records"]:
        """What the knots are of; NaN for a record that has none."""
        values = records.values[component]
        if not self.direction:
            return values.numbers[values.codes]
        filled = np.array([bool(text) for text in values.texts], bool)[values.codes]
        return np.where(filled, records.own_terms[component] @ self.direction, np.nan)

    def places(self, component: str, records: TypedRecords) -> Places:
        if self.levels:
            values, known = records.values[component], np.array(self.levels, np.uint64)
            at = places_among(known, level_keys(component, values.levels))[values.codes] % self.size
        else:
            at = np.interp(self.numbers(component, records), self.knots, range(len(self.knots)))
            at = np.nan_to_num(at, nan=self.size - 1)
        rows = np.c_[np.floor(at), np.ceil(at)].astype(np.int64)
        return Places(rows, np.c_[1 - at % 1, at % 1], self.size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Surfaces(Block):
    """The weights are the pairs' tables, one after another, row by row.

    A table holds nothing that either component could add alone, over the training records.

    Attributes:
        pairs: each table's components. A pair has a table for each cause that found it.
        axes: the fields of each table's two `Axis`.
    """

    name = "surfaces"

    pairs: Sequence[Sequence[str]]
    axes: Sequence[Sequence[Mapping[str, Any]]]

    @classmethod
    def of_outputs(cls, blocks: Sequence["Surfaces | None"]) -> Self:
        """One block from those of single outputs, in which each table adds to its own alone."""
        pairs, axes, weights, bags = list[Sequence[str]](), [], [], []
        for own, block in zip(np.eye(len(blocks), dtype=np.float32), blocks, strict=True):
            if block is not None:
                pairs += block.pairs
                axes += block._with_directions(own)
                weights.append(block.weights * own)
                bags += [] if block.bags is None else [block.bags * own]
        all_bags = np.concatenate(bags) if bags else None
        return cls(pairs=pairs, axes=axes, weights=np.concatenate(weights), bags=all_bags)

    @property
    def reads_terms(self) -> bool:
        """Whether any side of a table is a text's own term."""
        return any(axis["direction"] for both in self.axes for axis in both)

    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        for pair, axes, own in self.tables():
            yield pair, _cells(pair, axes, records) @ weights[own]

    def bag_amounts(
        self, records: TypedRecords, term: tuple[str, ...], outputs: slice
    ) -> BagAmounts | None:
        if self.bags is None or not (tables := [x for x in self.tables() if x[0] == term]):
            return None
        cells = sparse.hstack([_cells(term, axes, records) for _, axes, _ in tables], format="csr")
        bags = np.concatenate([self.bags[own, :, outputs] for *_, own in tables], dtype=np.float64)
        return lambda rows: (cells[rows] @ bags.reshape(len(bags), -1)).reshape(-1, *bags.shape[1:])

    def scaled(self, slope: float) -> Self:
        """The texts' own terms are scaled with it, and their scores must stay as they were."""
        return dataclasses.replace(
            super().scaled(slope), axes=self._with_directions(np.array([1 / slope]))
        )

    def tables(self) -> Iterator[tuple[tuple[str, ...], list[Axis], slice]]:
        """Each one's pair, its axes, and the places of its weights."""
        axes = [[Axis(**axis) for axis in both] for both in self.axes]
        ends = itertools.accumulate((first.size * second.size for first, second in axes), initial=0)
        places = itertools.starmap(slice, itertools.pairwise(ends))
        return zip(map(tuple, self.pairs), axes, places, strict=True)

    def _with_directions(self, factors: Float[np.ndarray, "outputs"]) -> list[list[dict[str, Any]]]:
        """The axes, with each text's direction multiplied by each of the `factors` in turn."""
        return [
            [{**x, "direction": np.outer(factors, x["direction"]).ravel().tolist()} for x in both]
            for both in self.axes
        ]


def _cells(pair: Sequence[str], axes: Sequence[Axis], records: TypedRecords) -> sparse.csr_array:
    first, second = (axis.places(name, records) for name, axis in zip(pair, axes, strict=True))
    return first.crossed(second)


def _matrix(
    columns: Int[np.ndarray, "records each"], shares: Float[np.ndarray, "records each"], size: int
) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_array((shares.ravel(), columns.ravel(), starts), (len(columns), size))
