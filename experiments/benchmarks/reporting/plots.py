"""The suites' plots. Each draws a section's rows on an empty Matplotlib figure."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

from common_jax.reporting.figures import ACCENT, HIGHLIGHT, INK, SERIES
from experiments.benchmarks.reporting.columns import number
from experiments.benchmarks.settings import MESH_STUDIES
from experiments.markdown import Row

_VARIANT, _PEER, _INK = "#8fb6d1", "#a7afb8", "#222222"
_LINES = (ACCENT, HIGHLIGHT, "#5a6673", "#c79a2a", "#4b8f6b", "#8463a8", _VARIANT)
_NUMBERS = ticker.FuncFormatter(lambda value, _: number(value))
_TITLE = {"loc": "left", "weight": "bold", "size": 10}
_MARKERS = "os^Dv"
_SPREAD = ("min", "median", "max")
_LEAST_RANGE = 6  # of a logarithmic axis, as a ratio. A narrower one would show noise as a trend.

SIZES = {
    "components": "Components in a record",
    "length": "Tokens in a component",
    "row": "Tokens in a row",
    "prefix": "Tokens in the shared prefix",
    "scoring": "Records scored",
    "thcm": "THCM-CAL: propositions",
}
_AXES = SIZES | {"imbalance": "Longest over mean length", "model": "Model"}
_MEASURES: dict[str, Callable[[Row], Any]] = {
    "Seconds a step": lambda row: row["milliseconds"]["median"] / 1000,
    "Peak memory, GiB": lambda row: row["peak_bytes"] / 2**30,
    "Utilisation, %": lambda row: 100 * (row.get("utilisation") or np.nan),
}
_MESH_TITLES = {"weak": "data, weak", "strong": "data, strong", "fsdp": "fsdp", "tensor": "tensor"}


def throughput(figure: Any, rows: list[Row], title: str) -> None:
    """For each shape of records, a bar a contender, with whiskers over its rounds."""
    rows = _measured(rows)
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
        axes.set_yticks(
            range(len(group)), [f"{row['label']}, {row['dtype']}" for row in group], color=_INK
        )
        axes.grid(False)
        axes.margins(x=0.12)
        axes.xaxis.set_major_formatter(_NUMBERS)
        saving = f"sharing saves {group[0]['sharing_saving']:.1f}\N{MULTIPLICATION SIGN}"
        axes.set_title(f"{title} on {shape} ({saving})", **_TITLE)
    panels[-1].set_xlabel("Real tokens per second")


def attention(figure: Any, rows: list[Row]) -> None:
    """Time against the length of a row of notes, for each kind of pass."""
    passes = _by([row for row in _measured(rows) if row["mix"] == "notes"], "passes")
    if not passes:
        return
    colours = dict(zip(_by(rows, "label"), _LINES, strict=False))
    figure.set_size_inches(7.2, 3.1)
    panels = figure.subplots(1, len(passes), squeeze=False, sharey=True)[0]
    for axes, (name, group) in zip(panels, passes.items(), strict=True):
        for label, line in _by(group, "label").items():
            tokens, colour = [row["tokens"] for row in line], colours[label]
            low, middle, high = ([row["milliseconds"][key] for row in line] for key in _SPREAD)
            axes.plot(tokens, middle, "o-", color=colour, markersize=3.5, label=label)
            axes.fill_between(tokens, low, high, color=colour, alpha=0.2, linewidth=0)
        _log_axes(axes, "x", "y")
        ticks = list(_by(group, "tokens"))
        axes.set_xticks(ticks, map(number, ticks))
        axes.set_xlabel("Tokens in a row of notes")
        axes.set_title(f"Attention, {name}", **_TITLE)
    panels[0].set_ylabel("Milliseconds")
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def memory(figure: Any, rows: list[Row]) -> None:
    """What fills a device while each program runs."""
    if not (rows := _measured(rows)):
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


def accuracy(figure: Any, rows: list[Row]) -> None:
    """Test AUC-PR against a fit's FLOPs. A line joins the depths at one size of cohort."""
    rows = [row for row in _measured(rows) if row["flops"]]
    if not rows:
        return
    figure.set_size_inches(7.2, 4.2)
    axes = figure.subplots()
    lines = [line for group in _by(rows, "label").values() for line in _by(group, "share").values()]
    # Twice the depth on half the records costs the same, so neighbours label opposite sides.
    styles = map(itertools.cycle, (_LINES, _MARKERS, [(6, -11), (-14, 6)]))
    for line, (colour, marker, offset) in zip(lines, zip(*styles, strict=False), strict=False):
        x, y = [row["flops"] / 1e12 for row in line], [row["auc_pr"] for row in line]
        label = f"{line[0]['label']}, {line[0]['records']:,} records"
        axes.plot(x, y, marker=marker, color=colour, label=label)
        axes.vlines(x, *zip(*(row["interval"] for row in line), strict=True), colour, alpha=0.25)
        for row, place in zip(line, zip(x, y, strict=True), strict=True):
            axes.annotate(row["layers"], place, offset, textcoords="offset points", color=colour)
    _log_axes(axes, "x")
    axes.set(xlabel="TFLOP in a fit. Each point is labelled with its layers.")
    axes.set(ylabel="Test AUC-PR, with its 95% interval")
    figure.legend(loc="outside lower center", ncols=2)


