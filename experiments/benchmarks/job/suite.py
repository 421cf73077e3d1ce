"""The job and fit suites: whole jobs from a cold start, and the convex fit from known states."""

import logging
import tempfile
import time
from collections.abc import Sequence

from common_jax.cache_folder import MEMORY, cache_folder
from experiments.benchmarks.job.in_jax import SECTIONS
from experiments.benchmarks.job.tables import table_job
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.timing.race import Entry, in_new_process, spread, with_earlier
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_JOBS = {"frozen_job": "Whole job, frozen", "lora_job": "Whole job, the paper's LoRA"}
_COLUMNS = (
    Column("Work", "work"),
    Column("Contender", "label"),
    Column("Seconds", "seconds", columns.with_spread),
    columns.SPEED_UP,
    Column("Test AUC-PR", "auc_pr", "{:.3f}".format),
    Column("That of the true logits", "true_auc_pr", "{:.3f}".format),
    columns.PEAK,
    *columns.OUTCOME,
)
_NOTES = {
    "job": (
        "A whole job is a new process with no cache: imports, loading, compiling, fitting and "
        "scoring the test records. Ours also bags its fit, centres its terms and writes the "
        "report, without rivals. The peers write none, and their AUC-PR shows only that "
        "they learn.",
    ),
    "fit": (
        "The table's fit is all of `fit` in a new process, with the states in a cache. Ours tunes "
        "every penalty over five folds, and then fits 16 bags. scikit-learn chooses one penalty "
        "among three over three folds, and fits once. Peak memory includes the scoring.",
    ),
}


def run(report: Report, deadline: float) -> None:
    """The job suite or the fit suite, as `report.suite` says."""
    report.sections[report.suite] = Section(_COLUMNS, _NOTES[report.suite])
    job, settings = table_job(report), report.settings
    if report.suite == "job":
        for function, work in _JOBS.items():
            ours = Entry("ours", "calm-jax", "jax", f"job.estimators:{function}")
            peer = Entry("grouped", "transformers", "torch", f"job.in_torch:{function}")
            _compare(report, work, [ours, peer], job, deadline)
        return

    with tempfile.TemporaryDirectory() as folder:
        cache = {"cache": folder if cache_folder() == MEMORY else str(cache_folder())}
        ours = Entry("ours", "calm-jax", "jax", "job.estimators:convex_fit", cache)
        scored = cache | {"score_channels": True}
        entries = [
            *with_earlier(ours, settings),
            Entry("channels", "calm-jax, with score_channels", "jax", ours.maker, scored),
            Entry("sklearn", "scikit-learn", "jax", "job.in_sklearn:convex_fit", cache),
        ]
        logger.info("Reading the texts into the cache.")
        for entry in with_earlier(ours, settings):  # Releases may keep other states.
            in_new_process(entry, job, settings, deadline)
        _compare(report, "The table", entries, job, deadline)
    if settings.random_records:
        size = f"{settings.random_records:,} x {SECTIONS} x {settings.random_width:,}"
        ours = Entry("ours", "calm-jax", "jax", "job.in_jax:random_states")
        _compare(report, f"Random states, {size}", [ours], settings, deadline)


def _compare(
    report: Report, work: str, entries: Sequence[Entry], job: object, deadline: float
) -> None:
    """Where a contender gives no seconds of its own, they are those of its whole process."""

    def once(entry: Entry) -> Row:
        started = time.perf_counter()
        row = in_new_process(entry, job, report.settings, deadline)
        return {"work": work, "seconds": time.perf_counter() - started} | row

    logger.info(f"{work}.")
    rounds = [list(map(once, entries)) for _ in range(report.settings.repeats)]
    section = report.sections[report.suite]
    ours, *peers = section.cases[work] = [_joined(own) for own in zip(*rounds, strict=True)]
    for peer in (peer for peer in peers if ours["status"] == peer["status"] == "ok"):
        peer["speed_up"] = peer["seconds"]["median"] / ours["seconds"]["median"]
    report.save()


def _joined(rounds: tuple[Row, ...]) -> Row:
    if failed := [row for row in rounds if row["status"] != "ok"]:
        return failed[0] | {"seconds": None}
    return rounds[0] | {"seconds": spread([row["seconds"] for row in rounds])}
