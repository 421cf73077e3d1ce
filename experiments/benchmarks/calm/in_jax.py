"""Our training step, driven as the training loop drives it, and our scoring of a cohort."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from calm_jax.model.segments import Segmented
from calm_jax.model.states import state_table
from calm_jax.model.variants import Form
from calm_jax.tuning import network
from calm_jax.tuning.batches import BatchPacker, cohort_targets
from common_jax.backbones import Backbone, load_decoder
from common_jax.backbones.batching import Records
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.packing import PrefixTree, Segment
from common_jax.training.mesh import make_mesh, replicate
from common_jax.training.stages import Staged
from common_jax.training.step import Params, TrainStep, adamw
from experiments.benchmarks.calm.job import (
    LEARNING_RATES,
    SCHEDULE_STEPS,
    WEIGHT_DECAY,
    Job,
    lora_of,
    sample_label,
)
from experiments.benchmarks.calm.work import Work, count_work
from experiments.benchmarks.hlo import count_collectives
from experiments.benchmarks.records import Record, texts_of, token_count, token_ids
from experiments.benchmarks.timing.worker import Contender
from experiments.running.compile_clock import CompileClock

_SAMPLED_ROWS = 2
# Dense attention is quadratic in the row, so a user would keep its rows short.
_DENSE_ROW = 2048


class Training(Contender):
    """Packing, the forward and backward passes, and AdamW."""

    def __init__(
        self,
        job: Job,
        attention: str = "auto",
        share: bool = True,
        mesh: tuple[int, int, int] = (1, 1, 1),
        form: Form | None = None,
        sampled: bool = True,
    ) -> None:
        self._job, self._share, self._clock = job, share, CompileClock()
        encoder = _load_encoder(job, attention, mesh)
        backbone, self._mesh = encoder.backbone, encoder.backbone.execution.mesh
        self._decoder = backbone.network(encoder.lora)
        typical = np.arange(len(job.records)).reshape(-1, job.settings.records)
        records, targets = _segmented(job.records), cohort_targets(job.labels)
        self._records, self._lower = records, encoder.keeping_lower_layers().lower
        budget = encoder.token_budget
        self._packer = BatchPacker(
            backbone, records, targets, typical, budget, share, lower=self._lower
        )
        params, self._form = job.params if form is None else self._with_pairs(form), form
        rates = dict.fromkeys(params, LEARNING_RATES["heads"]) | LEARNING_RATES
        loss = network.Loss(self._decoder, network.Objective(form))
        self._step = TrainStep(loss, adamw(rates, WEIGHT_DECAY, SCHEDULE_STEPS), self._mesh)
        self._state = self._step.initial_state(params)
        standardiser = replicate(_no_standardising(job), self._mesh)
        self._frozen = {"weights": backbone.weights, "standardiser": standardiser}
        self._dropout = np.random.default_rng(job.settings.seed)
        self._batches = job.batches()
        if sampled and (attention != "auto" or not share) and job.settings.platform == "cpu":
            self._batches = [self._first_rows(batch) for batch in self._batches]
        self.losses: list[float] = []
        self._keep_lower_layers()

    def outputs(self) -> list[np.ndarray]:
        records = self._job.batches()[0][: self._job.checked]
        logits_of = functools.partial(network.logits, self._decoder, form=self._form)
        forward = Staged(logits_of, self._mesh)
        logits = np.empty((len(records), 2))
        packed = self._microbatches(records, None)
        for part, microbatch in zip(self._packer.split(records), packed, strict=True):
            found = np.asarray(forward(self._state.params, self._frozen, microbatch))
            for held, shard in zip(part.records, np.split(found, len(part.records)), strict=True):
                logits[held] = shard[: len(held)]
        return [logits]

    def warm_up(self) -> None:
        by_shape = {
            tuple(leaf.shape for leaf in jax.tree.leaves(microbatch)): microbatch
            for records in self._batches
            for microbatch in self._microbatches(records, self._dropout)
        }
        with self._clock.running():
            self._state, figures = self._step(self._state, self._frozen, by_shape.values())
        figures.block_until_ready()

    def run(self, turn: int) -> None:
        running = None
        if self._lower is not None:  # Each round pays for the lower layers once, as a fit does.
            self._lower.clear()
            self._keep_lower_layers()
        for records in self._batches:
            microbatches = self._microbatches(records, self._dropout)
            self._state, figures = self._step(self._state, self._frozen, microbatches)
            if running is not None:
                self.losses.append(float(np.asarray(running)[0]))
            running = figures
        self.losses.append(float(np.asarray(running)[0]))
        if not np.isfinite(self.losses).all():
            raise FloatingPointError("the loss is not finite")

    def work(self, turn: int) -> Work:
        rows = [
            texts_of(self._job.take(batch[held]))
            for batch in self._batches
            for part in self._packer.split(batch)
            for held in part.records
        ]
        return count_work(rows, self._share)

    def facts(self) -> dict[str, Any]:
        """Tokens are those of the first step."""
        batch = self._batches[0]
        sizes = [[size.tokens for size in part.sizes] for part in self._packer.split(batch)]
        packed = self._packer.pack(batch, self._dropout)
        facts = {
            "compile_seconds": self._clock.wall.seconds,
            "sample": sample_label(len(batch), self._job.settings.records),
            "token_budget": self._packer.token_budget,
            "microbatches": len(sizes),
            "device_tokens": np.sum(sizes, axis=0).tolist(),
            "padding_share": 1 - packed.counts["computed_tokens"] / packed.counts["row_tokens"],
        }
        if self._mesh.size > 1:
            first = self._microbatches(batch, self._dropout)[0]
            arguments = self._state.sums, self._state.params, self._frozen, first
            facts["collectives"] = count_collectives(
                self._step.accumulate.compile(*arguments).texts
            )
        return facts

    def _keep_lower_layers(self) -> None:
        if self._lower is not None:
            self._lower.add(self._records.take(np.concatenate(self._batches)).segments)

    def _microbatches(self, records: Records, dropout: np.random.Generator | None) -> list[Any]:
        microbatches = self._packer.pack(records, dropout).microbatches
        assert isinstance(microbatches, list), "no record is spread over rows here"
        return microbatches

    def _with_pairs(self, form: Form) -> Params:
        """CALM² at its start, with the job's logits: pairs add nothing until the first update."""
        given, size = self._job.params, len(form.components)
        params = network.initial_params(self._decoder, size, np.full(2, 0.5), 0, form) | given
        weights = given["heads"]["weights"] / (1 - form.pair_weight)
        return params | {"heads": given["heads"] | {"weights": weights}}

    def _first_rows(self, batch: Records) -> Records:
        """A sample for the slow variants. Whole rows keep the padding that the batch would have."""
        parts = self._packer.split(batch)[:_SAMPLED_ROWS]
        return batch[np.concatenate([held for part in parts for held in part.records])]


