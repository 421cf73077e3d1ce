"""The training and scoring suites: whole steps against transformers + PEFT and our own variants."""

import dataclasses
import functools
import logging
import time
from collections.abc import Sequence

import numpy as np

from common_jax.backbones.decoder.spec import DecoderSpec
from experiments.benchmarks.calm.job import training_records
from experiments.benchmarks.calm.random_model import RandomModel, random_model
from experiments.benchmarks.calm.work import Work, count_work, needed_flops
from experiments.benchmarks.entries import ENTRIES, chosen_entries
from experiments.benchmarks.records import SHAPES, texts_of
from experiments.benchmarks.reporting import columns, plots
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.timing.ceiling import measure_ceiling
from experiments.benchmarks.timing.race import Entry, Result, Track, spread
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_STRONGEST = ("ours", "alone", "grouped", "compiled", "varlen", "distinct")
_RUNS_WELL = 0.7  # of the rate of large products in the settings' own precision

_COLUMNS = (
    Column("Records", "shape"),
    Column("Contender", "label"),
    Column("Precision", "dtype"),
    Column("Real tokens/s", "tokens_per_second", columns.with_spread),
    columns.SPEED_UP,
    Column("Sharing saves", "sharing_saving", columns.times),
    Column("Real / computed", "own_saving", columns.times),
    columns.UTILISATION,
    columns.PEAK,
    Column("All records, s", "whole_seconds", columns.number),
    Column("Timed on", "sample"),
    columns.COMPILE,
    Column("Warm-up s", "warm_up_seconds", columns.number),
    columns.ERROR,
    *columns.OUTCOME,
)
_NOTES = (
    "Medians, with the slowest and fastest round. Rounds are interleaved, except on a TPU, which "
    "one process at a time can open. Warm-up, which includes compiling, is not in them.",
    "'Sharing saves' is for a whole batch (in scoring, all records) as one tree. 'Real / computed' "
    "is what each contender saved; ours is less where a batch is split into several rows.",
    "Utilisation counts the FLOPs that the computed tokens need: no padding, no recomputation, and "
    "only keys and values in the last layer for tokens that are not pooled.",
    "Peak memory is that of a process holding one contender and one framework: on a CPU, all that "
    "is resident from the end of loading on; on an accelerator, the device's arrays.",
    "Where 'Timed on' names a sample, the rate is the sample's, and the time for all records is "
    "scaled from it by tokens.",
    "Error is the largest difference from our logits with dropout off, over the largest logit.",
)


def run(report: Report, deadline: float) -> None:
    """The training suite or the scoring suite, as `report.suite` says."""
    settings = report.settings
    report.ceiling = measure_ceiling(settings, deadline)
    for dtype in set(settings.precisions) - {settings.dtype}:
        report.other_ceilings[dtype] = measure_ceiling(settings, deadline, dtype)
    with random_model(settings, deadline) as model:
        for shape in settings.shapes:
            compare(report, report.suite, model, shape, settings.contenders, deadline)


def compare(
    report: Report, task: str, model: RandomModel, shape: str, names: Sequence[str], deadline: float
) -> None:
    """Adds one shape of records to the section of `task`, "training" or "scoring"."""
    settings, training, started = report.settings, task == "training", time.monotonic()
    count = training_records(settings) if training else settings.scored_records
    records = SHAPES[shape](count, model.spec.vocab_size, settings.seed)
    job = model.job(settings, records)
    batches = [job.take(batch) for batch in job.batches()] if training else [records]
    whole = count_work(map(texts_of, batches), share=True)
    draw = functools.partial(plots.throughput, title=task.capitalize())
    section = report.sections.setdefault(task, Section(_COLUMNS, _NOTES, {task: draw}))

    logger.info(f"Comparing {task} on {shape}.")
    entries = _at_each_precision(chosen_entries(ENTRIES[task], settings, names), report)
    with Track(settings, deadline, in_pairs=True) as track:
        for results in track.race(entries, job):
            rows = [_row(result, report, model.spec, whole, training) for result in results]
            rows = section.cases[shape] = [{"shape": shape} | row for row in rows]
            section.figures |= {f"{shape}: {what}": x for what, x in _ratios(rows).items()}
            report.save()
    logger.info(f"That took {time.monotonic() - started:.0f} s.")


def _at_each_precision(entries: list[Entry], report: Report) -> list[Entry]:
    """Adds the strongest at each other precision in which their framework's products are fast."""
    return entries + [
        dataclasses.replace(entry, dtype=dtype)
        for dtype, rates in report.other_ceilings.items()
        for entry in entries
        if entry.name in _STRONGEST
        and rates.get(entry.framework, 0) > _RUNS_WELL * report.ceiling.get(entry.framework, 0)
    ]


def _row(result: Result, report: Report, spec: DecoderSpec, whole: Work, training: bool) -> Row:
    dtype, ceilings = result.entry.dtype or report.settings.dtype, report.ceilings
    if result.status != "ok":
        return result.row() | {"dtype": dtype}
    seconds = np.array(result.seconds)
    tokens = np.array([work.tokens for work in result.work])
    # A peer that only scores has its adapters merged into the weights.
    rank = report.settings.lora_rank if training or result.entry.framework == "jax" else 0
    flops = np.array([needed_flops(spec, rank, work, training) for work in result.work], float)
    rate, flop_rate = spread((tokens / seconds).tolist()), float(np.median(flops / seconds))
    rated = dtype in ceilings and not (report.settings.tuned_layers or result.entry.cores)
    return result.row() | {
        "framework": result.entry.framework,
        "dtype": dtype,
        "seconds": spread(result.seconds),
        "peak_bytes": result.peak_bytes,
        "tokens_per_second": rate,
        "sharing_saving": whole.tokens / len(whole.depths),
        "own_saving": tokens.sum() / sum(len(work.depths) for work in result.work),
        "flops_per_second": flop_rate,
        "utilisation": flop_rate / max(ceilings[dtype].values()) if rated else None,
        "whole_seconds": None if training else whole.tokens / rate["median"],
    }


def _ratios(rows: list[Row]) -> dict[str, float]:
    """Gives each row our speed-up over it, and returns the headline figures."""
    ran = [row for row in rows if row["status"] == "ok"]
    # Each contender stands at its faster precision.
    ran.sort(key=lambda row: row["tokens_per_second"]["median"])
    measured = {row["contender"]: row for row in ran}
    if (ours := measured.pop("ours", None)) is None:
        return {}
    for row in (row for row in ran if row is not ours):
        row["speed_up"] = ours["tokens_per_second"]["median"] / row["tokens_per_second"]["median"]
    figures = {"sharing saves": ours["sharing_saving"], "our utilisation": ours["utilisation"]}
    forms = [r for name, r in measured.items() if r["framework"] == "torch" and name != "distinct"]
    if forms:
        fastest = min(forms, key=lambda row: row["speed_up"])
        figures["speed-up over the fastest PEFT form"] = fastest["speed_up"]
        figures["peak memory over the fastest PEFT form's"] = (
            ours["peak_bytes"] / fastest["peak_bytes"]
        )
    for name, what in (("padded", "padded PEFT"), ("distinct", "PEFT on distinct texts")):
        if name in measured:
            figures[f"speed-up over {what}"] = measured[name]["speed_up"]
    return {what: value for what, value in figures.items() if value is not None}
