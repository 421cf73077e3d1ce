"""Fits all the blocks as one convex problem, on states that a frozen backbone has read."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from calm_jax.evidence import CROSS_VALIDATED, confirmed_shares, credence, z_score
from calm_jax.frozen.design import Design, block_parts
from calm_jax.frozen.pairs import PAIR_ROLES, pair_part
from calm_jax.frozen.penalties import TOLERANCE, Penalties, Search, affordable_repeats, draw_folds
from calm_jax.frozen.solver import Coefficients, Loss, Solver
from calm_jax.frozen.unseen import for_unseen_values
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Block, Curves, Levels, Surfaces, Words
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.blocks.curves import SMOOTH_ROLES
from calm_jax.model.calibration import calibrate
from calm_jax.model.states import StateTable
from calm_jax.outcomes import Outcome
from calm_jax.settings import Settings, resolve
from common_jax.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

Repeats = Float[np.ndarray, "repeats records outputs"]  # held-out values, for each draw of folds

# A bag weights each group 1 ± this, where a bootstrap's weights have a spread of 1. So the bags'
# mean stays near the fit that was cross-validated, and their deviations are scaled back up.
_BAG_SPREAD = 0.5
_PENALTY_SPREAD = 1.2  # of a scale's logarithm, where the data say nothing of it
# Below this share of the outcome's variance, penalties are chosen again for the noise that is left.
_LOW_NOISE = 0.7
# Choosing penalties can add a little to a z-score, but not take noise as far as this.
_BEYOND_DOUBT = 4.0
_SHARES_OF_PAIRS = (1.0, 0.9, 0.8, 0.7)
# A gain in the held-out loss is clear at so many standard errors, and real at so much a record.
_CLEAR_GAIN, _REAL_GAIN = 2.0, 0.02


@dataclasses.dataclass
class FrozenFit:
    """A fitted model, with what cross-validation found on the way.

    Attributes:
        noise: by which the records' weights were divided.
        held_out: each record's calibrated logit from the folds that left it out.
        slope: by which those logits were calibrated.
        paired: what found pairs add to the folds' logits, before calibration.
        optimism: what choosing the penalties added to the folds' score, where that was measured.
        history: the fit, as the one row of a training history.
    """

    model: AdditiveModel
    records: Labelled
    typed: TypedRecords
    noise: float
    search: Search
    penalties: Penalties
    slope: float
    held_out: Float[np.ndarray, "records outputs"]
    paired: Repeats
    optimism: float
    history: dict[str, float]

    def held_out_without_language(self) -> Float[np.ndarray, "records outputs"]:
        """What the other blocks add, centred, from the folds that left each record out.

        In-sample values would leave fine-tuning too little to explain.
        """
        others = _held_out_parts(self.search, self.penalties, Levels | Curves | Words)
        return self.slope * (others + self.paired)[0]

    def needs_language(self) -> bool:
        """Whether the folds' loss would rise without that channel, clearly and by enough."""
        search, outcome, counts = self.search, self.model.outcome, self.records.counts
        targets, losses = outcome.targets(self.records.labels), []
        for penalties in (search.without("language", self.penalties), self.penalties):
            logits = search.out_of_fold(penalties.folds.logits).swapaxes(0, 1)
            weights = np.broadcast_to(counts[:, None], logits.shape[:2])
            losses.append(counts * outcome.losses(logits, targets, weights).mean(axis=1))
        gains = np.bincount(pd.factorize(self.records.groups)[0], losses[0] - losses[1])
        error = np.sqrt(len(gains)) * gains.std()
        return bool(gains.sum() > max(_CLEAR_GAIN * error, _REAL_GAIN * counts.sum()))

    def channel_scores(self, without_each: bool) -> dict[str, float]:
        """The cross-validated score with "all" channels and, of several, `without_each`.

        A fit without a channel has no pairs either, so a model with some is also scored without.
        """
        search, outcome = self.search, self.model.outcome
        used = [name for name in dict.fromkeys(run.channel for run in search.design.runs) if name]
        chosen = {"without pairs": self.penalties} if without_each and self.paired.any() else {}
        if without_each and len(used) > 1:
            chosen |= {f"without {name}": search.without(name, self.penalties) for name in used}
        logits = {"all": search.out_of_fold(self.penalties.folds.logits) + self.paired}
        logits |= {name: search.out_of_fold(x.folds.logits) for name, x in chosen.items()}
        return {
            name: _score(outcome, self.records, z) - self.optimism for name, z in logits.items()
        }


