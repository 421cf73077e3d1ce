import math

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag, expm

from calm_kernels import acyclicity

N = 30
value_and_gradient = jax.jit(jax.value_and_grad(acyclicity))


def scipy_value_and_gradient(a):
    a = a.astype(np.float64)
    exponential = expm(a * a)
    return np.trace(exponential) - len(a), 2 * a * exponential.T


def shuffled(a, rng):
    order = rng.permutation(len(a))
    return a[np.ix_(order, order)].astype(np.float32)


def ring(length, weight):
    a = np.zeros((N, N))
    a[np.arange(length), (np.arange(length) + 1) % length] = weight
    return a


def assert_matches_scipy(a):
    value, gradient = value_and_gradient(a)
    expected, expected_gradient = scipy_value_and_gradient(a)
    assert expected > 1e-7
    assert float(value) == pytest.approx(expected, rel=1e-4, abs=0)
    assert np.abs(gradient - expected_gradient).max() <= 1e-4 * np.abs(expected_gradient).max()


@pytest.mark.parametrize("scale", [0.008, 0.03, 0.1, 0.3, 1.0, 2.5])
def test_dense_graphs_match_scipy_from_tiny_values_to_huge_ones(scale):
    for seed in range(5):
        a = scale * np.random.default_rng(seed).uniform(-1, 1, (N, N)) * (1 - np.eye(N))
        assert_matches_scipy(a.astype(np.float32))


@pytest.mark.parametrize("length", [1, 2, 3, 5, 9, 10, 13, 17, 23, 30])
def test_one_cycle_of_any_length_matches_scipy_near_a_millionth(length):
    weight = (1e-6 * math.factorial(length) / length) ** (1 / (2 * length))
    assert_matches_scipy(shuffled(ring(length, weight), np.random.default_rng(length)))


def test_a_faint_cycle_is_not_lost_among_strong_acyclic_edges():
    rng = np.random.default_rng(0)
    a = np.triu(rng.uniform(0, 1, (N, N)), 1)
    a[1, 0] = 2e-3
    assert_matches_scipy(shuffled(a, rng))


@pytest.mark.parametrize("scale", [0.0, 0.01, 1.0, 3.0])
def test_a_dag_has_no_penalty_and_no_gradient(scale):
    rng = np.random.default_rng(1)
    a = shuffled(np.triu(scale * rng.normal(size=(N, N)), 1), rng)
    value, gradient = value_and_gradient(a)
    assert value == 0
    assert not np.any(gradient)


def test_each_graph_of_a_batch_has_its_own_value_and_cotangent():
    rng = np.random.default_rng(2)
    scales = np.array([[0.02, 0.5], [2.0, 1.0]])[..., None, None]
    a = (scales * rng.uniform(size=(2, 2, 6, 6))).astype(np.float32)
    a[1, 1, 0, 0] = np.nan
    cotangent = rng.normal(size=(2, 2)).astype(np.float32)
    values, pull_back = jax.vjp(acyclicity, a)
    (gradients,) = pull_back(cotangent)
    assert np.isnan(values[1, 1])
    for at in [(0, 0), (0, 1), (1, 0)]:
        value, gradient = scipy_value_and_gradient(a[at])
        np.testing.assert_allclose(values[at], value, rtol=1e-4)
        np.testing.assert_allclose(gradients[at], cotangent[at] * gradient, rtol=1e-4)


def test_a_block_triangular_graph_has_the_sum_of_its_diagonal_blocks():
    rng = np.random.default_rng(3)
    blocks = rng.uniform(0, 0.5, (2, N // 2, N // 2)).astype(np.float32)
    whole = block_diag(*blocks)
    whole[: N // 2, N // 2 :] = rng.uniform(size=(N // 2, N // 2))
    expected, _ = scipy_value_and_gradient(whole)
    assert float(acyclicity(blocks).sum()) == pytest.approx(expected, rel=1e-5)


def test_integer_and_empty_graphs_are_accepted():
    assert float(acyclicity([[0, 1], [1, 0]])) == pytest.approx(2 * math.cosh(1) - 2)
    assert acyclicity(np.zeros((3, 0, 0))).tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(4,), (2, 3)])
def test_a_matrix_that_is_not_square_is_refused(shape):
    with pytest.raises(ValueError, match="square matrices"):
        acyclicity(np.zeros(shape))
