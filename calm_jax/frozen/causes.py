"""Fits each competing cause on its own, and joins the fits into one model with an output a cause.

Causes differ in how many events they have and in what drives them, so each one chooses its own
penalties, pairs and calibration. They share the columns and the backbone's states.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from calm_jax.frozen.fit import FrozenFit, fit_frozen
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Block, Surfaces
from calm_jax.model.states import StateTable
from calm_jax.settings import Settings
from common_jax.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


class CauseFits:
    """A `FrozenFit` for each cause, which together answer as one."""

    def __init__(self, empty: AdditiveModel, records: Labelled, fits: Sequence[FrozenFit]) -> None:
        self.fits, self.records, self.typed = fits, records, fits[0].typed
        self.held_out = np.hstack([fit.held_out for fit in fits])
        sums = {name: sum(fit.history[name] for fit in fits) for name in ("loss", "seconds")}
        self.history = fits[0].history | sums
        models = [fit.model for fit in fits]
        terms = {name: parts for model in models for name, parts in model.terms.items()}
        confirmed = np.zeros((len(terms), len(models)))
        for output, model in enumerate(models):
            confirmed[[list(terms).index(name) for name in model.terms], output] = model.confirmed
        joined = dataclasses.replace(empty, terms=terms, blocks=_joined_blocks(models))
        errors = [model.intercept_bags for model in models if model.intercept_bags is not None]
        self.model = dataclasses.replace(
            joined.centred(self.typed, records.counts),
            intercept=np.hstack([model.intercept for model in models]),
            intercept_bags=np.hstack(errors) if errors else None,
            confirmed=confirmed,
        )

    def held_out_without_language(self) -> Float[np.ndarray, "records causes"]:
        return np.hstack([fit.held_out_without_language() for fit in self.fits])

    def needs_language(self) -> bool:
        return any(fit.needs_language() for fit in self.fits)

    def channel_scores(self, without_each: bool) -> dict[str, float]:
        """Their means over the causes. A cause that has no pairs loses nothing without them."""
        scores = [fit.channel_scores(without_each) for fit in self.fits]
        names = dict.fromkeys(name for each in scores for name in each)
        return {x: float(np.mean([each.get(x, each["all"]) for each in scores])) for x in names}


def fit_causes(
    settings: Settings,
    empty: AdditiveModel,
    records: Labelled,
    states: StateTable,
    earlier: CauseFits | None,
    checkpoints: Callable[[str], Checkpoints | None],
) -> CauseFits:
    """`fit_frozen` for each cause of the model's outcome."""

    def of_cause(output: int, search: str) -> Checkpoints | None:
        return checkpoints(f"{search}-of-cause-{output + 1}")

    fits, outcome = [], empty.outcome
    for output, cause in enumerate(outcome.output_names):
        own = records._replace(labels=outcome.labels_of_output(records.labels, output))
        logger.info(f"Fitting the cause {cause!r}, with {own.labels[:, 0].sum():,.0f} events.")
        alone = dataclasses.replace(empty, outcome=outcome.of_output(output), intercept=np.zeros(1))
        lender = earlier.fits[output] if earlier else None
        searches = functools.partial(of_cause, output)
        fits.append(fit_frozen(settings, alone, own, states, earlier=lender, checkpoints=searches))
    return CauseFits(empty, records, fits)


def _joined_blocks(models: Sequence[AdditiveModel]) -> tuple[Block, ...]:
    """Knots and keys do not depend on the labels, so all but the pairs lie side by side."""
    blocks = list[Block]()
    alike = ([x for x in model.blocks if not isinstance(x, Surfaces)] for model in models)
    for same in zip(*alike, strict=True):
        bags = [block.bags for block in same if block.bags is not None]
        weights = np.hstack([block.weights for block in same])
        blocks.append(
            dataclasses.replace(same[0], weights=weights, bags=np.dstack(bags) if bags else None)
        )
    if any(surfaces := [model.block(Surfaces) for model in models]):
        blocks.append(Surfaces.of_outputs(surfaces))
    return tuple(blocks)
