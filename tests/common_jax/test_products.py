import jax
import numpy as np
import pytest

from common_jax.products import matmul, thin_product


@pytest.mark.parametrize(("outputs", "inputs"), [(3, 20), (20, 3), (4, 4)])
def test_a_thin_product_has_the_gradients_of_a_matrix_product(outputs, inputs):
    random = np.random.default_rng(0)
    x, weight, d_y = (random.normal(size=s) for s in ((7, inputs), (outputs, inputs), (7, outputs)))
    y, pull_back = jax.vjp(thin_product, np.float32(x), np.float32(weight))
    found = y, *pull_back(np.float32(d_y))
    for ours, exact in zip(found, (x @ weight.T, d_y @ weight, d_y.T @ x), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-5)


@pytest.mark.parametrize("right", [(5, 3), (5, 8), (2, 5, 3), (2, 5, 8)])
def test_matmul_has_the_gradients_of_a_matrix_product(right):
    random = np.random.default_rng(0)
    a, b, d_y = (random.normal(size=s) for s in ((2, 7, 5), right, (2, 7, right[-1])))
    y, pull_back = jax.vjp(matmul, np.float32(a), np.float32(b))
    d_b = np.einsum("bri,brc->ic" if b.ndim == 2 else "bri,brc->bic", a, d_y)
    expected = a @ b, d_y @ np.swapaxes(b, -1, -2), d_b
    for ours, exact in zip((y, *pull_back(np.float32(d_y))), expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-5)