def _grid(figure: Any, rows: list[Row], studies: Sequence[str]) -> None:
    """A column for each study, and a row for each of time, memory and utilisation.

    A point that did not run is a cross on the panel's top edge.
    """
    if not (found := _by([row for row in rows if row["study"] in studies], "study")):
        return
    figure.set_size_inches(1.2 + 2.7 * len(found), 6.6)
    styles = {label: place for place, label in enumerate(_by(rows, "label"))}  # as in every grid
    panels = figure.subplots(len(_MEASURES), len(found), squeeze=False)
    for column, (study, group) in zip(panels.T, found.items(), strict=True):
        for axes, measure in zip(column, _MEASURES.values(), strict=True):
            _panel(axes, group, measure, styles, logarithmic=axes is not column[-1])
        column[-1].set_xlabel(_AXES[study])
    for axes, name in zip(panels[:, 0], _MEASURES, strict=True):
        axes.set_ylabel(name)
    lines = {line.get_label(): line for axes in panels[0] for line in axes.get_lines()}
    named = [line for label, line in lines.items() if not label.startswith("_")]
    figure.legend(handles=named, loc="outside lower center", ncols=min(len(found) + 1, 3))


def _panel(
    axes: Any, rows: list[Row], measure: Callable, styles: dict[str, int], logarithmic: bool
) -> None:
    ticks = list(_by(rows, "at"))
    spaced = all(isinstance(at, int) and at > 0 for at in ticks)
    places = dict(zip(ticks, ticks if spaced else range(len(ticks)), strict=True))
    for label, line in _by(rows, "label").items():
        style = styles[label]
        colour, marker = SERIES[style % len(SERIES)], _MARKERS[style % len(_MARKERS)]
        ran = [row for row in line if row["status"] == "ok"]
        # Hollow markers of several shapes stay visible where lines meet.
        x, y = [places[row["at"]] for row in ran], [measure(row) for row in ran]
        axes.plot(x, y, marker=marker, color=colour, markerfacecolor="none", label=label)
        if failed := [places[row["at"]] for row in line if row["status"] != "ok"]:
            edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(failed, [1] * len(failed), "x", color=colour, label="Did not run", **edge)
    if not any(np.isfinite(measure(row)) for row in rows if row["status"] == "ok"):
        axes.set_yticks([])
        axes.text(0.5, 0.5, "Not measured", color=INK, ha="center", transform=axes.transAxes)
        axes.plot(list(places.values()), np.zeros(len(places)), visible=False)
    elif logarithmic:
        low, high = axes.dataLim.intervaly
        margin = max(_LEAST_RANGE * low / high, 1.4) ** 0.5
        axes.set_ylim(low / margin, high * margin)
        _log_axes(axes, "y")
    else:
        axes.set_ylim(0, 105)
    if spaced:
        axes.set_xscale("log")
    _ticks(axes, list(places.values()), ticks)


