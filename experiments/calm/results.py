"""Writes a trained CALM model's predictions, report and metrics in a run folder."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.classifier import CalmClassifier
from calm_jax.evaluation.baselines import tfidf_baseline
from calm_jax.evaluation.metrics import classification_metrics, f1_threshold
from calm_jax.evaluation.summary import Predictions, evaluate
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.predictions import class_probabilities, prediction_table
from calm_jax.report.findings import RECORDS, gather_findings
from calm_jax.report.page import Study, render_report
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError
from common_jax.files import write_json, write_text
from common_jax.reporting.figures import FORMATS
from common_jax.reporting.spreadsheet import write_csv
from experiments.running.hosts import is_writer
from experiments.running.run_folder import FORMAT_VERSION

logger = logging.getLogger(__name__)

_DEFAULTS = {"include_text": True, "records": RECORDS, "figures": ""}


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
    model: CalmClassifier,
    cohort: Cohort,
    *,
    report: Mapping[str, Any] | None = None,
    black_box: Float[np.ndarray, "test classes"] | None = None,
) -> None:
    """Scores the test records, and writes the predictions, the report and, last, the metrics.

    `model` is as `fit` left it, with the cohort's validation records. Every host must call this,
    since the model runs; one of them writes.
    """
    include_text, records, formats = check_report_settings(report)
    train, validation, test = parts = [cohort.part(name) for name in SPLITS]
    logger.info("Scoring and explaining the test records.")
    held_out = validation.labels, class_probabilities(model.validation_logits_)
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


def _machine(model: CalmClassifier) -> dict[str, str]:
    execution = model.model_.scorer.backbone.execution
    return {
        "dtype": str(execution.dtype),
        "attention": execution.attention,
        "devices": f"{execution.mesh.size} x {execution.mesh.devices.flat[0].device_kind}",
    }
