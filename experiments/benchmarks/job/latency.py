"""The latency suite: one record's prediction, and a new process's first training step."""

import dataclasses
import tempfile

from experiments.benchmarks.calm.job import training_records
from experiments.benchmarks.calm.random_model import random_model
from experiments.benchmarks.job.estimators import COLUMNS, WARM_UP_RECORDS
from experiments.benchmarks.job.tables import table_job
from experiments.benchmarks.records import note_records
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.race import Entry, in_new_process, with_earlier
from experiments.markdown import Column

_COLUMNS = (
    Column("Work", "work"),
    Column("Contender", "label"),
    Column("First, ms", "first", columns.number),
    Column("Later, ms", "median", columns.number),
    Column("Slowest, ms", "slowest", columns.number),
    Column("Later compiles", "compiles"),
    columns.SPEED_UP,
    *columns.OUTCOME,
)
_NOTES = (
    f"A record is one call of `predict_proba`, with its check for drift. Later calls follow "
    f"{WARM_UP_RECORDS} of warm-up, and each has another record. Their time is the median.",
    "A training step is the training suite's, on notes, counted from when the weights are loaded. "
    "The second process finds the programs that the first one compiled.",
)


def run(report: Report, deadline: float) -> None:
    settings, job = report.settings, table_job(report)
    section = report.sections["latency"] = Section(_COLUMNS, _NOTES)
    for work, function, given in (
        (f"A record of {COLUMNS} columns", "wide_record", settings),
        ("A short note", "short_note", job),
    ):
        entry = Entry("ours", "calm-jax", "jax", f"job.estimators:{function}")
        ours, *others = section.cases[work] = [
            in_new_process(each, given, settings, deadline) | {"work": work}
            for each in with_earlier(entry, settings)
        ]
        for other in (other for other in others if ours["status"] == other["status"] == "ok"):
            other["speed_up"] = other["median"] / ours["median"]
        report.save()

    stepping = dataclasses.replace(settings, layers=Settings.layers)
    with random_model(stepping, deadline) as model, tempfile.TemporaryDirectory() as cache:
        notes = note_records(training_records(stepping), model.spec.vocab_size, settings.seed)
        for label in ("a first process", "a second process"):
            entry = Entry("ours", label, "jax", "job.in_jax:first_step", {"cache": cache})
            row = in_new_process(entry, model.job(stepping, notes), settings, deadline)
            section.cases[label] = [{"work": "A training step"} | row]
