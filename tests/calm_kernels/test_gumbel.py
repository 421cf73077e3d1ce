import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from scipy.special import softmax

from calm_kernels import gumbel_softmax
from calm_kernels.counter_hash import grid_bits
from calm_kernels.gumbel import gumbel_noise

LOGITS = np.array([1.0, -0.5, 3.0, 0.0, 0.5], np.float32)
ALLOWED = np.array([True, True, False, True, True])


def bits(seeds, rows, columns, stream="test"):
    draw = jax.jit(grid_bits, static_argnums=1)
    return draw(np.asarray(seeds, np.uint32), stream, np.arange(rows), np.arange(columns))


def test_noise_is_standard_gumbel_and_uncorrelated_along_every_axis():
    noise = np.asarray(jax.jit(gumbel_noise)(bits(range(40), 50, 50)))
    assert stats.kstest(noise.ravel(), "gumbel_r").pvalue > 0.01
    for axis in range(3):
        assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.015


def test_noise_is_finite_for_the_extreme_bits():
    assert np.isfinite(jax.jit(gumbel_noise)(np.array([0, 2**32 - 1], np.uint32))).all()


def test_a_draw_depends_on_its_seed_stream_and_place_but_not_on_the_shape():
    large = np.asarray(bits(range(40), 50, 50))
    np.testing.assert_array_equal(bits([7], 3, 4)[0], large[7, :3, :4])
    assert (bits([7], 3, 4, "other")[0] != large[7, :3, :4]).all()


def test_the_heaviest_choice_follows_the_softmax_of_the_allowed_logits():
    draws = bits(range(40), 500, 5).reshape(-1, 5)
    weights = np.asarray(jax.jit(gumbel_softmax)(LOGITS, ALLOWED, 0.1, draws))
    counts = np.bincount(weights.argmax(axis=1), minlength=5)
    expected = len(weights) * softmax(LOGITS[ALLOWED].astype(np.float64))
    assert stats.chisquare(counts[ALLOWED], expected).pvalue > 0.01
    assert not weights[:, ~ALLOWED].any()


def test_without_noise_it_is_a_softmax_with_the_softmax_gradient():
    weights, jacobian = jax.jit(
        lambda x: (gumbel_softmax(x, ALLOWED, 0.5), jax.jacrev(gumbel_softmax)(x, ALLOWED, 0.5))
    )(LOGITS)
    expected = softmax(np.where(ALLOWED, LOGITS / 0.5, -np.inf))
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    expected_jacobian = (np.diag(expected) - np.outer(expected, expected)) / 0.5
    np.testing.assert_allclose(jacobian, expected_jacobian, atol=1e-6)


def test_with_no_allowed_choice_weights_and_gradients_are_zero():
    def total(logits):
        return (gumbel_softmax(logits, jnp.zeros(5, bool), 0.1) * LOGITS).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(LOGITS)
    assert value == 0
    assert not np.any(gradient)
