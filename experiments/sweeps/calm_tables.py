"""A CALM sweep's results, in the form of the paper's Tables 1 to 3."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.files import write_text
from common_jax.reporting.comparison import table_cell
from common_jax.reporting.spreadsheet import write_csv
from experiments.calm.comparison import compare_runs
from experiments.command_line.outputs import begins
from experiments.markdown import Column, Row, markdown_table
from experiments.sweeps.calm import VARIANT_TITLES, Trial, selected

_METRICS = {"auc_pr": "AUC-PR", "f1": "F1", "auc_roc": "AUC-ROC"}
_MAIN = ("black_box", "calm")

# The files that `write_tables` replaces, and how each begins if it wrote them.
OUTPUTS = {
    "tables.md": begins(r"# .*\n\nScores on the (SYNTHETIC )?test records"),
    "summary.csv": begins("Backbone,Model,Setting,"),
    "trials.csv": begins("Backbone,Model,Setting,"),
    "table1.csv": begins("Data,Backbone,"),
    "table2.csv": begins("Backbone,(CALM²|Text-level pairs) "),
    "table3.csv": begins("Backbone,CALM-Distill "),
}


def write_tables(trials: Sequence[Trial], data_name: str, folder: Path) -> None:
    """Writes tables.md, each of its tables as CSV, and all validation scores as trials.csv."""
    best = [selected(tried) for tried in _grouped(trials, lambda t: (t.backbone, t.arm)).values()]
    chosen = _grouped(best, lambda trial: trial.backbone)
    variants = {trial.arm.variant for trial in trials}
    tables = {"summary": ("Each variant at its best on validation", _summary(chosen))}
    if variants & set(_MAIN):
        rows = [_main_row(data_name, own) for own in chosen.values()]
        tables["table1"] = "CALM and the black box (the form of the paper's Table 1)", rows
    for number, own_variants in ((2, ("calm2", "text_pairs")), (3, ("distill",))):
        if variants & set(own_variants):
            title = f"{VARIANT_TITLES[own_variants[0]]}, AUC-PR (the form of its Table {number})"
            tables[f"table{number}"] = title, [_arms_row(x, own_variants) for x in chosen.values()]

    synthetic = "SYNTHETIC " * trials[0].metrics[0]["synthetic"]
    page = [
        f"# {data_name}",
        f"Scores on the {synthetic}test records, as means over {len(trials[0].runs)} seed(s). Each "
        "model has the setting with the best validation AUC-PR. Differences are paired, with 95% "
        "intervals over patients that leave out chance in training; with several seeds, each seed "
        "has its own. Two models are level if the interval includes zero.",
    ]
    for name, (title, rows) in tables.items():
        frame = pd.DataFrame(rows)
        write_csv(folder / f"{name}.csv", frame)
        columns = [Column(heading, heading, _cell) for heading in frame]
        page += [f"## {title}", markdown_table(columns, rows)]
    write_csv(folder / "trials.csv", pd.DataFrame([_trial_row(t, folder) for t in trials]))
    write_text(folder / "tables.md", "\n\n".join(page) + "\n")


def _summary(chosen: dict[str, list[Trial]]) -> list[Row]:
    rows = []
    for backbone, trials in chosen.items():
        by_variant = _grouped(trials, lambda trial: trial.arm.variant)
        best = {variant: selected(arms) for variant, arms in by_variant.items()}
        for variant, trial in best.items():
            row = {"Backbone": backbone, "Model": trial.arm.title, "Setting": trial.setting}
            row |= _named(trial.scores("test"))
            if len(trial.runs) > 1:
                row |= _named(
                    pd.DataFrame(x["test"] for x in trial.metrics).std(), "SD over seeds, "
                )
            if "black_box" in best and variant != "black_box":
                row["AUC-PR less the black box's"] = _differences(trial, best["black_box"])
            rows.append(row)
    # Every trial has the same baselines, but a synthetic cohort differs by seed.
    first = next(iter(chosen.values()))[0]
    baseline = pd.DataFrame([each["baselines"]["tfidf"] for each in first.metrics]).mean()
    return [*rows, {"Model": "TF-IDF logistic regression"} | _named(baseline)]


def _differences(trial: Trial, reference: Trial) -> str:
    gaps = (compare_runs(*pair)["auc_pr"] for pair in zip(trial.runs, reference.runs, strict=True))
    return "; ".join(map(table_cell, gaps))


def _main_row(data_name: str, trials: Sequence[Trial]) -> Row:
    row: Row = {"Data": data_name, "Backbone": trials[0].backbone}
    for trial in trials:
        if trial.arm.variant in _MAIN:
            row |= _named(trial.scores("test"), f"{trial.arm.title} ")
    return row


def _arms_row(trials: Sequence[Trial], variants: Sequence[str]) -> Row:
    shown = [t for variant in (*variants, *_MAIN) for t in trials if t.arm.variant == variant]
    scores = {trial.arm.title: trial.scores("test")["auc_pr"] for trial in shown}
    return {"Backbone": trials[0].backbone} | scores


def _trial_row(trial: Trial, folder: Path) -> Row:
    row = {"Backbone": trial.backbone, "Model": trial.arm.title, "Setting": trial.setting}
    place = {"Folder": trial.runs[0].parent.relative_to(folder).as_posix()}
    return row | _named(trial.scores("validation"), "Validation ") | place


def _named(scores: pd.Series, prefix: str = "") -> Row:
    return {f"{prefix}{title}": scores[key] for key, title in _METRICS.items()}


def _grouped(trials: Sequence[Trial], key: Callable[[Trial], Any]) -> dict[Any, list[Trial]]:
    groups: dict[Any, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial), []).append(trial)
    return groups


def _cell(value: Any) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
