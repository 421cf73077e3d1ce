"""How a quantity is reported: its residuals, its rival and its wording."""

from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanations
from calm_jax.labels import Weights
from calm_jax.outcomes.protocol import Labels, Logits
from calm_jax.outcomes.reporting import SHARED_METRICS, Models, Reporting, Rows, curve, risk_bins
from common_jax.reporting import figures
from common_jax.reporting.page import significant

_MOST_POINTS = 1500


class RegressionReporting(Reporting):
    rivals = ("ridge",)
    metrics = SHARED_METRICS | {
        "r2": ("R²", "The share of the outcome's variance that the predictions explain"),
        "rmse": ("RMSE", "The root of the mean squared error; lower is better"),
        "mae": ("MAE", "The mean absolute error; lower is better"),
        "mean_prediction": ("Mean prediction", "Should be close to the observed mean"),
        "observed_mean": ("Observed mean", ""),
    }
    compared, logged = ("r2", "rmse", "mae"), ("r2",)
    in_subgroups = "r2", "rmse", "mean_prediction", "observed_mean"
    column, name, heading = "prediction", "Prediction", "Prediction"
    value_columns = "prediction", "observed_mean"
    total, raised = "prediction", "the prediction"

    def curves(self, labels: Labels, models: Models, weights: Weights) -> Explanations:
        predicted, observed = next(iter(models.values()))[weights > 0, 0], labels[weights > 0]
        table = pd.DataFrame({"prediction": predicted, "observed": observed})
        table["residual"] = observed - predicted
        return Explanations(
            predictions=curve("Observed and predicted", table, _draw_predictions),
            residuals=curve("Residuals", table, _draw_residuals),
            errors=curve("Errors", table, _draw_errors),
        )

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Highest prediction": ranked,
            "Lowest prediction": ranked[::-1],
            "Largest error": ranked[np.argsort(-abs(labels - logits[:, 0])[ranked], kind="stable")],
        }

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"median (quartiles)": labels}

    def format_prediction(self, risk: float) -> str:
        return significant(risk)

    def format_label(self, label: Any) -> str:
        return f"observed {significant(label)}"


def _scatter(axes: "figures.Axes", table: pd.DataFrame, column: str) -> None:
    shown = table.sample(min(len(table), _MOST_POINTS), random_state=0)
    axes.scatter(shown["prediction"], shown[column], 5, figures.PALE, linewidths=0)
    means = table.groupby(risk_bins(table["prediction"].to_numpy())).mean()
    axes.plot(means["prediction"], means[column], "o-", color=figures.ACCENT, markersize=3)
    axes.set(xlabel="Prediction", ylabel=column.capitalize())


def _draw_predictions(axes: "figures.Axes", table: pd.DataFrame) -> None:
    _scatter(axes, table, "observed")
    ends = table["prediction"].agg(["min", "max"])
    axes.plot(ends, ends, **figures.GUIDE_LINE)


def _draw_residuals(axes: "figures.Axes", table: pd.DataFrame) -> None:
    _scatter(axes, table, "residual")
    axes.axhline(0, **figures.GUIDE_LINE)


def _draw_errors(axes: "figures.Axes", table: pd.DataFrame) -> None:
    axes.hist(table["residual"], 30, color=figures.ACCENT)
    axes.set(xlabel="Observed less predicted", ylabel="Records")
