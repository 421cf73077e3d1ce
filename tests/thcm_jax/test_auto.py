"""The default recipe: edges that end at the predicted codes, time gaps, and code systems."""

import numpy as np
import pandas as pd
import pytest

from common_jax.errors import InputError
from experiments.benchmarks.parent_removal import removals
from tests.histories import tidy_admissions
from thcm_jax import ThcmPredictor
from thcm_jax.data.nodes import Clock
from thcm_jax.parents import COLUMNS

DESCRIBED = {"rx.a": "Drug A", "rx.b": "Drug B"}


def cohort(patients, seed):
    """A cough brings rx.a next, and an admission within a month of the one before brings rx.b."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        day, follows = pd.Timestamp("2020-01-01"), []
        for visit in range(3):
            cough, soon = random.random(2) < 0.5
            day += pd.Timedelta(days=10 if soon else 300)
            note = f"Female patient. {'Dry cough' if cough else 'Sore knee'}."
            rows.append((f"p{patient}", day, [*follows, f"x/{random.integers(3)}"], note))
            follows = ["rx.a"] * int(cough) + ["rx.b"] * int(soon and visit > 0)
    return pd.DataFrame(rows, columns=["patient_id", "time", "codes", "note"])


@pytest.fixture(scope="module")
def model():
    settings = dict(use_bert=False, hidden_size=8, edge_rank=2, epochs=8, learning_rate=0.02)
    return ThcmPredictor(
        **settings, code_system="as_written", code_descriptions=DESCRIBED, verbose=False
    ).fit(cohort(300, 0))


@pytest.fixture(scope="module")
def new():
    table = cohort(30, 1)
    last = ~table["patient_id"].duplicated(keep="last")
    return table[~last], table[last].set_index("patient_id")["codes"]


@pytest.mark.parametrize("code", ["rx.a", "rx.b"])
def test_it_predicts_from_a_finding_and_from_the_time_between_admissions(model, new, code):
    risks, true = model.predict_proba(new[0])[code], new[1].map(lambda codes: code in codes)
    assert risks[true].min() > risks[~true].max()


def test_a_codes_strongest_parent_is_the_finding_that_brings_it(model, new):
    parents = model.parents(new[0], ["rx.a"], parents=1).set_index("patient_id")
    brought = parents[new[1][parents.index].map(lambda codes: "rx.a" in codes)]
    assert set(brought["parent_label"]) == {"Dry cough"} and set(brought["admission"]) == {2}
    assert set(parents["description"]) == {"Drug A"}
    nodes = model.graph(new[0]).nodes.set_index("id")
    assert nodes.loc[parents["parent_id"], "label"].tolist() == parents["parent_label"].tolist()
    with pytest.raises(InputError, match=r"does not predict codes\[0\]"):
        model.parents(new[0], ["nothing"])


def test_removing_the_top_parent_undoes_the_prediction_and_another_node_does_not(model, new):
    table = removals(model, model._history(new[0]), codes=len(model.vocabulary_))
    brought = table[(table["code"] == "rx.a") & (table["probability"] > 0.5)]
    assert len(brought) == new[1].map(lambda codes: "rx.a" in codes).sum()
    assert (brought["without_parent"] < 0.5).all() and (brought["without_other"] > 0.5).all()


def test_all_parents_add_up_to_the_logit_apart_from_the_fused_admission(model, new):
    trained, vocabulary = model.model_, list(model.vocabulary_)
    context = {name: 0 * x for name, x in trained.params["context"].items()}
    logits = trained.scorer.logits(
        trained.params | {"context": context},
        trained.temperature,
        trained.reader.read(model._history(new[0])),
    )
    sums = model.parents(new[0], vocabulary, None).groupby(["patient_id", "code"])["weight"].sum()
    np.testing.assert_allclose(sums.unstack(), logits - trained.params["prior"], atol=1e-4)


def test_edges_carry_news_and_can_end_at_predicted_codes(model, new):
    graph = model.graph(new[0], predicted=2)
    labels, edges = graph.nodes.set_index("id")["label"], graph.edges
    assert (edges["source"].map(labels) != edges["target"].map(labels))[
        edges["type"] == "inter"
    ].all()
    for trajectory in model.trajectories(new[0]):
        assert not trajectory.between[0][:, 0].any()  # into the second "Female patient"
    assert (graph.nodes["kind"] == "predicted").sum() == 60 and (
        edges["type"] == "prediction"
    ).any()


def test_a_stored_model_keeps_its_system_clock_descriptions_and_sets(model, new, tmp_path):
    model.save(tmp_path)
    loaded = ThcmPredictor.load(tmp_path, conformal="by_frequency")
    pd.testing.assert_frame_equal(loaded.parents(new[0]), model.parents(new[0]))
    assert list(loaded.parents(new[0])) == COLUMNS
    assert loaded.predict_sets(new[0]).equals(model.predict_sets(new[0], conformal="by_frequency"))


def test_gaps_are_days_however_dates_are_written(caplog):
    def admissions(times):
        return tidy_admissions([{"patient_id": "a", "time": t, "codes": "486"} for t in times])

    clock = Clock.fit(admissions(["2009-12-30", "2010-01-03"]))
    assert clock == Clock.fit(admissions([20091230, 20100103])) == Clock(dated=True, typical=4)
    assert clock.read(admissions([20100101, 20100109])) == pytest.approx([0, np.log(2)])
    assert not clock.read(admissions([1, 9])).any() and "these are numbers" in caplog.text
