"""From the weights of a patient's candidate edges to a graph with hard edges and no cycle."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from common_jax.errors import InputError
from thcm_jax.graph import EDGE_COLUMNS, NODE_COLUMNS, Graph

Parents = dict[int, tuple[int, float]]  # child: its parent, and the edge's weight


@dataclasses.dataclass(frozen=True)
class AdmissionNodes:
    """An admission's nodes: its propositions, then its codes."""

    time: object
    propositions: Sequence[str]
    codes: Sequence[str]
    descriptions: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Trajectory:
    """A patient's soft edges. Entry `[i, j]` is how strongly node j chooses i as its parent.

    Within one type of edge, what a column lacks of 1 is the weight of having no parent. The rows
    of `between` are the nodes of the latest earlier admission that has any.
    """

    patient_id: object
    admissions: Sequence[AdmissionNodes]
    within: Sequence[Float[np.ndarray, "nodes nodes"]]
    between: Sequence[Float[np.ndarray, "earlier later"]]


def build_graph(trajectories: Iterable[Trajectory]) -> Graph:
    """Gives each node its likeliest parent of each type, if any, and breaks the cycles left."""
    patient_ids: list[str] = []
    nodes: list[tuple[Any, ...]] = []
    edges: list[tuple[Any, ...]] = []
    dropped: list[tuple[Any, ...]] = []
    for trajectory in trajectories:
        patient = str(trajectory.patient_id)
        patient_ids.append(patient)
        earlier: list[str] = []
        for index, admission in enumerate(trajectory.admissions):
            rows = list(_node_rows(patient, index + 1, admission))
            ids = [row[0] for row in rows]
            within, split = np.asarray(trajectory.within[index]), len(admission.propositions)
            text, codes = slice(split), slice(split, None)
            blocks = {
                "PP": (within[text, text], ids[text], ids[text]),
                "PC": (within[text, codes], ids[text], ids[codes]),
                "CC": (within[codes, codes], ids[codes], ids[codes]),
            }
            if index:
                blocks["inter"] = np.asarray(trajectory.between[index - 1]), earlier, ids
            for kind, (weights, sources, targets) in blocks.items():
                if weights.shape != (len(sources), len(targets)) or not np.isfinite(weights).all():
                    raise InputError(
                        f"Admission {index + 1} of patient {patient} needs a finite {kind} weight "
                        f"for each of its {len(sources)} x {len(targets)} pairs of nodes."
                    )
                parents = hard_parents(weights)
                # Edges of the other types only lead onwards: from text to codes, or in time.
                weakest = _weakest_of_cycles(parents) if kind in ("PP", "CC") else set()
                for child, (parent, weight) in parents.items():
                    edge = sources[parent], targets[child], patient, kind, weight
                    (dropped if child in weakest else edges).append(edge)
            nodes += rows
            earlier = ids or earlier
    return Graph(
        pd.DataFrame(nodes, columns=NODE_COLUMNS),
        pd.DataFrame(edges, columns=EDGE_COLUMNS),
        pd.DataFrame(dropped, columns=EDGE_COLUMNS),
        patient_ids,
    )


def _node_rows(patient: str, number: int, admission: AdmissionNodes) -> Iterator[tuple[Any, ...]]:
    place = patient, number, str(admission.time)
    for position, text in enumerate(admission.propositions, 1):
        yield f"{patient}/{number}/P{position}", *place, "proposition", "", text
    described = zip(admission.codes, admission.descriptions, strict=True)
    for position, (code, description) in enumerate(described, 1):
        yield f"{patient}/{number}/C{position}", *place, "code", code, description


def hard_parents(weights: Float[np.ndarray, "parents children"]) -> Parents:
    """Each child's likeliest parent, where that is likelier than having none."""
    if not weights.size:
        return {}
    likeliest, weight = weights.argmax(axis=0), weights.max(axis=0)
    kept = np.flatnonzero(weight > np.maximum(1 - weights.sum(axis=0), 0))
    return {child: (int(likeliest[child]), float(weight[child])) for child in kept.tolist()}


def _weakest_of_cycles(parents: Parents) -> set[int]:
    """The child of each cycle's weakest edge. With one parent a node, cycles cannot overlap."""
    weakest, visited = set(), set()
    for node in parents:
        path = []
        while node in parents and node not in visited:
            visited.add(node)
            path.append(node)
            node = parents[node][0]
        if node in path:
            weakest.add(min(path[path.index(node) :], key=lambda child: parents[child][1]))
    return weakest
