"""Moves a fit's level weights so that a value which training lacked gets a sensible term.

Common values keep their terms. Blocks are changed in place, before the model is centred.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from calm_jax.inputs import Labelled
from calm_jax.model.blocks import Block, Curves, Levels, Words
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.blocks.keyed import level_keys
from common_jax.privacy import enough_patients


def for_unseen_values(
    blocks: Sequence[Block], typed: TypedRecords, records: Labelled
) -> tuple[Block, ...]:
    """The blocks of a fit to these records. The first is the levels', if it has any."""
    if not blocks or not isinstance(levels := blocks[0], Levels):
        return tuple(blocks)
    worded = [name for block in blocks if isinstance(block, Words) for name in block.components]
    for name, channel in zip(levels.components, levels.channels, strict=True):
        if channel == "words" and name not in worded:
            _centre(levels, name, typed, records)
    for curves in (block for block in blocks if isinstance(block, Curves)):
        levels = _onto_curves(levels, curves)
    return levels, *blocks[1:]


def _centre(levels: Levels, name: str, typed: TypedRecords, records: Labelled) -> None:
    """Makes a category's new value score as its average one, unless its rare values say otherwise.

    A few missing cells can raise all its levels together, and would leave a new value far below.
    """
    marks, links = levels.items(typed.stacked(name))
    taken = (marks @ links)[typed.values[name].codes]
    listed = taken.sum(axis=1) > 0
    if listed.any() and not enough_patients(records.groups[~listed]):
        shares = records.counts @ taken / records.counts[listed].sum()
        for values in _arrays(levels):
            values[shares > 0] -= np.tensordot(shares, values, 1)


def _onto_curves(levels: Levels, curves: Curves) -> Levels:
    """Moves each coded number's level into its knot.

    A grade of 1 then scores as the nearest that training had, and not as that grade less its level.
    """
    each = zip(curves.components, curves.knots, strict=True)
    places = levels.places(np.concatenate([level_keys(x, list(map(repr, y))) for x, y in each]))
    moved = places[places >= 0]
    for heights, values in zip(_arrays(curves), _arrays(levels), strict=True):
        heights[places >= 0] += values[moved]
    keys, weights, *bags = (np.delete(x, moved, axis=0) for x in (levels.keys, *_arrays(levels)))
    return dataclasses.replace(levels, keys=keys, weights=weights, bags=bags[0] if bags else None)


def _arrays(block: Block) -> Iterator[np.ndarray]:
    return (values for values in (block.weights, block.bags) if values is not None)
