"""The thcm suite: the acyclicity penalty and a whole training step, against PyTorch."""

import logging
from typing import Any

import numpy as np

from experiments.benchmarks.entries import ACYCLICITY, THCM_TRAINING, chosen_entries
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.thcm.job import GRAPHS, SHAPES, Shape, StepJob, graph_job, step_job
from experiments.benchmarks.timing.race import Entry, Result, Track
from experiments.benchmarks.timing.worker import call_once
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_COLUMNS = (
    Column("Case", "case"),
    Column("Contender", "label"),
    Column("ms", "milliseconds", columns.with_spread),
    columns.SPEED_UP,
    columns.COMPILE,
    columns.ERROR,
    *columns.OUTCOME,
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
        compare(graphs, case, ACYCLICITY, graph_job(settings), settings.calls)
        for name, shape in SHAPES.items():
            job = planned_job(settings, shape, deadline)
            case = f"{name}, {job.shape.batch_size} patients"
            # The loop takes a second a step on the larger batch, so it runs in the paper's only.
            entries = [e for e in THCM_TRAINING if e.name != "looped" or name != "diabetes130"]
            compare(steps, case, entries, job, len(job.batches))


def planned_job(settings: Settings, shape: Shape, deadline: float) -> StepJob:
    """Random histories, with the parameters and the batches that all sides take."""
    return call_once("jax", "thcm.in_jax:plan", step_job(settings, shape), deadline=deadline)


def _row(case: str, result: Result, ours: Result, per_round: int) -> Row:
    row = {"case": case} | result.timed_row(per_round)
    if result.status == ours.status == "ok" and result is not ours:
        rounds = zip(result.seconds, ours.seconds, strict=False)
        row["speed_up"] = float(np.median([theirs / own for theirs, own in rounds]))
    return row
