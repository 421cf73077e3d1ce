import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from calm_jax.evaluation.summary import Judge, evaluate
from calm_jax.outcomes import outcome_of
from calm_jax.outcomes.metrics import Predictions

RANDOM = np.random.default_rng(0)
RISK = RANDOM.random(100)
LABELS = (RANDOM.random(100) < RISK).astype(int)
MODEL = Predictions(np.c_[1 - RISK, RISK], 0.4)


def evaluated(patients, subgroups=None, others=None):
    judge = Judge(LABELS, patients, 0, None, outcome_of([0, 1]))
    return evaluate(judge, MODEL, others or {}, pd.DataFrame(subgroups))


def test_subgroups_have_counts_and_their_own_metrics_and_small_ones_share_a_row():
    wards = np.array(["a"] * 50 + ["b"] * 30 + ["c"] * 12 + ["d"] * 8)
    patients = np.arange(100) // 2
    rows = evaluated(patients, {"ward": wards})["subgroups"]
    counts = [(row["value"], row["records"], row["patients"]) for row in rows]
    assert counts == [("a", 50, 25), ("b", 30, 15), (None, 20, 10)]
    for row, inside in zip(rows, [wards == "a", wards == "b", wards > "b"], strict=True):
        expected = oracle.roc_auc_score(LABELS[inside], RISK[inside])
        assert row["metrics"]["auc_roc"] == pytest.approx(expected)
        assert row["intervals"]["auc_roc"][0] < expected < row["intervals"]["auc_roc"][1]
        assert row["records_by_class"][1] == LABELS[inside].sum()


def test_a_subgroup_of_one_class_has_no_areas():
    for row in evaluated(np.arange(100), {"y": LABELS})["subgroups"]:
        assert row["metrics"]["observed_rate"] == int(row["value"])
        assert not {"auc_pr", "auc_roc"} & {*row["metrics"], *row["intervals"]}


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
