"""One model's training, from its texts to its centred terms, by either recipe."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from calm_jax.frozen.fit import ChannelFit
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.calibration import calibrate
from calm_jax.model.channels.kinds import channels_of, infer_kinds
from calm_jax.model.outcomes import Outcome
from calm_jax.model.segments import Segmented, Segmenter
from calm_jax.model.states import StateTable, mean_standardiser, state_table
from calm_jax.settings import Settings, make_segmenter, resolve, states_cache
from calm_jax.tuning import network, transfer
from calm_jax.tuning.batches import Sampler, cohort_targets
from calm_jax.tuning.task import CalmTask
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import initial_adapters
from common_jax.data.cohorts.leaks import leak_warnings
from common_jax.errors import InputError
from common_jax.settings import setting_values
from common_jax.stored_model import StoredModel
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import run_identity
from common_jax.training.memory import memory_advice

logger = logging.getLogger(__name__)

_BLACK_BOX_CENTRE = 128
_STANDARDISER_RECORDS = 64
_LARGE_COHORT = 25_000


class Fitted(NamedTuple):
    """A trained model, and how its training went.

    `known` holds records with their logits, from which the outcome settles its baseline.
    """

    model: AdditiveModel
    history: list[dict[str, float]]
    selected_epoch: int
    resumed_from_step: int
    validation_logits: Float[np.ndarray, "validation outputs"]
    channel_scores: Mapping[str, float]
    known: tuple[Labelled, Float[np.ndarray, "records outputs"]]
    learnt_from_validation: bool = False


@dataclasses.dataclass(frozen=True)
class Fit:
    """All that one `fit` is given.

    Attributes:
        use_validation: the channels may be fitted to the validation records too.
        open_scorer: loads the backbone, which a model of numbers and categories never needs.
        start: the model that `init_from` names.
    """

    settings: Settings
    outcome: Outcome
    training: Labelled
    validation: Labelled
    use_validation: bool
    open_scorer: Callable[[], Encoder]
    teacher: transfer.Teacher | None = None
    start: StoredModel | None = None

    @memory_advice(
        "Lower token_budget (train.token_budget in a config), or turn remat on. If a text is "
        "longer than the budget, lower max_segment_tokens, or for a black box max_record_tokens."
    )
    def run(self) -> Fitted:
        """Trains on labels of unit spread, so that the same penalties and rates suit any unit."""
        outcome, parts = self.outcome, {"training": self.training, "validation": self.validation}
        origin, unit = outcome.scale(self.training.labels, self.training.counts)
        if (origin, unit) != (0, 1):
            parts = {
                name: x._replace(labels=(x.labels - origin) / unit) for name, x in parts.items()
            }
        fitted = dataclasses.replace(self, **parts)._by_recipe()  # type: ignore[arg-type]
        model = fitted.model if unit == 1 else fitted.model.scaled(unit)
        if outcome.kind == "survival":  # A hazard ratio is against the mean training record.
            origin = -float(model.intercept[0])
        records, logits = fitted.known
        settled = outcome.with_baseline(records.labels, unit * logits + origin, records.counts)
        model = dataclasses.replace(model, outcome=settled)
        return fitted._replace(
            model=model.with_intercept(unit * model.intercept + origin),
            validation_logits=unit * fitted.validation_logits + origin,
        )

    def _by_recipe(self) -> Fitted:
        if not resolve(self.settings).in_stages:
            return self._as_in_the_paper()
        # The fit makes thousands of small products. On a busy machine, BLAS's threads spend ten
        # times as long waiting for each other as one thread takes.
        with threadpool_limits(1 if len(self.training.labels) < _LARGE_COHORT else None, "blas"):
            return self._in_stages()

    def _as_in_the_paper(self) -> Fitted:
        """Trains from zero, chooses the epoch and the intercept on validation, and centres."""
        settings, training, scorer = self.settings, self.training, self.open_scorer()
        segmenter = make_segmenter(settings, list(training.texts))
        form, sampler, columns = segmenter.form, self._sampler(), len(segmenter.form.joined)
        checkpoints, teacher = self._checkpoints(scorer), self._soft_targets(sampler)
        records = segmenter(training.texts, scorer.backbone)
        self._log_epochs(sampler, segmenter)

        module = scorer.backbone.network(scorer.lora)
        kept = self.outcome.prevalence(training.labels, training.counts) / np.exp(
            sampler.prior_correction
        )
        params = network.initial_params(module, columns, kept / kept.sum(), settings.seed, form)
        params["lora"] = self._first_adapters(scorer)

        def states(adapters: Any, chosen: np.ndarray) -> StateTable:
            if records.own is None:
                return state_table(scorer.with_adapters(adapters), records.take(chosen), columns)
            return self._read(scorer, segmenter, training.texts.iloc[chosen], adapters)

        everyone, tables = np.arange(len(records)), None
        sample = sampler.epoch(1)[:_STANDARDISER_RECORDS]
        if not scorer.lora.targets:
            tables = states({}, everyone), self._read(scorer, segmenter, self.validation.texts, {})
        first = tables[0].take(sample) if tables else states(params["lora"], sample)
        standardiser = _standardiser(first, records, training.take(sample).weights)
        model = AdditiveModel(self.outcome, scorer, segmenter, params, standardiser)
        self._start_heads(model)
        targets = self._targets(np.zeros((len(records), 1)), teacher=teacher)
        task = CalmTask(settings, model, records, targets, sampler, self.validation, tables)
        trained = task.train(checkpoints)

        chosen = everyone
        if form.whole:  # Its one term explains nothing, so a rough centre will do.
            order = np.random.default_rng([settings.seed, 4]).permutation(len(records))
            chosen = order[:_BLACK_BOX_CENTRE]
        logger.info(f"Centring the contributions on {len(chosen):,} training records.")
        model = dataclasses.replace(model, params=trained.params)
        logits = task.validation_logits(trained.params)
        _, shift = self._calibrate(logits, with_slope=False)
        table = tables[0].take(chosen) if tables else states(trained.params["lora"], chosen)
        population = model.read(training.texts.iloc[chosen], table)
        bias = task.natural_bias(trained.params) + shift
        known = (
            (self.validation, logits + shift)
            if form.whole
            else (training, model.logits(population, bias))
        )
        return Fitted(
            model=model.centred(population, bias, training.counts[chosen]),
            history=trained.history,
            selected_epoch=trained.selected_epoch,
            resumed_from_step=trained.resumed_from_step,
            validation_logits=logits + shift,
            channel_scores={},
            known=known,
        )

    def _in_stages(self) -> Fitted:
        """Fits the channels on a frozen backbone. Fine-tuning follows, and is kept if it helps."""
        settings, outcome = self.settings, self.outcome
        everyone, held = (
            self.training.joined(self.validation),
            slice(len(self.training.labels), None),
        )
        used = everyone if self.use_validation else self.training
        kinds = choose_kinds(settings, used.texts)
        segmenter = make_segmenter(settings, list(used.texts), kinds)
        scorer = self.open_scorer() if any(segmenter.joined) else None
        tunes = bool(segmenter.form.pair_rank or (scorer and scorer.lora.targets))
        checkpoints = self._checkpoints(scorer) if tunes else None
        table, adapters = StateTable.empty(len(everyone.labels), len(segmenter.joined)), {}
        if scorer is None:
            logger.info("No component has a language channel, so the backbone is not loaded.")
        else:
            if scorer.lora.targets:
                logger.info(
                    "Each distinct text is read once, and then the adapters are fine-tuned. One "
                    "epoch over a text takes about three times as long as reading it. On a CPU, "
                    "skip fine-tuning with lora_targets='none'."
                )
            adapters = self._first_adapters(scorer)
            table = self._read(scorer, segmenter, everyone.texts, adapters)
        teacher = self.teacher.logits(used.texts) if self.teacher else None

        def fit_channels(records: Labelled) -> tuple[ChannelFit, AdditiveModel]:
            own = slice(len(records.labels))
            soft = None if teacher is None else teacher[own]
            fit = ChannelFit(settings, outcome, segmenter, kinds, records, table.take(own), soft)
            model = fit.model(scorer)
            model.params["lora"] = adapters
            return fit, model

        def validation_logits(model: AdditiveModel) -> Float[np.ndarray, "validation outputs"]:
            read = model.read(self.validation.texts, table.take(held))
            return model.terms(read).sum(axis=1) + model.intercept

        fit, model = fit_channels(self.training if tunes else used)
        history, resumed = None, 0
        if tunes:
            tuned = self._fine_tune(fit, model, table, validation_logits(model), checkpoints)
            if tuned.selected_epoch:
                return tuned._replace(channel_scores=fit.channel_scores())
            history, resumed = tuned.history, tuned.resumed_from_step
            if self.use_validation:
                fit, model = fit_channels(everyone)
        logits = fit.held_out[held] if self.use_validation else validation_logits(model)
        value = outcome.score(self.validation.labels, logits, self.validation.weights)
        score = {f"validation_{outcome.measure[0]}": value}
        for callback in () if history else settings.callbacks or ():
            callback(0, fit.history | score)
        return Fitted(
            model=model,
            history=history or [fit.history | score],
            selected_epoch=0 if history else 1,
            resumed_from_step=resumed,
            validation_logits=logits,
            channel_scores=fit.channel_scores(),
            known=(used, fit.held_out),
            learnt_from_validation=self.use_validation,
        )

    def _fine_tune(
        self,
        fit: ChannelFit,
        fitted: AdditiveModel,
        table: StateTable,
        to_beat: Float[np.ndarray, "validation outputs"],
        checkpoints: Checkpoints | None,
    ) -> Fitted:
        """Trains adapters, pairs and heads from `fitted`. That is epoch 0, and may be kept."""
        settings, outcome, texts = self.settings, self.outcome, self.training.texts
        scorer, segmenter, sampler = fitted.scorer, fitted.segmenter, self._sampler()
        self._log_epochs(sampler, segmenter)
        tables = table.take(slice(len(texts))), table.take(slice(len(texts), None))
        read = fitted.read(texts, tables[0])
        counts, uncentred = self.training.counts, fitted.logits(read, 0 * fitted.intercept)
        bias = fitted.intercept - np.average(uncentred, axis=0, weights=counts)
        heads = fitted.params["heads"] | {
            "bias": np.float32(outcome.class_logits(bias) - sampler.prior_correction)
        }
        model = dataclasses.replace(fitted, params=fitted.params | {"heads": heads})
        self._start_heads(model)
        sparse_mean = np.average(read.sparse.sum(axis=1), axis=0, weights=counts)
        targets = self._targets(
            fit.held_out,
            teacher=self._soft_targets(sampler),
            offsets=outcome.class_logits(fit.held_out_sparse() + sparse_mean),
            numbers=read.numbers,
        )
        records = segmenter(texts, scorer.backbone) if scorer else None
        frozen = tables if not (scorer and scorer.lora.targets) else None
        task = CalmTask(settings, model, records, targets, sampler, self.validation, frozen)
        # The heads begin at a penalised optimum, which steps of their usual size would undo.
        trained = task.train(checkpoints, head_rate=max(table.states.shape[1], 1) ** -0.5)

        logits = task.validation_logits(trained.params)
        slope, shift = self._calibrate(logits, with_slope=True)
        if not self._improves(slope * logits + shift, to_beat):
            known = self.training, fit.held_out
            return Fitted(fitted, trained.history, 0, trained.resumed_from_step, to_beat, {}, known)
        model = dataclasses.replace(model, params=trained.params).scaled(slope)
        population = model.read(texts, frozen[0] if frozen else None)
        bias = slope * task.natural_bias(trained.params) + shift
        model = model.centred(population, bias, counts)
        return Fitted(
            model=model.with_centred_bags(texts, population, counts),
            history=trained.history,
            selected_epoch=trained.selected_epoch,
            resumed_from_step=trained.resumed_from_step,
            validation_logits=slope * logits + shift,
            channel_scores={},
            known=(self.training, model.logits(population, bias)),
        )

    def _improves(self, tuned: np.ndarray, frozen: np.ndarray) -> bool:
        """The best of several epochs often wins by chance, so it must win by a standard error."""
        outcome, labels, counts = self.outcome, self.validation.labels, self.validation.counts
        slope, shift = self._calibrate(frozen, with_slope=True)
        before, after = (
            outcome.losses(z[:, None], outcome.targets(labels), counts[:, None])[:, 0]
            * counts
            / counts.mean()
            for z in (slope * frozen + shift, tuned)
        )
        scores = [outcome.score(labels, z, counts) for z in (frozen, tuned)]
        gains = before - after
        kept = scores[1] >= scores[0] and gains.mean() > gains.std() / np.sqrt(len(gains))
        logger.info(
            f"Fine-tuning moved validation {outcome.measure[1]} from {scores[0]:.4f} to "
            f"{scores[1]:.4f}, and the loss from {before.mean():.4f} to {after.mean():.4f}. "
            + ("It is kept." if kept else "That is no clear gain, so the frozen fit is kept.")
        )
        return bool(kept)

    def _read(
        self, scorer: Encoder, segmenter: Segmenter, texts: pd.DataFrame, adapters: Any
    ) -> StateTable:
        records, cache = segmenter.prepare(texts, scorer.backbone), states_cache(self.settings)
        return state_table(
            scorer.with_adapters(adapters),
            records,
            len(segmenter.joined),
            cache,
            self.settings.verbose,
        )

    def _calibrate(self, logits: np.ndarray, with_slope: bool) -> tuple[float, np.ndarray]:
        outcome, held_out = self.outcome, self.validation
        prevalence = outcome.prevalence(self.training.labels, self.training.counts)
        return calibrate(outcome, logits, held_out.labels, prevalence, with_slope, held_out.weights)

    def _targets(self, start: np.ndarray, **others: np.ndarray | None) -> network.Targets:
        training = self.training
        labels = self.outcome.training_labels(training.labels, training.counts, start)
        return cohort_targets(labels, training.weights, **others)

    def _sampler(self) -> Sampler:
        settings, labels = self.settings, self.training.labels
        classes = labels if self.outcome.classes else np.zeros(len(labels), int)
        return Sampler(classes, settings.balance, settings.redraw, settings.seed)

    def _soft_targets(self, sampler: Sampler) -> Float[np.ndarray, "records classes"] | None:
        if self.teacher is None:
            return None
        return self.teacher.soft_targets(self.training.texts, sampler, self.settings.epochs)

    def _first_adapters(self, scorer: Encoder) -> Any:
        if self.start is not None and "lora" in self.start.arrays:
            return self.start.arrays["lora"]
        return initial_adapters(scorer.backbone.spec, scorer.lora, self.settings.seed)

    def _start_heads(self, model: AdditiveModel) -> None:
        if self.start is not None and self.settings.init_head:
            heads = transfer.starting_heads(self.start, model.standardiser)
            model.params["heads"]["weights"] = heads

    def _log_epochs(self, sampler: Sampler, segmenter: Segmenter) -> None:
        form = segmenter.form
        logger.info(
            f"Each epoch trains {self.settings.variant} on {sampler.kept.sum():,} of "
            f"{len(sampler.labels):,} records, with {len(form.components):,} components"
            + (f" and {len(form.pairs):,} pairs" if form.pairs else "")
            + f"; {len(self.validation.labels):,} records are for validation."
        )

    def _checkpoints(self, scorer: Encoder | None) -> Checkpoints | None:
        settings = self.settings
        if settings.checkpoint_dir is None:
            return None
        # What a folder holds decides the result, not where it is.
        contents = {
            "backbone": scorer and scorer.backbone.fingerprint,
            "tokenizer": scorer and scorer.backbone.tokenizer.fingerprint(),
            "teacher": self.teacher and self.teacher.checksum,
            "init_from": self.start and self.start.checksum,
            "sections": None,  # the texts are already split
        }
        data = [x for part in (self.training, self.validation) for x in (part.texts, part.labels)]
        data += [x.weights for x in (self.training, self.validation) if x.weights is not None]
        if resolve(settings).in_stages:
            data.append(pd.factorize(self.training.groups)[0])
        identity = run_identity(setting_values(settings, machine=False) | contents, *data)
        return Checkpoints(settings.checkpoint_dir, identity, settings.checkpoint_seconds, settings)


def choose_kinds(settings: Settings, texts: pd.DataFrame) -> dict[str, str]:
    """Each component's kind, from the settings or else from its texts. It logs them."""
    recipe = resolve(settings)
    # CALM² pairs the backbone's states, so it reads short answers as text.
    short_answers = "text" if settings.variant == "calm2" else "category"
    kinds = infer_kinds(texts, recipe.kinds, short_answers)
    for name in recipe.monotone:
        if kinds[name] != "constant" and channels_of(kinds[name], recipe.channels) != ("numbers",):
            raise InputError(
                f"monotone names {name!r}, which the numbers channel does not read. Give it the "
                "kind 'number', and keep 'numbers' among the channels."
            )
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name, each in kinds.items() if each == kind]
        logger.info(
            f"Of the kind {kind}, {_how_read(channels_of(kind, recipe.channels))}: {names}."
        )
    return kinds


def warn_of_leaks(
    settings: Settings, outcome: Outcome, training: Labelled, validation: Labelled
) -> None:
    """Logs what would flatter the validation scores."""
    everyone = training.joined(validation)
    split = np.repeat(["train", "validation"], [len(training.labels), len(validation.labels)])
    for warning in leak_warnings(everyone.texts, outcome.strata(everyone.labels), split):
        logger.warning(warning)
    for name in transfer.EARLIER_MODELS:
        if (folder := getattr(settings, name)) is not None:
            logger.warning(
                f"{name}: {folder} does not say which records its model was trained on. If any "
                "are among your validation or test records, the scores on those will be too high."
            )


def _how_read(channels: Sequence[str]) -> str:
    return f"read as {' and '.join(channels)}" if channels else "which adds nothing"


def _standardiser(
    sample: StateTable, records: Segmented, weights: np.ndarray | None
) -> network.Standardiser:
    if records.own is None:
        return network.fit_standardiser(sample.states[sample.index], weights)
    return mean_standardiser(*sample.moments(weights))
