"""A figure that reads like a table: on each row, some text, a bar and its value."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from common_jax.reporting import figures

_POINTS = 8
_MOST_LINES = 3
# In inches.
_LINE, _PADDING, _GAP, _BAR, _BARS_WIDTH, _TEXT_WIDTH = 0.135, 0.09, 0.15, 0.13, 2.6, 4.6
_BELOW, _ABOVE = 0.5, 0.4


@dataclasses.dataclass(frozen=True)
class Row:
    """A bar from `start` to `end`, or a dot at `end` if it has no start.

    Without a `colour`, a bar that goes up is red and one that goes down is blue.
    """

    labels: Sequence[str]
    start: float | None
    end: float
    value: str
    interval: tuple[float, float] | None = None
    colour: str | None = None


def row_figure(
    title: str, axis: str, rows: Sequence[Row], line_at: float = 0.0, in_ratios: bool = False
) -> "figures.Figure":
    """A figure of `rows` downwards, beside a vertical line. Labels wrap to three lines.

    With `in_ratios`, the numbers are logarithms and the axis shows their ratios.
    """
    from matplotlib.ticker import MaxNLocator
    from matplotlib.transforms import blended_transform_factory

    widths = _column_widths(rows)
    cells = [
        [
            figures.wrapped(text, width, _POINTS, _MOST_LINES)
            for text, width in zip(row.labels, widths, strict=True)
        ]
        for row in rows
    ]
    heights = [_PADDING + _LINE * max(1 + text.count("\n") for text in line) for line in cells]
    edges = np.cumsum([0.0, *heights])
    lefts = np.cumsum([0.1, *(width + _GAP for width in widths)])
    right = 2 * _GAP + max((figures.text_inches(row.value, _POINTS) for row in rows), default=0)
    width = max(lefts[-1] + _BARS_WIDTH + right, min(figures.text_inches(title, 10) + 0.2, 9))
    depth = max(edges[-1], _LINE)
    margins = lefts[-1], _BELOW, right, _ABOVE
    with figures.styled_axes(width, depth + _BELOW + _ABOVE, margins) as axes:
        figure = figures.figure_of(axes)
        across = blended_transform_factory(figure.transFigure, axes.transData)
        style: dict[str, Any] = {"size": _POINTS, "va": "center", "transform": across}
        for row, line, middle in zip(rows, cells, (edges[1:] + edges[:-1]) / 2, strict=True):
            for left, text in zip(lefts, line, strict=False):
                axes.text(left / width, middle, text, **style)
            axes.text(1 - 0.1 / width, middle, row.value, ha="right", **style)
            if row.start is None:
                axes.plot(row.end, middle, "o", color=figures.INK, markersize=5, clip_on=False)
            else:
                by_sign = figures.HIGHLIGHT if row.end > row.start else figures.ACCENT
                axes.barh(middle, row.end - row.start, _BAR, row.start, color=row.colour or by_sign)
            if row.interval:
                axes.plot(row.interval, [middle] * 2, "|-", color=figures.INK, lw=0.9, ms=4)
        rules = axes.hlines(edges[:-1], 0.1 / width, 1 - 0.1 / width, transform=across)
        rules.set(color=figures.RULE, linewidth=0.5, clip_on=False, zorder=0)
        axes.axvline(line_at, color=figures.MUTED, lw=0.7)
        ends = [x for row in rows for x in (row.start, row.end, *(row.interval or ()))]
        span = [line_at, *(x for x in ends if x is not None and np.isfinite(x))]
        spare = 0.04 * (np.ptp(span) or 1)
        axes.set(xlim=(min(span) - spare, max(span) + spare), ylim=(depth, 0), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if in_ratios:
            figures.in_ratios(axes.xaxis)
        axes.set_xlabel(figures.printable(axis))
        axes.set_visible(bool(rows))
        return figures.titled_figure(axes, title)


def _column_widths(rows: Sequence[Row]) -> list[float]:
    """Narrow columns get what they need, and wide ones share the rest."""
    needs = [
        max(figures.text_inches(text[:200], _POINTS) for text in column) + 0.01
        for column in zip(*(row.labels for row in rows), strict=True)
    ]
    widths, room = list(needs), _TEXT_WIDTH
    for done, column in enumerate(np.argsort(needs)):
        widths[column] = min(needs[column], room / (len(needs) - done))
        room -= widths[column]
    return widths
