"""Moves a fit's level weights so that a value which training lacked gets a sensible term.

Common values keep their terms. Blocks are changed in place, before the model is centred.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from calm_jax.inputs import Labelled
from calm_jax.model.blocks import Block, Curves, Levels, Words
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.blocks.keyed import level_keys
from common_jax.privacy import enough_patients


def for_unseen_values(
    blocks: Sequence[Block], kinds: Mapping[str, str], typed: TypedRecords, records: Labelled
) -> tuple[Block, ...]:
    """The blocks of a fit to these records. The first is the levels', if it has any."""
    if not blocks or not isinstance(levels := blocks[0], Levels):
        return tuple(blocks)
    words = [block for block in blocks if isinstance(block, Words)]
    for name, channel in zip(levels.components, levels.channels, strict=True):
        # A free text's term must not move: a found pair may read it before it is centred.
        if channel == "words" and kinds[name] == "category":
            _centre(levels, [x for x in words if name in x.components], name, typed, records)
    for curves in (block for block in blocks if isinstance(block, Curves)):
        levels = _onto_curves(levels, curves)
    return levels, *blocks[1:]


def _centre(
    levels: Levels, words: Sequence[Words], name: str, typed: TypedRecords, records: Labelled
) -> None:
    """Makes a category's new value score as its average one, unless its rare values say otherwise.

    A few missing cells can raise all its values together, and would leave a new value far below.
    """
    stack, codes = typed.stacked(name), typed.values[name].codes
    marks, links = levels.items(stack)
    listed = ((marks @ links).sum(axis=1) > 0)[codes]
    if not listed.any() or enough_patients(records.groups[~listed]):
        return
    by_text = np.bincount(codes, records.counts * listed, marks.shape[0]) / (
        records.counts @ listed
    )
    own = by_text @ marks @ links > 0
    for block in (levels, *words):
        values, links = block.items(stack, typed)
        for moved, weights in zip(_arrays(levels), _arrays(block), strict=True):
            moved[own] -= np.tensordot(by_text @ values @ links, weights, 1)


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
