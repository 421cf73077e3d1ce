import itertools
import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from common_jax.errors import InputError
from thcm_jax.graph import AdmissionNodes, Trajectory, build_graph

TYPED = '<script>alert("x")</script> & $x$ {{ 7 }} 発熱'


def admission(propositions, codes):
    return AdmissionNodes("2101-01-01", propositions, codes, [f"code {code}" for code in codes])


def random_trajectory(sizes, seed, optional_parent):
    rng = np.random.default_rng(seed)

    def choices(parents, children, square=False):
        logits = rng.normal(0, 3, (parents + 1, children))
        logits[-1] = 0 if optional_parent else -50
        if square:
            np.fill_diagonal(logits, -np.inf)
        return softmax(logits, axis=0)[:-1]

    within = [
        np.block([[choices(p, p, True), choices(p, c)], [np.zeros((c, p)), choices(c, c, True)]])
        for p, c in sizes
    ]
    senders = list(itertools.accumulate(map(len, within), lambda before, now: now or before))
    between = [choices(senders[t], len(within[t + 1])) for t in range(len(sizes) - 1)]
    admissions = [admission(["text"] * p, [str(400 + i) for i in range(c)]) for p, c in sizes]
    return Trajectory(seed, admissions, within, between)


def small_graph(label="cough"):
    within = np.zeros((5, 5))
    within[0, 1], within[1, 2], within[2, 0] = 0.9, 0.6, 0.8
    within[:2, 3] = 0.4, 0.35
    within[:2, 4] = 0.3, 0.1
    between = np.array([[0], [0], [0], [0.7], [0.2]])
    admissions = [admission([label, "fever", "rash"], ["0389", "486"]), admission([], ["4280"])]
    return build_graph([Trajectory("007", admissions, [within, np.zeros((1, 1))], [between])])


def pairs(edges):
    return {(source[4:], target[4:], kind) for source, target, _, kind, _ in edges.to_numpy()}


def test_a_node_keeps_its_likeliest_parent_only_if_that_beats_having_none():
    assert {edge for edge in pairs(small_graph().edges) if edge[2] != "PP"} == {
        ("1/P1", "1/C1", "PC"),
        ("1/C1", "2/C1", "inter"),
    }


def test_a_cycle_loses_its_weakest_edge_which_is_counted():
    graph = small_graph()
    assert pairs(graph.dropped) == {("1/P2", "1/P3", "PP")}
    assert {("1/P1", "1/P2", "PP"), ("1/P3", "1/P1", "PP")} < pairs(graph.edges)
    assert graph.dropped_edges == 1


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4),
    st.integers(0, 999),
    st.booleans(),
)
def test_every_graph_is_acyclic_and_loses_one_weakest_edge_a_cycle(sizes, seed, optional_parent):
    graph = build_graph([random_trajectory(sizes, seed, optional_parent)])
    network = graph.to_networkx()
    assert nx.is_directed_acyclic_graph(network)
    assert len(network) == np.sum(sizes)
    network.add_weighted_edges_from(graph.dropped[["source", "target", "weight"]].to_numpy())
    weakest = [
        min(network.edges[edge]["weight"] for edge in nx.utils.pairwise(cycle, cyclic=True))
        for cycle in nx.simple_cycles(network)
    ]
    assert sorted(weakest) == sorted(graph.dropped["weight"])


def test_one_patient_can_be_taken_from_many():
    first, second = (random_trajectory([(4, 3), (2, 2)], seed, False) for seed in (1, 2))
    both = build_graph([first, second])
    assert list(both) == ["1", "2"]
    assert both[2.0].edges.equals(build_graph([second]).edges)
    assert both[1].dropped_edges + both[2].dropped_edges == both.dropped_edges > 0
    with pytest.raises(KeyError, match="no such patient"):
        both[3]


def test_json_and_graphml_read_back_as_the_same_graph_with_text_as_typed(tmp_path):
    graph = small_graph(TYPED)
    graph.to_json(tmp_path / "graph.json")
    graph.to_graphml(tmp_path / "graph.graphml")
    content = json.loads((tmp_path / "graph.json").read_text())
    for network in (nx.node_link_graph(content), nx.read_graphml(tmp_path / "graph.graphml")):
        assert network.nodes["007/1/P1"]["label"] == TYPED
        assert network.nodes["007/1/C1"]["code"] == "0389"
        assert network.edges["007/1/C1", "007/2/C1"]["weight"] == 0.7
        assert set(network.edges) == set(graph.to_networkx().edges)
        assert (network.graph["format_version"], network.graph["dropped_edges"]) == (1, 1)


def test_a_character_that_xml_forbids_is_spelt_out(tmp_path):
    small_graph("page\x0cbreak").to_graphml(tmp_path / "graph.graphml")
    label = nx.read_graphml(tmp_path / "graph.graphml").nodes["007/1/P1"]["label"]
    assert label == r"page\x0cbreak"


def test_a_graph_without_nodes_exports(tmp_path):
    graph = build_graph([Trajectory("a", [admission([], [])], [np.zeros((0, 0))], [])])
    graph["a"].to_graphml(tmp_path / "graph.graphml")
    assert len(nx.read_graphml(tmp_path / "graph.graphml")) == 0


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="Admission 1 of a trajectory"):
        build_graph([Trajectory("a", [admission(["x"], [])], [np.array([[np.nan]])], [])])
