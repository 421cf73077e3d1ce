"""How a quantity is reported: its residuals, its rival and its wording."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.evaluation.summary import Judge
from calm_jax.explanations.explanation import Explanation
from calm_jax.labels import Weights
from calm_jax.outcomes.protocol import ByClass, Labels, Logits
from calm_jax.outcomes.regression import Regression
from calm_jax.outcomes.reporting import (
    SHARED_METRICS,
    Models,
    Reporting,
    Rows,
    bin_means,
    curve,
    level_of_risks,
    risk_bins,
    spread_of_risks,
)
from common_jax.privacy import Groups
from common_jax.reporting import figures
from common_jax.reporting.page import significant

_MOST_BINS, _MOST_ERROR_BINS = 20, 50


class RegressionReporting(Reporting):
    outcome: Regression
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

    def __init__(self, outcome: Regression) -> None:
        super().__init__(outcome)
        if outcome.floor is not None:
            self.total_note = f", which is never below {outcome.floor:g}"

    def plain_ranking(self, metrics: Mapping[str, Any]) -> Iterator[str]:
        test = metrics["test"]
        yield f"A prediction misses by {significant(test['mae'])} on average."
        if "r2" in test:
            yield f"It explains {max(test['r2'], 0):.0%} of the variation between patients."

    def plain_calibration(
        self, metrics: Mapping[str, Any], judge: Judge, predicted: ByClass
    ) -> Iterator[str]:
        test, errors = metrics["test"], judge.labels - predicted[:, 0]
        _, intervals = judge.estimate(lambda counts: {"gap": counts @ errors})
        yield (
            f"It predicted {significant(test['mean_prediction'])} on average, and "
            f"{significant(test['observed_mean'])} was observed: "
            f"{level_of_risks(intervals.get('gap'), 0, 'predictions')}."
            + spread_of_risks(metrics["intervals"].get("calibration_slope"), "predictions")
        )

    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool
    ) -> dict[str, Explanation]:
        predicted = next(iter(models.values()))[:, 0]
        errors, bins = labels - predicted, risk_bins(predicted, groups, _MOST_BINS, 0)
        table = bin_means(bins, weights, prediction=predicted, observed=labels, residual=errors)
        squares = (errors - table["residual"].to_numpy()[bins]) ** 2
        table["spread"] = np.sqrt(bin_means(bins, weights, squares=squares)["squares"])
        table["records"] = np.bincount(bins)

        bins = risk_bins(errors, groups, _MOST_ERROR_BINS, 0)
        shares = np.bincount(bins, weights) / weights.sum()
        by_error = bin_means(bins, weights, residual=errors)
        by_error = by_error.assign(below=np.cumsum(shares) - shares / 2, records=np.bincount(bins))
        return {
            "predictions": curve("Observed and predicted", table, _draw_predictions),
            "residuals": curve("Residuals", table, _draw_residuals),
            "errors": curve("Errors", by_error, _draw_errors),
        }

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        errors = abs(labels - self.outcome.risks(logits)[:, 0])
        return {
            "Highest prediction": ranked,
            "Lowest prediction": ranked[::-1],
            "Largest error": ranked[np.argsort(-errors[ranked], kind="stable")],
        }

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        linear = {} if self.outcome.floor is None else {"linear_prediction": logits}
        return {"prediction": self.outcome.risks(logits)} | linear

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"median (quartiles)": labels}

    def format_prediction(self, risk: float) -> str:
        return significant(risk)

    def format_label(self, label: Any) -> str:
        return f"observed {significant(label)}"


def _draw_bins(axes: "figures.Axes", table: pd.DataFrame, column: str) -> None:
    x, y, spread = table["prediction"], table[column], table["spread"]
    axes.vlines(x, y - spread, y + spread, color=figures.PALE, lw=1.5)
    axes.plot(x, y, "o-", color=figures.ACCENT, markersize=3)
    axes.set(xlabel="Prediction", ylabel=column.capitalize())


def _draw_predictions(axes: "figures.Axes", table: pd.DataFrame) -> None:
    _draw_bins(axes, table, "observed")
    ends = table["prediction"].agg(["min", "max"])
    axes.plot(ends, ends, **figures.GUIDE_LINE)


def _draw_residuals(axes: "figures.Axes", table: pd.DataFrame) -> None:
    _draw_bins(axes, table, "residual")
    axes.axhline(0, **figures.GUIDE_LINE)


def _draw_errors(axes: "figures.Axes", table: pd.DataFrame) -> None:
    axes.plot(table["residual"], table["below"], "o-", color=figures.ACCENT, markersize=3)
    axes.axvline(0, **figures.GUIDE_LINE)
    axes.locator_params("x", nbins=4)
    axes.set(xlabel="Observed less predicted", ylabel="Share of records below", ylim=(0, 1))
