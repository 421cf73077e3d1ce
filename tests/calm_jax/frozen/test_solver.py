"""The solver and the gradient of its held-out loss, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression

from calm_jax.frozen.penalties import draw_folds
from calm_jax.frozen.solver import Loss, Solver
from calm_jax.outcomes import outcome_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 6)).astype(np.float32)
SCALES = np.array([0.3, 0.3, 1, 1, 2, 2])
WEIGHTS = RANDOM.integers(0, 3, (200, 2))


class Dense:
    def __init__(self, not_negative=()):
        self.not_negative = np.isin(range(6), not_negative)

    def forward(self, coefficients):
        return np.einsum("rc,cfo->rfo", X, coefficients)

    def backward(self, residuals):
        return np.einsum("rc,rfo->cfo", X, residuals)


def problem(classes):
    random, outcome = np.random.default_rng(classes), outcome_of(range(classes))
    labels = (X @ random.normal(size=(6, classes)) + random.gumbel(size=(200, classes))).argmax(1)
    return labels, Loss(outcome, outcome.targets(labels))


def solved(loss, scales=SCALES, design=None):
    fits = Solver(design or Dense(), loss, WEIGHTS, np.zeros(loss.outcome.outputs), scales)
    assert fits.converge(1e-7)
    return fits


@pytest.mark.parametrize("classes", [2, 4])
def test_each_weighting_gives_scikit_learns_ridge_regression(classes):
    labels, loss = problem(classes)
    fits = solved(loss)
    for fit, weights in enumerate(WEIGHTS.T):
        oracle = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=999)
        oracle.fit(np.float64(X * SCALES), labels, weights)
        np.testing.assert_allclose(fits.v[:, fit], oracle.coef_.T, atol=2e-3)


def test_bounds_give_the_constrained_optimum():
    labels, loss = problem(2)

    def objective(v):
        z = X @ (SCALES * v)
        return WEIGHTS[:, 0] @ (np.logaddexp(0, z) - labels * z) + v @ v / 2

    expected = minimize(objective, np.zeros(6), bounds=[(0, None)] * 6, tol=1e-12).x
    assert 0 < np.count_nonzero(expected) < 6
    np.testing.assert_allclose(solved(loss, design=Dense(range(6))).v[:, 0, 0], expected, atol=2e-3)


def test_a_step_that_overflows_is_not_taken():
    class Fragile(Dense):
        def forward(self, coefficients):
            return np.where(np.abs(z := super().forward(coefficients)) > 3, np.nan, z)

    fits = Solver(Fragile(), problem(2)[1], WEIGHTS, np.zeros(1), SCALES)
    fits.converge(1e-7)
    assert np.isfinite(fits.logits).all() and np.isfinite(fits.v).all()


def test_a_teacher_gives_the_optimum_of_the_distillation_loss():
    labels, plain = problem(3)
    teacher = X[:, :3] * 2.0

    def objective(flat):
        z = X @ (SCALES[:, None] * flat.reshape(6, 3))
        divergence = entropy(softmax(teacher / 2, 1), softmax(z / 2, 1), axis=1)
        each = -0.6 * log_softmax(z, 1)[range(200), labels] + 0.4 * 4 * divergence
        return WEIGHTS[:, 0] @ each + flat @ flat / 2

    fits = solved(Loss(plain.outcome, plain.targets, teacher, temperature=2, alpha=0.4))
    np.testing.assert_allclose(fits.v[:, 0].ravel(), minimize(objective, np.zeros(18)).x, atol=2e-3)


def test_the_gradient_in_the_scales_is_the_slope_of_the_held_out_loss():
    (labels, loss), held = problem(2), WEIGHTS == 0
    fits = solved(loss)
    residuals = (held * (expit(fits.logits[..., 0]) - labels[:, None]))[..., None]
    found = fits.scale_gradient(residuals)

    def held_out(logs):
        return (held * loss.values(solved(loss, SCALES * np.exp(logs)).logits, held)).sum()

    slopes = [(held_out(step) - held_out(-step)) / 0.1 for step in 0.05 * np.eye(6)]
    np.testing.assert_allclose(found, slopes, atol=0.1 * np.abs(slopes).max())


@pytest.mark.parametrize("seed", range(3))
def test_folds_hold_out_whole_groups_and_share_a_rare_class(seed):
    groups = np.random.default_rng(seed).permutation(np.arange(300) // 3)
    labels = 1 * (groups < 10)
    held = draw_folds(labels, groups, seed, repeats=2)
    assert (held.sum(axis=1) == 2).all()
    assert all(len(np.unique(held[groups == group], axis=0)) == 1 for group in range(100))
    assert (labels @ held == 6).all()
