"""How a time to an event is reported: its Kaplan-Meier curves, its rival and its wording."""

from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanation
from calm_jax.labels import Weights
from calm_jax.outcomes.protocol import ByClass, Labels, Logits
from calm_jax.outcomes.reporting import SHARED_METRICS, Models, Reporting, Rows, curve, risk_bins
from calm_jax.outcomes.risk_sets import RiskSets
from calm_jax.outcomes.survival import Survival
from common_jax.privacy import (
    FEWEST_IN_A_SUMMARY,
    Groups,
    pooling_cuts,
    running_means,
    shared_values,
)
from common_jax.reporting import figures
from common_jax.reporting.page import percent

_RISK_GROUPS = 4
# A curve of fewer patients would have one point at most.
_RISK_GROUP_SIZE = 3 * FEWEST_IN_A_SUMMARY


class SurvivalReporting(Reporting):
    outcome: Survival
    rivals = ("cox",)
    metrics = SHARED_METRICS | {
        "concordance": ("Concordance", "How often the earlier of two events has the higher risk")
    }
    compared = in_subgroups = "concordance", "brier"
    logged = ("concordance",)
    column, name, heading = "hazard_ratio", "Hazard ratio", "Hazard ratio"
    value_columns = "hazard_ratio", "observed_rate"
    total, raised = "log hazard ratio", "the hazard ratio"

    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups
    ) -> dict[str, Explanation]:
        known = labels, next(iter(models.values())), weights, groups
        by_group = _kaplan_meier(*known)
        return {
            "kaplan_meier": curve("Kaplan-Meier, by risk group", by_group, _draw_groups),
            "calibration": curve("Calibration", self._calibration(*known), _draw_calibration),
        }

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Highest risk": ranked,
            "Lowest risk": ranked[::-1],
            "Lowest risk with an event": ranked[labels[ranked, 0] > 0][::-1],
        }

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"events, n (%)": labels[:, 0] > 0, "follow-up, median (quartiles)": labels[:, 1]}

    def format_prediction(self, risk: float) -> str:
        return f"{risk:.2f}" if risk < 1e4 else f"{risk:.2g}"

    def format_label(self, label: Any) -> str:
        return f"{'event' if label[0] else 'censored'} at {label[1]:g}"

    def format_details(self, probabilities: ByClass) -> list[str]:
        by_time = zip(self.outcome.times, probabilities[1:], strict=True)
        return [f"{percent(risk)} by {time:g}" for time, risk in by_time]

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"event": labels[:, 0].astype(int), "time": labels[:, 1]}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        risks = {
            f"risk_by:{t:g}": 1 - self.outcome.survival(logits, [t]) for t in self.outcome.times
        }
        return {"log_hazard_ratio": logits} | risks

    def predictions_of(self, model: Any, X: Any) -> ByClass:
        """It has no risks, and so no Brier scores, beyond its own follow-up."""
        times = np.array(self.outcome.times)
        within = times <= (model.model_.outcome.horizon if hasattr(model, "model_") else np.inf)
        logits = super().predictions_of(model, X)
        risks = np.full((len(logits), len(times)), np.nan)
        risks[:, within] = 1 - model.predict_survival(X, times[within])
        return np.c_[logits, risks]

    def _calibration(
        self, labels: Labels, predicted: ByClass, weights: Weights, groups: Groups
    ) -> pd.DataFrame:
        bins, times = risk_bins(predicted[:, 0], groups), np.array(self.outcome.times)
        by_bin = weights[:, None] * (bins[:, None] == np.unique(bins))
        table = {
            "time": np.tile(times, by_bin.shape[1]),
            "mean_risk": (predicted[:, 1:].T @ by_bin / by_bin.sum(axis=0)).T.ravel(),
            "observed_rate": 1 - RiskSets(labels).survival_at(by_bin, times).T.ravel(),
        }
        return pd.DataFrame(table).dropna(ignore_index=True)


def _kaplan_meier(
    labels: Labels, predicted: ByClass, weights: Weights, groups: Groups
) -> pd.DataFrame:
    """A life table for each risk group. `at_risk` counts those who enter a row's interval."""
    bins, tables = risk_bins(predicted[:, 0], groups, _RISK_GROUPS, _RISK_GROUP_SIZE), []
    for group in np.unique(bins):
        own, counts = labels[bins == group], weights[bins == group]
        ends, patients = own[:, 1], groups[bins == group]
        times = np.union1d(
            shared_values(ends, patients, FEWEST_IN_A_SUMMARY),
            running_means(ends, patients, FEWEST_IN_A_SUMMARY),
        )
        # Of the times between two records' ends, the first says all that the others would.
        ended, first = np.unique(np.searchsorted(np.sort(ends), times, "right"), return_index=True)
        times = times[first[ended > 0]]
        times = times[pooling_cuts(ends, patients, times, FEWEST_IN_A_SUMMARY)]
        table = {
            "risk_group": group + 1,
            "time": times,
            "survival": RiskSets(own).survival_at(counts[:, None], times)[:, 0],
            "at_risk": (ends > np.r_[-1, times][:-1, None]) @ counts,
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def _draw_groups(axes: "figures.Axes", table: pd.DataFrame) -> None:
    last = table["risk_group"].max()
    names = {last: "Highest risk", 1: "Lowest risk" if last > 1 else "All records"}
    for (group, own), colour in zip(table.groupby("risk_group"), figures.SERIES, strict=False):
        points = np.r_[0, own["time"]], np.r_[1, own["survival"]]
        axes.plot(*points, "o-", color=colour, ms=2, label=names.get(group, f"Group {group}"))
    axes.set(xlabel="Time", ylabel="Share with no event", ylim=(0, 1.02))
    axes.legend(fontsize=7)


def _draw_calibration(axes: "figures.Axes", table: pd.DataFrame) -> None:
    for (time, own), colour in zip(table.groupby("time"), figures.SERIES, strict=False):
        axes.plot(
            own["mean_risk"], own["observed_rate"], "o-", color=colour, ms=3, label=f"By {time:g}"
        )
    top = table[["mean_risk", "observed_rate"]].to_numpy().max()
    axes.plot([0, top], [0, top], **figures.GUIDE_LINE)
    axes.set(xlabel="Mean predicted risk", ylabel="Observed, by Kaplan-Meier")
    axes.legend(fontsize=7)
