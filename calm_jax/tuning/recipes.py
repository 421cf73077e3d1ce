"""The two uses of gradient descent: the paper's training from zero, and fine-tuning."""

import dataclasses
import logging
from typing import Any

import numpy as np
from jaxtyping import Float

from calm_jax.evidence import cause_z_scores, confirmed_shares
from calm_jax.frozen.causes import CauseFits
from calm_jax.frozen.fit import FrozenFit
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Curves, Language, Surfaces
from calm_jax.model.blocks.pairs import NUMBER_SHAPES, number_shapes
from calm_jax.model.states import StateTable, spread_of, state_table
from calm_jax.problem import Problem, TrainedModel
from calm_jax.tuning import heads, network
from calm_jax.tuning.batches import Sampler, cohort_targets
from calm_jax.tuning.task import CalmTask
from common_jax.privacy import enough_patients
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.step import Params

logger = logging.getLogger(__name__)

_BLACK_BOX_CENTRE = 128
_STANDARDISER_RECORDS = 64


def train_as_in_the_paper(problem: Problem) -> TrainedModel:
    """Trains from zero, chooses the epoch and the intercept on validation, and centres."""
    settings, training, model = problem.settings, problem.training, problem.empty_model()
    encoder, segmenter, sampler = model.encoder, model.segmenter, sampler_of(problem)
    assert encoder is not None
    checkpoints, teacher = problem.checkpoints(encoder), _soft_targets(problem, sampler)
    records = segmenter(training.texts, encoder.backbone)
    _log_epochs(problem, sampler, model)

    def states(own: AdditiveModel, chosen: np.ndarray) -> StateTable:
        if records.own is not None:
            return problem.states(own, training.texts.iloc[chosen])
        adapted = encoder.with_adapters(own.adapters)
        return state_table(adapted, records.take(chosen), len(segmenter.joined))

    chosen, tables = np.arange(len(records)), None
    if not encoder.lora.targets:
        tables = states(model, chosen), problem.states(model, problem.validation.texts)
    sample = sampler.epoch(1)[:_STANDARDISER_RECORDS]
    first = tables[0].take(sample) if tables else states(model, sample)
    sampled = training.take(sample)
    standardiser = _one_scale(first, sampled, model)
    if records.own is None:
        own = network.fit_standardiser(first.states[first.index], sampled.weights)
        standardiser = dataclasses.replace(standardiser, scales=own.scales)
    prior = problem.outcome.prevalence(training.labels, training.counts)
    prior = prior / np.exp(sampler.prior_correction)
    params = _first_params(problem, model, standardiser, prior / prior.sum())
    targets = _targets(problem, np.zeros((len(records), 1)), teacher=teacher)
    task = CalmTask(problem, model, params, standardiser, records, targets, sampler, tables)
    trained = task.train(checkpoints)

    if model.is_black_box:  # Its one term explains nothing, so a rough centre will do.
        order = np.random.default_rng([settings.seed, 4]).permutation(len(records))
        chosen = order[:_BLACK_BOX_CENTRE]
    logger.info(f"Centring the contributions on {len(chosen):,} training records.")
    logits = task.validation_logits(trained.params)
    _, shift = problem.calibration(logits, with_slope=False)
    model = task.model_with(trained.params).rescaled(1.0, shift)
    table = tables[0].take(chosen) if tables else states(model, chosen)
    population = model.read(training.texts.iloc[chosen], table)
    known = problem.validation, logits + shift
    return TrainedModel(
        model=_confirmed(model.centred(population, training.counts[chosen]), problem, task),
        history=trained.history,
        selected_epoch=trained.selected_epoch,
        resumed_from_step=trained.resumed_from_step,
        validation_logits=logits + shift,
        known=known if model.is_black_box else (training, model.logits(population)),
    )


def fine_tune(
    problem: Problem,
    fit: FrozenFit | CauseFits,
    states: StateTable,
    checkpoints: Checkpoints | None,
) -> TrainedModel:
    """Trains adapters, pairs and heads from `fit`. That is epoch 0, and stays if none is better.

    `states` are those of the training records, and then of the validation records.
    """
    outcome, texts, counts = problem.outcome, problem.training.texts, problem.training.counts
    frozen, encoder, sampler = fit.model, fit.model.encoder, sampler_of(problem)
    assert frozen.centres is not None
    _log_epochs(problem, sampler, frozen)
    tables = states.take(slice(len(texts))), states.take(slice(len(texts), None))
    typed = fit.typed
    standardiser = _one_scale(tables[0], problem.training, frozen)
    prior = outcome.prevalence(problem.training.labels, counts)
    params = _first_params(problem, frozen, standardiser, prior)
    bias = outcome.class_logits(frozen.intercept - frozen.centres.sum(axis=0))
    params["heads"]["bias"] = np.float32(bias - sampler.prior_correction)

    # The other blocks stay as they are, and enter the network's logits as an offset.
    others = tuple(block for block in frozen.blocks if not isinstance(block, Language | Surfaces))
    fixed = dataclasses.replace(frozen, blocks=others, centres=None).contributions(typed)
    offsets = fit.held_out_without_language() + np.average(fixed.sum(axis=1), 0, counts)
    shapes = None
    if "number_projections" in params:
        shapes = number_shapes(typed, list(texts), heads.paired_knots(frozen))
    targets = _targets(
        problem,
        fit.held_out,
        teacher=_soft_targets(problem, sampler),
        offsets=outcome.class_logits(offsets),
        numbers=shapes,
    )
    records = frozen.segmenter(texts, encoder.backbone) if encoder else None
    unchanging = None if encoder and encoder.lora.targets else tables
    task = CalmTask(problem, frozen, params, standardiser, records, targets, sampler, unchanging)
    # The heads begin at a penalised optimum, which steps of their usual size would undo.
    trained = task.train(checkpoints, head_rate=max(states.states.shape[1], 1) ** -0.5)

    history, resumed = trained.history, trained.resumed_from_step
    logits = task.validation_logits(trained.params)
    slope, shift = problem.calibration(logits, with_slope=True)
    to_beat = frozen.logits(frozen.read(problem.validation.texts, tables[1]))
    if not _improves(problem, logits := slope * logits + shift, to_beat):
        return TrainedModel(frozen, history, 0, resumed, to_beat, (problem.training, fit.held_out))
    model = task.model_with(trained.params).rescaled(slope, shift)
    population = typed if unchanging else model.read(texts)
    known = problem.training, model.logits(population)
    model = _confirmed(model.centred(population, counts), problem, task)
    return TrainedModel(model, history, trained.selected_epoch, resumed, logits, known)


