import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from calm_jax.model.calibration import calibrate
from calm_jax.outcomes import outcome_of


def intercept_shift(logits, labels, prevalence):
    outcome, logits = outcome_of(range(len(prevalence))), logits.reshape(len(labels), -1)
    slope, shift = calibrate(outcome, logits, labels, prevalence, with_slope=False)
    assert slope == 1
    return outcome.class_logits(shift)


def cohort(offsets, seed, records=40_000):
    """True logits, labels drawn from them, and the classes' shares."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(records, len(offsets))) + offsets
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return logits, labels, softmax(logits, axis=1).mean(axis=0)


@pytest.mark.parametrize("error", [-30, -0.5, 0, 0.4, 30])
def test_a_wrong_intercept_is_taken_out_of_log_odds(error):
    logits, labels, prevalence = cohort([0, -3.5], seed=0)
    log_odds = logits[:, 1] - logits[:, 0]
    shift = intercept_shift(log_odds + error, labels, prevalence)
    assert shift[1] - shift[0] == pytest.approx(-error, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_each_of_several_classes_gets_its_own_intercept_back(seed):
    logits, labels, prevalence = cohort([0, -1, -3, 1], seed)
    errors = np.random.default_rng(seed).normal(size=4)
    left = errors + intercept_shift(logits + errors, labels, prevalence)
    assert np.ptp(left) < 0.03


def test_a_balanced_validation_set_still_gives_natural_risks():
    logits, labels, prevalence = cohort([0, -3.5], seed=1)
    log_odds = logits[:, 1] - logits[:, 0] + 0.7
    balanced = np.concatenate([np.flatnonzero(labels == label)[:1500] for label in (0, 1)])
    shift = intercept_shift(log_odds[balanced], labels[balanced], prevalence)
    assert expit(log_odds + shift[1] - shift[0]).mean() == pytest.approx(prevalence[1], rel=0.06)


def test_too_few_records_of_a_class_leave_the_intercept_alone_and_say_so(caplog):
    labels = np.repeat([0, 1], [50, 9])
    assert not intercept_shift(labels + 5.0, labels, np.array([0.9, 0.1])).any()
    assert "A class has 9 validation records" in caplog.text


@pytest.mark.parametrize("factor", [0.5, 2])
def test_slope_and_intercept_are_those_of_a_logistic_regression(factor):
    logits, labels, _ = cohort([0, -2], seed=2)
    log_odds = factor * np.diff(logits) + 1
    prevalence = np.bincount(labels) / len(labels)
    slope, shift = calibrate(outcome_of([0, 1]), log_odds, labels, prevalence, with_slope=True)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(log_odds, labels)
    assert [slope, *shift] == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=0.01)
