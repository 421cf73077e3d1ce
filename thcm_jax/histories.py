"""Patients' admissions as arrays on the host: what the network reads, and what it must predict."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Int, Shaped
from scipy import sparse

PROPOSITIONS, CODES = "propositions", "codes"


@dataclasses.dataclass(frozen=True)
class NodeTable:
    """One kind of node. An admission's row of `ids` lists its strings, and then holds -1.

    `inputs` has a row a distinct string: its standardised vector, or without BERT its index.
    """

    ids: Int[np.ndarray, "admissions width"]
    inputs: Shaped[np.ndarray, "strings *features"]


@dataclasses.dataclass(frozen=True)
class Histories:
    """Input admissions, patient after patient and in time order.

    Attributes:
        lengths: each patient's number of admissions.
        nodes: propositions, then codes. A kind that the model does not read is absent.
        labels: each distinct code's place in the vocabulary, or -1.
        targets: for training, marks the codes of the admission after each one.
    """

    lengths: Int[np.ndarray, "patients"]
    nodes: dict[str, NodeTable]
    labels: Int[np.ndarray, "distinct_codes"]
    targets: sparse.csr_array | None = None

    @functools.cached_property
    def starts(self) -> Int[np.ndarray, "patients"]:
        """Each patient's first admission."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def depth(self) -> Int[np.ndarray, "admissions"]:
        """How many admissions of the same patient come before each."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    @functools.cached_property
    def sizes(self) -> Int[np.ndarray, "admissions kinds"]:
        """The number of nodes of each kind."""
        return np.stack([(table.ids >= 0).sum(axis=1) for table in self.nodes.values()], axis=1)

    @functools.cached_property
    def widest(self) -> Int[np.ndarray, "patients kinds"]:
        """The most nodes of each kind in any admission of a patient."""
        return np.maximum.reduceat(self.sizes, self.starts)

    @functools.cached_property
    def earlier(self) -> Int[np.ndarray, "admissions"]:
        """The patient's latest earlier admission that has any node, or -1."""
        index = np.arange(len(self.depth))
        latest = np.maximum.accumulate(np.where(self.sizes.any(axis=1), index, -1))
        before = np.concatenate([[-1], latest[:-1]])
        return np.where(before >= index - self.depth, before, -1)
