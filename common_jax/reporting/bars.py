"""Where bars lie in a table's cells. In a table, unlike a figure, labels of any length wrap."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Bar:
    """A value, drawn from `start` to `end`. All but `value` are fractions of the cell's width."""

    value: float
    start: float
    end: float
    whisker: tuple[float, float] | None = None


def bars_from_zero(values: ArrayLike, intervals: ArrayLike | None = None) -> list[Bar]:
    """A bar chart of `values`, filling the width, with a whisker for each finite (low, high)."""
    values = np.asarray(values, dtype=np.float64)
    limits = np.full(2 * len(values), np.nan) if intervals is None else np.ravel(intervals)
    zero, *places = _fractions(np.r_[0.0, values, limits])
    ends, whiskers = places[: len(values)], np.reshape(places[len(values) :], (-1, 2)).tolist()
    return [
        Bar(value, zero, end, (low, high) if np.isfinite([low, high]).all() else None)
        for value, end, (low, high) in zip(values.tolist(), ends, whiskers, strict=True)
    ]


def waterfall(origin: float, steps: ArrayLike) -> list[Bar]:
    """Bars that each start where the last one ended, the first at `origin`, filling the width."""
    steps = np.asarray(steps, dtype=np.float64)
    edges = _fractions(np.cumsum(np.r_[origin, steps]))
    return [Bar(*parts) for parts in zip(steps.tolist(), edges[:-1], edges[1:], strict=True)]


def _fractions(positions: np.ndarray) -> list[float]:
    least, most = np.nanmin(positions), np.nanmax(positions)
    return ((positions - least) / (most - least or 1.0)).tolist()
