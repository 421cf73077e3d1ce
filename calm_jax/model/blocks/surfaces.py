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
        axes: the fields of each component's `Axis`.
    """

    name = "surfaces"

    pairs: Sequence[Sequence[str]]
    axes: Mapping[str, Mapping[str, Any]]

    @property
    def scored_components(self) -> list[str]:
        """Those whose own term it reads."""
        return [name for name, axis in self.axes.items() if axis["direction"]]

    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        places = {name: Axis(**axis).places(name, records) for name, axis in self.axes.items()}
        for (first, second), own in self._tables():
            yield (first, second), places[first].crossed(places[second]) @ weights[own]

    def bag_amounts(
        self, records: TypedRecords, term: tuple[str, ...], outputs: slice
    ) -> BagAmounts | None:
        if self.bags is None or (own := dict(self._tables()).get(term)) is None:
            return None
        first, second = (Axis(**self.axes[name]).places(name, records) for name in term)
        cells, bags = first.crossed(second), self.bags[own, :, outputs].astype(np.float64)
        return lambda rows: (cells[rows] @ bags.reshape(len(bags), -1)).reshape(-1, *bags.shape[1:])

    def scaled(self, slope: float) -> Self:
        """The texts' own terms are scaled with it, and their scores must stay as they were."""
        axes = {
            name: {**axis, "direction": [float(x / slope) for x in axis["direction"]]}
            for name, axis in self.axes.items()
        }
        return dataclasses.replace(super().scaled(slope), axes=axes)

    def _tables(self) -> Iterator[tuple[tuple[str, ...], slice]]:
        sizes = (Axis(**self.axes[a]).size * Axis(**self.axes[b]).size for a, b in self.pairs)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return zip(map(tuple, self.pairs), itertools.starmap(slice, bounds), strict=True)


def _matrix(
    columns: Int[np.ndarray, "records each"], shares: Float[np.ndarray, "records each"], size: int
) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_array((shares.ravel(), columns.ravel(), starts), (len(columns), size))
