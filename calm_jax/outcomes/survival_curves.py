"""The figures of a survival study. Each row of their tables pools several patients."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax.explanations.explanation import Explanation
from calm_jax.labels import Weights
from calm_jax.outcomes.baseline import follow_up_horizon
from calm_jax.outcomes.intervals import LEVEL, Z
from calm_jax.outcomes.protocol import Labels
from calm_jax.outcomes.reporting import curve, risk_bins
from calm_jax.outcomes.risk_sets import RiskSets, ratio_or_zero
from calm_jax.outcomes.survival import Survival
from common_jax.data.columns.time_units import unit_ratio
from common_jax.privacy import FEWEST_IN_A_SUMMARY, pooling_cuts, running_means, shared_values
from common_jax.reporting import figures

Risks = Float[np.ndarray, "records"]
Times = Float[np.ndarray, "times"]

_RISK_GROUPS = 4
# A curve of fewer patients would have one point at most.
_RISK_GROUP_SIZE = 3 * FEWEST_IN_A_SUMMARY
_CALIBRATION_BIN_SIZE = 50
_GROUP_NAMES = {1: ["All"], 2: ["Lower", "Higher"], 3: ["Low", "Middle", "High"]}
_GROUP_COLOURS = (figures.ACCENT, "#3d8f68", "#c98a00", figures.HIGHLIGHT)
_YEARS_FOR_AN_AXIS, _MOST_STEPS = 2, 200
_WIDTH, _HEIGHT, _LINE = 4.4, 3.1, 0.16  # inches


@dataclasses.dataclass(frozen=True)
class Followed:
    """Records with their events and times, all of which have a weight."""

    labels: Labels
    weights: Weights
    patients: Int[np.ndarray, "records"]

    def take(self, rows: np.ndarray) -> "Followed":
        patients = pd.factorize(self.patients[rows])[0]
        return Followed(self.labels[rows], self.weights[rows], patients)

    def observed(self, times: Times, cause: int | None) -> Float[np.ndarray, "3 times"]:
        """The cumulative incidence and its interval, which is even about log(-log(1 - it))."""
        sets = RiskSets(self.labels)
        free = 1 - sets.incidence_at(self.weights[:, None], times, cause)[:, 0]
        errors = sets.incidence_errors(self.weights, self.patients, times, cause)
        spread = ratio_or_zero(errors, -free * np.log(free.clip(1e-300)))
        powers = np.exp(np.outer([0, -1, 1], Z * spread).clip(-50, 50))
        found = 1 - free**powers
        # With no event, or nothing else, that would be a point. The exact binomial bound is not.
        events, ends = self.labels.T
        for at in np.flatnonzero((free == 0) | (free == 1)):
            known = len(np.unique(self.patients[(ends >= times[at]) | (events > 0)]))
            bound = ((1 - LEVEL) / 2) ** (1 / known)
            found[1:, at] = (0, 1 - bound) if free[at] else (bound, 1)
        return found


class _Groups(NamedTuple):
    """What the figure of risk groups shows, with its times in the unit of its `axis`."""

    points: pd.DataFrame
    in_steps: bool
    axis: str
    ticks: Times
    at_risk: list[list[str]]


def risk_group_curves(
    title: str, outcome: Survival, records: Followed, risks: Risks, cause: int | None, shared: bool
) -> Explanation:
    """By predicted risk, a `cause`'s cumulative incidence, or without one Kaplan-Meier's survival.

    `at_risk` counts those who enter a row's interval. Unless it is to be `shared`, the figure has
    the usual step for each event, and not the table's pooled points.
    """
    bins = risk_bins(risks, records.patients, _RISK_GROUPS, _RISK_GROUP_SIZE)
    groups = [records.take(bins == group) for group in np.unique(bins)]
    table = _life_tables(groups, cause, _pooling_times)
    drawn = table if shared else _life_tables(groups, cause, _event_times)
    scale, axis = _time_axis(outcome, longest := drawn["time"].max())
    ticks = _round_times(scale * longest) if len(drawn) else np.zeros(0)
    at_risk = [_numbers_at_risk(each, ticks / scale, shared) for each in groups]
    drawn = drawn.assign(time=scale * drawn["time"])
    return Explanation(
        title,
        table,
        functools.partial(_draw_groups, _Groups(drawn, not shared, axis, ticks, at_risk)),
    )


def calibration_curve(
    title: str,
    outcome: Survival,
    records: Followed,
    risks: Float[np.ndarray, "records times"],
    cause: int,
) -> Explanation:
    """At each time, the observed incidence in bins of predicted risk that were followed so long."""
    rows = []
    for time, own in zip(outcome.times, risks.T, strict=True):
        bins = risk_bins(own, records.patients, usual_size=_CALIBRATION_BIN_SIZE)
        for inside in (bins == each for each in np.unique(bins)):
            mean = np.average(own[inside], weights=records.weights[inside])
            observed = records.take(inside).observed(np.array([time]), cause)[:, 0]
            rows.append([time, mean, *observed, inside.sum()])
    columns = ["time", "mean_risk", "observed_rate", "low", "high", "records"]
    table = pd.DataFrame(rows, columns=columns).dropna(ignore_index=True)
    return _wide(title, table, functools.partial(_draw_calibration, outcome=outcome))


def decision_curve(
    title: str, time: float, records: Followed, models: Mapping[str, Risks], cause: int
) -> Explanation:
    """Net benefit by `time`, with the incidence among those flagged in place of a count of them."""
    sets, shares = RiskSets(records.labels), records.weights / records.weights.sum()
    falling, tables = np.arange(99, 0, -1) / 100, []
    rate = sets.incidence_at(shares[:, None], np.array([time]), cause).item()
    for name, risks in models.items():
        # Risks are negated, since one that equals a threshold is flagged with those above it.
        kept = pooling_cuts(-risks, records.patients, -falling, FEWEST_IN_A_SUMMARY)
        thresholds = falling[kept][::-1]
        flagged = shares[:, None] * (risks[:, None] >= thresholds)
        among = sets.incidence_at(flagged, np.array([time]), cause)[0]
        share, odds = flagged.sum(axis=0), thresholds / (1 - thresholds)
        benefit = np.where(share > 0, share * (among - (1 - among) * odds), 0)
        table = {"line": name, "time": time, "threshold": thresholds, "net_benefit": benefit}
        tables.append(pd.DataFrame(table | {"treat_all": rate - (1 - rate) * odds}))
    table = pd.concat(tables).dropna(ignore_index=True)
    return _wide(title, table, functools.partial(_draw_decisions, rate=rate))


def slope_curve(title: str, outcome: Survival, table: pd.DataFrame) -> Explanation:
    """The figure of `proportional_hazards.slopes_by_period`."""
    scale, axis = _time_axis(outcome, table["time"].max())
    return _wide(title, table, functools.partial(_draw_slopes, scale=scale, axis=axis))


def _wide(title: str, table: pd.DataFrame, draw: functools.partial) -> Explanation:
    return curve(title, table, draw, _WIDTH, _HEIGHT)


def _life_tables(
    groups: list[Followed], cause: int | None, times_of: Callable[[Followed], Times]
) -> pd.DataFrame:
    tables = []
    for number, records in enumerate(groups, 1):
        found, low, high = records.observed(times := times_of(records), cause)
        values = {"incidence": found, "low": low, "high": high}
        if cause is None:
            values = {"survival": 1 - found, "low": 1 - high, "high": 1 - low}
        entering = (records.labels[:, 1] > np.r_[-1, times][:-1, None]) @ records.weights
        tables.append(
            pd.DataFrame({"risk_group": number, "time": times, **values, "at_risk": entering})
        )
    return pd.concat(tables, ignore_index=True)


def _pooling_times(records: Followed) -> Times:
    """Times that are no patient's own, with several patients' ends between each and the next."""
    ends, patients = records.labels[:, 1], records.patients
    times = np.union1d(
        shared_values(ends, patients, FEWEST_IN_A_SUMMARY),
        running_means(ends, patients, FEWEST_IN_A_SUMMARY),
    )
    # Of the times between two records' ends, the first says all that the others would.
    ended, first = np.unique(np.searchsorted(np.sort(ends), times, "right"), return_index=True)
    times = times[first[ended > 0]]
    return times[pooling_cuts(ends, patients, times, FEWEST_IN_A_SUMMARY)]


def _event_times(records: Followed) -> Times:
    """As many as a figure can show, until only a few patients are left."""
    events, ends = records.labels.T
    last = min(follow_up_horizon(ends, records.patients), ends.max())
    times = np.unique(ends[(events > 0) & (ends < last)])
    return np.r_[times[:: 1 + len(times) // _MOST_STEPS], last]


def _numbers_at_risk(records: Followed, times: Times, shared: bool) -> list[str]:
    """The records followed to each time. If `shared`, no two counts tell of a few patients."""
    ends, kept = records.labels[:, 1], np.ones(len(times), bool)
    if shared:
        kept = pooling_cuts(ends, records.patients, np.nextafter(times, -1), FEWEST_IN_A_SUMMARY)
    counts = (ends >= times[:, None]).sum(axis=1)
    return [f"{x:,}" if known else "\N{EN DASH}" for x, known in zip(counts, kept, strict=True)]


def _time_axis(outcome: Survival, longest: float) -> tuple[float, str]:
    """What turns times into those of an axis, and its name. Many days are shown as years."""
    if not (unit := outcome.time_unit):
        return 1.0, "Time"
    if unit != "months" and longest * unit_ratio(unit, "years") >= _YEARS_FOR_AN_AXIS:
        return unit_ratio(unit, "years"), "Years"
    return 1.0, unit.capitalize()


def _round_times(longest: float) -> Times:
    """From 0, at most eight, which are 1, 2 or 5 times a power of ten apart."""
    size = 10 ** np.floor(np.log10((longest or 1) / 8))
    step = next(size * x for x in (1, 2, 5, 10, 20) if longest < 8 * size * x)
    return np.round(step * np.arange(longest // step + 1), 12)


def _draw_groups(groups: _Groups, title: str, _: pd.DataFrame) -> "figures.Figure":
    table, in_steps, axis, ticks, at_risk = groups
    column = "survival" if "survival" in table else "incidence"
    names = _GROUP_NAMES.get(len(at_risk), ["Lowest", "Low", "High", "Highest"])
    colours = (*_GROUP_COLOURS[: len(names) - 1], _GROUP_COLOURS[-1 if names[1:] else 0])
    below = 0.7 + _LINE * len(names)
    with figures.styled_axes(_WIDTH, _HEIGHT + below - 0.5, (0.95, below, 0.2, 0.38)) as axes:
        write = functools.partial(axes.annotate, textcoords="offset points", size=8, va="top")
        write("At risk", (0, 0), (-62, -34), "axes fraction", color=figures.MUTED)
        for at, (name, colour) in enumerate(zip(names, colours, strict=True)):
            own, start = table[table["risk_group"] == at + 1], float(column == "survival")
            x = np.r_[0, own["time"]]
            y, low, high = (np.r_[start, own[each]] for each in (column, "low", "high"))
            axes.fill_between(
                x, low, high, color=colour, alpha=0.13, lw=0, step="post" if in_steps else None
            )
            axes.plot(x, y, color=colour, lw=1.3, drawstyle="steps-post" if in_steps else "default")
            down = -34 - 72 * _LINE * (len(names) - at if column == "incidence" else at + 1)
            write(name, (0, 0), (-62, down), "axes fraction", color=colour, weight="bold")
            for tick, count in zip(ticks, at_risk[at], strict=True):
                write(count, (tick, 0), (0, down), ("data", "axes fraction"), ha="center")
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
        axes.set(xlabel=axis, xlim=(0, None), ylim=(0, 1.02 if column == "survival" else None))
        axes.set_ylabel("Free of any event" if column == "survival" else "Cumulative incidence")
        figures.in_percent(axes.yaxis)
        return figures.titled_figure(axes, title)


def _draw_calibration(axes: "figures.Axes", table: pd.DataFrame, outcome: Survival) -> None:
    for (time, own), colour in zip(table.groupby("time"), itertools.cycle(figures.SERIES)):
        x, label = own["mean_risk"], f"By {outcome.written(time)}"  # type: ignore[arg-type]
        axes.vlines(x, own["low"], own["high"], color=colour, lw=0.8, alpha=0.7)
        axes.plot(x, own["observed_rate"], "o", color=colour, ms=4, label=label, clip_on=False)
    top = min(1, 1.05 * table[["mean_risk", "high"]].to_numpy().max()) or 1
    axes.plot([0, top], [0, top], **figures.GUIDE_LINE)
    axes.set(xlabel="Predicted risk", ylabel="Observed risk", xlim=(0, top), ylim=(0, top))
    figures.in_percent(axes.xaxis, axes.yaxis)
    axes.legend(fontsize=8, loc="upper left", handletextpad=0.2)


def _draw_decisions(axes: "figures.Axes", table: pd.DataFrame, rate: float) -> None:
    lines = table.groupby("line", sort=False)
    for at, ((name, own), colour) in enumerate(zip(lines, figures.SERIES, strict=False)):
        points, width = (own["threshold"], own["net_benefit"]), 1.1 if at else 1.5
        axes.plot(*points, label=name, color=colour, lw=width, zorder=20 - at)
    everyone = table.sort_values("threshold")
    axes.plot(everyone["threshold"], everyone["treat_all"], label="Treat all", **figures.GUIDE_LINE)
    axes.axhline(0, color=figures.MUTED, lw=0.8, zorder=1, label="Treat none")
    top = max(rate, 0.01)
    axes.set(xlabel="Risk at which to treat", ylabel="Net benefit")
    axes.set(xlim=(0, np.clip(5 * top, 0.2, 1)), ylim=(-0.15 * top, 1.1 * top))
    figures.in_percent(axes.xaxis)
    axes.legend(fontsize=8, loc="upper right")


def _draw_slopes(axes: "figures.Axes", table: pd.DataFrame, scale: float, axis: str) -> None:
    x = scale * table["time"]
    axes.axhline(table["overall"].iloc[0], **figures.GUIDE_LINE, label="Over all the follow-up")
    axes.axhline(0, color=figures.MUTED, lw=0.8, zorder=1)
    axes.vlines(x, table["low"], table["high"], color=figures.ACCENT, lw=0.8)
    axes.plot(x, table["slope"], "o-", color=figures.ACCENT, ms=4, lw=1)
    axes.set(xlabel=axis, ylabel="Strength of the model's effects", xlim=(0, 1.1 * x.max() or 1))
    axes.legend(fontsize=8, loc="lower left")