def fit_frozen(
    settings: Settings,
    empty: AdditiveModel,
    records: Labelled,
    states: StateTable,
    teacher: Float[np.ndarray, "records outputs"] | None = None,
    class_weights: Float[np.ndarray, "classes"] | None = None,
    earlier: FrozenFit | None = None,
    checkpoints: Callable[[str], Checkpoints | None] = lambda name: None,
) -> FrozenFit:
    """Gives a model without blocks its blocks: the mean of bags that are fitted to every record.

    Cross-validation over groups first chooses their penalties, and the calibration.
    `class_weights` change the loss, and the calibration undoes what they do to the risks.
    An `earlier` fit, to most of these records, lends its penalties in place of a search.
    `checkpoints` gives those of the search with this name.
    """
    started, recipe, outcome = time.perf_counter(), resolve(settings), empty.outcome
    groups, labels, counts = pd.factorize(records.groups)[0], records.labels, records.counts
    typed = empty.read(records.texts, states)
    parts = block_parts(empty, typed, groups, counts, recipe)
    design = Design(parts, counts)
    emphasis = 1.0 if class_weights is None else class_weights[labels]
    if teacher is not None and class_weights is not None:
        teacher = teacher + outcome.contrast(np.log(class_weights))
    offset = outcome.contrast(np.log(outcome.prevalence(labels, counts * emphasis)))
    targets = outcome.targets(labels)
    loss = Loss(outcome, targets, teacher, settings.distill_temperature, settings.distill_alpha)

    draws = affordable_repeats(design, max(counts.sum(), len(counts)), outcome.outputs)
    held = draw_folds(outcome.strata(labels), groups, settings.seed, draws, counts)
    noise, callbacks = earlier.noise if earlier else 1.0, settings.callbacks or ()
    search = Search(design, loss, held, offset, counts * emphasis / noise)
    if earlier:
        penalties = search.keeping(earlier.penalties)
    else:
        logger.info(f"Choosing penalties on {len(groups):,} records, by cross-validation.")
        penalties = search.run(callbacks, checkpoints("search"))
        left = outcome.dispersion(labels, search.out_of_fold(penalties.folds.logits)[0], counts)
        if left < _LOW_NOISE:
            search = Search(design, loss, held, offset, counts / (noise := left))
            penalties = search.run(callbacks, checkpoints("search-at-low-noise"))
    counts = counts / noise
    terms = _held_out_terms(empty, typed, search, penalties)
    repeats, stages = search.out_of_fold(penalties.folds.logits), [(search, penalties, 1.0)]

    # Pairs read each text's term as new records will give it. Fitted together with those terms,
    # they would learn a record's label from how much better its own fit does.
    own_terms = dict(zip(empty.columns.by_name, terms, strict=False))
    unseen, paired = dataclasses.replace(typed, own_terms=own_terms), np.zeros_like(repeats)
    logits = _calibrated(outcome, records, repeats, counts)[-1]
    if part := pair_part(settings, empty, records, unseen, logits, held):
        empty = dataclasses.replace(empty, terms={**empty.terms, **part.terms})
        of_pairs = search.beside(penalties, Design([part], records.counts))
        paired = _held_out_parts(of_pairs, found := of_pairs.run(), Surfaces)
        share = _share_of_pairs(outcome, records, repeats, paired, counts)
        stages.append((of_pairs, found, share))
        added = _held_out_terms(empty, unseen, of_pairs, found)[len(terms) :]
        terms, paired = np.r_[terms, share * added], share * paired
    folds = _cross_validated(outcome, records, terms, search, repeats, paired, counts)

    random, slope = np.random.default_rng([settings.seed, 6]), folds.slope * folds.trust
    jitter = 1 + _jitter(groups.max() + 1, recipe.bags, random)[groups]
    blocks, all_bags = list[Block](), []
    moved = np.zeros((len(counts), recipe.bags, outcome.outputs))
    for own, chosen, share in stages:
        centre = _draws(_are_smooth(own.design), recipe.bags, outcome.outputs, random)
        all_bags.append(bags := own.bags(chosen, jitter, centre))
        if not bags.converge(TOLERANCE):
            logger.warning(
                "The fit of the channels stopped while it was still improving. A component may "
                "give the label away: look at the influences."
            )
        errors = share / slope * _errors(own.design, bags, folds, settings.seed)
        means = share * bags.coefficients
        blocks += [x.scaled(slope) for x in _blocks(own.design, means, errors, outcome)]
        moved += slope * own.design.forward(errors)
    bags, weights = all_bags[0], (counts * emphasis)[:, None] * jitter
    history = {
        "epoch": 1,
        "step": 0,
        "loss": float(np.average(loss.values(bags.logits, weights), weights=weights)),
        "seconds": time.perf_counter() - started,
    }
    confirmed = confirmed_shares(folds.z_scores)
    final = for_unseen_values(blocks, empty.columns.kinds, typed, records)
    model = dataclasses.replace(empty, blocks=final, confirmed=confirmed)
    model = model.centred(typed, records.counts)
    # The design is centred, so its first coefficient is the mean record's logit.
    level = slope * (bags.coefficients[0].mean(axis=0) + offset) + folds.shift
    # A found pair averages zero on held-out scores, so its centre must move no logit.
    assert model.centres is not None
    level += model.centres[len(empty.segmenter.form.terms) :].sum(axis=0)
    moved = outcome.contrast(outcome.class_logits(moved))
    errors = np.average(moved, axis=0, weights=counts) - outcome.absorbed(labels, moved, counts)
    model = dataclasses.replace(model, intercept_bags=errors if recipe.bags > 1 else None)
    return FrozenFit(
        model=dataclasses.replace(model, intercept=level),
        records=records,
        typed=typed,
        noise=noise,
        search=search,
        penalties=penalties,
        slope=slope,
        held_out=slope * folds.logits + folds.shift,
        paired=paired,
        optimism=folds.optimism,
        history=history,
    )


