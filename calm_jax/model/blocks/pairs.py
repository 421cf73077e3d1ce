"""CALM²'s pairs: w_ij (p_i * p_j), where p_i is a short projection of a component."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from calm_jax.model.blocks.block import Amounts, Block, TypedRecords
from calm_jax.model.blocks.curves import knot_shares

NUMBER_SHAPES = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pairs(Block):
    """The weights are each pair's w, one after another.

    With p_i = m_i + d_i, the parts m_j d_i and m_i d_j of a product each belong to one component.
    So they go to the main terms, and a pair's own term is only d_i d_j.

    Attributes:
        members: each pair's first component, and each pair's second, by their places.
        means, projections: p_i is the projection of a component's state, less its mean.
        knots, number_projections: a component on a curve is projected from `number_shapes`.
        centres: m_i, the mean projection in training.
    """

    name = "pairs"

    components: Sequence[str]
    members: Int[np.ndarray, "2 pairs"]
    means: Float[np.ndarray, "components hidden"]
    projections: Float[np.ndarray, "components hidden rank"]
    centres: Float[np.ndarray, "components rank"]
    knots: Mapping[str, Sequence[float]]
    number_projections: Float[np.ndarray, "components shapes rank"] | None = None

    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        names, deviations = self.components, self._projected(records) - self.centres[:, None]
        for name, own, slope in zip(names, deviations, self._slopes(weights), strict=True):
            yield (name,), own @ slope
        for (i, j), head in zip(self.members.T, self._heads(weights), strict=True):
            yield (names[i], names[j]), (deviations[i] * deviations[j]) @ head

    def direction(self, component: str) -> Float[np.ndarray, "hidden outputs"]:
        place = self.components.index(component)
        return self.projections[place] @ self._slopes(self.weights)[place]

    def centred(self, records: TypedRecords, shares: Float[np.ndarray, "records"]) -> Self:
        projected = self._projected(records)
        first = projected[:, 0]  # A projection that never varies then has exactly its own mean.
        return dataclasses.replace(self, centres=first + shares @ (projected - first[:, None]))

    def _projected(self, records: TypedRecords) -> Float[np.ndarray, "components records rank"]:
        maps = enumerate(zip(self.means, self.projections, strict=True))
        projected = np.stack([records.states.project(place, *own) for place, own in maps])
        if self.number_projections is not None:
            shapes = number_shapes(records, self.components, self.knots)
            projected += shapes.swapaxes(0, 1) @ self.number_projections.astype(np.float64)
        return projected

    def _heads(self, weights: np.ndarray) -> Float[np.ndarray, "pairs rank n"]:
        return weights.reshape(self.members.shape[1], -1, weights.shape[1])

    def _slopes(self, weights: np.ndarray) -> Float[np.ndarray, "components rank n"]:
        slopes = np.zeros((*self.centres.shape, weights.shape[1]))
        for own, other in (self.members, self.members[::-1]):
            np.add.at(slopes, own, self.centres[other][..., None] * self._heads(weights))
        return slopes


def number_shapes(
    records: TypedRecords, components: Sequence[str], knots: Mapping[str, Sequence[float]]
) -> Float[np.ndarray, "records components shapes"]:
    """What stands for a number in a pair: slow waves over its rank, and its absence."""
    shapes = np.zeros((len(records), len(components), NUMBER_SHAPES), np.float32)
    for name, own in knots.items():
        values = records.values[name]
        angles = np.outer(np.linspace(0, np.pi, len(own)), range(1, NUMBER_SHAPES))
        waves = knot_shares(values.numbers, own) @ (np.sqrt(2) * np.cos(angles))
        shapes[:, components.index(name)] = np.c_[waves, np.isnan(values.numbers)][values.codes]
    return shapes
