"""The pairs suite: what CALM²'s 1,225 pairs add to a step on 50 components."""

import numpy as np

from calm_jax.model.variants import choose_form
from experiments.benchmarks.calm.job import training_records
from experiments.benchmarks.calm.random_model import random_model
from experiments.benchmarks.records import question_records
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.timing.race import Entry, Track
from experiments.markdown import Column

COMPONENTS, RANK = 50, 16
RATIO = "a CALM² step over a CALM step"

_COLUMNS = (
    Column("Model", "label"),
    Column("ms a step", "milliseconds", columns.with_spread),
    columns.PEAK,
    columns.COMPILE,
    columns.ERROR,
    *columns.OUTCOME,
)
_NOTES = (
    f"Records are {COMPONENTS} questions with short answers. They share most of their tokens, "
    f"which leaves the backbone little work to hide the pairs' cost behind. R is {RANK}, the "
    "paper's larger rank.",
    "A step is packing, the forward and backward passes, and AdamW. Times are medians, with the "
    "fastest and slowest round. The ratio is the median over interleaved rounds.",
)


def run(report: Report, deadline: float) -> None:
    settings, maker = report.settings, "calm.in_jax:Training"
    form = choose_form("calm2", [str(place) for place in range(COMPONENTS)], pair_rank=RANK)
    entries = [
        Entry("calm", "CALM", "jax", maker),
        Entry("ours", "CALM²", "jax", maker, {"form": form}),
    ]
    section = report.sections["pairs"] = Section(_COLUMNS, _NOTES)
    count = training_records(settings)
    with (
        random_model(settings, deadline) as model,
        Track(settings, deadline, in_pairs=True) as track,
    ):
        halves = (question_records(count, model.spec.vocab_size, settings.seed + n) for n in (0, 1))
        job = model.job(settings, [(a + b)[:COMPONENTS] for a, b in zip(*halves, strict=True)])
        for results in track.race(entries, job):
            section.cases["steps"] = [
                result.timed_row(settings.steps) | {"peak_bytes": result.peak_bytes}
                for result in results
            ]
            if ratios := [b / a for a, b in zip(*(r.seconds for r in results), strict=False)]:
                section.figures[RATIO] = float(np.median(ratios))
            report.save()
