import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression

from calm_jax.evaluation import summary
from calm_jax.outcomes import outcome_of
from calm_jax.outcomes.class_metrics import auc_pr, f1_threshold
from calm_jax.outcomes.metrics import Predictions
from common_jax.errors import InputError
from tests.resamples import resample_counts

seeds = st.integers(0, 10_000)


def cohort(seed, classes=2, size=40):
    """Every class occurs, and many scores are tied."""
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), random.integers(classes, size=size - classes)]
    odds = random.integers(1, 5, (size, classes)) + np.eye(classes)[labels]
    return labels, odds / odds.sum(axis=1, keepdims=True)


def judge(labels, classes=2, groups=None, seed=0):
    groups = np.arange(len(labels)) if groups is None else np.array(groups)
    return summary.Judge(np.array(labels, int), groups, seed, None, outcome_of(range(classes)))


def metrics_of(labels, probabilities, threshold=None):
    model = Predictions(np.array(probabilities), threshold)
    return judge(labels, model.probabilities.shape[-1]).metrics(model)


def intervals_of(labels, probabilities, threshold=None, groups=None, seed=0):
    records = judge(labels, probabilities.shape[1], groups, seed)
    model = Predictions(probabilities, threshold)
    return summary.evaluate(records, model, {}, pd.DataFrame())["intervals"]


def calibration_oracle(labels, risk):
    line = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return {
        "calibration_slope": line.fit(logit(risk)[:, None], labels).coef_.item(),
        "calibration_intercept": brentq(lambda a: np.sum(labels - expit(logit(risk) + a)), -50, 50),
    }


def two_class_oracle(labels, risk, threshold):
    return {
        "auc_pr": oracle.average_precision_score(labels, risk),
        "auc_roc": oracle.roc_auc_score(labels, risk),
        "f1": oracle.f1_score(labels, risk >= threshold),
        "brier": oracle.brier_score_loss(labels, risk),
        "mean_risk": risk.mean(),
        "observed_rate": labels.mean(),
        **calibration_oracle(labels, risk),
    }


@given(seeds, st.sampled_from([None, 0.4, 0.6]))
def test_two_classes_match_scikit_learn(seed, threshold):
    labels, probabilities = cohort(seed)
    expected = two_class_oracle(labels, probabilities[:, 1], threshold or 0.5)
    found = metrics_of(labels, probabilities, threshold)
    assert found == pytest.approx(expected, abs=1e-6)
    assert auc_pr(labels, probabilities) == pytest.approx(expected["auc_pr"])


@given(seeds, st.integers(3, 5))
def test_more_classes_match_scikit_learn(seed, classes):
    labels, probabilities = cohort(seed, classes)
    truth = np.eye(classes)[labels]
    fits = pd.DataFrame(map(calibration_oracle, truth.T, probabilities.T))
    assert metrics_of(labels, probabilities, None) == pytest.approx(
        {
            "auc_pr": oracle.average_precision_score(truth, probabilities),
            "auc_roc": oracle.roc_auc_score(labels, probabilities, multi_class="ovr"),
            "f1": oracle.f1_score(labels, probabilities.argmax(axis=1), average="macro"),
            "brier": oracle.mean_squared_error(truth, probabilities),
            **fits.mean(),
        },
        abs=1e-6,
    )


def test_a_class_without_records_is_left_out_of_the_areas():
    labels, probabilities = cohort(0, classes=4)
    labels[labels == 3] = 0
    expected = oracle.average_precision_score(np.eye(3)[labels], probabilities[:, :3])
    assert auc_pr(labels, probabilities) == pytest.approx(expected)


@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_no_threshold_has_a_better_f1_than_the_chosen_one(seed, dtype):
    labels, probabilities = cohort(seed)
    probabilities = probabilities.astype(dtype)
    precision, recall, _ = oracle.precision_recall_curve(labels, probabilities[:, 1])
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    threshold = f1_threshold(labels, probabilities)
    found = metrics_of(labels, probabilities, threshold)
    assert found["f1"] == pytest.approx(best)