class _Verdict(NamedTuple):
    """What the folds say of a fit. Its logits are calibrated by `trust * slope` and `shift`."""

    logits: Float[np.ndarray, "records outputs"]  # from the folds that left each record out
    slope: float
    shift: Float[np.ndarray, "outputs"]
    trust: float
    optimism: float
    z_scores: Float[np.ndarray, "terms"]


def _calibrated(
    outcome: Outcome,
    records: Labelled,
    repeats: Repeats,
    counts: Float[np.ndarray, "records"],
) -> tuple[float, Float[np.ndarray, "outputs"], Float[np.ndarray, "records outputs"]]:
    """The slope and shift that calibrate the held-out logits, and their calibrated mean."""
    prevalence = outcome.prevalence(records.labels, records.counts)
    slope, shift = calibrate(outcome, repeats, records.labels, prevalence, True, counts)
    return slope, shift, slope * repeats.mean(axis=0) + shift


def _share_of_pairs(
    outcome: Outcome,
    records: Labelled,
    mains: Repeats,
    paired: Repeats,
    counts: Float[np.ndarray, "records"],
) -> float:
    """How much of the calibration's slope the pairs should take.

    Log-odds that were fitted without a strong pair are too small, so that slope is mostly theirs.
    """
    targets, weights = outcome.targets(records.labels), counts[:, None]

    def loss(share: float) -> float:
        logits = _calibrated(outcome, records, mains + share * paired, counts)[-1]
        return float((weights * outcome.losses(logits[:, None], targets, weights)).sum())

    return min(_SHARES_OF_PAIRS, key=loss)


