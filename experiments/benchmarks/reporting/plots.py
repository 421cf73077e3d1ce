"""The suites' plots. Each draws the measured rows on an empty Matplotlib figure."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

from common_jax.reporting.figures import ACCENT, HIGHLIGHT
from experiments.benchmarks.reporting.columns import number
from experiments.markdown import Row

_VARIANT, _PEER, _INK = "#8fb6d1", "#a7afb8", "#222222"
_LINES = (ACCENT, HIGHLIGHT, "#5a6673", "#c79a2a", "#4b8f6b", "#8463a8", _VARIANT)
_NUMBERS = ticker.FuncFormatter(lambda value, _: number(value))
_TITLE = {"loc": "left", "weight": "bold", "size": 10}
_RECORD_AXES = {
    "components": "Components",
    "length": "Tokens a component",
    "imbalance": "Longest over mean length",
}


def throughput(figure: Any, rows: list[Row], title: str) -> None:
    """For each shape of records, a bar a contender, with whiskers over its rounds."""
    shapes = _by(rows, "shape")
    if not shapes:
        return
    figure.set_size_inches(7.2, 0.75 * len(shapes) + 0.27 * len(rows) + 0.2)
    heights = [len(group) for group in shapes.values()]
    panels = figure.subplots(len(shapes), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (shape, group) in zip(panels, shapes.items(), strict=True):
        group = sorted(group, key=lambda row: row["tokens_per_second"]["median"])
        for place, row in enumerate(group):
            rate = row["tokens_per_second"]
            colour = _PEER if row["framework"] == "torch" else _VARIANT
            axes.barh(
                place, rate["median"], 0.7, color=ACCENT if row["contender"] == "ours" else colour
            )
            axes.plot([rate["min"], rate["max"]], [place, place], color=_INK, linewidth=0.8)
            text = number(rate["median"]) + ("  (on a sample)" if row.get("sample") else "")
            axes.annotate(
                text, (rate["max"], place), (4, 0), textcoords="offset points", va="center"
            )
        axes.set_yticks(range(len(group)), [row["label"] for row in group], color=_INK)
        axes.grid(False)
        axes.margins(x=0.12)
        axes.xaxis.set_major_formatter(_NUMBERS)
        saving = f"sharing saves {group[0]['sharing_saving']:.1f}\N{MULTIPLICATION SIGN}"
        axes.set_title(f"{title} on {shape} ({saving})", **_TITLE)
    panels[-1].set_xlabel("Real tokens per second")


def attention(figure: Any, rows: list[Row]) -> None:
    """Time against the length of a row of notes, for each kind of pass."""
    passes = _by([row for row in rows if row["mix"] == "notes"], "passes")
    if not passes:
        return
    colours = dict(zip(_by(rows, "label"), _LINES, strict=False))
    figure.set_size_inches(7.2, 3.1)
    panels = figure.subplots(1, len(passes), squeeze=False, sharey=True)[0]
    for axes, (name, group) in zip(panels, passes.items(), strict=True):
        for label, line in _by(group, "label").items():
            tokens = [row["tokens"] for row in line]
            _line(axes, tokens, [row["milliseconds"] for row in line], colours[label], label)
        _log_axes(axes, list(_by(group, "tokens")), "Tokens in a row of notes")
        axes.set_title(f"Attention, {name}", **_TITLE)
    panels[0].set_ylabel("Milliseconds")
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def memory(figure: Any, rows: list[Row]) -> None:
    """What fills a device while each program runs."""
    if not rows:
        return
    figure.set_size_inches(7.2, 1.9)
    axes, left = figure.subplots(), np.zeros(len(rows))
    for label, key, colour in (
        ("Weights", "weight_bytes", ACCENT),
        ("State and batch", "state_bytes", _PEER),
        ("Temporaries", "temporary_bytes", _VARIANT),
    ):
        sizes = np.array([row[key] for row in rows]) / 2**30
        axes.barh([row["label"] for row in rows], sizes, 0.6, left, color=colour, label=label)
        left += sizes
    axes.axvline(rows[0]["device_bytes"] / 2**30, color=HIGHLIGHT, label="The device's memory")
    axes.invert_yaxis()
    axes.grid(False)
    axes.set_xlabel(f"GiB on each {rows[0]['accelerator']}")
    figure.legend(loc="outside lower center", ncols=4)


def record_scaling(figure: Any, rows: list[Row]) -> None:
    """Measured time above the paper's formulas, for each way in which a record can grow."""
    studies = _by([row for row in rows if row["study"] in _RECORD_AXES], "study")
    if not studies:
        return
    figure.set_size_inches(7.2, 4.6)
    colours = dict(zip(_by(rows, "label"), itertools.cycle(_LINES)))
    panels = figure.subplots(2, len(studies), squeeze=False, sharey="row")
    for (measured, formulas), (study, group) in zip(panels.T, studies.items(), strict=True):
        for label, line in _by(group, "label").items():
            times = [row["milliseconds"] for row in line]
            _line(measured, [row["at"] for row in line], times, colours[label], label)
        points = {at: same[0] for at, same in _by(group, "at").items()}
        for label, style in (("ideal", "-"), ("padded", ":"), ("packed", "--")):
            costs = [row[f"{label}_cost"] for row in points.values()]
            formulas.plot(list(points), costs, style, color=_INK, label=f"Formula: {label}")
        _log_axes(measured, list(points), "")
        _log_axes(formulas, list(points), _RECORD_AXES[study])
    panels[0, 0].set_ylabel("Measured: ms a training step")
    panels[1, 0].set_ylabel("The paper's attention cost")
    lines = [line for axes in panels[:, 0] for line in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=lines, loc="outside lower center", ncols=4)


