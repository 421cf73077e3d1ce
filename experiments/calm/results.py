"""Writes a trained CALM model's predictions, report and metrics in a run folder."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from calm_jax.estimator import CalmEstimator
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.inputs import RecordsAndLabels
from calm_jax.model_table import NoTable
from calm_jax.predictions import prediction_table
from calm_jax.report.assessment import Assessment, ReportOptions, assess
from calm_jax.report.page import Study, write_report
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.columns.events import CENSORED
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError
from common_jax.files import write_json
from common_jax.reporting.figures import FORMATS
from common_jax.reporting.spreadsheet import write_csv
from experiments.command_line.command import numbers
from experiments.running.hosts import is_writer
from experiments.running.run_folder import FORMAT_VERSION

logger = logging.getLogger(__name__)

BASELINES, _MODEL_TABLE = "baselines.json", "model_table.csv"


def check_report_settings(report: Mapping[str, Any] | None) -> tuple[ReportOptions, list[str]]:
    """A config's `report`: what the page holds, and the formats of the figures' files."""
    settings = dict(report or {})
    formats = settings.pop("figures", "").lower().replace(",", " ").split()
    if unknown := [name for name in formats if name not in (*FORMATS, "csv")]:
        raise InputError(f"report.figures has {unknown[0]!r}. Choose among svg,pdf,png,csv.")
    if "thresholds" in settings:
        given = settings["thresholds"].replace(",", " ").split()
        settings["thresholds"] = numbers("config.report.thresholds", given, float)
    settings["times"] = settings.get("times") or ()
    known = {field.name for field in dataclasses.fields(ReportOptions)}
    options = ReportOptions(**{name: settings[name] for name in known & settings.keys()})
    check_count("report.records", options.records, least=0)
    return options, formats


def write_results(
    workdir: Path,
    model: CalmEstimator,
    cohort: Cohort,
    *,
    report: Mapping[str, Any] | None = None,
    black_box: Float[np.ndarray, "test classes"] | None = None,
    is_fold: bool = False,
) -> None:
    """Scores the test records, and writes the predictions, the report and, last, the metrics.

    `model` is as `fit` left it, with the cohort's validation records. Every host must call this,
    since the model runs; one of them writes. A fold keeps its baselines' predictions, to be pooled.
    """
    options, formats = check_report_settings(report)
    train, validation, test = (cohort.part(name) for name in SPLITS)
    logger.info("Scoring and explaining the test records.")
    found = assess(
        model,
        split_of(model, test),
        split_of(model, train),
        split_of(model, validation),
        test.subgroups.set_axis(pd.Index(test.ids)),
        black_box,
        options,
        class_names=cohort.classes,
        validation_logits=model.validation_logits_,
        leaks=cohort.leaks,
    )
    found.metrics["resumed_from_step"] = model.resumed_from_step_
    if is_writer():
        if is_fold:
            write_json(workdir / BASELINES, {x: y.probabilities for x, y in found.others.items()})
        write_assessment(workdir, cohort, found, formats)


def split_of(model: CalmEstimator, cohort: Cohort) -> RecordsAndLabels:
    """A cohort as (X, y, groups, weights), indexed by id. Its labels index the model's classes."""
    classes = model.model_.outcome.classes
    y = np.array(classes, object)[cohort.labels] if classes else labels_of(cohort)
    return cohort.by_id, y, cohort.groups, cohort.weights


def labels_of(cohort: Cohort) -> Any:
    """As `fit` takes them. Two classes are 0 and 1, as in predictions.csv, and more go by name."""
    if cohort.outcome == "survival":  # The times' name says their unit.
        events = np.array([CENSORED, *cohort.causes], object)[cohort.strata]
        columns = [("event", object), (cohort.time_unit or "time", float)]
        return np.array(list(zip(events, cohort.labels[:, 1], strict=True)), columns)
    return cohort.labels if len(cohort.classes) <= 2 else np.array(cohort.classes)[cohort.labels]


def write_assessment(
    workdir: Path, cohort: Cohort, found: Assessment, formats: Sequence[str]
) -> None:
    """Writes the predictions, the model's table, the report, the figures and, last, the metrics."""
    if not found.folds:
        _write_predictions(workdir, found.test)
        (workdir / _MODEL_TABLE).unlink(missing_ok=True)
        if found.model.model_.encoder is None:
            try:
                write_csv(workdir / _MODEL_TABLE, found.model.model_table(cohort.texts))
            except NoTable as reason:
                logger.info(f"There is no {_MODEL_TABLE}. {reason}")
    found.metrics.update(synthetic=cohort.synthetic, format_version=FORMAT_VERSION)
    study = Study(
        description=cohort.description,
        synthetic=cohort.synthetic,
        counts=cohort.counts,
        warnings=cohort.warnings,
        section_report=cohort.section_report,
        machine=_machine(found.model),
    )
    write_report(workdir / "report.html", found, study)
    found.findings.save(workdir / "figures", formats)
    write_json(workdir / "metrics.json", found.metrics)
    for key in ("verdict", "text_verdict"):
        if key in found.metrics:
            logger.info(found.metrics[key])
    words, scores = found.test.outcome.reporting, found.metrics["test"]
    shown = {key: f"{scores[key]:.3f}" if key in scores else "undefined" for key in words.logged}
    logged = ", ".join(f"{words.metrics[key][0]} {score}" for key, score in shown.items())
    caveat = ", on SYNTHETIC data: these say nothing of real patients" if cohort.synthetic else ""
    logger.info(f"Test {logged}{caveat}.")


def table_of(scored: ScoredRecords, ids: ArrayLike) -> pd.DataFrame:
    """The records' rows of predictions.csv, or of what `predict` writes."""
    known = scored.labels, scored.intercept, scored.terms, scored.values, scored.logit_errors()
    return prediction_table(scored.outcome, ids, *known)


def _write_predictions(workdir: Path, scored: ScoredRecords) -> None:
    ids = scored.texts.index
    write_csv(workdir / "predictions.csv", table_of(scored, ids))
    if pd.Index(scored.groups).has_duplicates:
        write_csv(workdir / "patients.csv", pd.DataFrame({"id": ids, "patient": scored.groups}))


def _machine(model: CalmEstimator) -> dict[str, str]:
    if model.model_.encoder is None:
        return {"backbone": "not needed: no component is text"}
    execution = model.model_.encoder.backbone.execution
    return {
        "dtype": str(execution.dtype),
        "attention": execution.attention,
        "devices": f"{execution.mesh.size} x {execution.mesh.devices.flat[0].device_kind}",
    }