class Scoring(Contender):
    """Finding the distinct texts, building their tree, encoding it, and the heads."""

    def __init__(self, job: Job, attention: str = "auto", share: bool = True) -> None:
        self._job, self._share, self._clock = job, share, CompileClock()
        self._encoder = _load_encoder(job, attention)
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
        return {"compile_seconds": self._clock.wall.seconds, "sample": sample}

    def _score(self) -> np.ndarray:
        records = _segmented(self._records)
        records = records if self._share else records.unshared()
        params, standardiser = self._job.params, _no_standardising(self._job)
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


def _load_encoder(job: Job, attention: str, mesh: tuple[int, int, int] = (1, 1, 1)) -> Encoder:
    """The backbone on a mesh of these sizes, with LoRA on every matrix."""
    settings = job.settings
    backbone = load_decoder(
        job.checkpoint,
        mesh=make_mesh(*mesh),
        dtype=settings.dtype,
        attention=attention,
        remat=settings.remat,
        token_budget=settings.token_budget or None,
    )
    lora = lora_of(backbone.spec, settings)
    dense_row = _DENSE_ROW if attention == "reference" else None
    return Encoder(backbone, lora, settings.token_budget or dense_row)


def _segmented(records: Sequence[Record]) -> Segmented:
    """What `Segmenter` does, less the tokenising, which no contender is timed on."""
    segments: list[Segment] = []
    index = np.empty((len(records), len(records[0])), np.int64)
    for component, column in enumerate(zip(*records, strict=True)):
        codes, texts = pd.factorize(np.array(column, object))
        index[:, component] = len(segments) + codes
        segments += map(token_ids, texts)
    return Segmented(segments, index)


def _no_standardising(job: Job) -> network.Standardiser:
    """Fitted to states of mean 0 and spread 1, it changes nothing, so the peers need none."""
    ones = np.ones(job.params["heads"]["weights"].shape[:2], np.float32)
    return network.fit_standardiser(np.stack([ones, -ones]))
