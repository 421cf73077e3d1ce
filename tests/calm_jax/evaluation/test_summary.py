import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from calm_jax.evaluation.summary import Judge, evaluate
from calm_jax.outcomes import outcome_of
from calm_jax.outcomes.metrics import Predictions
from calm_jax.outcomes.survival import Survival

RANDOM = np.random.default_rng(0)
RISK = RANDOM.random(100)
LABELS = (RANDOM.random(100) < RISK).astype(int)
MODEL = Predictions(np.c_[1 - RISK, RISK], 0.4)


def evaluated(patients, subgroups=None, others=None, shared=False):
    judge = Judge(LABELS, patients, 0, None, outcome_of([0, 1]))
    return evaluate(judge, MODEL, others or {}, pd.DataFrame(subgroups), shared)


def test_subgroups_have_counts_and_their_own_metrics_and_small_ones_share_a_row():
    wards = np.array(["a"] * 36 + ["b"] * 32 + ["c"] * 10 + ["d"] * 12 + ["e"] * 10)
    patients = np.r_[np.arange(78), 78, 78, 79, 79, np.arange(80, 98)]
    rows = evaluated(patients, {"ward": wards})["subgroups"]
    counts = [(row["value"], row["records"], row["patients"]) for row in rows]
    assert counts == [("a", 36, 36), ("b", 32, 32), (None, 32, 30)]
    for row, inside in zip(rows, [wards == "a", wards == "b", wards > "b"], strict=True):
        expected = oracle.roc_auc_score(LABELS[inside], RISK[inside])
        assert row["metrics"]["auc_roc"] == pytest.approx(expected)
        assert row["intervals"]["auc_roc"][0] < expected < row["intervals"]["auc_roc"][1]
        assert row["records_by_class"][1] == LABELS[inside].sum()


def test_a_subgroup_of_one_class_has_no_areas():
    for row in evaluated(np.arange(100), {"y": LABELS})["subgroups"]:
        assert row["metrics"]["observed_rate"] == int(row["value"])
        assert not {"auc_pr", "auc_roc"} & {*row["metrics"], *row["intervals"]}


def test_a_rest_of_a_few_patients_has_no_figures_and_when_shared_no_row_of_its_own():
    wards = {"ward": ["a"] * 58 + ["b"] * 40 + ["c"] * 2}
    *_, rest = evaluated(np.arange(100), wards)["subgroups"]
    assert (rest["patients"], rest["metrics"], rest["intervals"]) == (2, {}, {})
    rows = evaluated(np.arange(100), wards, shared=True)["subgroups"]
    assert [(row["value"], row["patients"]) for row in rows] == [("a", 58), (None, 42)]


@pytest.mark.parametrize("shared", [False, True])
def test_a_subgroup_is_ranked_only_if_enough_patients_have_an_event(shared):
    """Each ward has 50 records and 24 events, which in the second are those of four patients."""
    events, place = np.tile(np.arange(50) < 24, 2), np.arange(100)
    patients = np.where(events & (place >= 50), -1 - place % 4, place)
    for outcome, labels, model, key in [
        (outcome_of([0, 1]), 1 * events, MODEL, "auc_roc"),
        (Survival(), np.c_[events, 1.0 + place], Predictions(RISK[:, None]), "concordance"),
    ]:
        judge, wards = Judge(labels, patients, 0, None, outcome), pd.DataFrame({"w": place // 50})
        many, few = evaluate(judge, model, {}, wards, shared)["subgroups"]
        assert key in many["metrics"]
        assert key not in few["metrics"] | few["intervals"]
        if outcome.classes:
            assert few["metrics"]["mean_risk"] == pytest.approx(RISK[50:].mean())
            assert few["metrics"].get("observed_rate") == (None if shared else 0.48)
            assert few["records_by_class"] == ([None, None] if shared else [26, 24])


def test_f1_is_compared_only_where_both_thresholds_were_chosen():
    others = {"tuned": MODEL, "untuned": Predictions(MODEL.probabilities)}
    found = evaluated(np.arange(100), others=others)
    assert found["baselines"]["tuned"] == found["test"]
    assert found["differences"]["tuned"]["f1"] == {"difference": 0, "low": 0, "high": 0}
    assert "f1" not in found["baselines"]["untuned"] | found["differences"]["untuned"]


def test_each_class_is_scored_against_the_rest():
    labels, probabilities = np.arange(30) % 3, RANDOM.dirichlet(np.ones(4), 30)
    *present, absent = outcome_of("abcd").reporting.metrics_by_class(labels, probabilities, None)
    expected = oracle.average_precision_score(np.eye(3)[labels], probabilities[:, :3], average=None)
    assert [scores["auc_pr"] for scores in present] == pytest.approx(expected)
    assert "auc_pr" not in absent
