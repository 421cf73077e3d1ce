import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.privacy import blurred


@given(st.integers(0, 99), st.integers(13, 200), st.integers(1, 8))
def test_no_blurred_point_is_one_patients_number_or_set_by_an_outlier(seed, patients, visits):
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(patients), visits)
    numbers = random.lognormal(size=patients)[owners]
    found = blurred(numbers, numbers, owners)
    assert np.abs(found[:, None] - numbers).min() > 1e-12
    moved = np.where(numbers == numbers.max(), 1e9, numbers)
    assert blurred(moved, moved, owners) == pytest.approx(found)


def test_a_value_that_five_patients_share_stays_and_four_patients_leave_nothing():
    numbers = np.r_[[0.0] * 5, [1.0] * 5, 7.0, np.nan]
    assert blurred(np.array([0, 1, 7]), numbers, np.arange(12)).tolist() == [0, 1, 1]
    assert np.isnan(blurred(np.zeros(1), numbers, np.arange(12) % 4)).all()
