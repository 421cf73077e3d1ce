"""Reads a finished CALM run's predictions back, to compare another model with them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from calm_jax.evaluation.summary import Judge
from calm_jax.outcomes import outcome_of
from calm_jax.outcomes.metrics import Predictions
from common_jax.data.cohorts.cohort import Cohort
from common_jax.errors import InputError
from common_jax.files import read_json
from common_jax.reporting.spreadsheet import unguarded


@dataclasses.dataclass(frozen=True, eq=False)
class RunPredictions:
    """A finished run's test records, in the order of its predictions.csv."""

    ids: Shaped[np.ndarray, "records"]
    judge: Judge
    predictions: Predictions


def read_run(folder: str | Path) -> RunPredictions:
    """A run's predictions, read without its data or its model."""
    path, patients = Path(folder, "predictions.csv"), Path(folder, "patients.csv")
    if not path.is_file() or not Path(folder, "metrics.json").is_file():
        raise InputError(
            f"{folder} is not a finished run: it lacks predictions.csv or metrics.json. "
            "Give a folder that `experiments.run` wrote."
        )
    as_text: dict[str, Any] = {"dtype": str, "keep_default_na": False}
    try:
        table = pd.read_csv(
            path, usecols=lambda name: not name.startswith("contribution:"), **as_text
        )
        logits = table.filter(regex="^logit(:|$)")
        binary, classes = "logit" in logits, [name.removeprefix("logit:") for name in logits]
        known = ["0", "1"] if binary else classes
        labels = np.array([known.index(unguarded(label)) for label in table["label"]], dtype=int)
        values = logits.to_numpy(dtype=object).astype(np.float64)
        outcome = outcome_of(known)
        probabilities = outcome.probabilities(values)
        ids = groups = np.array([unguarded(cell) for cell in table["id"]], dtype=object)
        if patients.is_file():
            groups = pd.read_csv(patients, **as_text).set_index("id")["patient"][table["id"]]
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"{path} does not hold a CALM run's predictions as they were written. Restore it."
        ) from error
    threshold = read_json(Path(folder, "metrics.json")).get("f1_threshold")
    judge = Judge(labels, np.asarray(groups), 0, None, outcome)
    return RunPredictions(ids, judge, Predictions(probabilities, threshold))


def read_probabilities(folder: str | Path, test: Cohort) -> Float[np.ndarray, "records classes"]:
    """Another run's probabilities for these test records, which must be its own."""
    return _aligned(folder, test.ids, test.labels).probabilities


def compare_runs(folder: str | Path, reference: str | Path) -> dict[str, dict[str, float]]:
    """One run's test metrics minus another's: each `difference`, `low` and `high`, by patient."""
    ours = read_run(folder)
    return ours.judge.difference(ours.predictions, _aligned(reference, ours.ids, ours.judge.labels))


def _aligned(
    folder: str | Path, ids: Shaped[np.ndarray, "records"], labels: Int[np.ndarray, "records"]
) -> Predictions:
    run = read_run(folder)
    places = {name: place for place, name in enumerate(run.ids)}
    rows = np.array([places.get(unguarded(name), -1) for name in ids])
    if len(ids) != len(run.ids) or (rows < 0).any() or (run.judge.labels[rows] != labels).any():
        raise InputError(
            f"The run in {folder} has other test records or labels ({len(run.ids):,} records, "
            f"against {len(ids):,}). Compare runs on the same data, split and seed."
        )
    return Predictions(run.predictions.probabilities[rows], run.predictions.threshold)