def device_scaling(figure: Any, rows: list[Row]) -> None:
    """The tokens that each device computes and, on real devices, the speed."""
    studies = _by([row for row in rows if row["study"] in ("weak", "strong")], "study")
    if not studies:
        return
    note = next(iter(studies.values()))[0].get("device_note")
    figure.set_size_inches(7.2, 2.9 if note else 4.8)
    panels = figure.subplots(1 if note else 2, len(studies), squeeze=False)
    for column, (study, group) in zip(panels.T, studies.items(), strict=True):
        places = range(len(group))
        for place, row in enumerate(group):
            tokens = row["device_tokens"]
            below = np.cumsum(tokens) - tokens
            column[0].bar(place, tokens, 0.6, below, color=ACCENT, edgecolor="white")
        real = [row["step_tokens"] for row in group]
        column[0].plot(places, real, "_", color=HIGHLIGHT, ms=26, mew=2, label="Real tokens")
        column[0].set_title(f"{study.capitalize()} scaling", **_TITLE)
        if not note:
            _line(column[1], places, [row["tokens_per_second"] for row in group], ACCENT, "")
        for axes in column:
            axes.set_xticks(places, [row["at"] for row in group])
            axes.yaxis.set_major_formatter(_NUMBERS)
            axes.set_ylim(bottom=0)
        column[-1].set_xlabel("Devices")
    for axes, label in zip(panels[:, 0], ("Computed, by device", "Real tokens/s"), strict=False):
        axes.set_ylabel(label)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper right")
    if note:
        figure.supxlabel(f"On {note}.", size=9, color=_INK)


def model_scaling(figure: Any, rows: list[Row]) -> None:
    """Time against the FLOPs that each model needs for the same records."""
    ours = [row for row in rows if (row["study"], row["contender"]) == ("model", "ours")]
    if not ours:
        return
    figure.set_size_inches(4.8, 3)
    axes, flops = figure.subplots(), [row["step_flops"] / 1e9 for row in ours]
    _line(axes, flops, [row["milliseconds"] for row in ours], ACCENT, "")
    _log_axes(axes, flops, "GFLOP needed in a step")
    axes.set_xticks(
        flops, [f"{number(x)}\n{row['at']}" for x, row in zip(flops, ours, strict=True)]
    )
    axes.set_ylabel("ms a training step")


SCALING = {"records": record_scaling, "devices": device_scaling, "models": model_scaling}


def _line(axes: Any, x: Sequence[float], spreads: list[Row], colour: str, label: str) -> None:
    low, middle, high = ([spread[key] for spread in spreads] for key in ("min", "median", "max"))
    axes.plot(x, middle, "o-", color=colour, markersize=3.5, label=label)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def _log_axes(axes: Any, ticks: Sequence[float], label: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=label)
    axes.set_xticks(ticks, map(number, ticks))
    low, high = axes.get_ylim()
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=tuple(steps)))
    axes.yaxis.set_major_formatter(_NUMBERS)
    axes.minorticks_off()


def _by(rows: list[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups
