import jax
import numpy as np
import pytest

from common_jax.backbones.products import thin_product


@pytest.mark.parametrize(("outputs", "inputs"), [(3, 20), (20, 3), (4, 4)])
def test_a_thin_product_has_the_gradients_of_a_matrix_product(outputs, inputs):
    random = np.random.default_rng(0)
    x, weight, d_y = (random.normal(size=s) for s in ((7, inputs), (outputs, inputs), (7, outputs)))
    y, pull_back = jax.vjp(thin_product, np.float32(x), np.float32(weight))
    found = y, *pull_back(np.float32(d_y))
    for ours, exact in zip(found, (x @ weight.T, d_y @ weight, d_y.T @ x), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-5)
