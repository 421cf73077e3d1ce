"""Why this code? The earlier findings and codes behind each prediction."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from common_jax.data.admissions.tidy import Admissions
from common_jax.errors import InputError
from thcm_jax.evaluation.metrics import top_codes
from thcm_jax.graph import EDGE_COLUMNS, NODE_COLUMNS, Graph, node_rows
from thcm_jax.model.history import Sources, code_table, positive
from thcm_jax.model.scoring import TrainedModel

COLUMNS = [
    *("patient_id", "code", "description", "probability"),
    *("parent_id", "admission", "parent_kind", "parent_code", "parent_label", "weight"),
]


def parent_table(
    model: TrainedModel, history: Admissions, codes: int | Sequence[str], parents: int | None
) -> pd.DataFrame:
    """See `ThcmPredictor.parents`."""
    network, vocabulary = model.scorer.network, pd.Index(model.reader.vocabulary)
    if not network.categories:
        raise InputError(
            "Under recipe='paper' no edge ends at a predicted code, so none has parents. Train "
            "with recipe='auto', or see graph() for the edges among earlier admissions."
        )
    named = None if isinstance(codes, int | np.integer) else _columns(vocabulary, codes)
    if not len(history):
        return pd.DataFrame(columns=COLUMNS)
    histories, admissions = model.reader.read_with_nodes(history)
    probabilities = model.probabilities_of(histories)
    division, patients, rows = _Division(model), history.patients, {}
    for number, sources in model.scorer.sources(model.params, model.temperature, histories):
        start, patient = histories.starts[number], patients[number]
        listed = [
            (key, admission, kind, code, label)
            for n, own in enumerate(admissions[start : start + len(sources.kept)], 1)
            for key, _, admission, _, kind, code, label in node_rows(patient, n, own)
        ]
        labels = vocabulary.get_indexer([code or None for *_, code, _ in listed])
        columns = top_codes(probabilities[number, None], codes)[0] if named is None else named  # type: ignore[arg-type]
        # A string that several admissions have is one parent, at its latest place.
        latest = {node[2:]: index for index, node in enumerate(listed)}
        weights = np.zeros((len(listed), len(columns)))
        places = np.array([latest[node[2:]] for node in listed], int)
        np.add.at(weights, places, division.weights(sources, labels, columns))
        distinct = np.unique(places)
        rows[number] = [
            (
                *(patient, vocabulary[column], history.describe(vocabulary[column])),
                probabilities[number, column],
                *listed[place],
                of_code[place],
            )
            for column, of_code in zip(columns, weights.T, strict=True)
            for place in distinct[np.argsort(-of_code[distinct], kind="stable")][:parents]
        ]
    return pd.DataFrame([row for number in sorted(rows) for row in rows[number]], columns=COLUMNS)


def with_predictions(graph: Graph, parents: pd.DataFrame) -> Graph:
    """Adds a node for each predicted code, and an edge from each parent that raises it."""
    following = graph.nodes.groupby("patient_id")["admission"].max() + 1
    table = parents.assign(
        id=parents["patient_id"] + "/next/" + parents["code"],
        admission=parents["patient_id"].map(following),
        time="",
        kind="predicted",
        label=parents["description"],
        type="prediction",
    )
    edges = table[table["weight"] > 0].rename(columns={"parent_id": "source", "id": "target"})
    return dataclasses.replace(
        graph,
        nodes=pd.concat(
            [graph.nodes, table.drop_duplicates("id")[NODE_COLUMNS]], ignore_index=True
        ),
        edges=pd.concat([graph.edges, edges[EDGE_COLUMNS]], ignore_index=True),
    )


class _Division:
    """Divides the three terms of `thcm_jax.model.history` among a patient's nodes."""

    def __init__(self, model: TrainedModel) -> None:
        network, params = model.scorer.network, model.params
        self._hidden, self._categories = network.hidden, np.array(network.categories)
        table = code_table(params["predicted"], params["descriptions"], self._categories)
        self._outputs = np.asarray(table[:, : network.hidden], np.float64)
        queries = table[:, network.hidden : network.hidden + network.key_width]
        self._queries = np.asarray(positive(queries, is_query=True), np.float64)

    def weights(
        self, sources: Sources, labels: Int[np.ndarray, "nodes"], columns: Int[np.ndarray, "codes"]
    ) -> Float[np.ndarray, "nodes codes"]:
        """What each node adds to each code's logit. `labels` is -1 outside the vocabulary."""
        hidden, kept = self._hidden, np.asarray(sources.kept, np.float64)
        left = np.cumprod(np.vstack([np.ones_like(kept[:1]), kept[:0:-1]]), axis=0)[::-1]
        nodes = np.vstack([own * share for own, share in zip(sources.nodes, left, strict=True)])
        votes = (nodes / np.asarray(sources.mass[-1]))[:, :hidden] @ self._outputs[columns].T
        edges = nodes[:, hidden:] @ self._queries[columns].T
        itself = labels[:, None] == columns
        alike = self._categories[labels, None] == self._categories[columns]
        siblings = alike & ~itself & (labels >= 0)[:, None]
        own, by_siblings = np.asarray(sources.recurrence[-1])[:, columns]
        terms = (edges, np.log1p(edges.sum(axis=0))), (itself, own), (siblings, by_siblings)
        return votes + sum(x * total / np.maximum(x.sum(axis=0), 1e-30) for x, total in terms)


def _columns(vocabulary: pd.Index, codes: Sequence[str]) -> Int[np.ndarray, "codes"]:
    listed = [codes] if isinstance(codes, str) else list(codes)
    if unknown := [place for place, code in enumerate(listed) if code not in vocabulary]:
        raise InputError(f"The model does not predict codes[{unknown[0]}]. See its vocabulary_.")
    return vocabulary.get_indexer(pd.Index(listed))
