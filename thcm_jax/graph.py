"""Patients' graphs with hard edges and no cycle, as tables, JSON and GraphML."""

import dataclasses
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from common_jax.data.reading.cells import component_text
from common_jax.files import write_bytes, write_json

if TYPE_CHECKING:
    import networkx

FORMAT_VERSION = 1
NODE_COLUMNS = ["id", "patient_id", "admission", "time", "kind", "code", "label"]
EDGE_COLUMNS = ["source", "target", "patient_id", "type", "weight"]

_CAUTION = "Edges are dependencies that a model learned. They are not proven causes."
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """The directed acyclic graphs of one or more patients. `graph[patient_id]` selects one.

    `nodes` has the columns id, patient_id, admission (from 1), time, kind ("proposition" or
    "code"), code and label. `edges` has source, target, patient_id, type and weight. A type is
    "PP", "PC" or "CC" within an admission, and "inter" into the next. `dropped` has the same
    columns, for the weakest edge of each cycle that training left.
    """

    nodes: pd.DataFrame
    edges: pd.DataFrame
    dropped: pd.DataFrame
    patient_ids: list[str]

    @property
    def dropped_edges(self) -> int:
        return len(self.dropped)

    def __getitem__(self, patient_id: object) -> "Graph":
        patient = component_text(patient_id)
        if patient not in self.patient_ids:
            raise KeyError(f"The graph has no patient {patient_id!r}: see its patient_ids.")
        nodes, edges, dropped = (
            table[table["patient_id"] == patient].reset_index(drop=True)
            for table in (self.nodes, self.edges, self.dropped)
        )
        return Graph(nodes, edges, dropped, [patient])

    def __iter__(self) -> Iterator[str]:
        return iter(self.patient_ids)

    def __repr__(self) -> str:
        return (
            f"Graph(patients={len(self.patient_ids)}, nodes={len(self.nodes)}, "
            f"edges={len(self.edges)}, dropped_edges={self.dropped_edges})"
        )

    def to_networkx(self) -> "networkx.DiGraph":
        import networkx

        graph = networkx.DiGraph(**self._facts())
        graph.add_nodes_from((node.pop("id"), node) for node in _rows(self.nodes))
        graph.add_edges_from(
            (edge.pop("source"), edge.pop("target"), edge) for edge in _rows(self.edges)
        )
        return graph

    def to_json(self, path: str | Path) -> None:
        """Writes the node-link form, which NetworkX and D3 read, with `dropped` beside `edges`."""
        tables = {name: _rows(getattr(self, name)) for name in ("nodes", "edges", "dropped")}
        write_json(path, {"directed": True, "multigraph": False, "graph": self._facts(), **tables})

    def to_graphml(self, path: str | Path) -> None:
        """Writes GraphML. A character that XML forbids is spelt out, as in `\\x0c`."""
        import networkx

        nodes, edges = (table.map(_fit_for_xml) for table in (self.nodes, self.edges))
        content = io.BytesIO()
        graph = dataclasses.replace(self, nodes=nodes, edges=edges).to_networkx()
        networkx.write_graphml(graph, content, named_key_ids=True)
        write_bytes(path, content.getvalue())

    def _facts(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "caution": _CAUTION,
            "dropped_edges": self.dropped_edges,
        }


def _rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.to_dict("records")


def _fit_for_xml(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return _NOT_IN_XML.sub(lambda match: match[0].encode("unicode_escape").decode(), cell)
