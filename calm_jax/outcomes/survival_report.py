"""How a time to an event is reported: its Kaplan-Meier curves, its rival and its wording."""

from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanations
from calm_jax.labels import Weights
from calm_jax.outcomes.protocol import ByClass, Labels, Logits
from calm_jax.outcomes.reporting import SHARED_METRICS, Models, Reporting, Rows, curve, risk_bins
from calm_jax.outcomes.survival import Survival
from calm_jax.outcomes.survival_metrics import RiskSets, stepwise
from common_jax.reporting import figures
from common_jax.reporting.page import percent

_RISK_GROUPS = 4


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

    def curves(self, labels: Labels, models: Models, weights: Weights) -> Explanations:
        counted = weights > 0
        known = RiskSets(labels[counted]), next(iter(models.values()))[counted], weights[counted]
        return Explanations(
            kaplan_meier=curve("Kaplan-Meier, by risk group", _kaplan_meier(*known), _draw_groups),
            calibration=curve("Calibration", self._calibration(*known), _draw_calibration),
        )

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Highest risk": ranked,
            "Lowest risk": ranked[::-1],
            "Lowest risk with an event": ranked[labels[ranked, 0] > 0][::-1],
        }

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"events, n (%)": labels[:, 0] > 0, "follow-up, median (quartiles)": labels[:, 1]}

    def format_prediction(self, risk: float) -> str:
        return f"{risk:.2f}"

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
        survival = model.predict_survival(X, self.outcome.times)
        return np.c_[super().predictions_of(model, X), 1 - survival]

    def _calibration(self, sets: RiskSets, predicted: ByClass, weights: Weights) -> pd.DataFrame:
        bins, times = risk_bins(predicted[:, 0]), np.array(self.outcome.times)
        points: list[tuple[float, float, float]] = []
        for own in weights * (bins == np.unique(bins)[:, None]):
            observed = 1 - stepwise(sets.times, sets.survival(own[:, None])[:, 0], times, 1)
            points += zip(times, own @ predicted[:, 1:] / own.sum(), observed, strict=True)
        return pd.DataFrame(points, columns=["time", "mean_risk", "observed_rate"])


def _kaplan_meier(sets: RiskSets, predicted: ByClass, weights: Weights) -> pd.DataFrame:
    groups, tables = risk_bins(predicted[:, 0], _RISK_GROUPS), []
    for group in np.unique(groups):
        own = (weights * (groups == group))[:, None]
        steps = {"survival": sets.survival(own)[:, 0], "at_risk": sets.at_risk(own)[:, 0]}
        tables.append(pd.DataFrame({"risk_group": group + 1, "time": sets.times, **steps}))
    return pd.concat(tables).query("at_risk > 0").reset_index(drop=True)


def _draw_groups(axes: "figures.Axes", table: pd.DataFrame) -> None:
    names = {table["risk_group"].max(): "Highest risk", 1: "Lowest risk"}
    for (group, own), colour in zip(table.groupby("risk_group"), figures.SERIES, strict=False):
        points = np.r_[0, own["time"]], np.r_[1, own["survival"]]
        axes.step(*points, where="post", color=colour, label=names.get(group, f"Group {group}"))
    axes.set(xlabel="Time", ylabel="Share with no event", ylim=(0, 1.02))
    axes.legend(fontsize=7, loc="lower left")


def _draw_calibration(axes: "figures.Axes", table: pd.DataFrame) -> None:
    for (time, own), colour in zip(table.groupby("time"), figures.SERIES, strict=False):
        axes.plot(
            own["mean_risk"], own["observed_rate"], "o-", color=colour, ms=3, label=f"By {time:g}"
        )
    top = table[["mean_risk", "observed_rate"]].to_numpy().max()
    axes.plot([0, top], [0, top], **figures.GUIDE_LINE)
    axes.set(xlabel="Mean predicted risk", ylabel="Observed, by Kaplan-Meier")
    axes.legend(fontsize=7)
