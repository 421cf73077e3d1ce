"""Weights have one meaning, and risks stay those of the population."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from calm_jax import CalmClassifier
from tests.tiny_checkpoint import toy_cohort

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(4000, 3)).round(2)).add_prefix("x")
TRUTH = expit(X["x0"] + 0.5 * X["x1"] - 2).to_numpy()
Y = (RANDOM.random(4000) < TRUTH).astype(int)


def risks(rows=slice(800), weights=None, validation=None, **settings):
    model = CalmClassifier(bags=2, **settings)
    model.fit(X.iloc[rows], Y[rows], validation=validation, sample_weight=weights)
    return model.predict_proba(X)[:, 1]


@pytest.mark.parametrize("scale", [1e-9, 10, 11, 1e12])
def test_scaling_all_weights_changes_nothing(scale):
    weights = 1 + np.arange(800) % 3
    assert risks(weights=scale * weights) == pytest.approx(risks(weights=weights), abs=2e-3)
    assert risks(weights=np.full(800, scale)) == pytest.approx(risks(), abs=1e-9)


def test_a_sample_of_controls_weighted_up_gives_the_populations_risks():
    """Validation has no case left out, so its weights have another mean than training's."""
    rows = np.flatnonzero((Y == 1) | (np.arange(4000) % 5 == 0))
    rows = rows[np.argsort(RANDOM.random(len(rows)) + 0.6 * Y[rows])]
    weights, train, held = np.where(Y, 2.4, 12.0), rows[:900], rows[900:]
    validation = X.iloc[held], Y[held], None, weights[held]
    found = risks(train, weights[train], validation, learn_from_validation=True)
    assert found.mean() == pytest.approx(TRUTH.mean(), abs=0.015)


@pytest.mark.parametrize(
    "weights",
    [np.r_[1e6, np.ones(999)], np.exp(3 * RANDOM.normal(size=1000))],
    ids=["one", "skewed"],
)
def test_a_few_huge_weights_do_not_decide_the_fit(weights, caplog):
    found = risks(slice(1000), weights)
    assert log_loss(Y, found) < log_loss(Y, np.full(4000, Y.mean())) + 0.02
    assert f"size of {weights.sum() ** 2 / (weights**2).sum():.0f}." in caplog.text


@pytest.mark.parametrize("class_weight", ["balanced", {1: 20}])
def test_weighted_classes_leave_risks_calibrated(class_weight):
    found = risks(slice(None), class_weight=class_weight)
    assert found.mean() == pytest.approx(Y.mean(), abs=0.01)
    assert 1e-4 < np.abs(found - risks(slice(None))).mean() < 0.03


def test_they_do_so_in_the_papers_recipe_with_too_few_records_to_fit_an_intercept(tiny_checkpoint):
    texts, _, _ = toy_cohort(400)
    labels = np.arange(400) % 5 == 0
    settings = dict(recipe="paper", num_layers=1, lora_targets="none", balance=False, verbose=False)
    model = CalmClassifier(tiny_checkpoint, class_weight="balanced", epochs=2, **settings)
    model.fit(texts[20:], labels[20:], validation=(texts[:20], labels[:20]))
    assert model.predict_proba(texts)[:, 1].mean() == pytest.approx(0.2, abs=0.07)
