"""A trained CALM model's results in a run folder: writing them, and reading them to compare."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax.baselines import tfidf_baseline
from calm_jax.evaluation import Predictions, evaluate
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.findings import RECORDS, gather_findings
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.metrics import classification_metrics, f1_threshold, paired_difference
from calm_jax.predictions import class_probabilities, prediction_table
from calm_jax.report import Study, render_report
from common_jax.data.cohorts.cohort import SPLITS, Cohort
from common_jax.errors import InputError
from common_jax.files import read_json, write_json, write_text
from common_jax.reporting.figures import FORMATS
from common_jax.reporting.spreadsheet import write_csv
from experiments.running.hosts import is_writer
from experiments.running.run_folder import FORMAT_VERSION

if TYPE_CHECKING:
    from calm_jax.classifier import CalmClassifier

logger = logging.getLogger(__name__)

_DEFAULTS = {"include_text": True, "records": RECORDS, "figures": ""}
_GUARD = re.compile(r"^'(?=\s*[-=+@\t\r])")


def check_report_settings(report: Mapping[str, Any] | None) -> tuple[bool, int, list[str]]:
    """A config's `report`: whether to include text, how many records, and the figures' formats."""
    settings: dict[str, Any] = _DEFAULTS | dict(report or {})
    check_count("report.records", settings["records"], least=0)
    formats = settings["figures"].lower().replace(",", " ").split()
    if unknown := [name for name in formats if name not in (*FORMATS, "csv")]:
        raise InputError(f"report.figures has {unknown[0]!r}. Choose among svg,pdf,png,csv.")
    return settings["include_text"], settings["records"], formats


def write_results(
    workdir: Path,
    model: "CalmClassifier",
    cohort: Cohort,
    *,
    report: Mapping[str, Any] | None = None,
    black_box: Float[np.ndarray, "test classes"] | None = None,
) -> None:
    """Scores the test records, and writes the predictions, the report and, last, the metrics.

    Every host must call it, since the model runs; one of them writes.
    """
    include_text, records, formats = check_report_settings(report)
    train, validation, test = parts = [cohort.part(name) for name in SPLITS]
    logger.info("Scoring and explaining the test records.")
    logits = getattr(model, "validation_logits_", None)
    logits = model.decision_function(validation.texts) if logits is None else logits
    held_out = validation.labels, class_probabilities(logits)
    threshold = f1_threshold(*held_out) if len(cohort.classes) == 2 else None
    scored = model.explain(test.texts.set_axis(pd.Index(test.ids)), groups=test.groups).scored
    scored = dataclasses.replace(scored, classes=cohort.classes, labels=test.labels)

    splits = (train.texts, train.labels), (validation.texts, validation.labels)
    others = {"tfidf": tfidf_baseline(*splits, test.texts, len(cohort.classes))}
    if black_box is not None:
        others["black_box"] = Predictions(black_box)
    explainer = Explainer(scored, model.seed)
    findings = gather_findings(explainer, model.variant_, others, records, include_text)
    if not is_writer():
        return

    _write_predictions(workdir, scored)
    predictions = Predictions(scored.probabilities(), threshold)
    metrics = {
        "validation": classification_metrics(*held_out, threshold),
        **evaluate(test.labels, predictions, others, test.groups, test.subgroups, model.seed),
        "resumed_from_step": model.resumed_from_step_,
        "f1_threshold": threshold,
        "synthetic": cohort.synthetic,
        "format_version": FORMAT_VERSION,
    }
    study = Study(
        description=cohort.description,
        synthetic=cohort.synthetic,
        counts=cohort.counts,
        split_sizes={name: len(part) for name, part in zip(SPLITS, parts, strict=True)},
        warnings=cohort.warnings,
        section_report=cohort.section_report,
        machine=_machine(model),
    )
    write_text(workdir / "report.html", render_report(model, findings, metrics, study))
    findings.save(workdir / "figures", formats)
    write_json(workdir / "metrics.json", metrics)
    scores = metrics["test"]
    logger.info(
        f"Test AUC-ROC {scores['auc_roc']:.3f}, AUC-PR {scores['auc_pr']:.3f}"
        + (", on SYNTHETIC data: these say nothing of real patients." if cohort.synthetic else ".")
    )


def _write_predictions(workdir: Path, scored: ScoredRecords) -> None:
    ids, logits, intercept = scored.texts.index, scored.logits(), scored.intercept
    columns = pd.Index(list(scored.terms))
    if scored.binary:
        logits, intercept = logits[:, 0], intercept[0]
    else:
        columns = pd.MultiIndex.from_product([columns, list(scored.classes)])
    terms = pd.DataFrame(scored.values.reshape(len(ids), -1), columns=columns)
    table = prediction_table(ids, scored.labels, logits, intercept, terms, scored.classes)
    write_csv(workdir / "predictions.csv", table)
    if pd.Index(scored.groups).has_duplicates:
        write_csv(workdir / "patients.csv", pd.DataFrame({"id": ids, "patient": scored.groups}))


def _machine(model: "CalmClassifier") -> dict[str, str]:
    execution = model.model_.scorer.backbone.execution
    return {
        "dtype": str(execution.dtype),
        "attention": execution.attention,
        "devices": f"{execution.mesh.size} x {execution.mesh.devices.flat[0].device_kind}",
    }


@dataclasses.dataclass(frozen=True, eq=False)
class RunPredictions:
    """A finished run's test records, in the order of its predictions.csv."""

    ids: np.ndarray
    labels: Int[np.ndarray, "records"]
    probabilities: Float[np.ndarray, "records classes"]
    groups: np.ndarray
    threshold: float | None


