"""The language block: a linear head on the backbone's state for each text."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from calm_jax.model.blocks.block import Amounts, BagAmounts, Block, TypedRecords


@dataclasses.dataclass(frozen=True, kw_only=True)
class Language(Block):
    """The weights are the heads, one column of the states after another.

    Attributes:
        terms: for each column, the components of the term that it adds to.
        means: what is taken from a column's state before its head.
    """

    name = "language"

    terms: Sequence[Sequence[str]]
    means: Float[np.ndarray, "columns hidden"]

    @property
    def heads(self) -> Float[np.ndarray, "columns hidden outputs"]:
        return self.weights.reshape(*self.means.shape, self.weights.shape[1])

    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        heads = weights.reshape(*self.means.shape, weights.shape[1])
        for column, term in enumerate(self.terms):
            yield tuple(term), records.states.project(column, self.means[column], heads[column])

    def bag_amounts(
        self, records: TypedRecords, term: tuple[str, ...], outputs: slice
    ) -> BagAmounts | None:
        if self.bags is None or term not in (terms := [tuple(each) for each in self.terms]):
            return None
        column = terms.index(term)
        bags = self.bags.reshape(*self.means.shape, *self.bags.shape[1:])[column, ..., outputs]
        head = self.means[column], bags.reshape(len(bags), -1).astype(np.float64)
        shape = -1, *bags.shape[1:]
        return lambda rows: records.states.take(rows).project(column, *head).reshape(shape)

    def direction(self, component: str) -> Float[np.ndarray, "hidden outputs"]:
        return self.heads[[tuple(term) for term in self.terms].index((component,))]
