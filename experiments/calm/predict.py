"""Streams records through a saved CALM model into a CSV file."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from calm_jax import estimator_for
from calm_jax.estimator import CalmEstimator
from calm_jax.predictions import prediction_table
from common_jax.data.cohorts.sources import stream_records
from common_jax.errors import InputError
from common_jax.files import atomic_file
from common_jax.reporting.spreadsheet import csv_text
from common_jax.stored_model import StoredModel, read_model
from common_jax.training.memory import memory_advice

logger = logging.getLogger(__name__)


@memory_advice("Lower --chunk_rows.")
def predict_calm(
    folder: Path,
    input_path: Path,
    output: Path,
    reader_overrides: Mapping[str, Any],
    chunk_rows: int = 2048,
    **load_settings: Any,
) -> int:
    """Writes each record's risk and contributions, or nothing at all. Returns how many."""
    stored = read_model(folder, "calm")
    source, options = stored_reader(stored, reader_overrides)
    chunks = stream_records(
        source, input_path, stored.description["inputs"], chunk_rows=chunk_rows, **options
    )
    # A wrong file is refused before the weights take minutes to load.
    first = next(chunks, None)
    if first is None:
        raise InputError(f"{input_path} holds no records. Check that it is the right file.")
    count = checked = 0
    with atomic_file(output) as file, _each_change_once():
        model = load_estimator(stored, **load_settings)
        outcome, intercept = model.model_.outcome, np.atleast_1d(model.intercept_)
        with tqdm(unit=" records", disable=None) as bar:
            for index, records in enumerate(itertools.chain([first], chunks)):
                texts = records.texts.set_axis(pd.Index(records.ids))
                values = model.contributions(texts).to_numpy()
                values = values.reshape(len(records), len(model.terms_), outcome.outputs)
                table = prediction_table(
                    outcome, records.ids, None, intercept, model.terms_, values
                )
                if model.profile_ is not None:
                    table["check"] = _check_column(model, texts)
                    checked += int(table["check"].ne("").sum())
                file.write(csv_text(table, header=index == 0).encode())
                count += len(records)
                bar.update(len(records))
    if checked:
        logger.warning(
            f"{checked:,} of {count:,} records have a value that is new, far out of range or "
            f"unusually empty. The column check of {output} names each."
        )
    return count


def _check_column(model: CalmEstimator, texts: pd.DataFrame) -> list[str]:
    """For each record, all that `check` finds in it, or ""."""
    found = model.check(texts.reset_index(drop=True))
    said = (found["component"].astype(str) + " " + found["problem"].astype(str)).groupby(
        found["record"]
    )
    return said.agg("; ".join).reindex(range(len(texts)), fill_value="").tolist()


def load_estimator(stored: StoredModel, **machine: Any) -> CalmEstimator:
    """The estimator of whichever outcome the model has."""
    kind = stored.description.get("outcome", "classes")
    return estimator_for(kind).load(stored.folder, **machine)


def stored_reader(stored: StoredModel, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The source and the options that read a file as the model's training file was read."""
    reader = stored.reader or {"source": "table", "options": {}}
    return reader["source"], reader["options"] | dict(overrides)


@contextlib.contextmanager
def _each_change_once() -> Iterator[None]:
    """Every chunk of a file that has drifted would give the same warnings.

    That of single records, whose change is None, gives way to one count for the whole file.
    """
    drift, seen = logging.getLogger("calm_jax.drift"), {None}

    def is_new(record: Any) -> bool:
        known = record.change in seen
        seen.add(record.change)
        return not known

    drift.addFilter(is_new)
    try:
        yield
    finally:
        drift.removeFilter(is_new)
