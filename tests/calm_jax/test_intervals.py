"""Each patient's interval, against a simulation's true risks."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from common_jax.errors import InputError

SETTINGS = dict(channels="numbers,words", verbose=False, check_leaks=False)
WARDS = dict(zip("ABCDEF", [0, 0.3, -0.3, 0.1, 0.5, -0.5], strict=True))
WORDS = np.array([f"w{first}{second}" for first in "abcdefghij" for second in "klmnopqrst"])
OUTCOMES = ("classes", "quantity", "causes")


def simulated(count, random, signal):
    """Records and their true logits. Two columns are noise, as are 88 of a note's 100 words."""
    X = pd.DataFrame(
        {
            "age": random.normal(60, 12, count).round(),
            "lab": random.lognormal(0, 0.6, count).round(2),
            "sex": random.choice(["f", "m"], count),
            "ward": random.choice(list(WARDS), count),
            "stage": random.integers(1, 5, count),
            **{name: random.normal(size=count).round(2) for name in ("pulse", "weight")},
        }
    )
    z = 0.04 * (X["age"] - 60) + 0.8 * np.log(X["lab"]) ** 2 + 0.4 * (X["sex"] == "m")
    z += X["ward"].map(WARDS) + 0.25 * (X["stage"] - 2.5) - 0.3
    if signal == "pair":
        z += 0.8 * (X["sex"] == "m") * (X["age"] - 60) / 12
    if signal == "words":
        chosen = np.argsort(random.random((count, 100)))[:, :10]
        X["note"] = [" ".join(each) for each in WORDS[chosen]]
        z += np.r_[np.linspace(-1, 1, 12), np.zeros(88)][chosen].sum(axis=1)
    return X, z.to_numpy() * (0.3 if signal == "weak" else 1)


def coverage(outcome, signal, count, seed):
    """The share of 500 new patients whose interval holds the truth, and its median width."""
    random = np.random.default_rng(seed)
    (X, z), (new, true) = (simulated(size, random, signal) for size in (count, 500))
    if outcome == "classes":
        y, true = random.random(count) < expit(z - 1.5), expit(true - 1.5)
        ends = CalmClassifier(**SETTINGS).fit(X, y).predict_interval(new)
    elif outcome == "quantity":
        ends = CalmRegressor(**SETTINGS).fit(X, z + random.normal(size=count)).predict_interval(new)
    else:
        rates, true = (
            np.c_[0.08 * np.exp(logits), 0.04 * np.exp(0.06 * (records["age"] - 60))]
            for records, logits in ((X, z), (new, true))
        )
        waited, lost = random.exponential(1 / rates), random.uniform(2, 12, count)
        first, total = waited.min(axis=1), true.sum(axis=1, keepdims=True)
        y = np.where(first < lost, 1 + waited.argmin(axis=1), 0), np.minimum(first, lost)
        ends = CalmSurvival(**SETTINGS).fit(X, y).predict_interval(new, times=[1, 5])
        true = (true / total)[..., None] * -np.expm1(-total[..., None] * [1, 5])
    return np.mean((ends[..., 0] <= true) & (true <= ends[..., 1])), np.median(np.diff(ends))


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(outcome):
    covered, width = np.mean([coverage(outcome, "plain", 2000, seed) for seed in range(3)], axis=0)
    assert covered > 0.88 and width < (0.6 if outcome == "quantity" else 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["plain", "weak", "words", "pair"])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_over_twenty_cohorts_intervals_cover_nine_patients_in_ten(outcome, signal):
    """With -rP it prints the figures of docs/results.md."""
    for count in (300, 3000):
        found = np.array([coverage(outcome, signal, count, seed) for seed in range(100, 120)])
        print(outcome, signal, count, found.mean(axis=0).round(3), f"worst {found[:, 0].min():.2f}")
        # So few records seldom show the pair, and an interval cannot allow for a missing term.
        assert found[:, 0].mean() >= (0.85 if (signal, count) == ("pair", 300) else 0.9)


def test_three_classes_have_an_interval_each_which_widens_with_its_level():
    random = np.random.default_rng(0)
    X, z = simulated(2000, random, "plain")
    true = softmax(np.c_[z, 0 * z, -z], axis=1)
    y = (random.random((2000, 1)) > true.cumsum(axis=1)).sum(axis=1)
    model = CalmClassifier(**SETTINGS).fit(X, y)
    (low, high), (lower, higher) = (
        np.moveaxis(model.predict_interval(X, x), 2, 0) for x in (0.5, 0.95)
    )
    assert (np.diff([lower, low, model.predict_proba(X), high, higher], axis=0) > 0).all()
    assert np.mean((lower <= true) & (true <= higher)) > 0.85


def test_an_interval_follows_edits_and_storage_and_needs_bags(tmp_path):
    X, z = simulated(400, np.random.default_rng(0), "plain")
    model = CalmRegressor(**SETTINGS).fit(X, z - 9 + np.resize([1, -1], 400))
    before = np.diff(model.predict_interval(X))
    slope = model.recalibrate(X, 3 * z - 20).factor
    model.save(tmp_path)
    ends = CalmRegressor.load(tmp_path).predict_interval(X)
    np.testing.assert_allclose(np.diff(ends), slope * before, rtol=1e-5)
    np.testing.assert_allclose(ends.mean(axis=1), model.predict(X))
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(X, 95)
    with pytest.raises(InputError, match="bags"):
        CalmRegressor(**SETTINGS, bags=1).fit(X, z).predict_interval(X)