def _confirmed(model: AdditiveModel, problem: Problem, task: CalmTask) -> AdditiveModel:
    """With what the validation records confirm of each term, where that is more than it had."""
    terms = model.contributions(task.validation_records(model.adapters))
    logits = terms.sum(axis=1) + model.intercept
    found = [
        cause_z_scores(problem.outcome, problem.validation, logits, x) for x in terms.swapaxes(0, 1)
    ]
    earlier = 0 if model.confirmed is None else model.confirmed
    return dataclasses.replace(
        model, confirmed=np.maximum(confirmed_shares(np.array(found)), earlier)
    )


def _improves(problem: Problem, tuned: np.ndarray, frozen: np.ndarray) -> bool:
    """The best of several epochs often wins by chance, so it must win by a standard error."""
    outcome, labels, counts = problem.outcome, problem.validation.labels, problem.validation.counts
    slope, shift = problem.calibration(frozen, with_slope=True)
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


def _first_params(
    problem: Problem,
    model: AdditiveModel,
    standardiser: network.Standardiser,
    prior: Float[np.ndarray, "classes"],
) -> Params:
    """The network as it starts: from `model`'s adapters and heads, or a black box's head."""
    encoder, form, settings = model.encoder, model.segmenter.form, problem.settings
    module = encoder.network if encoder else None
    shapes = NUMBER_SHAPES if model.block(Curves) else 0
    params = network.initial_params(module, len(form.joined), prior, settings.seed, form, shapes)
    params["lora"], slopes = model.adapters, None
    if problem.start is not None and settings.init_head:
        # The constant stays at the prior. A component's states lie far from a whole record's,
        # and heads on centred states could not take that offset back out.
        slopes = problem.start.arrays["blocks"][Language.name]["weights"][None]
    elif (language := model.block(Language)) is not None:
        slopes = heads.frozen_slopes(language, model)
    if slopes is not None:
        by_class = model.outcome.class_logits(slopes * standardiser.scales[:, None, None])
        params["heads"]["weights"] = by_class.astype(np.float32)
    return params


def _one_scale(states: StateTable, records: Labelled, model: AdditiveModel) -> network.Standardiser:
    """Each column's own mean, and one scale for all.

    The model stores the means. So where too few of these patients fill a column, their texts play
    no part in it.
    """
    index, filled = states.index.copy(), (records.texts != "").to_numpy()
    for column, components in enumerate(model.segmenter.joined):
        filling = filled[:, list(components)].any(axis=1)
        if not enough_patients(records.groups[filling]):
            index[filling, column] = -1
    means, variances = StateTable(states.states, index).moments(records.weights)
    return network.Standardiser(means, np.full(len(means), spread_of(variances), np.float32))


def _targets(problem: Problem, start: np.ndarray, **others: Any) -> network.Targets:
    training = problem.training
    labels = problem.outcome.training_labels(training.labels, training.counts, start)
    weights = training.weights
    if (by_class := problem.class_weights) is not None:
        weights = training.counts * by_class[training.labels]
    return cohort_targets(labels, weights, **others)


def sampler_of(problem: Problem) -> Sampler:
    """What draws the training records of each epoch."""
    settings, labels = problem.settings, problem.training.labels
    classes = labels if problem.outcome.classes else np.zeros(len(labels), int)
    return Sampler(classes, settings.balance, settings.redraw, settings.seed, problem.class_weights)


def _soft_targets(problem: Problem, sampler: Sampler) -> Float[np.ndarray, "records _"] | None:
    if problem.teacher is None:
        return None
    return problem.teacher.soft_targets(problem.training.texts, sampler, problem.settings.epochs)


def _log_epochs(problem: Problem, sampler: Sampler, model: AdditiveModel) -> None:
    form = model.segmenter.form
    logger.info(
        f"Each epoch trains {problem.settings.variant} on {sampler.kept.sum():,} of "
        f"{len(sampler.labels):,} records, with {len(form.components):,} components"
        + (f" and {len(form.pairs):,} pairs" if form.pairs else "")
        + f"; {len(problem.validation.labels):,} records are for validation."
    )