def _ticks(axes: Any, places: Sequence[Any], values: Sequence[Any]) -> None:
    labels = [f"{value:,}" if isinstance(value, int) else value for value in values]
    crowded = sum(map(len, labels)) > 22
    axes.set_xticks(places, labels, **({"rotation": 35, "ha": "right"} if crowded else {}))
    axes.minorticks_off()
    axes.margins(x=0.08)


def formulas(figure: Any, rows: list[Row]) -> None:
    """The paper's three attention costs, for each way in which a record can grow."""
    studies = _by([r for r in rows if r["study"] in ("components", "length", "imbalance")], "study")
    if not studies:
        return
    figure.set_size_inches(1.2 + 2.7 * len(studies), 3)
    panels = figure.subplots(1, len(studies), squeeze=False)[0]
    for axes, (study, group) in zip(panels, studies.items(), strict=True):
        points = {at: same[0] for at, same in _by(group, "at").items()}
        for name, style in (("ideal", "o-"), ("padded", "s:"), ("packed", "^--")):
            costs = [row[f"{name}_cost"] for row in points.values()]
            axes.plot(list(points), costs, style, color=INK, markerfacecolor="none", label=name)
        axes.set(xscale="log", yscale="log", xlabel=_AXES[study])
        axes.yaxis.set_major_formatter(_NUMBERS)
        _ticks(axes, list(points), list(points))
    panels[0].set_ylabel("The paper's attention cost")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def devices(figure: Any, rows: list[Row]) -> None:
    """For each mesh axis: the tokens that each device computes, its traffic, and real speed."""
    studies = _by([row for row in rows if row["study"] in MESH_STUDIES], "study")
    if not studies:
        return
    note = next(iter(studies.values()))[0].get("device_note")
    names = ["Tokens computed, by device", "Traffic a microbatch, MiB", "Real tokens/s"]
    names = names[: 2 if note else 3]
    figure.set_size_inches(1.8 + 2.1 * len(studies), 0.8 + 2.1 * len(names))
    panels = figure.subplots(len(names), len(studies), squeeze=False)
    for column, (study, group) in zip(panels.T, studies.items(), strict=True):
        for place, row in enumerate(group):
            if row["status"] != "ok":
                for axes in column:
                    axes.plot(place, 0, "x", color=HIGHLIGHT, clip_on=False)
                continue
            tokens = row["device_tokens"]
            column[0].bar(place, tokens, 0.6, np.cumsum(tokens) - tokens, color=ACCENT, ec="white")
            moved = sum(kind["bytes"] for kind in row.get("collectives", {}).values())
            heights = moved / 2**20, row["tokens_per_second"]["median"]
            for axes, height in zip(column[1:], heights, strict=False):
                axes.bar(place, height, 0.6, color=ACCENT)
        for axes in column:
            axes.set_xticks(range(len(group)), [row["at"] for row in group])
            axes.set_xlim(-0.6, len(group) - 0.4)
            axes.yaxis.set_major_formatter(_NUMBERS)
        column[0].set_title(_MESH_TITLES[study], **_TITLE)
        column[-1].set_xlabel("Devices")
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(name)
    if note:
        figure.supxlabel(f"On {note}.", size=9, color=INK, wrap=True)


def _log_axes(axes: Any, *names: str) -> None:
    """Logarithmic scales for "x", "y" or both, with plain numbers at round values."""
    for name in names:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        steps = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
        spaced = ticker.LogLocator(subs=tuple(steps)) if high > 2.5 * low else ticker.AutoLocator()
        axis.set_major_locator(spaced)
        axis.set_major_formatter(_NUMBERS)
    axes.minorticks_off()


def _by(rows: list[Row], key: str) -> dict[Any, list[Row]]:
    """The rows with each value of a key, in order of appearance."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _measured(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["status"] == "ok"]


SCALING: dict[str, Callable[[Any, list[Row]], None]] = {
    "records": functools.partial(_grid, studies=("components", "length", "imbalance")),
    "rows": functools.partial(_grid, studies=("row", "prefix", "scoring")),
    "models": functools.partial(_grid, studies=("model", "thcm")),
    "formulas": formulas,
    "devices": devices,
}
