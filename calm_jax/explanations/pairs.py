"""Pair terms: which are strongest, and how one varies with its two texts."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from calm_jax.explanations.explanation import MISSING, Explanation
from calm_jax.explanations.influence import influence_table, ranking, term_sizes
from calm_jax.explanations.scored import ScoredRecords, check_component
from calm_jax.explanations.values import (
    curve_numbers,
    distinct_values,
    evenly_spaced,
    mostly_repeats,
)
from common_jax.errors import InputError
from common_jax.reporting import figures
from common_jax.reporting.page import signed

_MOST_IN_MATRIX = 60
_CANDIDATES = 10  # Free texts are drawn from this many times as many records as are shown.


def pair_ranking(scored: ScoredRecords, of_class: Any, show: int, seed: int) -> Explanation:
    """The pair terms, ranked by their mean absolute contribution."""
    pairs = _required_pairs(scored)
    table = influence_table(scored, list(pairs), of_class, seed).rename_axis("pair")
    table[["first", "second"]] = list(pairs.values())
    return ranking("Strength of each pair", scored, table, of_class, show)


def pair_matrix(scored: ScoredRecords) -> Explanation:
    """Each pair's mean absolute contribution, in a table with a row and a column a component."""
    pairs, names = _required_pairs(scored), scored.texts.columns
    strengths = scored.shares @ term_sizes(scored, list(pairs))
    first, second = (names.get_indexer(list(side)) for side in zip(*pairs.values(), strict=True))
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[first, second] = matrix[second, first] = strengths
    table = pd.DataFrame(matrix, index=pd.Index(names, name="component"), columns=list(names))
    draw = functools.partial(_draw_matrix, unit=scored.unit)
    return Explanation("Strength of every pair", table, draw)


def pair_heatmap(
    scored: ScoredRecords, first: str, second: str, of_class: Any, show: int
) -> Explanation:
    """One pair's term, computed on a grid of its two components' texts."""
    for name in (first, second):
        check_component(name, scored.components)
    places = [at for at, parts in _required_pairs(scored).items() if {*parts} == {first, second}]
    if not places:
        raise InputError(f"The model has no term for {first!r} with {second!r}. See `pairs()`.")
    seen = scored.values[:, places[0]]
    output = scored.moved_output(of_class, places[0])
    (rows, rows_ordered), (columns, columns_ordered) = (
        _levels(scored, name, seen[:, output], show) for name in (first, second)
    )
    grid = pd.DataFrame("", range(len(rows) * len(columns)), scored.texts.columns, dtype=object)
    grid[first], grid[second] = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
    cells = scored.score(grid)[:, places[0], output].reshape(len(rows), len(columns))
    # Sorted along the pattern that explains most, texts that interact alike stand together.
    left, _, right = np.linalg.svd(cells)
    down = np.arange(len(rows)) if rows_ordered else np.argsort(left[:, 0])
    across = np.arange(len(columns)) if columns_ordered else np.argsort(right[0])
    table = pd.DataFrame(
        cells[down][:, across],
        index=pd.Index(rows[down], name=first),
        columns=pd.Index(columns[across], name=second),
    )
    title = scored.term_title(f"{first} & {second}", places[0], output)
    return Explanation(title, table, functools.partial(_draw_heatmap, unit=scored.unit))


def _required_pairs(scored: ScoredRecords) -> dict[int, tuple[str, ...]]:
    scored.require_terms()
    if not scored.pairs:
        raise InputError(
            "The model has no pair terms. To fit some all the same, name them in `pairs`."
        )
    return scored.pairs


