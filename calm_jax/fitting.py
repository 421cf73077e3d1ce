"""One model's training: the frozen fit and then fine-tuning, or else the paper's recipe."""

import copy
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from calm_jax.choices import about, affordable_tuning, changed, reading_seconds
from calm_jax.frozen.causes import CauseFits, fit_causes
from calm_jax.frozen.fit import FrozenFit, fit_frozen
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.channels import channels_of
from calm_jax.model.states import StateTable
from calm_jax.outcomes import Survival
from calm_jax.problem import Problem, TrainedModel
from calm_jax.settings import is_auto, resolve
from calm_jax.tuning.recipes import fine_tune, sampler_of, train_as_in_the_paper
from common_jax.errors import TrainingError
from common_jax.training.memory import memory_advice

logger = logging.getLogger(__name__)


@memory_advice(
    "Lower token_budget (train.token_budget in a config), or turn remat on. If a text is "
    "longer than the budget, lower max_segment_tokens, or for a black box max_record_tokens."
)
def train_model(problem: Problem) -> TrainedModel:
    """Trains on labels of unit spread, so that the same penalties and rates suit any unit."""
    outcome, training, validation = problem.outcome, problem.training, problem.validation
    origin, unit = outcome.scale(training.labels, training.counts)
    bounded = outcome.bounded(np.r_[training.labels, validation.labels])
    if (origin, unit) != (0, 1):
        training, validation = (
            part._replace(labels=(part.labels - origin) / unit) for part in (training, validation)
        )
        problem = dataclasses.replace(problem, training=training, validation=validation)
    if resolve(problem.settings).in_stages:
        with single_threaded_blas():
            trained = _in_stages(problem)
    else:
        outcome.check(validation.labels, "paper recipe's validation")  # They choose its epoch.
        trained = train_as_in_the_paper(problem)
    # A hazard ratio is against the mean training record.
    shift = -trained.model.intercept if isinstance(outcome, Survival) else origin
    records, logits = trained.known
    learnt = logits, trained.model.intercept, *(block.weights for block in trained.model.blocks)
    if not all(np.isfinite(each).all() for each in learnt):
        raise TrainingError(
            "The fit overflowed, so there is no model. Look for a component that gives the outcome "
            "away, and for extreme weights."
        )
    logits = unit * logits + shift
    outcome = bounded.with_baseline(records.labels, logits, records.counts, records.groups)
    if isinstance(outcome, Survival) and max(outcome.times) > outcome.horizon:
        logger.warning(
            f"The records that this fit learnt from support no risk after {outcome.horizon:g}, so "
            "that is the model's latest time."
        )
        outcome = outcome.at(np.unique(np.minimum(outcome.times, outcome.horizon)))
    model = trained.model.rescaled(unit, shift)
    encoder = model.encoder and dataclasses.replace(model.encoder, lower=None)
    encoder = encoder and encoder.with_adapters(model.adapters)
    return trained._replace(
        model=dataclasses.replace(model, outcome=outcome, encoder=encoder),
        validation_logits=unit * trained.validation_logits + shift,
    )


def single_threaded_blas() -> threadpool_limits:
    """NumPy makes a fit's small products. On a busy machine, its threads would mostly wait."""
    return threadpool_limits(1, "blas")


