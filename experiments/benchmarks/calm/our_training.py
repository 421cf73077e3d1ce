"""Our training step, driven as the training loop drives it."""

import functools
from typing import Any

import jax
import numpy as np

from calm_jax.model.variants import Form
from calm_jax.tuning import network
from calm_jax.tuning.batches import BatchPacker, cohort_targets
from common_jax.backbones.batching import Records
from common_jax.training.mesh import replicate
from common_jax.training.stages import Staged
from common_jax.training.step import Params, TrainStep, adamw
from experiments.benchmarks.calm.job import (
    LEARNING_RATES,
    SCHEDULE_STEPS,
    WEIGHT_DECAY,
    Job,
    sample_label,
)
from experiments.benchmarks.calm.our_model import load_encoder, no_standardising, segmented
from experiments.benchmarks.calm.work import Work, count_work
from experiments.benchmarks.collectives import count_collectives
from experiments.benchmarks.records import texts_of
from experiments.benchmarks.timing.contender import Contender
from experiments.running.compile_clock import CompileClock

_SAMPLED_ROWS = 2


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
        encoder = load_encoder(job, attention, mesh)
        backbone, self._mesh = encoder.backbone, encoder.backbone.execution.mesh
        self._decoder = backbone.network(encoder.lora)
        typical = np.arange(len(job.records)).reshape(-1, job.settings.records)
        records, targets = segmented(job.records), cohort_targets(job.labels)
        self._packer = BatchPacker(backbone, records, targets, typical, encoder.token_budget, share)
        params, self._form = job.params if form is None else self._with_pairs(form), form
        rates = dict.fromkeys(params, LEARNING_RATES["heads"]) | LEARNING_RATES
        loss = network.Loss(self._decoder, network.Objective(form))
        self._step = TrainStep(loss, adamw(rates, WEIGHT_DECAY, SCHEDULE_STEPS), self._mesh)
        self._state = self._step.initial_state(params)
        standardiser = replicate(no_standardising(job), self._mesh)
        self._frozen = {"weights": backbone.weights, "standardiser": standardiser}
        self._dropout = np.random.default_rng(job.settings.seed)
        self._batches = job.batches()
        if sampled and (attention != "auto" or not share) and job.settings.platform == "cpu":
            self._batches = [self._first_rows(batch) for batch in self._batches]
        self.losses: list[float] = []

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
            "compile_seconds": self._clock.seconds,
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
