"""From tidy admissions to `Histories`: Stage 1, the caps on inputs, and Stage 2's vectors."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

from common_jax.data.admissions.tidy import Admissions
from common_jax.errors import InputError
from thcm_jax.histories import CODES, PROPOSITIONS, Histories, NodeTable
from thcm_jax.node_inputs import Encode, Standardiser, StringIndex, Strings
from thcm_jax.propositions.extraction import Extractor, note_propositions

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class NodeReader:
    """Reads admissions as a model was trained to.

    Attributes:
        caps: the kinds of node that are read, and the most of each in an admission.
        encode: BERT, or None for one-hot indexing.
        inputs: what training learned about each kind's strings.
    """

    caps: Mapping[str, int]
    extractor: Extractor
    keywords: Sequence[str] | None
    encode: Encode | None
    vocabulary: Sequence[str]
    inputs: Mapping[str, Standardiser | StringIndex] = dataclasses.field(default_factory=dict)

    def fit(self, cohort: Admissions) -> tuple[Self, Histories, dict[str, int]]:
        """Learns `inputs` from a training cohort, and leaves out a kind that it does not have.

        Also returns its histories, with their targets, and how much the caps cut.
        """
        history = cohort.history()
        nodes, cut = self.nodes(history)
        kinds = {kind: Strings.of(kind, lists) for kind, lists in nodes.items() if any(lists)}
        if not kinds:
            raise InputError(
                f"No training patient has any {' or '.join(self.caps)} before their last "
                "admission, so there is nothing to predict from. Check the codes and note "
                "columns, and use_codes and use_propositions."
            )
        inputs: dict[str, Standardiser | StringIndex] = {}
        tables = {}
        for kind, strings in kinds.items():
            if self.encode is None:
                inputs[kind] = index = StringIndex.fit(strings)
                tables[kind] = index.table(strings)
            else:
                vectors = strings.vectors(self.encode)
                inputs[kind] = standardiser = Standardiser.fit(vectors)
                tables[kind] = standardiser.table(strings, vectors)
        reader = dataclasses.replace(self, caps={k: self.caps[k] for k in inputs}, inputs=inputs)
        following = cohort.table["codes"][cohort.table["patient_id"].duplicated()]
        histories = self._histories(history, kinds, tables)
        return reader, dataclasses.replace(histories, targets=self.marks(following.tolist())), cut

    def nodes(self, history: Admissions) -> tuple[dict[str, list[tuple[str, ...]]], dict[str, int]]:
        """Each admission's nodes of each kind, and the number that the caps leave out."""
        found = {}
        if PROPOSITIONS in self.caps:
            notes = history.table["note"]
            found[PROPOSITIONS] = note_propositions(notes, self.extractor, self.keywords)
        if CODES in self.caps:
            found[CODES] = history.table["codes"].tolist()
        nodes, cut = {}, {}
        for kind, lists in found.items():
            cap = self.caps[kind]
            nodes[kind] = [strings[:cap] for strings in lists]
            over = [len(strings) - cap for strings in lists if len(strings) > cap]
            cut[f"{kind} over the cap of {cap} an admission"] = sum(over)
            if over:
                logger.warning(
                    f"{len(over):,} of {len(lists):,} admissions have more than max_{kind} = "
                    f"{cap}; their last {sum(over):,} {kind} are not inputs."
                )
        return nodes, cut

    def read(
        self, history: Admissions, nodes: Mapping[str, Sequence[Sequence[str]]] | None = None
    ) -> Histories:
        """Every admission as an input. `nodes` saves extracting them again."""
        nodes = self.nodes(history)[0] if nodes is None else nodes
        kinds = {kind: Strings.of(kind, lists) for kind, lists in nodes.items()}
        tables = {kind: self._table(strings) for kind, strings in kinds.items()}
        return self._histories(history, kinds, tables)

    def marks(self, code_lists: Sequence[Sequence[str]]) -> sparse.csr_array:
        """True where a list has a code of the vocabulary. No cap applies."""
        strings = Strings.of(CODES, code_lists)
        rows, places = np.nonzero(strings.ids >= 0)
        columns = self._labels(strings)[strings.ids[rows, places]]
        known, shape = columns >= 0, (len(code_lists), len(self.vocabulary))
        return sparse.csr_array((known[known], (rows[known], columns[known])), shape)

    def _labels(self, codes: Strings) -> Int[np.ndarray, "strings"]:
        return pd.Index(self.vocabulary, dtype=object).get_indexer(codes.distinct)

    def _table(self, strings: Strings) -> NodeTable:
        fitted = self.inputs[strings.kind]
        if isinstance(fitted, StringIndex):
            return fitted.table(strings)
        assert self.encode is not None
        return fitted.table(strings, strings.vectors(self.encode))

    def _histories(
        self, history: Admissions, kinds: Mapping[str, Strings], tables: dict[str, NodeTable]
    ) -> Histories:
        lengths = history.table.groupby("patient_id", sort=False).size().to_numpy()
        labels = self._labels(kinds[CODES]) if CODES in kinds else np.zeros(0, int)
        return Histories(lengths, tables, labels)