def _cross_validated(
    outcome: Outcome,
    records: Labelled,
    terms: Float[np.ndarray, "terms records outputs"],
    search: Search,
    mains: Repeats,
    paired: Repeats,
    counts: Float[np.ndarray, "records"],
) -> _Verdict:
    """Calibrates the folds' logits, and tests each term and the whole model against chance."""
    labels, prevalence = records.labels, outcome.prevalence(records.labels, records.counts)
    slope, shift, logits = _calibrated(outcome, records, repeats := mains + paired, counts)
    z_scores = CROSS_VALIDATED * np.array(
        [z_score(outcome, records, logits, slope * x) for x in terms]
    )
    if CROSS_VALIDATED * z_score(outcome, records, logits, logits) >= _BEYOND_DOUBT:
        return _Verdict(repeats[0], slope, shift, 1.0, 0.0, z_scores)

    logger.info("The signal is weak, so the search is itself cross-validated.")
    nested = search.nested() + paired[:1]
    optimism = max(_score(outcome, records, repeats) - _score(outcome, records, nested), 0)
    slope, shift = calibrate(outcome, nested, labels, prevalence, True, counts)
    logits = slope * nested[0] + shift
    trust = credence(CROSS_VALIDATED * z_score(outcome, records, logits, logits))
    if trust < 0.5:
        logger.warning(
            "Cross-validation does not tell this model from chance, so its predictions stay near "
            "the mean. The records hold no signal, or are too few to show it."
        )
    mean = outcome.contrast(np.log(prevalence)) + outcome.scale(labels, counts)[0]
    shift = trust * shift + (1 - trust) * mean
    return _Verdict(nested[0], slope, shift, trust, optimism, z_scores)


def _score(outcome: Outcome, records: Labelled, repeats: Repeats) -> float:
    return float(np.mean([outcome.score(records.labels, z, records.weights) for z in repeats]))


def _by_fit(design: Design, coefficients: Coefficients) -> Iterator[tuple[Block, Coefficients]]:
    """Each part's block, and the weights that each fit gives it."""
    for part, own in zip(design.parts, design.slices, strict=True):
        flat = coefficients[own].reshape(own.stop - own.start, np.prod(coefficients.shape[1:]))
        yield part.block, part.weights(flat).astype(np.float64).reshape(-1, *coefficients.shape[1:])


def _held_out_parts(search: Search, penalties: Penalties, kinds: Any) -> Repeats:
    """What the blocks of these kinds add, centred, from the folds that left each record out."""
    design, coefficients = search.design, np.zeros_like(penalties.folds.v)
    for part, own in zip(design.parts, design.slices, strict=True):
        if isinstance(part.block, kinds):
            coefficients[own] = penalties.folds.coefficients[own]
    return search.out_of_fold(design.forward(coefficients))


def _held_out_terms(
    empty: AdditiveModel, typed: TypedRecords, search: Search, penalties: Penalties
) -> Float[np.ndarray, "terms records outputs"]:
    """Each term as the folds that left a record out give it, on average, and at one level."""
    terms = np.zeros((len(empty.terms), len(typed), empty.outcome.outputs))
    for block, weights in _by_fit(search.design, penalties.folds.coefficients):
        for place, amounts in empty.amounts_by_term(block, weights, typed):
            levels = (by_fold := amounts.reshape(-1, *weights.shape[1:])).mean(axis=0)
            terms[place] += search.out_of_fold(by_fold - levels).mean(axis=0) + levels.mean(axis=0)
    return terms