def read_run(folder: str | Path) -> RunPredictions:
    """Reads a run's predictions back, without its data or its model."""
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
        labels = np.array([known.index(_as_given(label)) for label in table["label"]], dtype=int)
        values = logits.to_numpy(dtype=object).astype(np.float64)
        probabilities = class_probabilities(values[:, 0] if binary else values)
        ids = groups = np.array([_as_given(cell) for cell in table["id"]], dtype=object)
        if patients.is_file():
            groups = pd.read_csv(patients, **as_text).set_index("id")["patient"][table["id"]]
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"{path} does not hold a CALM run's predictions as they were written. Restore it."
        ) from error
    threshold = read_json(Path(folder, "metrics.json")).get("f1_threshold")
    return RunPredictions(ids, labels, probabilities, np.asarray(groups), threshold)


def read_probabilities(folder: str | Path, test: Cohort) -> Float[np.ndarray, "records classes"]:
    """Another run's probabilities for these test records, which must be its own."""
    return _aligned(read_run(folder), test.ids, test.labels, folder)


def compare_runs(folder: str | Path, reference: str | Path) -> dict[str, dict[str, float]]:
    """The `paired_difference` of one run's test metrics from another's, by patient."""
    ours, theirs = read_run(folder), read_run(reference)
    aligned = _aligned(theirs, ours.ids, ours.labels, reference)
    thresholds = ours.threshold, theirs.threshold
    return paired_difference(
        ours.labels, ours.probabilities, aligned, ours.groups, thresholds=thresholds
    )


def _aligned(
    run: RunPredictions, ids: np.ndarray, labels: np.ndarray, folder: object
) -> np.ndarray:
    places = {name: place for place, name in enumerate(run.ids)}
    rows = np.array([places.get(_as_given(name), -1) for name in ids])
    if len(ids) != len(run.ids) or (rows < 0).any() or (run.labels[rows] != labels).any():
        raise InputError(
            f"The run in {folder} has other test records or labels ({len(run.ids):,} records, "
            f"against {len(ids):,}). Compare runs on the same data, split and seed."
        )
    return run.probabilities[rows]


def _as_given(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running the cell."""
    return _GUARD.sub("", cell)
