"""The thcm suite: the acyclicity penalty and a whole training step, against PyTorch."""

import contextlib
import logging
from typing import Any

import numpy as np

from common_jax.errors import InputError
from experiments.benchmarks import race, tables
from experiments.benchmarks.entries import chosen_entries
from experiments.benchmarks.race import Entry, Result, Track, spread
from experiments.benchmarks.report import Report, Section
from experiments.benchmarks.tables import Column, Row
from experiments.benchmarks.thcm_job import GRAPHS, SHAPES, StepJob, graph_job, step_job

logger = logging.getLogger(__name__)


def _peer(name: str, label: str, work: str, **options: bool) -> Entry:
    return Entry(name, label, "torch", f"thcm_torch:{work}", options, ("cpu", "gpu"))


_ACYCLICITY = [
    Entry("ours", "calm-jax", "jax", "thcm_ours:Acyclicity"),
    _peer("plain", "torch, autograd on the whole matrix", "Acyclicity", tuned=False),
    _peer("tuned", "torch, blocks and closed form", "Acyclicity", tuned=True),
]
_TRAINING = [
    Entry("ours", "calm-jax", "jax", "thcm_ours:Training"),
    _peer("looped", "plain PyTorch, a patient at a time", "Training", tuned=False, batched=False),
    _peer("plain", "plain PyTorch, batched", "Training", tuned=False),
    _peer("tuned", "PyTorch, batched, with our algorithms", "Training", tuned=True),
]
_COLUMNS = (
    Column("Case", "case"),
    Column("Contender", "label"),
    Column("ms", "milliseconds", tables.with_spread),
    Column("We are", "speed_up", tables.times),
    tables.COMPILE,
    tables.ERROR,
    *tables.OUTCOME,
)
_TIMES = (
    "Times are medians, with the fastest and slowest round. A speed-up is the median of the "
    "ratios in interleaved rounds."
)
_GRAPH_NOTES = (
    "Each graph's value and the gradient of their sum. Error is the largest difference from ours, "
    "over the largest entry.",
    _TIMES,
)
_STEP_NOTES = (
    "A step is making the batch, both passes with Gumbel noise and dropout, clipping and AdamW, on "
    "random histories of each data set's sizes. All sides get the same admissions in each step.",
    "PyTorch is eager, and pads nodes but no history. With our algorithms, it also projects each "
    "distinct string once, and takes the penalty from the blocks in closed form.",
    "Error is that of the loss or of any parameter's gradient, with noise and dropout off. Compile "
    "time is our first epoch's.",
    _TIMES,
)


def run(report: Report, deadline: float) -> None:
    settings = report.settings
    if settings.dtype != "float32":
        raise InputError(f"THCM-CAL runs in float32 only. Leave out --dtype={settings.dtype}.")
    report.sections["acyclicity"] = graphs = Section(_COLUMNS, _GRAPH_NOTES)
    report.sections["training step"] = steps = Section(_COLUMNS, _STEP_NOTES)
    with Track(settings, deadline) as track:

        def compare(section: Section, case: str, entries: list[Entry], job: Any, per: int) -> None:
            logger.info(f"Timing {case}.")
            for results in track.race(chosen_entries(entries, settings, settings.contenders), job):
                rows = section.cases[case] = [_row(case, r, results[0], per) for r in results]
                for row in rows:
                    if "speed_up" in row:
                        section.figures[f"{case}: speed-up over {row['label']}"] = row["speed_up"]
                report.save()

        case = f"{GRAPHS} graphs of 50 + 30 nodes"
        compare(graphs, case, _ACYCLICITY, graph_job(settings), settings.calls)
        for name, job in _planned_jobs(report, deadline).items():
            case = f"{name}, {job.shape.batch_size} patients"
            # The loop takes a second a step on the larger batch, so it runs in the paper's only.
            entries = [e for e in _TRAINING if e.name != "looped" or name != "diabetes130"]
            compare(steps, case, entries, job, len(job.batches))


def _planned_jobs(report: Report, deadline: float) -> dict[str, StepJob]:
    with contextlib.closing(race.Worker("jax")) as worker:
        return {
            name: worker.call("thcm_ours:plan", step_job(report.settings, shape), deadline=deadline)
            for name, shape in SHAPES.items()
        }


def _row(case: str, result: Result, ours: Result, per_round: int) -> Row:
    # Workers serve every case, so a process's peak says nothing about one of them.
    row = {"case": case} | {key: x for key, x in result.row().items() if key != "peak_bytes"}
    if result.status == "ok":
        row["milliseconds"] = spread([1000 * seconds / per_round for seconds in result.seconds])
        if ours.status == "ok" and result is not ours:
            rounds = zip(result.seconds, ours.seconds, strict=False)
            row["speed_up"] = float(np.median([theirs / own for theirs, own in rounds]))
    return row