def _errors(design: Design, bags: Solver, folds: _Verdict, seed: int) -> Coefficients:
    """Each bag's error in the calibrated coefficients. Their spread is that of a posterior.

    Beside the bags' own spread, it has what they all share. The penalty pulls a level or a word
    towards zero, so each bag moves as if pulled towards a draw from the prior, as its curves are.
    The penalties are themselves uncertain. And a weak model that was shrunk for lack of trust may
    be wrong by all that was taken off.
    """
    mean = bags.coefficients.mean(axis=1, keepdims=True)
    found, (_, count, outputs) = bags.coefficients - mean, bags.v.shape
    if count == 1:
        return found
    random, free = np.random.default_rng([seed, 7]), np.arange(len(mean)) > 0
    pulls = _draws(free & ~_are_smooth(design), count, outputs, random)
    found += bags.response(pulls + _other_penalties(design, bags, random))
    # A slope under 1 makes the estimate smaller, but no surer.
    found *= max(folds.slope, 1)
    taken_off = (1 - folds.trust) * folds.slope * mean * free[:, None, None]
    found += taken_off * _jitter(1, count, random)[..., None]
    return found / _BAG_SPREAD


def _other_penalties(design: Design, bags: Solver, random: np.random.Generator) -> Coefficients:
    """For each bag, the pull that moves the fit as other plausible penalties would.

    Raising the logarithm of a run's scale by x pulls on its `v` by 2 x v. The run's sum of squares
    is about its degrees of freedom, and each of those adds 2 to the precision of that logarithm.
    """
    v, sizes = bags.v.mean(axis=1, keepdims=True), [run.size for run in design.runs]
    freedom = np.bincount(np.repeat(range(len(sizes)), sizes), (v**2).sum(axis=(1, 2)), len(sizes))
    spreads = (_PENALTY_SPREAD**-2 + 2 * freedom) ** -0.5
    changes = spreads[:, None] * _jitter(len(sizes), bags.v.shape[1], random)
    changes[0] = 0  # The intercept's is not chosen.
    return 2 * design.spread(changes.astype(np.float32))[..., None] * v


def _blocks(
    design: Design, by_bag: Coefficients, errors: Coefficients, outcome: Outcome
) -> list[Block]:
    """Each part's block, with the bags' mean for its weights."""
    blocks = []
    for (block, own), (_, moves) in zip(
        _by_fit(design, by_bag), _by_fit(design, errors), strict=True
    ):
        # Several classes' weights sum to zero at the optimum. This makes it so to the last digit.
        own, moves = (outcome.contrast(outcome.class_logits(x)) for x in (own, moves))
        bags: Any = moves.astype(block.bag_dtype) if moves.shape[1] > 1 else None
        weights = own.mean(axis=1).astype(np.float32)
        blocks.append(dataclasses.replace(block, weights=weights, bags=bags))
    return blocks


def _are_smooth(design: Design) -> Bool[np.ndarray, "coefficients"]:
    """Marks the coefficients of curves and pairs, which each bag pulls towards its own draw."""
    return design.spread(
        np.array([run.role in (*SMOOTH_ROLES, *PAIR_ROLES) for run in design.runs])
    )


def _draws(
    marks: Bool[np.ndarray, "coefficients"], bags: int, outputs: int, random: np.random.Generator
) -> Coefficients:
    """For each bag, a draw from the prior of the marked coefficients, at the bags' spread.

    Bags that were all pulled towards zero would share that error, and their band hide it.
    """
    centres = np.zeros((len(marks), bags, outputs), np.float32)
    for output in range(outputs):
        centres[marks, :, output] = _jitter(marks.sum(), bags, random)
    return centres


def _jitter(rows: int, bags: int, random: np.random.Generator) -> Float[np.ndarray, "rows bags"]:
    """Each row averages to 0, so the luck of the draw cancels in the bags' mean."""
    signs = np.resize([1.0, -1.0], bags)
    pattern = (signs - signs.mean()) / (signs.std() or 1.0)
    return _BAG_SPREAD * random.permuted(np.tile(pattern, (rows, 1)), axis=1)
