"""The job suite: the frozen path against transformers, then whole jobs from a cold start."""

import contextlib
import logging
import time
from pathlib import Path

import huggingface_hub

from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError
from experiments.benchmarks.calm.job import LORA_ALPHA
from experiments.benchmarks.job.table import Part, TableJob
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.race import Entry, Track, spread
from experiments.benchmarks.timing.worker import Unavailable, Worker, WorkerError
from experiments.calm.run import read_data
from experiments.command_line.config_flag import load_config
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_READERS = (
    Entry("ours", "calm-jax", "jax", "job.in_jax:Reading"),
    Entry("grouped", "transformers", "torch", "job.in_torch:Reading", platforms=("cpu", "gpu")),
)
_JOBS = {"frozen_job": "Whole job, frozen", "lora_job": "Whole job, the paper's LoRA"}
_COLUMNS = (
    Column("Work", "work"),
    Column("Contender", "label"),
    Column("Seconds", "seconds", columns.with_spread),
    columns.SPEED_UP,
    Column("Test AUC-PR", "auc_pr", "{:.3f}".format),
    columns.ERROR,
    *columns.OUTCOME,
)
_NOTES = (
    "Reading gives the mean state of each distinct text of 400 training records, after warming up.",
    "A whole job is a new process with no cache: imports, loading, compiling, fitting and scoring "
    "the test records. Ours also bags its fit, centres its terms and writes the report, without "
    "rivals. The peers write none, and their AUC-PR shows only that they learn.",
)


def run(report: Report, deadline: float) -> None:
    settings, job = report.settings, _table_job(report.settings)
    data = Path(settings.data.partition(":")[0]).stem
    report.subject = f"{settings.layers or 'All'} layers of {settings.backbone} on {data}"
    section = report.sections["job"] = Section(_COLUMNS, _NOTES)

    def add(work: str, rows: list[Row]) -> None:
        ours, peer = section.cases[work] = [row | {"work": work} for row in rows]
        if ours["status"] == peer["status"] == "ok":
            ratio = peer["seconds"]["median"] / ours["seconds"]["median"]
            section.cases[work][1]["speed_up"] = section.figures[f"{work}: speed-up"] = ratio
        report.save()

    with Track(settings, deadline) as track:
        *_, results = track.race(_READERS, job)
    add(
        "Reading",
        [r.row() | {"seconds": spread(r.seconds) if r.seconds else None} for r in results],
    )
    for function, work in _JOBS.items():
        logger.info(f"{work}.")
        rounds = [
            [_cold(entry, function, job, deadline) for entry in _READERS]
            for _ in range(settings.repeats)
        ]
        add(work, [_joined(own) for own in zip(*rounds, strict=True)])


def _table_job(settings: Settings) -> TableJob:
    cohort = read_data(load_config(settings.data))
    if len(cohort.classes) != 2:
        raise InputError(f"--data has {len(cohort.classes)} classes. The job suite needs two.")
    spec, _ = load_without_weights(settings.backbone, settings.layers or None)
    folder = Path(settings.backbone).expanduser()
    if not folder.is_dir():  # The workers are offline.
        wanted = ["*.json", "*.safetensors", "*.model", "*.txt"]
        folder = Path(huggingface_hub.snapshot_download(settings.backbone, allow_patterns=wanted))
    lora = lora_spec(spec, "all", settings.lora_rank, LORA_ALPHA, settings.lora_dropout)
    train, validation, test = (Part(part.texts, part.labels) for part in map(cohort.part, SPLITS))
    adapters = initial_adapters(spec, lora, settings.seed)
    return TableJob(settings, folder, train, validation, test, adapters)


def _cold(entry: Entry, function: str, job: TableJob, deadline: float) -> Row:
    row, started = {"contender": entry.name, "label": entry.label}, time.perf_counter()
    with contextlib.closing(Worker(entry.framework)) as worker:
        try:
            score = worker.call(f"job.in_{entry.framework}:{function}", job, deadline=deadline)
        except (Unavailable, WorkerError) as error:
            return row | {"status": error.status, "reason": str(error)}
        return row | {"status": "ok", "auc_pr": score, "seconds": time.perf_counter() - started}


def _joined(rounds: tuple[Row, ...]) -> Row:
    if failed := [row for row in rounds if row["status"] != "ok"]:
        return failed[0]
    return rounds[0] | {"seconds": spread([row["seconds"] for row in rounds])}
