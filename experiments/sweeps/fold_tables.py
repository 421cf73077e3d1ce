"""The tables of a cross-validation: each fold's test metrics, and their spread."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from common_jax.files import read_json, write_text
from common_jax.reporting.spreadsheet import write_csv
from experiments.command_line.outputs import begins
from experiments.markdown import Column, markdown_table

OUTPUTS = {"folds.csv": begins("model,fold,"), "tables.md": begins("# Cross-validation\n")}


def write_tables(runs: Sequence[Path], folder: Path) -> str:
    """Writes each fold's test metrics, and their means and spreads, whose table it returns."""
    metrics = [read_json(run / "metrics.json") for run in runs]
    folds = pd.DataFrame(
        {"model": name, "fold": fold, **scores}
        for fold, each in enumerate(metrics, 1)
        for name, scores in {"model": each["test"], **each["baselines"]}.items()
    )
    by_model = folds.drop(columns="fold").groupby("model", sort=False)
    cells = by_model.mean().map("{:.3f}".format, "ignore") + by_model.std().map(
        " ± {:.3f}".format, "ignore"
    ).fillna("").astype(object)
    # A fold lacks the metrics of a time that its records were not followed to.
    in_all = cells.columns[by_model.count().loc["model"] == len(runs)]
    rows = [{"Metric": key, **cells[key].dropna()} for key in in_all]
    table = markdown_table([Column(name, name) for name in ("Metric", *cells.index)], rows)
    synthetic = "SYNTHETIC " * metrics[0]["synthetic"]
    write_csv(folder / "folds.csv", folds)
    write_text(
        folder / "tables.md",
        f"# Cross-validation\n\nThe mean ± the standard deviation of each test metric over "
        f"{len(runs)} folds of whole {synthetic}patients.\n\n{table}\n",
    )
    return table
