"""The training side of each variant, against its formula in NumPy."""

import itertools

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from calm_jax.model.variants import choose_form
from calm_jax.tuning import network
from common_jax.errors import InputError

ALL_PAIRS = list(itertools.combinations(range(4), 2))


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("named", "pairs"), [(None, ALL_PAIRS), ("d & b, a&c", [(0, 2), (1, 3)])])
def test_calm2_is_the_papers_low_rank_bilinear_form(named, pairs):
    h, w, b, u, v = draw(5, 4, 7), draw(4, 7, 3), draw(3), draw(4, 7, 2), draw(len(pairs), 2, 3)
    mains = [h[:, i] @ w[i] for i in range(4)]
    joint = [((h[:, i] @ u[i]) * (h[:, j] @ u[j])) @ v[p] for p, (i, j) in enumerate(pairs)]
    expected = 0.7 * np.mean(mains, axis=0) + 0.3 * np.mean(joint, axis=0) + b
    params = {"heads": {"weights": w, "bias": b}, "projections": u, "pair_heads": v}
    found = network.head_logits(params, h, choose_form("calm2", "abcd", named, 2, 0.3))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_pairs_of_texts_share_beta_and_components_the_rest():
    h, w, b = draw(5, 6, 7), draw(6, 7, 3), draw(3)
    each = [h[:, i] @ w[i] for i in range(6)]
    expected = 0.7 * np.mean(each[:4], axis=0) + 0.3 * np.mean(each[4:], axis=0) + b
    form = choose_form("text_pairs", "abcd", [("a", "b"), ("c", "d")], pair_weight=0.3)
    found = network.head_logits({"heads": {"weights": w, "bias": b}}, h, form)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("t", "alpha"), [(2.0, 0.4), (0.5, 1.0), (3.0, 0.0)])
def test_distillation_mixes_cross_entropy_with_scaled_divergence_from_the_teacher(t, alpha):
    z, teacher, labels = 3 * draw(6, 3), 2 * draw(7, 3)[1:], np.arange(6) % 3
    cross_entropy = -log_softmax(z, axis=1)[np.arange(6), labels]
    divergence = entropy(softmax(teacher / t, axis=1), softmax(z / t, axis=1), axis=1)
    expected = np.mean((1 - alpha) * cross_entropy + alpha * t**2 * divergence)
    targets = network.Targets(labels, np.full(6, 1 / 6, np.float32), teacher)
    found = network.loss_of_logits(z, targets, network.Objective(None, t, alpha))
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("variant", "components", "pairs", "message"),
    [
        ("calm2", ["a"], None, "needs a pair of components"),
        ("calm2", "abc", "a & z", "'a & z', which is not two of"),
        ("calm2", "abc", [("a", "a")], "not two of"),
        ("calm2", "abc", ("a", "b"), "not two of"),
        ("calm2", "abc", [(0, 1)], "not two of"),
        ("calm2", ["a", "b", "a & b"], None, "two terms would have one name"),
        ("text_pairs", [f"c{i}" for i in range(64)], None, "2,016 pairs are more than the 2,000"),
    ],
)
def test_pairs_that_cannot_be_modelled_are_named(variant, components, pairs, message):
    with pytest.raises(InputError, match=message):
        choose_form(variant, components, pairs)
