"""Each trained rival, on a cohort whose next code follows from the latest one."""

import numpy as np
import pandas as pd
import pytest

from common_jax.errors import InputError
from tests.histories import tidy_admissions
from tests.tiny_bert import save_bert
from tests.tiny_encoders import save_encoder
from thcm_jax.data.nodes import NodeReader
from thcm_jax.rivals.examples import Examples
from thcm_jax.rivals.labelwise import KnowledgeGraph, read_graph
from thcm_jax.rivals.suite import TRAINED, OutsidePredictions, RivalSuite

CYCLE = ["4280", "486", "5849", "25000"]


@pytest.fixture(scope="module")
def cohort():
    rows = [
        {"patient_id": f"p{n:03}", "time": t, "codes": [CYCLE[(n + t) % 4], "4019"], "note": ""}
        for n in range(120)
        for t in range(3)
    ]
    return tidy_admissions(pd.DataFrame(rows))


@pytest.fixture(scope="module")
def reader(cohort):
    return NodeReader({"codes": 4}, list, None, None, sorted([*CYCLE, "4019"])).fit(cohort)[0]


@pytest.mark.parametrize(
    ("name", "family"), [*((name, "bert") for name in TRAINED), ("language_model", "modernbert")]
)
def test_a_rival_learns_a_planted_dependency(name, family, cohort, reader, tmp_path):
    backbones = []
    if name == "language_model":
        folder = save_bert(tmp_path) if family == "bert" else save_encoder(family, tmp_path)
        backbones = [(str(folder), 1)]
    suite = RivalSuite([name], epochs=5, tokens=12, backbones=backbones)
    training, stopping, scored = np.split(cohort.patients, [96, 108])
    [(_, scores)] = suite.scores(cohort, reader, training, stopping, scored, seed=0)
    ranked = pd.DataFrame(scores, columns=reader.vocabulary)[CYCLE]
    assert ranked.idxmax(axis=1).tolist() == [codes[0] for codes in cohort.targets()[scored]]


def test_a_step_reads_its_own_patients_past_and_nothing_later(cohort, reader):
    examples = Examples.of(cohort, reader)
    steps = examples.every_step(["p001"])
    assert examples.recent(steps, 3).tolist() == [[2, -1], [3, 2]]
    # The vocabulary is 25000, 4019, 4280, 486 and 5849.
    assert examples.recurrence(steps).tolist() == [
        [[0, 1, 0, 1, 0], [0, 2, 0, 1, 1]],
        [[0, 1, 0, 1, 0], [0, 1.5, 0, 0.5, 1]],
    ]
    assert examples.present(steps).astype(int).tolist() == [[0, 1, 0, 0, 1], [1, 1, 0, 0, 0]]
    first, second = examples.texts(steps, 100)
    assert first.startswith("486 ") and second.startswith("5849 ") and second.endswith(first)


def test_a_users_graph_joins_dotted_codes_and_other_things(cohort, reader, tmp_path):
    (path := tmp_path / "graph.csv").write_text("source,target,relation\n428.0,oedema,sign\n")
    knowledge = KnowledgeGraph.of(read_graph(str(path), cohort), cohort, reader.vocabulary)
    assert knowledge.edges.T.tolist() == [[2, 5, 0], [5, 2, 1]] and knowledge.texts[5] == "oedema"
    path.write_text("source,target\na,b\n")
    with pytest.raises(InputError, match="no source or target is one of the cohort's codes"):
        read_graph(str(path), cohort)


def test_both_forms_of_outside_predictions_rank_alike(cohort, reader, tmp_path):
    patients, codes = cohort.part("test").patients, ["584.9", "428.0", "486", "401.9", "250.00"]
    long = [(patient, code, -n) for patient in patients for n, code in enumerate(codes)]
    pd.DataFrame(long, columns=["patient_id", "code", "score"]).to_csv(tmp_path / "a.csv")
    listed = pd.DataFrame({"patient_id": patients, "ranked_codes": " ".join(codes)})
    listed.to_csv(tmp_path / "b.csv")
    for name in ("a.csv", "b.csv"):
        scores = OutsidePredictions.read(tmp_path / name, cohort).scores(
            patients, reader.vocabulary
        )
        assert (scores == [-4, -3, -1, -2, 0]).all()
    listed[1:].to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="for 1 test patient"):
        OutsidePredictions.read(tmp_path / "b.csv", cohort)
