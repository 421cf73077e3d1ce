"""Fits all three channels as one convex problem, on states that a frozen backbone has read."""

import dataclasses
import logging
import time
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.frozen.design import CURVES, Design, LanguagePart, SparsePart
from calm_jax.frozen.penalties import TOLERANCE, Search, affordable_repeats, draw_folds
from calm_jax.frozen.solver import Coefficients, Fits, Logits, Loss
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel, Bags
from calm_jax.model.calibration import calibrate
from calm_jax.model.channels.features import NUMBER_SHAPES
from calm_jax.model.outcomes import Outcome
from calm_jax.model.segments import Segmenter
from calm_jax.model.states import StateTable, mean_standardiser
from calm_jax.settings import Settings, resolve
from calm_jax.tuning.network import initial_params
from common_jax.backbones.encoder import Encoder

logger = logging.getLogger(__name__)

# A bag weights each group 1 ± this, where a bootstrap's weights have a spread of 1. So the bags'
# mean stays near the fit that was cross-validated, and their deviations are scaled back up.
_BAG_SPREAD = 0.5
# Below this share of the outcome's variance, penalties are chosen again for the noise that is left.
_LOW_NOISE = 0.7


class ChannelFit:
    """Chooses penalties and calibration by cross-validation, then fits bags on every record.

    Attributes:
        held_out: each record's calibrated logit from the folds that left it out.
        history: the fit, as the one row of a training history.
    """

    def __init__(
        self,
        settings: Settings,
        outcome: Outcome,
        segmenter: Segmenter,
        kinds: Mapping[str, str],
        records: Labelled,
        table: StateTable,
        teacher: Float[np.ndarray, "records outputs"] | None = None,
    ) -> None:
        started, recipe, form = time.perf_counter(), resolve(settings), segmenter.form
        self._settings, self._outcome, self._segmenter = settings, outcome, segmenter
        self._records, self._table = records, table
        groups, counts = pd.factorize(records.groups)[0], records.counts
        self._sparse = SparsePart(
            records.texts, groups, kinds, recipe.channels, recipe.monotone, counts
        )
        moments, self._language = table.moments(counts), None
        self._standardiser = mean_standardiser(*moments)
        # With pair_weight=1, CALM² reads its components for their pairs alone.
        heads = np.where(form.weights[: len(form.joined)] > 0, table.index, -1)
        if (heads >= 0).any():
            pairs = [name for name, parts in form.terms.items() if parts[1:] and not form.whole]
            self._language = LanguagePart(
                StateTable(table.states, heads), list(form.terms), pairs, *moments
            )
        self._design = Design(
            [self._sparse, self._language] if self._language else [self._sparse], counts
        )

        self._prevalence = outcome.prevalence(records.labels, counts)
        self._offset = outcome.contrast(np.log(self._prevalence))
        loss = Loss(
            outcome,
            targets=outcome.targets(records.labels),
            teacher=teacher,
            temperature=settings.distill_temperature,
            alpha=settings.distill_alpha,
        )
        draws = affordable_repeats(self._design, counts.sum(), outcome.outputs)
        self._held = draw_folds(
            outcome.strata(records.labels), groups, settings.seed, draws, counts
        )
        logger.info(f"Choosing penalties on {len(groups):,} records, by cross-validation.")
        self._choose(loss, counts)
        noise = outcome.dispersion(
            records.labels, self._out_of_fold(self._chosen.fits.logits)[0], counts
        )
        if noise < _LOW_NOISE:
            self._choose(loss, counts := counts / noise)
        repeats = self._out_of_fold(self._chosen.fits.logits)
        self._slope, self._shift = calibrate(
            outcome, repeats, records.labels, self._prevalence, True, counts
        )
        self.held_out = self._slope * repeats[0] + self._shift

        random = np.random.default_rng([settings.seed, 6])
        weights = counts[:, None] * (1 + _jitter(groups.max() + 1, recipe.bags, random)[groups])
        bags = Fits(
            self._design,
            loss,
            weights=weights,
            offset=self._offset,
            scales=self._chosen.scales,
            start=self._chosen.fits.v.mean(axis=1),
            centre=self._curve_centres(recipe.bags, random),
        )
        if not bags.converge(TOLERANCE):
            logger.warning(
                "The fit of the channels stopped while it was still improving. A component may "
                "give the label away: look at the influences."
            )
        self._coefficients = self._slope * bags.coefficients
        self.history = {
            "epoch": 1,
            "step": 0,
            "loss": float(np.average(loss.values(bags.logits, weights), weights=weights)),
            "seconds": time.perf_counter() - started,
        }

    def model(self, scorer: Encoder | None) -> AdditiveModel:
        """The mean of the bags, centred on the records. Its adapters are as they begin."""
        outcome, form, texts = self._outcome, self._segmenter.form, self._records.texts
        mean = self._coefficients.mean(axis=1, keepdims=True)
        features, columns = self._sparse.features, len(form.joined)
        params = initial_params(
            scorer.backbone.network(scorer.lora) if scorer else None,
            columns,
            self._prevalence,
            self._settings.seed,
            form,
            number_shapes=NUMBER_SHAPES if features.axes else 0,
        )
        shares = form.weights[:columns, None, None]
        heads = outcome.class_logits(self._heads(mean)[:, :, 0]) / np.where(shares, shares, 1)
        params["heads"]["weights"] = heads.astype(np.float32)
        model = AdditiveModel(
            outcome=outcome,
            scorer=scorer,
            segmenter=self._segmenter,
            params=params,
            standardiser=self._standardiser,
            features=features,
            weights=self._weights(mean)[:, 0],
        )
        population = model.read(texts, self._table)
        level = mean[0, 0] + self._slope * self._offset + self._shift
        counts = self._records.counts
        bias = level - np.average(model.logits(population, 0 * level), axis=0, weights=counts)
        model = model.centred(population, bias, counts)
        if self._coefficients.shape[1] == 1:
            return model

        errors = (self._coefficients - mean) / _BAG_SPREAD
        bags = Bags(self._weights(errors).astype(np.float16), self._heads(errors), np.zeros(1))
        return dataclasses.replace(model, bags=bags).with_centred_bags(texts, population, counts)

    def held_out_sparse(self) -> Float[np.ndarray, "records outputs"]:
        """The numbers and words channels, centred, from the folds that left each record out.

        In-sample values would leave fine-tuning too little to explain.
        """
        coefficients = self._slope * self._chosen.fits.coefficients
        coefficients[0], coefficients[self._design.slices[0].stop :] = 0, 0
        return self._out_of_fold(self._design.forward(coefficients))[0]

    def channel_scores(self) -> dict[str, float]:
        """The cross-validated score with "all" channels and, if there are several, without each."""
        used = [name for name in dict.fromkeys(c.channel for c in self._design.columns) if name]
        chosen = {"all": self._chosen}
        if len(used) > 1:
            chosen |= {f"without {name}": self._search.run(name, self._chosen) for name in used}
        labels, weights = self._records.labels, self._records.weights
        return {
            name: float(np.mean([self._outcome.score(labels, z, weights) for z in repeats]))
            for name, each in chosen.items()
            for repeats in [self._out_of_fold(each.fits.logits)]
        }

    def _choose(self, loss: Loss, weights: Float[np.ndarray, "records"]) -> None:
        self._search = Search(self._design, loss, self._held, self._offset, weights)
        self._chosen = self._search.run(callbacks=self._settings.callbacks or ())

    def _curve_centres(self, bags: int, random: np.random.Generator) -> Coefficients:
        """Pulls each bag's curves towards a draw from their prior.

        Bags that were all pulled towards zero would share that error, and their band hide it.
        """
        is_curve = np.array([column.block in CURVES for column in self._design.columns])
        (places,) = np.nonzero(self._design.spread(is_curve))
        centres = np.zeros((len(self._chosen.scales), bags, self._outcome.outputs), np.float32)
        for output in range(self._outcome.outputs):
            centres[places, :, output] = _jitter(len(places), bags, random)
        return centres

    def _out_of_fold(self, logits: Logits) -> Float[np.ndarray, "repeats records outputs"]:
        return logits[self._held].reshape(len(logits), -1, logits.shape[2]).swapaxes(0, 1)

    def _weights(self, coefficients: Coefficients) -> Float[np.ndarray, "keys fits outputs"]:
        own = coefficients[self._design.slices[0]]
        weights = self._sparse.prior @ own.reshape(len(own), np.prod(own.shape[1:]))
        return _summing_to_zero(weights.reshape(len(weights), *own.shape[1:]), self._outcome)

    def _heads(self, coefficients: Coefficients) -> Float[np.ndarray, "columns hidden fits _"]:
        """For standardised states."""
        shape = len(self._segmenter.form.joined), self._table.states.shape[1]
        if self._language is None:
            return np.zeros((*shape, *coefficients.shape[1:]), np.float32)
        own = coefficients[self._design.slices[1]]
        heads = self._standardiser.scales[0] * self._language.heads(own.reshape(len(own), -1))
        return _summing_to_zero(heads.reshape(*shape, *own.shape[1:]), self._outcome)


def _summing_to_zero(values: Float[np.ndarray, "... outputs"], outcome: Outcome) -> np.ndarray:
    """Several classes' weights sum to zero at the optimum. This makes it so to the last digit."""
    return outcome.contrast(outcome.class_logits(values)).astype(np.float32)


def _jitter(rows: int, bags: int, random: np.random.Generator) -> Float[np.ndarray, "rows bags"]:
    """Each row averages to 0, so the luck of the draw cancels in the bags' mean."""
    signs = np.resize([1.0, -1.0], bags)
    pattern = (signs - signs.mean()) / (signs.std() or 1.0)
    return _BAG_SPREAD * random.permuted(np.tile(pattern, (rows, 1)), axis=1)
