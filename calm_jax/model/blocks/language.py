"""The language block: a linear head on the backbone's state for each text."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

from calm_jax.model.blocks.block import Amounts, BagAmounts, Block, Matrix, Run, TypedRecords
from calm_jax.model.states import StateTable, spread_of
from calm_jax.model.variants import Form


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


class LanguagePart:
    """Each head is a part that the components share, and a part of its own.

    The states stay where they are, which for a large cohort is a file. The heads of columns that
    hold a pair of texts share nothing.
    """

    def __init__(
        self, table: StateTable, form: Form, weights: Float[np.ndarray, "records"]
    ) -> None:
        terms = dict(list(form.terms.items())[: len(form.joined)])
        pairs = np.array([len(each) > 1 and not form.whole for each in form.joined])
        self._states, hidden = table.states, table.states.shape[1]
        self._means, variances = table.moments(weights)
        self.block: Block = Language(terms=list(terms.values()), means=self._means)
        self._read = np.flatnonzero((table.index >= 0).any(axis=0) & np.array(form.headed))
        self._rows: list[slice] = []
        self._members: list[sparse.csr_array] = []
        for column in self._read:
            (records,) = np.nonzero(table.index[:, column] >= 0)
            rows = table.index[records, column]
            self._rows.append(span := slice(rows.min(), rows.max() + 1))
            shape = len(table.index), span.stop - span.start
            cells = np.ones(len(rows), np.float32), (records, rows - span.start)
            self._members.append(sparse.csr_array(cells, shape))
        # A decoder has a few huge dimensions, which would otherwise be all that the head reads.
        floor = 0.01 * spread_of(variances) ** 2
        self._gains = ((variances[:, None] + floor) ** -0.5).astype(np.float32)
        self._shares = (~pairs[self._read]).astype(np.float32)

        runs, names = [Run("language", "language", "", hidden)], list(terms)
        for column in self._read:
            role = "language of pairs" if pairs[column] else "own language"
            runs.append(Run(role, "language", names[column], hidden))
        self.runs: Sequence[Run] = runs

    def weights(self, coefficients: Matrix) -> Float[np.ndarray, "size n"]:
        shared, *own = coefficients.reshape(-1, len(self._gains), coefficients.shape[1])
        heads = np.zeros((len(self._means), *shared.shape), np.float32)
        for column, share, each in zip(self._read, self._shares, own, strict=True):
            heads[column] = self._gains * (each + share * shared)
        return heads.reshape(-1, shared.shape[1])

    def forward(self, coefficients: Matrix) -> Float[np.ndarray, "records n"]:
        heads = self.weights(coefficients).reshape(*self._means.shape, -1)
        logits = np.zeros((self._members[0].shape[0], heads.shape[2]), np.float32)
        for column, rows, members in zip(self._read, self._rows, self._members, strict=True):
            head = heads[column]
            logits += members @ (self._states[rows] @ head - self._means[column] @ head)
        return logits

    def backward(self, residuals: Float[np.ndarray, "records n"]) -> Matrix:
        own = []
        for column, rows, members in zip(self._read, self._rows, self._members, strict=True):
            by_text = members.T @ residuals
            pulled = (by_text.T @ self._states[rows]).T
            own.append(self._gains * (pulled - np.outer(self._means[column], by_text.sum(axis=0))))
        return np.concatenate([np.tensordot(self._shares, own, 1), *own])
