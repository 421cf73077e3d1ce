"""Matplotlib figures in the page's style, to embed in it or to save."""

import base64
import contextlib
import functools
import io
import os
import re
import textwrap
import threading
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common_jax.errors import InputError
from common_jax.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

ACCENT = "#1f6391"
HIGHLIGHT = "#c2512f"
INK = "#1b2530"
MUTED = "#5a6673"
PALE = "#9db4c8"
RULE = "#dde2e8"
SERIES = (ACCENT, HIGHLIGHT, "#3d8f68", "#8a5fb0", "#c98a00", "#4aa8d8", "#c0568f", MUTED)
GUIDE_LINE: dict[str, Any] = {"color": MUTED, "lw": 0.8, "ls": ":", "zorder": 1}

# Without a date in it, the same figure gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
FORMATS = tuple(_METADATA)

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": ["sans-serif", "DejaVu Sans"],  # The second has letters that the first lacks.
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "grid.color": RULE,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "savefig.dpi": 200,
    "svg.fonttype": "none",  # The browser has fonts for more scripts than Matplotlib has.
    "svg.hashsalt": "report",
    "text.color": INK,
    "text.parse_math": False,  # A user's "$x$" is not a formula.
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.left": False,
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# Matplotlib is not safe in threads, so one figure is drawn at a time.
_DRAWING = threading.RLock()
_THREAD = threading.local()


@functools.cache
def _styled_settings() -> Any:
    """A class for `rcParams` that answers a drawing thread with the page's style."""
    from matplotlib import RcParams, rcParamsDefault

    # Matplotlib keeps these two for the whole process from their first use.
    defaults = {k: x for k, x in rcParamsDefault.items() if k not in ("backend", "date.epoch")}
    style = defaults | dict(RcParams(_STYLE))

    class Styled(RcParams):
        def __getitem__(self, key: Any) -> Any:
            if getattr(_THREAD, "draws", False) and key in style:
                return style[key]
            return super().__getitem__(key)

    return Styled


@contextlib.contextmanager
def _page_style() -> Iterator[None]:
    """Inside it, this thread reads the page's style, and every other thread the caller's settings.

    Matplotlib takes some settings only from its global `rcParams`. Its own `style.context` writes
    to those, which would restyle another thread's figure and undo what that thread sets meanwhile.
    """
    from matplotlib import rcParams

    with _DRAWING:
        before = type(rcParams), getattr(_THREAD, "draws", False)
        rcParams.__class__, _THREAD.draws = _styled_settings(), True
        try:
            yield
        finally:
            rcParams.__class__, _THREAD.draws = before


@contextlib.contextmanager
def styled_axes(
    width: float = 4.8, height: float = 2.4, margins: Sequence[float] | None = None
) -> Iterator["Axes"]:
    """New axes on a figure of their own, sized in inches. Draw on them inside the `with` block.

    `margins` are inches to the left, below, to the right and above. Without them Matplotlib
    measures the labels, which doubles the time to draw.
    """
    from matplotlib.figure import Figure

    with _page_style():
        figure = Figure(figsize=(width, height), layout=None if margins else "constrained")
        if margins:
            left, below, right, above = margins
            figure.subplots_adjust(
                left / width, below / height, 1 - right / width, 1 - above / height
            )
        yield figure.add_subplot()


def figure_of(axes: "Axes") -> "Figure":
    """The whole figure that `axes` are in."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def figure_bytes(figure: "Figure", kind: str) -> bytes:
    """The content of a file in one of `FORMATS`."""
    content = io.BytesIO()
    with _page_style(), warnings.catch_warnings():
        if kind == "svg":  # Its reader chooses the fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(content, format=kind, metadata=_METADATA[kind])
    return content.getvalue()


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Writes SVG, PDF or PNG, by the ending of `path`."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"Cannot save a figure as {path}. End the name in .svg, .pdf or .png.")
    write_bytes(Path(path), figure_bytes(figure, kind))


def figure_uri(figure: "Figure") -> str:
    """The figure as SVG, in a form for the `src` of an `<img>`."""
    return "data:image/svg+xml;base64," + base64.b64encode(figure_bytes(figure, "svg")).decode()


def image_uri(axes: "Axes") -> str:
    """The `figure_uri` of the figure that `axes` are in."""
    return figure_uri(figure_of(axes))


def in_percent(*each: "Axis") -> None:
    """Writes the shares on these axes as percentages."""
    for axis in each:
        axis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")


def in_ratios(axis: "Axis") -> None:
    """Writes an axis of logarithms as the ratios that they stand for. Set its limits first."""
    from matplotlib.ticker import MaxNLocator

    low, high = np.clip(sorted(axis.get_view_interval()), -200, 200)
    ticks: Any = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(np.exp(low), np.exp(high))
    if high - low > 0.9:
        steps = [1, 1.5, 2, 3, 5, 7] if high - low < 2 else [1, 2, 5] if high - low < 4 else [1]
        ticks = np.outer(10.0 ** np.arange(-90, 91, 1 + (high - low) // 14), steps).ravel()
    shown = [tick for tick in ticks if tick > 0 and low <= np.log(tick) <= high]
    axis.set_ticks(np.log(shown), [f"{tick:g}" for tick in shown])


def printable(text: str) -> str:
    """`text` with a replacement mark for each character that would make an SVG file unreadable."""
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)


def text_inches(text: str, points: float) -> float:
    """A generous guess at the width of a line, which holds whichever font the reader has."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return (0.54 * len(text) + 0.2 * sum(map(str.isupper, text)) + 0.46 * wide) * points / 72


def wrapped(text: str, inches: float, points: float, lines: int) -> str:
    """`text` broken to fit a column. If it needs more `lines`, an ellipsis marks the cut."""
    text = printable(" ".join(text.split())[:2000])
    if text_inches(text, points) <= inches:
        return text
    broken = textwrap.wrap(text, max(1, int(len(text) * inches / text_inches(text, points))))
    return "\n".join(broken[:lines]) + ("\N{HORIZONTAL ELLIPSIS}" if len(broken) > lines else "")


def titled_figure(axes: "Axes", title: str) -> "Figure":
    """The figure of `axes`, with a title at its top left, in a margin of at least 0.35 inches."""
    figure = figure_of(axes)
    width, height = figure.get_size_inches()
    line = wrapped(title, width - 0.2, 10, 1)
    figure.text(0.1 / width, 1 - 0.1 / height, line, size=10, weight="bold", va="top")
    return figure


def history_image(history: Sequence[Mapping[str, Any]], key: str, selected_epoch: int) -> str:
    """The `image_uri` of a curve of `key` by epoch, with a ring around the selected epoch."""
    from matplotlib.ticker import MaxNLocator

    curve = {row["epoch"]: row[key] for row in history if row.get(key) is not None}
    with styled_axes(margins=(0.6, 0.45, 0.1, 0.1)) as axes:
        axes.plot(list(curve), list(curve.values()), "o-", color=ACCENT, markersize=4)
        if selected_epoch in curve:
            point = selected_epoch, curve[selected_epoch]
            axes.plot(*point, "o", color=HIGHLIGHT, fillstyle="none", markersize=11, mew=1.5)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set_xlabel("Epoch")
        axes.margins(y=0.12)
        return image_uri(axes)