def _in_stages(problem: Problem) -> TrainedModel:
    """Fits the blocks on a frozen backbone. Fine-tuning may follow, and is kept if it helps."""
    settings, outcome, validation = problem.settings, problem.outcome, problem.validation
    everyone, held = problem.training.joined(validation), slice(len(problem.training.labels), None)
    used = everyone if problem.use_validation else problem.training
    empty = problem.empty_model()
    _log_plan(problem, empty, everyone)
    tunes = bool(empty.encoder and empty.encoder.lora.targets) or empty.segmenter.form.pair_rank
    states = problem.states(empty, everyone.texts)
    held_out = empty.read(validation.texts, states.take(held))
    teacher = problem.teacher.logits(used.texts) if problem.teacher else None

    def fit_to(records: Labelled, earlier: Any = None) -> FrozenFit | CauseFits:
        own = slice(len(records.labels))
        searches = functools.partial(problem.checkpoints, empty.encoder)
        if outcome.has_causes:
            return fit_causes(settings, empty, records, states.take(own), earlier, searches)
        known = states.take(own), None if teacher is None else teacher[own], problem.class_weights
        return fit_frozen(settings, empty, records, *known, earlier, searches)

    fit, history, resumed = fit_to(problem.training if tunes else used), None, 0
    frozen = {"lora_targets": "none"} if is_auto(settings.lora_targets) else {}
    adapters = None
    if frozen and empty.encoder is not None:
        adapters = problem.chosen_once("adapters", lambda: _chosen_adapters(problem, fit))
    if tunes or adapters:
        start = fit if fit.records is problem.training else fit_to(problem.training, earlier=fit)
        tuned = _fine_tuned(problem, start, states, adapters)
        if tuned.selected_epoch:
            scores = fit.channel_scores(settings.score_channels)
            return tuned._replace(channel_scores=scores, chosen=adapters or frozen)
        history, resumed = tuned.history, tuned.resumed_from_step
        if fit.records is not used:
            fit = fit_to(used, earlier=fit)
    logits = fit.held_out[held] if problem.use_validation else fit.model.logits(held_out)
    value = outcome.score(validation.labels, logits, validation.weights)
    row = fit.history | {f"validation_{outcome.measure[0]}": value}
    for callback in () if history else settings.callbacks or ():
        callback(0, row)
    return TrainedModel(
        model=fit.model,
        history=history or [row],
        selected_epoch=0 if history else 1,
        resumed_from_step=resumed,
        validation_logits=logits,
        known=(used, fit.held_out),
        channel_scores=fit.channel_scores(settings.score_channels),
        learnt_from_validation=problem.use_validation,
        chosen=frozen,
    )


def _fine_tuned(
    problem: Problem,
    start: FrozenFit | CauseFits,
    states: StateTable,
    adapters: dict[str, Any] | None,
) -> TrainedModel:
    """`adapters` are settings that were chosen after `start`, whose model has none yet."""
    if adapters:
        problem = dataclasses.replace(problem, settings=changed(problem.settings, **adapters))
        start = copy.copy(start)
        start.model = dataclasses.replace(start.model, **problem.encoder_and_adapters())
    return fine_tune(problem, start, states, problem.checkpoints(start.model.encoder))


def _log_plan(problem: Problem, empty: AdditiveModel, everyone: Labelled) -> None:
    for kind in dict.fromkeys((kinds := problem.columns.kinds).values()):
        channels = " and ".join(channels_of(kind, resolve(problem.settings).channels))
        how = f"read as {channels}" if channels else "which adds nothing"
        logger.info(f"Of the kind {kind}, {how}: {[x for x in kinds if kinds[x] == kind]}.")
    if (encoder := empty.encoder) is None:
        logger.info("No component has a language channel, so the backbone is not loaded.")
        return
    how = "backbone='auto' chose" if is_auto(problem.settings.backbone) else "The backbone is"
    seconds = reading_seconds(encoder, _read_texts(empty, everyone, distinct=True))
    logger.info(
        f"{how} {encoder.backbone.name}. It reads each distinct text once, which takes "
        f"{about(seconds)} unless they are cached."
        + (" Then the adapters are fine-tuned." if encoder.lora.targets else "")
    )


def _chosen_adapters(problem: Problem, fit: FrozenFit | CauseFits) -> dict[str, Any] | None:
    """The settings that fine-tune the top layers, if that is quick enough and likely to help."""
    model, training, settings = fit.model, problem.training, problem.settings
    assert model.encoder is not None
    epoch = _read_texts(model, training.take(sampler_of(problem).epoch(1)), distinct=False)
    everything = _read_texts(model, fit.records, distinct=True)
    if (plan := affordable_tuning(settings, model.encoder, epoch, everything)) is None:
        return None
    if not fit.needs_language():
        logger.info(
            "lora_targets='auto' keeps the backbone frozen: in cross-validation, the language "
            "channel adds little to the others."
        )
        return None
    layers, seconds = plan
    which = f"the top {layers}" if layers else "all"
    logger.info(f"lora_targets='auto' fine-tunes {which} layers, which takes {about(seconds)}.")
    return {"lora_targets": "all", "tuned_layers": layers}


def _read_texts(model: AdditiveModel, records: Labelled, distinct: bool) -> Iterator[str]:
    """The cells that the backbone reads, as often as it reads them."""
    for place in itertools.chain(*model.segmenter.joined):
        cells = records.texts.iloc[:, place]
        yield from cells.unique() if distinct else cells