def test_intervals_match_scikit_learn_on_resampled_groups(monkeypatch):
    monkeypatch.setattr(summary, "RESAMPLES", 30)
    labels, probabilities = cohort(0, size=90)
    groups = [f"patient {index % 31}" for index in range(90)]
    draws = [
        two_class_oracle(labels.repeat(counts), probabilities[:, 1].repeat(counts), 0.4)
        for counts in resample_counts(groups, seed=3, resamples=30)
    ]
    intervals = intervals_of(labels, probabilities, 0.4, groups, 3)
    assert intervals.keys() == draws[0].keys()
    for name, interval in intervals.items():
        expected = np.percentile([draw[name] for draw in draws], [2.5, 97.5])
        np.testing.assert_allclose(interval, expected, atol=1e-6)


def test_a_paired_difference_scores_both_models_on_the_same_resamples(monkeypatch):
    monkeypatch.setattr(summary, "RESAMPLES", 20)
    (labels, ours), (_, theirs), groups = cohort(0), cohort(1), np.arange(40) // 2

    def difference(counts):
        first, second = (
            pd.Series(two_class_oracle(labels.repeat(counts), each[:, 1].repeat(counts), threshold))
            for each, threshold in [(ours, 0.4), (theirs, 0.6)]
        )
        return first - second

    draws = pd.DataFrame(map(difference, resample_counts(groups, seed=3, resamples=20)))
    found = judge(labels, 2, groups, 3).difference(Predictions(ours, 0.4), Predictions(theirs, 0.6))
    for name in ("auc_pr", "auc_roc", "f1", "brier"):
        low, high = draws[name].quantile([0.025, 0.975])
        expected = {"difference": difference(1)[name], "low": low, "high": high}
        assert found[name] == pytest.approx(expected)


@pytest.mark.parametrize(("stretch", "shift"), [(1, 0), (6, 0), (0.01, 0), (1, 12), (-1, -9)])
def test_calibration_is_fitted_however_far_off_the_risks_are(stretch, shift):
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1, 500)
    labels, risk = random.random(500) < expit(logits), expit(stretch * logits + shift)
    found = metrics_of(labels, np.c_[1 - risk, risk])
    expected = calibration_oracle(labels, risk)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("risk", [[0.3] * 4, [0.1, 0.2, 0.8, 0.9], [0, 0.5, 0.5, 1], [1, 1, 0, 0]])
def test_a_slope_with_no_finite_value_is_left_out(risk):
    outcome = [0, 0, 1, 1], np.c_[1 - np.array(risk), risk]
    found = metrics_of(*outcome)
    assert "calibration_slope" not in found | intervals_of(*outcome)
    assert np.isfinite(list(found.values())).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_resamples_that_lack_a_class_are_counted_and_intervals_stay_finite(classes, caplog):
    labels, probabilities = cohort(0, classes)
    labels[classes:] = 0
    intervals = intervals_of(labels, probabilities)
    records = judge(labels, classes)
    records.outcome.reporting.further_metrics(records, Predictions(probabilities), ())
    resamples = resample_counts(np.arange(40), seed=0, resamples=1000)
    lacking = sum(len(set(labels.repeat(counts))) < classes for counts in resamples)
    assert f"{lacking} of 1000 resamples lack a class" in caplog.text
    assert intervals.keys() == metrics_of(labels, probabilities).keys()
    assert np.isfinite(list(intervals.values())).all()


@pytest.mark.parametrize(
    ("labels", "probabilities", "message"),
    [
        ([1, 1], [[0.5, 0.5]] * 2, "single class"),
        ([0, 2], [[0.5, 0.5]] * 2, "from 0 to 1"),
        ([0, 1], [[0.5, np.nan]] * 2, "not finite"),
        ([0, 1], [0.5, 0.5], "shapes"),
    ],
)
def test_what_cannot_be_scored_is_refused(labels, probabilities, message):
    with pytest.raises(InputError, match=message):
        metrics_of(labels, probabilities)


def test_three_classes_have_no_threshold():
    assert f1_threshold(*cohort(0, classes=3)) is None


@pytest.mark.parametrize("rounding", [-1e-7, 0, 1e-7])
def test_rounding_cannot_move_a_tie_across_the_threshold(rounding):
    risks, labels = np.array([0.7, 0.4 + 1e-8, 0.4, 0.4, 0.4, 0.1]), np.array([1, 1, 0, 0, 0, 0])
    threshold = f1_threshold(labels, np.c_[1 - risks, risks])
    assert threshold == pytest.approx(0.55)
    assert (risks + rounding >= threshold).sum() == 1