def _levels(
    scored: ScoredRecords, component: str, seen: Float[np.ndarray, "records"], show: int
) -> tuple[Shaped[np.ndarray, "levels"], bool]:
    """The texts for one side of a heatmap, and whether they have an order of their own."""
    table, _ = distinct_values(scored, component)
    numbers, _ = curve_numbers(scored, component, table["value"])
    if numbers is not None:
        rows = numbers.dropna().sort_values().index
        each_record = rows.repeat(table["records"][rows].to_numpy())
        rows = (
            rows if len(rows) <= show else evenly_spaced(each_record, 2 * show + 1)[1::2].unique()
        )
        return table["value"][rows].to_numpy(object), True
    if mostly_repeats(table):
        return table["value"][:show].to_numpy(object), False
    strongest = np.argsort(-np.abs(seen), kind="stable")[: _CANDIDATES * show]
    texts = pd.Index(scored.texts[component].iloc[strongest]).unique()
    return evenly_spaced(texts, show).to_numpy(object), False


def _draw_matrix(title: str, table: pd.DataFrame, unit: str) -> "figures.Figure":
    strongest = table.max().dropna().nlargest(_MOST_IN_MATRIX).index
    if len(strongest) < table.notna().any().sum():
        title = f"{title} among the {len(strongest)} components in the strongest"
    names = [name for name in table.index if name in strongest]
    cells = table.loc[names, names].to_numpy()
    side, points = min(max(0.36 * len(names), 2.0), 6.4), 8 if len(names) <= 30 else 6.5
    labels = [f"{figures.wrapped(name, 4, points, 1)} ({n})" for n, name in enumerate(names, 1)]
    left = 0.2 + max(figures.text_inches(label, points) for label in labels)
    with figures.styled_axes(left + side + 1, side + 0.75, (left, 0.35, 1, 0.4)) as axes:
        image = axes.imshow(cells, "Blues", vmin=0, aspect="auto", interpolation="none")
        places = range(len(names))
        axes.set_yticks(places, labels, size=points, color=figures.INK, parse_math=False)
        axes.set_xticks(places, [str(n + 1) for n in places], size=points - 1)
        axes.tick_params(length=0)
        axes.grid(False)
        legend = axes.inset_axes((1 + 0.15 / side, 0, 0.12 / side, min(1, 2.5 / side)))
        bar = figures.figure_of(axes).colorbar(image, legend, label=f"Mean absolute {unit}")
        bar.outline.set_visible(False)  # type: ignore[operator]
        return figures.titled_figure(axes, title)


def _draw_heatmap(title: str, table: pd.DataFrame, unit: str) -> "figures.Figure":
    from matplotlib.colors import LinearSegmentedColormap

    rows, columns = _labels(table.index, 2.6, 3), _labels(table.columns, 0.85, 7)
    left = 0.4 + max(figures.text_inches(line, 7) for text in rows for line in text.split("\n"))
    below = 0.5 + 0.12 * max(1 + text.count("\n") for text in columns)
    width, height = max(0.92 * len(columns), 3.5), max(0.42 * len(rows), 1.5)
    cells, limit = table.to_numpy(), float(table.abs().max().max()) or 1.0
    shades = LinearSegmentedColormap.from_list("", [figures.ACCENT, "white", figures.HIGHLIGHT])
    margins = left, below, 0.15, 0.4
    with figures.styled_axes(left + width + 0.15, below + height + 0.4, margins) as axes:
        axes.pcolormesh(cells, cmap=shades, vmin=-limit, vmax=limit, edgecolors="white", lw=0.5)
        for (down, across), value in np.ndenumerate(cells):
            colour = "white" if abs(value) > 0.65 * limit else figures.INK
            middle = across + 0.5, down + 0.5
            axes.text(*middle, signed(value), ha="center", va="center", size=8, color=colour)
        style: dict[str, Any] = {"size": 7, "color": figures.INK, "parse_math": False}
        axes.set_yticks(np.arange(len(rows)) + 0.5, rows, **style)
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **style)
        axes.set_ylabel(figures.wrapped(str(table.index.name), height + 0.5, 9, 1))
        axes.set_xlabel(figures.wrapped(str(table.columns.name), width, 9, 1))
        axes.tick_params(length=0)
        axes.invert_yaxis()
        axes.grid(False)
        return figures.titled_figure(axes, f"{title} ({unit})")


def _labels(texts: Sequence[str] | pd.Index, inches: float, lines: int) -> list[str]:
    return [figures.wrapped(text or MISSING, inches, 7, lines) for text in texts]
