"""How a quantity's or a survival model's predictions fit: residuals, and Kaplan-Meier curves."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax.evaluation.risk_sets import RiskSets, stepwise
from calm_jax.explanations.explanation import Explanation, Explanations
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.outcomes import Survival
from common_jax.reporting import figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RISK_GROUPS, _BINS, _FEWEST_IN_BIN, _MOST_POINTS = 4, 10, 20, 1500
_GUIDE: dict[str, Any] = {"color": figures.MUTED, "lw": 0.8, "ls": ":"}


def continuous_curves(scored: ScoredRecords) -> Explanations:
    """ "kaplan_meier" and "calibration"; or "predictions", "residuals" and "errors"."""
    counted = scored.counts > 0
    assert scored.labels is not None
    labels, predicted = scored.labels[counted], scored.probabilities()[counted]
    if isinstance(scored.outcome, Survival):
        return _survival(scored.outcome, labels, predicted, scored.counts[counted])
    table = pd.DataFrame({"prediction": predicted[:, 0], "observed": labels})
    table["residual"] = labels - predicted[:, 0]
    return Explanations(
        predictions=_explained("Observed and predicted", table, _draw_predictions),
        residuals=_explained("Residuals", table, _draw_residuals),
        errors=_explained("Errors", table, _draw_errors),
    )


def _survival(
    outcome: Survival,
    labels: Float[np.ndarray, "records 2"],
    predicted: Float[np.ndarray, "records 1+times"],
    weights: Float[np.ndarray, "records"],
) -> Explanations:
    sets, curves = RiskSets(labels), []
    points: list[tuple[float, float, float]] = []
    groups = _groups(predicted[:, 0], _RISK_GROUPS)
    for group in np.unique(groups):
        own = weights * (groups == group)
        at_risk = sets.at_risk(own[:, None])[:, 0]
        steps = {
            "time": sets.times,
            "survival": sets.survival(own[:, None])[:, 0],
            "at_risk": at_risk,
        }
        curves.append(pd.DataFrame({"risk_group": group + 1, **steps})[at_risk > 0])
    bins = _groups(predicted[:, 0], _BINS)
    for group in np.unique(bins):
        own = weights * (bins == group)
        observed = 1 - stepwise(
            sets.times, sets.survival(own[:, None])[:, 0], np.array(outcome.times), 1
        )
        risks = own @ predicted[:, 1:] / own.sum()
        points += zip(outcome.times, risks, observed, strict=True)
    calibration = pd.DataFrame(points, columns=["time", "mean_risk", "observed_rate"])
    return Explanations(
        kaplan_meier=_explained(
            "Kaplan-Meier, by risk group", pd.concat(curves, ignore_index=True), _draw_groups
        ),
        calibration=_explained("Calibration", calibration, _draw_calibration),
    )


def _groups(risks: Float[np.ndarray, "records"], most: int) -> Int[np.ndarray, "records"]:
    count = int(np.clip(len(risks) // _FEWEST_IN_BIN, 1, most))
    cuts = np.quantile(risks, np.arange(1, count) / count)
    return np.unique(np.searchsorted(cuts, risks), return_inverse=True)[1]


def _explained(title: str, table: pd.DataFrame, draw: Callable) -> Explanation:
    return Explanation(title, table, functools.partial(_figure, draw=draw))


def _figure(title: str, table: pd.DataFrame, draw: Callable) -> "Figure":
    with figures.styled_axes(3.6, 3.1, (0.7, 0.5, 0.15, 0.38)) as axes:
        draw(axes, table)
        figures.add_title(axes, title)
        return figures.figure_of(axes)


def _scatter(axes: "Axes", table: pd.DataFrame, column: str) -> None:
    shown = table.sample(min(len(table), _MOST_POINTS), random_state=0)
    axes.scatter(shown["prediction"], shown[column], 5, figures.PALE, linewidths=0)
    means = table.groupby(_groups(table["prediction"].to_numpy(), _BINS)).mean()
    axes.plot(means["prediction"], means[column], "o-", color=figures.ACCENT, markersize=3)
    axes.set(xlabel="Prediction", ylabel=column.capitalize())


def _draw_predictions(axes: "Axes", table: pd.DataFrame) -> None:
    _scatter(axes, table, "observed")
    ends = table["prediction"].agg(["min", "max"])
    axes.plot(ends, ends, **_GUIDE)


def _draw_residuals(axes: "Axes", table: pd.DataFrame) -> None:
    _scatter(axes, table, "residual")
    axes.axhline(0, **_GUIDE)


def _draw_errors(axes: "Axes", table: pd.DataFrame) -> None:
    axes.hist(table["residual"], 30, color=figures.ACCENT)
    axes.set(xlabel="Observed less predicted", ylabel="Records")


def _draw_groups(axes: "Axes", table: pd.DataFrame) -> None:
    names = {table["risk_group"].max(): "Highest risk", 1: "Lowest risk"}
    for (group, own), colour in zip(table.groupby("risk_group"), figures.SERIES, strict=False):
        points = np.r_[0, own["time"]], np.r_[1, own["survival"]]
        axes.step(*points, where="post", color=colour, label=names.get(group, f"Group {group}"))
    axes.set(xlabel="Time", ylabel="Share with no event", ylim=(0, 1.02))
    axes.legend(fontsize=7, loc="lower left")


def _draw_calibration(axes: "Axes", table: pd.DataFrame) -> None:
    for (time, own), colour in zip(table.groupby("time"), figures.SERIES, strict=False):
        axes.plot(
            own["mean_risk"], own["observed_rate"], "o-", color=colour, ms=3, label=f"By {time:g}"
        )
    top = table[["mean_risk", "observed_rate"]].to_numpy().max()
    axes.plot([0, top], [0, top], **_GUIDE)
    axes.set(xlabel="Mean predicted risk", ylabel="Observed, by Kaplan-Meier")
    axes.legend(fontsize=7)
