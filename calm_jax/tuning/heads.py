"""Between the paper's network and a model's blocks.

The network has a head for each class, on standardised states, and averages its terms. A block's
weights are in the output's unit, and its terms add up.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from calm_jax.model.additive import AdditiveModel, TermValues
from calm_jax.model.blocks import Block, Curves, Language, Pairs
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.tuning.network import Standardiser, term_shares
from common_jax.training.step import Params


def with_network(
    model: AdditiveModel,
    params: Params,
    standardiser: Standardiser,
    bias: Float[np.ndarray, "outputs"],
) -> AdditiveModel:
    """The model with the network's adapters, heads and pairs. Its terms are not centred."""
    form, outcome = model.segmenter.form, model.outcome
    shares, means = term_shares(form), np.asarray(standardiser.means)
    scales = np.asarray(standardiser.scales, np.float64)[:, None, None]
    blocks: list[Block] = [x for x in model.blocks if not isinstance(x, Language | Pairs)]
    if model.encoder is not None:
        heads = outcome.contrast(np.asarray(params["heads"]["weights"], np.float64))
        heads *= shares[: len(heads), None, None] / scales
        frozen = model.block(Language)
        blocks.append(
            Language(
                terms=list(model.terms.values())[: len(heads)],
                means=means,
                weights=heads.reshape(-1, outcome.outputs),
                bags=frozen.bags if frozen else None,
            )
        )
    if form.pair_rank:
        heads = shares[-1] * outcome.contrast(np.asarray(params["pair_heads"], np.float64))
        blocks.append(
            Pairs(
                components=form.components,
                members=form.members,
                means=means,
                projections=params["projections"] / scales,
                centres=np.zeros((len(means), form.pair_rank)),
                knots=paired_knots(model),
                number_projections=params.get("number_projections"),
                weights=heads.reshape(-1, outcome.outputs),
            )
        )
    return dataclasses.replace(
        model, blocks=tuple(blocks), adapters=params["lora"], intercept=bias, centres=None
    )


def frozen_slopes(language: Language, model: AdditiveModel) -> Float[np.ndarray, "columns _ _"]:
    """The slopes of the heads whose average is this block."""
    return language.heads / _divisors(model)[: len(language.means), None, None]


def paired_knots(model: AdditiveModel) -> dict[str, Sequence[float]]:
    """The knots of the curves whose numbers enter CALM²'s pairs. A monotone one does not."""
    if (curves := model.block(Curves)) is None:
        return {}
    each = zip(curves.components, curves.knots, curves.directions, strict=True)
    return {name: knots for name, knots, direction in each if not direction}


def paper_scores(model: AdditiveModel, records: TypedRecords) -> TermValues:
    """The paper's risk scores, l^1 - l^0: neither centred nor weighted."""
    blocks = tuple(
        dataclasses.replace(block, centres=0 * block.centres) if isinstance(block, Pairs) else block
        for block in model.blocks
    )
    uncentred = dataclasses.replace(model, blocks=blocks, centres=None)
    return uncentred.contributions(records) / _divisors(model)[:, None]


def _divisors(model: AdditiveModel) -> Float[np.ndarray, "terms"]:
    """A found pair is no part of the network, and has no share to be divided by."""
    shares = term_shares(model.segmenter.form)
    shares = np.pad(shares, (0, len(model.terms) - len(shares)))
    return np.where(shares, shares, 1)
