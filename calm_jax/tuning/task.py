"""Trains a model's network by gradient descent: its heads, its pairs and its adapters."""

import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.segments import Segmented
from calm_jax.model.states import StateTable, state_table
from calm_jax.problem import Problem
from calm_jax.tuning import heads, network
from calm_jax.tuning.batches import BatchPacker, FrozenPacker, Sampler
from calm_jax.tuning.spreading import Spreader
from common_jax.cache_folder import keep_compiled_programs
from common_jax.errors import TrainingError
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.loop import Batch, Trained, train
from common_jax.training.mesh import make_mesh, replicate
from common_jax.training.step import Params, TrainStep, adamw

logger = logging.getLogger(__name__)

# Row sizes are fitted to the first batches: as many as hold so many records, within these bounds.
_TYPICAL_RECORDS, _TYPICAL_BATCHES = 32_000, (100, 1000)
# At the heads' own rate, CALM²'s projections fit noise before a true pair stands out.
_PROJECTION_RATE = 1 / 3
_STEPS_TO_TIME, _MINUTES_WORTH_SAYING = 12, 1.0


class CalmTask:
    """Batches of training records, the loss on them, and the validation score.

    Args:
        model: how records are read, with the blocks that stay fixed.
        params: where training starts. Its bias is at the prevalence of the sampler's epochs.
        records: the training records as tokens; None for a model without a backbone.
        targets: their `cohort_targets`.
        tables: for a frozen backbone, the states of the training and the validation records.
    """

    unit = "tokens"

    def __init__(
        self,
        problem: Problem,
        model: AdditiveModel,
        params: Params,
        standardiser: network.Standardiser,
        records: Segmented | None,
        targets: network.Targets,
        sampler: Sampler,
        tables: tuple[StateTable, StateTable] | None = None,
    ) -> None:
        settings, validation = problem.settings, problem.validation
        self._settings, self._model, self._sampler = settings, model, sampler
        self._params, self._standardiser = params, standardiser
        self._validation, self._validated = validation, dict[tuple[str, ...], TypedRecords]()
        self.metric, self._metric_name = model.outcome.measure
        self.steps_per_epoch = -(-int(sampler.kept.sum()) // settings.batch_size)
        self._timed: list[float] = []
        encoder, form = model.encoder, model.segmenter.form
        self.mesh = make_mesh(settings.data_axis, settings.fsdp_axis, settings.tensor_axis)
        objective = network.Objective(
            form,
            temperature=settings.distill_temperature,
            alpha=settings.distill_alpha,
            label_loss=model.outcome.training_loss,
        )
        self.loss: Any
        self.frozen: Any = {}
        self._packer: BatchPacker | FrozenPacker
        self._unread = None
        if tables is not None:
            self._held_out = model.read(validation.texts, tables[1])
            tokens = records.lengths[records.index].sum(axis=1) if records else 0 * sampler.labels
            self._packer = FrozenPacker(
                tables[0], standardiser, targets, tokens, settings.batch_size, self.mesh
            )
            self.loss = network.Loss(None, objective)
            return

        assert encoder is not None and records is not None
        backbone, module = encoder.backbone, encoder.network
        self._held_out = model.read(validation.texts, StateTable.empty(0, 0))
        self._unread = model.segmenter.prepare(validation.texts, backbone)
        placed = replicate(standardiser, self.mesh)
        self.frozen = {"weights": backbone.weights, "standardiser": placed}
        self.loss = spreader = Spreader(module, objective)
        planned = (b for done in range(settings.epochs) for b in self._split_epoch(1 + done))
        typical = int(np.clip(_TYPICAL_RECORDS // settings.batch_size, *_TYPICAL_BATCHES))
        self._packer = BatchPacker(
            backbone,
            records,
            targets,
            itertools.islice(planned, typical),
            encoder.token_budget,
            settings.share_prefixes,
            spreader,
            self.frozen,
            encoder.lower,
        )
        if encoder.lower is not None:
            encoder.lower.add(records.take(sampler.drawn(settings.epochs)).segments)
        self._packer.log_long_records()

    def train(self, checkpoints: Checkpoints | None, head_rate: float = 1.0) -> Trained:
        """Runs the epochs. `head_rate` is the share of their rate that the linear heads take."""
        keep_compiled_programs()
        settings, params = self._settings, self._params
        rates = {
            "lora": settings.learning_rate,
            "heads": settings.head_learning_rate * head_rate,
            "projections": settings.head_learning_rate * _PROJECTION_RATE,
            "number_projections": settings.pair_learning_rate,
            "pair_heads": settings.pair_learning_rate,
        }
        optimizer = adamw(
            {group: rates[group] for group in params},
            settings.weight_decay,
            settings.epochs * self.steps_per_epoch,
        )
        trained = train(
            self,
            TrainStep(self.loss, optimizer, self.mesh),
            params,
            epochs=settings.epochs,
            patience=settings.patience,
            checkpoints=checkpoints,
            profile_dir=os.fspath(settings.profile_dir) if settings.profile_dir else None,
            progress_bar=settings.verbose,
            callbacks=settings.callbacks or (),
        )
        if trained.selected_epoch == settings.epochs > 1:
            logger.warning(
                f"Validation {self._metric_name} was still improving when training stopped, after "
                f"epoch {settings.epochs}. More epochs may give a better model."
            )
        return trained

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        for step, records in enumerate(self._split_epoch(epoch)[start:], start):
            self._time_step((epoch - 1) * self.steps_per_epoch + step)
            dropout = np.random.default_rng([self._sampler.seed, 2, epoch, step])
            yield self._packer.pack(records, dropout)

    def validate(self, params: Params, epoch: int) -> float:
        held_out, logits = self._validation, self.validation_logits(params)
        return self._model.outcome.score(held_out.labels, logits, held_out.weights)

    def validation_logits(self, params: Params) -> Float[np.ndarray, "validation outputs"]:
        """The validation records' logits, at natural prevalence."""
        model = self.model_with(params)
        logits = model.logits(self.validation_records(model.adapters))
        if not np.isfinite(logits).all():
            raise TrainingError(
                "The model gives non-finite logits on the validation records. Lower learning_rate "
                "and head_learning_rate, or use dtype float32."
            )
        return logits

    def model_with(self, params: Params) -> AdditiveModel:
        """The model that `params` give, moved from the subsample's prevalence to the records'."""
        params = jax.tree.map(np.asarray, params)
        bias = params["heads"]["bias"].astype(np.float64) + self._sampler.prior_correction
        outcome = self._model.outcome
        return heads.with_network(self._model, params, self._standardiser, outcome.contrast(bias))

    def validation_records(self, adapters: Any) -> TypedRecords:
        """As these adapters read them. Each epoch's states are kept, for the selected one."""
        if self._unread is None or self._model.encoder is None:
            return self._held_out
        encoder = self._model.encoder.with_adapters(adapters)
        if (key := encoder.fingerprint) not in self._validated:
            table = state_table(encoder, self._unread, len(self._model.segmenter.joined))
            self._validated[key] = dataclasses.replace(self._held_out, states=table)
        return self._validated[key]

    def _split_epoch(self, epoch: int) -> list[Int[np.ndarray, "_"]]:
        """Batches within a record of one size: a short last one would make a noisy update."""
        return np.array_split(self._sampler.epoch(epoch), self.steps_per_epoch)

    def _time_step(self, step: int) -> None:
        """Says once how long the rest will take. The median step is not one that compiled."""
        if len(self._timed) == _STEPS_TO_TIME:
            return
        self._timed.append(time.perf_counter())
        if len(self._timed) == _STEPS_TO_TIME:
            steps = self._settings.epochs * self.steps_per_epoch - step
            if (minutes := steps * np.median(np.diff(self._timed)) / 60) > _MINUTES_WORTH_SAYING:
                logger.info(
                    f"Training will take up to {minutes:,.0f} more minutes, without validation. "
                    "To shorten it, use fewer epochs, fewer tuned_layers, a GPU or TPU, or "
                    "lora_targets='none', which reads each text once."
                )
