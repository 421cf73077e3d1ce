"""Our scoring, from a cohort's texts to its components' logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from calm_jax.model.states import state_table
from common_jax.backbones import Backbone
from common_jax.backbones.packing import PrefixTree, Segment
from experiments.benchmarks.calm.job import Job, sample_label
from experiments.benchmarks.calm.our_model import load_encoder, no_standardising, segmented
from experiments.benchmarks.calm.work import Work, count_work
from experiments.benchmarks.records import Record, texts_of, token_count
from experiments.benchmarks.timing.contender import Contender
from experiments.running.compile_clock import CompileClock


class Scoring(Contender):
    """Finding the distinct texts, building their tree, encoding it, and the heads."""

    def __init__(self, job: Job, attention: str = "auto", share: bool = True) -> None:
        self._job, self._share, self._clock = job, share, CompileClock()
        self._encoder = load_encoder(job, attention)
        self._records = job.records
        if not share:
            backbone = self._encoder.backbone
            self._records = _sample(
                job, self._encoder.token_budget or backbone.default_token_budget
            )
            fields = {f.name: getattr(backbone, f.name) for f in dataclasses.fields(backbone)}
            self._encoder = dataclasses.replace(self._encoder, backbone=_Unshared(**fields))

    def outputs(self) -> list[np.ndarray]:
        with self._clock.running():
            return [self._score()[: self._job.checked]]

    def run(self, turn: int) -> None:
        self._score()

    def work(self, turn: int) -> Work:
        return count_work([texts_of(self._records)], self._share)

    def facts(self) -> dict[str, Any]:
        sample = sample_label(len(self._records), len(self._job.records))
        return {"compile_seconds": self._clock.seconds, "sample": sample}

    def _score(self) -> np.ndarray:
        records = segmented(self._records)
        records = records if self._share else records.unshared()
        params, standardiser = self._job.params, no_standardising(self._job)
        encoder = self._encoder.with_adapters(params["lora"])
        table = state_table(encoder, records, len(standardiser.scales))
        heads = params["heads"]["weights"] / standardiser.scales[:, None, None]
        each = enumerate(zip(standardiser.means, heads, strict=True))
        return np.stack([table.project(column, *own) for column, own in each], axis=1)


class _Unshared(Backbone):
    """`Encoder` has no switch for the paper's packing, since it changes nothing but the time."""

    def tree(
        self, segments: Sequence[Segment], share: bool = True, own: np.ndarray | None = None
    ) -> PrefixTree:
        return super().tree(segments, share=False, own=own)


def _sample(job: Job, row_tokens: int) -> list[Record]:
    """At least the records asked for. A half-empty last row would slow a sample unfairly."""
    least = job.settings.sample_records
    samples = (job.records[:count] for count in range(least, 3 * least // 2 + 1))
    return min(samples, key=lambda sample: -token_count(texts_of(sample)) % row_tokens)
