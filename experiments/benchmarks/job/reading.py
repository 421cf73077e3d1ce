"""The reading suite: a frozen backbone's mean states, against transformers and ONNX Runtime."""

import dataclasses
import logging
from typing import Any

import numpy as np
from jaxtyping import Float

from calm_jax import CalmClassifier
from calm_jax.model.blocks import Language
from common_jax.errors import InputError
from experiments.benchmarks.entries import READING, chosen_entries
from experiments.benchmarks.job.table import MAX_TOKENS, Columns, ReadingJob, TableJob
from experiments.benchmarks.job.tables import table_job
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.timing.race import Track, spread
from experiments.benchmarks.timing.worker import call_once
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_CORES_TO_PREDICT = 32
_COLUMNS = (
    Column("Contender", "label"),
    Column("Precision", "dtype"),
    Column("Seconds", "seconds", columns.with_spread),
    columns.SPEED_UP,
    Column("Largest change of a term", "term_error", "{:.2g}".format),
    Column("Error over the states' spread", "state_error", "{:.1%}".format),
    Column("Host's CPU seconds", "host_seconds", columns.number),
    Column("Group tokens", "group_tokens"),
    columns.PEAK,
    *columns.OUTCOME,
)
_NOTES = (
    "Seconds include tokenising, and not compiling. 'We are' compares with our first row. Texts "
    "that need several pieces are left out, since the peers would truncate them.",
    "Errors are against our first row. A term is a text's contribution, in log-odds, under the "
    "default model fitted to the table.",
    "The host tokenises, packs and pools. The serial share is its part of one core's time, and the "
    "prediction is Amdahl's law. It leaves out the calls into XLA, and memory's bandwidth.",
)


def run(report: Report, deadline: float) -> None:
    settings, table = report.settings, table_job(report)
    logger.info("Fitting the model by whose terms the errors are judged.")
    texts, heads, tokens = call_once("jax", "job.reading:texts_and_heads", table, deadline=deadline)
    report.subject += f": {len(heads):,} texts of {tokens:,} tokens"
    entries = chosen_entries(READING, settings, settings.contenders)
    entries += [
        dataclasses.replace(entry, dtype=dtype)
        for dtype in set(settings.precisions) - {settings.dtype}
        for entry in entries
        if entry.name in ("ours", "grouped")
    ]
    section = report.sections["reading"] = Section(_COLUMNS, _NOTES)
    with Track(settings, deadline) as track:
        *_, results = track.race(entries, ReadingJob(settings, table.checkpoint, texts))
    ours, rows = results[0], section.cases.setdefault("reading", [])
    for result in results:
        rows.append(row := result.row() | {"dtype": result.entry.dtype or settings.dtype})
        if result.status == ours.status == "ok":
            row |= _errors(result.outputs[0], ours.outputs[0], heads)
            row |= {"seconds": spread(result.seconds), "peak_bytes": result.peak_bytes}
            row["speed_up"] = float(np.median(result.seconds) / np.median(ours.seconds))
    for alone in (row for row in rows if row["contender"] == "alone" and row["status"] == "ok"):
        share = section.figures["serial share"] = alone["host_seconds"] / alone["seconds"]["median"]
        speed_up = 1 / (share + (1 - share) / _CORES_TO_PREDICT)
        section.figures[f"predicted speed-up of {_CORES_TO_PREDICT} cores over one"] = speed_up


def texts_and_heads(job: TableJob) -> tuple[Columns, Float[np.ndarray, "texts hidden"], int]:
    """The texts to read, a fitted model's head for each, and their tokens."""
    settings, columns, heads, tokens = job.settings, [], [], 0
    last_layer: dict[str, Any] = {"lora_targets": "none", "pooled_layers": 1}  # as the peers give
    estimator = CalmClassifier(job.checkpoint, settings.layers or None, **last_layer)
    model = estimator.fit(*job.train, validation=job.validation).model_
    if model.encoder is None or (language := model.block(Language)) is None:
        raise InputError("--data has no free text to read.")
    backbone = model.encoder.backbone
    limit = min(MAX_TOKENS, backbone.tokenizer.max_tokens)
    every = model.segmenter.lines(job.test.texts[: settings.records], limit)
    for lines, head in zip(every, language.heads, strict=True):
        pieces = backbone.tokenizer.pieces(lines.lead, lines.texts, limit)
        whole = {
            text: own[0] for text, own in zip(lines.texts, pieces, strict=True) if len(own) == 1
        }
        columns.append((lines.lead, list(whole)))
        heads += [head[:, 0]] * len(whole)
        tokens += sum(len(piece.tokens) for piece in whole.values())
    return columns, np.array(heads), tokens


def _errors(found: np.ndarray, expected: np.ndarray, heads: np.ndarray) -> Row:
    return {
        "term_error": float(np.abs(((found - expected) * heads).sum(axis=1)).max()),
        "state_error": float(np.sqrt(np.mean((found - expected) ** 2) / expected.var(0).mean())),
    }
