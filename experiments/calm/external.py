"""A stored CALM model at another site: its report, its recalibration, and its explanations."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calm_jax import edits
from calm_jax.report.assessment import assess
from calm_jax.report.page import write_records
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.cohorts.sources import read_labelled, read_records
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.component_columns import PREPARED
from common_jax.data.reading.read_options import OPTION_TYPES, ReadOptions
from common_jax.data.reading.table_file import table_chunks
from common_jax.data.splits import first_half
from common_jax.errors import InputError
from common_jax.stored_model import StoredModel
from experiments.calm.predict import load_estimator, stored_reader
from experiments.calm.results import check_report_settings, split_of, write_assessment
from experiments.command_line.model_flags import Request, check_record_count

logger = logging.getLogger(__name__)

_OPTIONAL_COLUMNS = ("id", "group", "weight", "subgroups")


def evaluate_calm(request: Request, workdir: Path, report: Mapping[str, Any]) -> None:
    """Writes what a run writes of its test records, with no rivals, which need training records."""
    options, formats = check_report_settings(report)
    cohort = _labelled_cohort(request)
    model = load_estimator(request.stored, **request.machine)
    test, subgroups = split_of(model, cohort), cohort.subgroups.set_axis(pd.Index(cohort.ids))
    found = assess(model, test, None, None, subgroups, None, options, class_names=cohort.classes)
    write_assessment(workdir, cohort, found, formats)


def recalibrate_calm(request: Request, output: Path, reason: str, undo: bool) -> None:
    """Saves the model with one more edit: a recalibration, or the undoing of the last one."""
    model = load_estimator(request.stored, **request.machine)
    if undo:
        made = [edit for edit in edits.in_force(model.edits_) if edit.action == "recalibrate"]
        if not made:
            raise InputError(f"The model in {request.stored.folder} has no recalibration to undo.")
        model.undo_edit(made[-1].number, reason=reason)
    else:
        X, y, groups, weights = split_of(model, _labelled_cohort(request))
        edit = model.recalibrate(X, y, groups=groups, sample_weight=weights, reason=reason)
        logger.info(
            f"On the {edit.records:,} records that it was fitted to:\n{edit.metrics.round(3)}"
        )
    model.save(output)


def explain_calm(request: Request, output: Path, most: int) -> int:
    """Writes the page, and returns how many records it explains."""
    source, options = stored_reader(request.stored, request.reading)
    records = read_records(source, request.input, request.stored.description["inputs"], **options)
    check_record_count(request.input, len(records), most)
    model = load_estimator(request.stored, **request.machine)
    texts = records.texts.set_axis(pd.Index(records.ids))
    write_records(output, model, texts, f"The records of {request.input.name}.")
    return len(records)


def _labelled_cohort(request: Request) -> Cohort:
    """A file in the training source's own layout, or any table with `--label`."""
    stored, given = request.stored, request.reading
    source, options = stored_reader(stored, given)
    if source == "table" or "label" in given:
        cohort = read_labelled("table", request.input, **_table_options(request, source, options))
        if source != "table":  # It words its cells in its own way, which the model then applies.
            del cohort.texts.attrs[PREPARED]
    else:
        cohort = read_labelled(source, request.input, **options)
    if request.half is not None:
        cohort = cohort.take(np.flatnonzero(first_half(cohort.groups) == (request.half == 1)))
        cohort = dataclasses.replace(
            cohort, counts=(*cohort.counts, (f"in half {request.half}", len(cohort)))
        )
    return _with_classes_of(stored, cohort, request.input)


def _table_options(request: Request, source: str, options: dict[str, Any]) -> dict[str, Any]:
    described, given = request.stored.description, request.reading
    if source != "table":
        options = {name: x for name, x in options.items() if name in (*OPTION_TYPES, *given)}
    if not options.get("label"):
        raise InputError("This model was not trained from a file. Name the outcome with --label.")
    reading = ReadOptions(**{name: options[name] for name in OPTION_TYPES if name in options})
    header = next(table_chunks(request.input, reading, rows=1))
    for name in ("label", "time"):
        if options.get(name) and not header.has(options[name]):
            raise InputError(
                f"{request.input} has no {name} column {options[name]!r}. Its columns are "
                f"{', '.join(header.cells)}. Name the right one with --{name}."
            )
    for name in _OPTIONAL_COLUMNS:
        if (own := options.get(name)) and name not in given:
            columns = (
                own.split(",") if isinstance(own, str) and not header.has(own) else np.ravel(own)
            )
            if not header.has(*columns):
                logger.warning(f"{request.input} lacks training's {name} {own!r}, so it has none.")
                options[name] = None

    classes, components = described.get("classes", []), described["inputs"]
    if len(classes) == 2 and not request.stored.reader:
        options.setdefault("positive", classes[1])
    if options.get("text"):  # Its sections are among the components, and are no columns.
        components = [options["text"], *filter(header.has, components)]
    roles = {"components": components, "exclude": None, "split": None}
    return options | roles | {"outcome": described.get("outcome")}


def _with_classes_of(stored: StoredModel, cohort: Cohort, path: Path) -> Cohort:
    """With labels that index the model's classes. Of two, the second is always the positive."""
    classes = [component_text(name) for name in stored.description.get("classes", [])]
    if len(classes) in (0, 2) and len(cohort.classes) == len(classes):
        return cohort
    if len(cohort.classes) == 1:
        raise InputError(f"{path}: all records have one class, {cohort.classes[0]!r}. Give both.")
    places = pd.Index([name.casefold() for name in classes]).get_indexer(
        pd.Index([name.casefold() for name in cohort.classes])
    )
    if (places < 0).any():
        raise InputError(
            f"{path} has the label {cohort.classes[places.argmin()]!r}, and the model's classes "
            f"are {classes}. Rename it or remove its rows, or list the positive ones in --positive."
        )
    return dataclasses.replace(cohort, classes=tuple(classes), labels=places[cohort.labels])
