"""A trained network with all that it needs to turn histories into probabilities and edges."""

import dataclasses

import numpy as np
from jaxtyping import Float

from common_jax.data.admissions.tidy import Admissions
from common_jax.data.icd.cms_tables import describe
from common_jax.training.mesh import make_mesh
from common_jax.training.step import Params
from thcm_jax.histories import CODES, PROPOSITIONS
from thcm_jax.network import Network
from thcm_jax.node_inputs import StringIndex
from thcm_jax.node_reading import NodeReader
from thcm_jax.recalibration import recalibrate
from thcm_jax.scoring import Scorer
from thcm_jax.settings import Settings
from thcm_jax.trajectories import AdmissionNodes, Trajectory


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """`temperature` is that of the selected epoch, and `recalibration` its a, b and c."""

    reader: NodeReader
    scorer: Scorer
    params: Params
    temperature: float
    recalibration: Float[np.ndarray, "3"]

    def probabilities(self, history: Admissions) -> Float[np.ndarray, "patients vocabulary"]:
        """Of each code, in the admission after each patient's last."""
        if not len(history):
            return np.zeros((0, len(self.reader.vocabulary)))
        logits = self.scorer.logits(self.params, self.temperature, self.reader.read(history))
        return recalibrate(logits, self.recalibration)

    def trajectories(self, history: Admissions) -> list[Trajectory]:
        """Each patient's nodes and soft edges. Without a graph, every weight is zero."""
        if not len(history):
            return []
        nodes, _ = self.reader.nodes(history)
        histories = self.reader.read(history, nodes)
        if self.scorer.network.use_graph:
            edges = self.scorer.edges(self.params, self.temperature, histories)
        else:
            sizes = np.append(histories.sizes.sum(axis=1), 0)
            pairs = zip(sizes[:-1], sizes[histories.earlier], strict=True)
            edges = [(np.zeros((own, own)), np.zeros((sent, own))) for own, sent in pairs]

        absent = [()] * len(history)
        columns = history.table["time"], nodes.get(PROPOSITIONS, absent), nodes.get(CODES, absent)
        admissions = [
            AdmissionNodes(time, propositions, codes, [describe(code) for code in codes])
            for time, propositions, codes in zip(*columns, strict=True)
        ]
        within, between = zip(*edges, strict=True)
        spans = zip(histories.starts, histories.starts + histories.lengths, strict=True)
        return [
            Trajectory(
                patient, admissions[start:stop], within[start:stop], between[start + 1 : stop]
            )
            for patient, (start, stop) in zip(history.patients, spans, strict=True)
        ]


def make_scorer(settings: Settings, reader: NodeReader) -> Scorer:
    """The network that the settings describe, on their mesh."""
    indexes = {kind: own for kind, own in reader.inputs.items() if isinstance(own, StringIndex)}
    network = Network(
        vocabulary=len(reader.vocabulary),
        hidden=settings.hidden_size,
        rank=settings.edge_rank,
        dropout=settings.dropout,
        indexed=tuple((kind, len(index.hashes)) for kind, index in indexes.items()),
        optional_parent=settings.edges == "optional_parent",
        use_graph=settings.use_graph,
        seen_before=settings.seen_before,
    )
    return Scorer(network, make_mesh(settings.data_axis, settings.fsdp_axis))
