"""The scaling suite: time, memory and utilisation as one thing grows, beside dense attention."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from experiments.benchmarks.calm.random_model import RandomModel, random_model
from experiments.benchmarks.calm.work import needed_flops, paper_costs
from experiments.benchmarks.entries import SCORING, THCM_TRAINING, TRAINING, chosen_entries
from experiments.benchmarks.records import (
    Record,
    question_records,
    records_of_lengths,
    section_lengths,
    with_shared_prefixes,
)
from experiments.benchmarks.reporting import columns, plots
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import MESH_STUDIES, Settings
from experiments.benchmarks.thcm.job import SHAPES as THCM_SHAPES
from experiments.benchmarks.thcm.suite import planned_job
from experiments.benchmarks.timing.ceiling import measure_ceiling
from experiments.benchmarks.timing.race import Result, Track, spread
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

VIRTUAL = "virtual CPU devices: correctness and traffic, not speed-up"

_FITTED_POINTS = 3
_COLUMNS = (
    Column("Study", "study"),
    Column("At", "at"),
    Column("Contender", "label"),
    Column("Tokens", "step_tokens", columns.number),
    Column("Computed on each device", "device_tokens", lambda counts: " ".join(map(str, counts))),
    Column("ms a step", "milliseconds", columns.with_spread),
    Column("Real tokens/s", "tokens_per_second", lambda rate: columns.number(rate["median"])),
    columns.PEAK,
    Column("GFLOP needed", "step_flops", lambda flops: columns.number(flops / 1e9)),
    columns.UTILISATION,
    Column("Ideal", "ideal_cost", columns.number),
    Column("Padded", "padded_cost", columns.number),
    Column("Packed", "packed_cost", columns.number),
    Column("Collectives", "collectives", columns.traffic),
    columns.COMPILE,
    columns.ERROR,
    Column("Devices are", "device_note"),
    *columns.OUTCOME,
)
_NOTES = (
    "Medians, with the fastest and slowest round. Tokens, FLOPs and costs are for one step. An "
    f"exponent is the slope of log time or log memory over a study's last {_FITTED_POINTS} points "
    "that ran. Peak memory on a CPU is the whole process's, weights and runtime included.",
    "Dense attention is the paper's packing: the same step with a whole mask over each row. Both "
    "sides get rows of the same length, and a record is never split.",
    "Ideal, padded and packed are the attention costs of the CALM paper's appendix A.2, summed "
    "over the step's records: sum(L_i^2), M max(L_i)^2 and sum(L_i)^2. They leave out the "
    "projections and the MLP, which are linear in tokens.",
    "Components: M texts of 32 tokens. Length: 8 texts of L tokens. Imbalance: 512 tokens in 8 "
    "texts, the longest of which has the given multiple of the mean. Row: one row of note "
    "sections. Prefix: 16 records of 2 texts, each 16 tokens after a prefix that all the records "
    "share. Scoring: a cohort of question records. Model: 8 texts of 32 tokens. THCM-CAL: 16 "
    "patients, with so many propositions and 0.6 times as many codes an admission.",
    "The mesh studies use question records: weak and strong scaling on the data axis, then the "
    "fsdp and tensor axes. Prefixes are shared within a device only, so more devices compute more "
    "tokens in all. Error is against the first point.",
)


class Point(NamedTuple):
    """One measurement. Without `lengths`, its records are question-shaped."""

    study: str
    at: int | str
    model: str
    records: int
    lengths: tuple[int, ...] = ()
    mesh: tuple[int, int, int] = (1, 1, 1)


def run(report: Report, deadline: float) -> None:
    settings = report.settings
    virtual = settings.platform == "cpu"
    most = settings.devices if virtual else min(settings.devices, report.hardware["devices"])
    report.ceiling = measure_ceiling(settings, deadline)
    section = report.sections["scaling"] = Section(_COLUMNS, _NOTES, plots.SCALING)
    for name, of_model in itertools.groupby(points(settings, most), lambda point: point.model):
        with random_model(dataclasses.replace(settings, model=name), deadline) as model:
            for study, group in itertools.groupby(of_model, lambda point: point.study):
                note = {"device_note": VIRTUAL} if virtual and study in MESH_STUDIES else {}
                with Track(
                    settings, deadline, in_pairs=True, virtual_devices=most if note else 0
                ) as track:
                    for point in group:
                        logger.info(f"Scaling: {study} at {point.at}.")
                        rows = _measure(point, model, report, track)
                        section.cases[point] = [row | note for row in rows]
                        section.figures = dict(exponents(section.rows))
                        report.save()


def points(settings: Settings, most_devices: int) -> list[Point]:
    """The points of the chosen studies."""
    model, records = settings.model, settings.records
    counts = [2**power for power in range(most_devices.bit_length())]
    every = [
        *(Point("components", m, model, records, (32,) * m) for m in settings.components),
        *(Point("length", n, model, records, (n,) * 8) for n in settings.lengths),
        *(Point("imbalance", k, model, records, _imbalanced(k)) for k in settings.imbalances),
        *(Point("row", n, model, 1, _sections(n, settings.seed)) for n in settings.rows),
        *(Point("prefix", n, model, 16, (16, 16)) for n in settings.prefixes),
        *(Point("scoring", n, model, n) for n in settings.cohorts),
        *(Point("thcm", n, model, 16) for n in settings.nodes),
        *(Point("weak", n, model, records * n, mesh=(n, 1, 1)) for n in counts),
        *(Point("strong", n, model, records * counts[-1], mesh=(n, 1, 1)) for n in counts),
        *(Point("fsdp", n, model, records * counts[-1], mesh=(1, n, 1)) for n in counts),
        *(Point("tensor", n, model, records, mesh=(1, 1, n)) for n in settings.tensors),
        *(Point("model", name, name, records, (32,) * 8) for name in settings.models),
    ]
    return [p for p in every if p.study in settings.studies and np.prod(p.mesh) <= most_devices]


def exponents(rows: list[Row]) -> Iterator[tuple[str, float]]:
    """For each study of a size and each contender, how time and memory grow with that size."""
    lines: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row["status"] == "ok" and row["study"] in plots.SIZES and row["at"]:
            lines.setdefault((row["study"], row["label"]), []).append(row)
    for (study, label), line in lines.items():
        if len(line) > 1:
            last = sorted(line, key=lambda row: row["at"])[-_FITTED_POINTS:]
            sizes = np.log([row["at"] for row in last])
            measured = np.log([(row["milliseconds"]["median"], row["peak_bytes"]) for row in last])
            slopes = np.polyfit(sizes, measured, 1)[0]
            for what, slope in zip(("time", "memory"), slopes, strict=True):
                yield f"{study}, {label}: exponent of {what}", float(slope)


def _imbalanced(multiple: int) -> tuple[int, ...]:
    others = np.array_split(np.arange(512 - 64 * multiple), 7)
    return 64 * multiple, *map(len, others)


def _sections(tokens: int, seed: int) -> tuple[int, ...]:
    ends = np.cumsum(section_lengths(tokens // 16 + 1, seed))
    return tuple(np.diff([0, *ends[ends < tokens - 1], tokens]).tolist())


def _records(point: Point, steps: int, vocabulary: int, seed: int) -> list[Record]:
    count = point.records * steps
    if not point.lengths:
        return question_records(count, vocabulary, seed)
    records = records_of_lengths(np.tile(point.lengths, (count, 1)), vocabulary, seed)
    if point.study == "prefix":
        return with_shared_prefixes(records, int(point.at), vocabulary, seed)
    return records


def _measure(point: Point, model: RandomModel, report: Report, track: Track) -> list[Row]:
    described = {"study": point.study, "at": point.at, "records": point.records}
    settings = dataclasses.replace(
        report.settings, records=point.records, sample_records=point.records
    )
    if point.study == "thcm":
        return [described | row for row in _measure_thcm(int(point.at), settings, track)]
    scores, on_mesh = point.study == "scoring", point.study in MESH_STUDIES
    if point.study == "row":
        settings = dataclasses.replace(settings, token_budget=int(point.at))
    steps = 1 if scores else settings.steps
    job = model.job(settings, _records(point, steps, model.spec.vocab_size, settings.seed))
    beside = ("dense", "unshared") if point.study == "prefix" else ("dense",)
    names = ("ours",) if on_mesh else (*beside, *settings.contenders)
    entries = chosen_entries(SCORING if scores else TRAINING, settings, names)
    if not scores:
        whole = {"mesh": point.mesh, "sampled": False}
        entries = [
            dataclasses.replace(e, options={**e.options, **whole}) if e.framework == "jax" else e
            for e in entries
        ]
    # The checked records are the same on any mesh, and so must their logits be.
    job = dataclasses.replace(job, checked=min(job.checked, report.settings.records))
    *_, results = track.race(entries, job, as_before=on_mesh)
    described |= paper_costs(job.take(job.batches()[0]))
    ceiling = max(report.ceiling.values(), default=0) * np.prod(point.mesh)

    def row(result: Result) -> Row:
        if result.status != "ok":
            return described | result.row()
        work, seconds = result.work[0], float(np.median(result.seconds))
        flops = needed_flops(model.spec, settings.lora_rank, work, backward=not scores)
        shares_cores = on_mesh and settings.platform == "cpu"
        return (described | result.timed_row(steps)) | {
            "step_tokens": work.tokens / steps,
            "step_flops": flops / steps,
            "tokens_per_second": spread([work.tokens / each for each in result.seconds]),
            "peak_bytes": result.peak_bytes,
            "utilisation": flops / seconds / ceiling if ceiling and not shares_cores else None,
        }

    return list(map(row, results))


def _measure_thcm(nodes: int, settings: Settings, track: Track) -> list[Row]:
    sizes = nodes, round(0.6 * nodes)
    shape = THCM_SHAPES["MIMIC"]._replace(typical_nodes=sizes, most_nodes=sizes)
    job = planned_job(settings, shape, track.deadline)
    *_, results = track.race(chosen_entries(THCM_TRAINING, settings, ("plain",)), job)
    return [r.timed_row(len(job.batches)) | {"peak_bytes": r.peak_bytes} for r in results]
