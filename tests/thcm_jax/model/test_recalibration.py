import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from thcm_jax.model.recalibration import FrequencyBlend, fit_recalibration, recalibrate


def test_the_fit_is_logistic_regression_on_the_two_logarithms():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1.5, 1, (500, 100)).astype(np.float32)
    q = expit(logits.astype(np.float64)).ravel()
    features = np.stack([np.log(q), -np.log(1 - q)], axis=1)
    present = rng.random(len(q)) < expit(features @ [2.5, 0.8] + 1)
    expected = LogisticRegression(C=1e6, tol=1e-8).fit(features, present).predict_proba(features)
    found = recalibrate(logits, fit_recalibration(logits, present.reshape(logits.shape)))
    np.testing.assert_allclose(found.ravel(), expected[:, 1], atol=2e-3)


@pytest.mark.parametrize("present", [[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]])
def test_the_map_rises_strictly_whatever_the_labels(present):
    weights = fit_recalibration(np.array([[-3.0, -1, 0, 2]]), np.array([present], bool))
    assert (np.diff(recalibrate(np.linspace(-30, 6, 1000), weights)) > 0).all()


@pytest.mark.parametrize("signal", [0, 1])
def test_the_blend_keeps_as_much_of_the_model_as_is_true(signal):
    random = np.random.default_rng(0)
    usual, own = np.linspace(-4, -1, 40), random.normal(size=(2000, 40))
    present = random.random(own.shape) < expit(usual + signal * own)
    blend = FrequencyBlend.fit(expit(usual + own), present, expit(usual))
    assert blend.weights == pytest.approx([signal, 1 - signal, 0], abs=0.08)
