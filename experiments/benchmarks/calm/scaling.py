"""The scaling suite: our training step as one thing grows, beside the CALM paper's formulas."""

import dataclasses
import itertools
import logging
from typing import NamedTuple

import numpy as np

from experiments.benchmarks.calm.job import Job
from experiments.benchmarks.calm.random_model import RandomModel, random_model
from experiments.benchmarks.calm.work import needed_flops, paper_costs
from experiments.benchmarks.entries import TRAINING, chosen_entries
from experiments.benchmarks.records import Record, question_records, records_of_lengths
from experiments.benchmarks.reporting import columns, plots
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.race import Result, Track, spread
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

VIRTUAL = "virtual CPU devices: correctness and traffic, not speed-up"

_COLUMNS = (
    Column("Study", "study"),
    Column("At", "at"),
    Column("Contender", "label"),
    Column("Tokens", "step_tokens", columns.number),
    Column("Computed on each device", "device_tokens", lambda counts: " ".join(map(str, counts))),
    Column("ms a step", "milliseconds", columns.with_spread),
    Column("Real tokens/s", "tokens_per_second", lambda rate: columns.number(rate["median"])),
    Column("GFLOP needed", "step_flops", lambda flops: columns.number(flops / 1e9)),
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
    "Medians, with the fastest and slowest round. Tokens, FLOPs and costs are for one step.",
    "Ideal, padded and packed are the attention costs of the CALM paper's appendix A.2, summed "
    "over the step's records: sum(L_i^2), M max(L_i)^2 and sum(L_i)^2. They leave out the "
    "projections and the MLP, which are linear in tokens.",
    "Components: M texts of 32 tokens. Length: 8 texts of L tokens. Imbalance: 512 tokens in 8 "
    "texts, the longest of which has the given multiple of the mean. Model: 8 texts of 32 tokens.",
    "Weak and strong scaling use question records on the data axis. Prefixes are shared within a "
    "device only, so more devices compute more tokens in all. Error is against one device.",
)


class Point(NamedTuple):
    """One measurement. Without `lengths`, its records are question-shaped."""

    study: str
    at: int | str
    model: str
    records: int
    lengths: tuple[int, ...] = ()
    devices: int = 1


def run(report: Report, deadline: float) -> None:
    settings = report.settings
    virtual = settings.platform == "cpu"
    most = settings.devices if virtual else min(settings.devices, report.hardware["devices"])
    section = report.sections["scaling"] = Section(_COLUMNS, _NOTES, plots.SCALING)
    for name, of_model in itertools.groupby(points(settings, most), lambda point: point.model):
        with random_model(dataclasses.replace(settings, model=name), deadline) as model:
            for spread_out, group in itertools.groupby(of_model, lambda point: not point.lengths):
                note = {"device_note": VIRTUAL} if virtual and spread_out else {}
                count = most if note else 0
                with Track(settings, deadline, in_pairs=True, virtual_devices=count) as track:
                    for point in group:
                        logger.info(f"Scaling: {point.study} at {point.at}.")
                        section.cases[point] = [
                            row | note for row in _measure(point, model, settings, track)
                        ]
                        report.save()


def points(settings: Settings, most_devices: int) -> list[Point]:
    """The points of the chosen studies."""
    model, records = settings.model, settings.records
    counts = [2**power for power in range(most_devices.bit_length())]
    every = [
        *(Point("components", m, model, records, (32,) * m) for m in (2, 8, 32)),
        *(Point("length", n, model, records, (n,) * 8) for n in (16, 64, 256)),
        *(Point("imbalance", k, model, records, _imbalanced(k)) for k in (1, 4, 7)),
        *(Point("weak", n, model, records * n, devices=n) for n in counts),
        *(Point("strong", n, model, records * counts[-1], devices=n) for n in counts),
        *(Point("model", name, name, records, (32,) * 8) for name in settings.models),
    ]
    return [point for point in every if point.study in settings.studies]


def _imbalanced(multiple: int) -> tuple[int, ...]:
    others = np.array_split(np.arange(512 - 64 * multiple), 7)
    return 64 * multiple, *map(len, others)


def _records(point: Point, steps: int, vocabulary: int, seed: int) -> list[Record]:
    if not point.lengths:
        return question_records(point.records * steps, vocabulary, seed)
    return records_of_lengths(np.tile(point.lengths, (point.records * steps, 1)), vocabulary, seed)


def _measure(point: Point, model: RandomModel, settings: Settings, track: Track) -> list[Row]:
    settings = dataclasses.replace(settings, records=point.records, sample_records=point.records)
    records = _records(point, settings.steps, model.spec.vocab_size, settings.seed)
    job = model.job(settings, records)
    ours, *others = chosen_entries(TRAINING, settings, settings.contenders or ("ours",))
    entries = [dataclasses.replace(ours, options={"devices": point.devices})]
    # The checked records are the same on any number of devices, and so must their logits be.
    entries += others if point.lengths else []
    *_, results = track.race(entries, job, as_before=not point.lengths)
    described = {"study": point.study, "at": point.at, "records": point.records}
    costs = paper_costs(job.take(job.batches()[0]))
    return [described | costs | _row(result, job, model) for result in results]


def _row(result: Result, job: Job, model: RandomModel) -> Row:
    steps = job.settings.steps
    row = result.timed_row(steps)
    if result.status != "ok":
        return row
    work = result.work[0]
    return row | {
        "step_tokens": work.tokens / steps,
        "step_flops": needed_flops(model.spec, job.settings.lora_rank, work, backward=True) / steps,
        "tokens_per_second": spread([work.tokens / seconds for seconds in result.seconds]),
    }
