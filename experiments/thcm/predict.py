"""Predicts each patient's next admission with a saved THCM-CAL model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common_jax.data.admissions.sources import BLOCK_ROWS, patient_blocks
from common_jax.data.source_options import existing
from common_jax.errors import InputError
from common_jax.files import atomic_file
from common_jax.reporting.spreadsheet import csv_text
from thcm_jax.evaluation.predictions import prediction_table
from thcm_jax.predictor import ThcmPredictor


def predict_thcm(
    model_folder: Path,
    input_path: Path,
    output: Path,
    reader_overrides: Mapping[str, Any],
    graphs: Path | None = None,
    chunk_rows: int = BLOCK_ROWS,
    **load_settings: Any,
) -> int:
    """Writes a row a patient, and returns how many. Every admission of the input is history.

    The folder `graphs` gets a JSON and a GraphML file for each block of about `chunk_rows`
    admissions. `load_settings` go to `ThcmPredictor.load`, and may change the sets' level.
    """
    if graphs and any(graphs.glob("graphs-*")):
        raise InputError(f"{graphs} already holds graphs. Remove them, or choose another folder.")
    input_path = existing(input_path)
    model = ThcmPredictor.load(model_folder, **load_settings)
    source, options = stored_reader(model, reader_overrides)
    blocks = patient_blocks(source, input_path, chunk_rows, **options)
    vocabulary, patients = list(model.vocabulary_), 0
    with atomic_file(output) as file:
        for number, block in enumerate(blocks, 1):
            probabilities = model.predict_proba(block)
            scores = probabilities.to_numpy()
            sets = model.calibration_.sets(scores, model.epsilon, model.conformal)
            table = prediction_table(probabilities.index, None, scores, sets, vocabulary)
            file.write(csv_text(table, header=number == 1).encode())
            patients += len(table)
            if graphs:
                graph = model.graph(block)
                graph.to_json(graphs / f"graphs-{number:04d}.json")
                graph.to_graphml(graphs / f"graphs-{number:04d}.graphml")
    return patients


def stored_reader(model: ThcmPredictor, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The source and the options that read a file as the model's training file was read."""
    reader = model.file_reader_ or {"source": "table", "options": {}}
    return reader["source"], {**reader["options"], **overrides, "code_system": model.code_system}
