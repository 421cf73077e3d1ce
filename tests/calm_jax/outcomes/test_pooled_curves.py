"""No row of a curve's table shows one patient, however many records each has."""

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

from calm_jax.outcomes import Regression, Survival, outcome_of

RANDOM = np.random.default_rng(0)
RISK, TIME = RANDOM.beta(1, 2, 200), RANDOM.exponential(300, 200)
DIED = (RANDOM.random(200) < RISK).astype(int)
KINDS = {
    "classes": (outcome_of([0, 1]), DIED, np.c_[1 - RISK, RISK]),
    "regression": (Regression(), TIME, 600 * RISK[:, None]),
    "survival": (Survival(times=[100, 1100]), np.c_[DIED, TIME], np.c_[RISK, RISK / 2, RISK]),
}
# Some patients have more records than a summary needs patients.
PATIENTS = np.arange(200).repeat(np.resize([1, 1, 14], 200))


def tables(kind, patients=PATIENTS):
    """Each patient's records weigh 1 in all."""
    outcome, labels, predicted = KINDS[kind]
    weights = 1 / np.bincount(patients)[patients]
    found = outcome.reporting.curves(labels[patients], {"": predicted[patients]}, weights, patients)
    return {name: curve.table for name, curve in found.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_no_table_has_a_patients_outcome_or_prediction(kind):
    own = np.r_[RISK, 600 * RISK, TIME, TIME - 600 * RISK]
    found = tables(kind)
    assert len(found) >= 2
    for table in found.values():
        numbers = table.select_dtypes("number").to_numpy().ravel()
        assert not np.isclose(numbers[:, None], own, rtol=1e-10, atol=0).any()


@pytest.mark.parametrize("kind", KINDS)
def test_ten_patients_have_no_curves_and_eleven_have(kind):
    assert not tables(kind, PATIENTS[PATIENTS < 10])
    assert tables(kind, PATIENTS[PATIENTS < 11])


@pytest.mark.parametrize("name", ["roc", "precision_recall", "decision"])
def test_thresholds_part_no_fewer_than_eleven_patients(name):
    thresholds = np.sort(tables("classes")[name]["threshold"])
    between = np.bincount(np.searchsorted(thresholds, RISK, "right"))
    assert between[between > 0].min() >= 11 and np.count_nonzero(between) >= 8


def test_a_quantitys_bins_have_the_means_of_eleven_patients_or_more():
    table = tables("regression")["predictions"]
    in_order = PATIENTS[np.argsort(RISK[PATIENTS])]
    bins = [np.unique(each) for each in np.split(in_order, table["records"].cumsum()[:-1])]
    assert min(map(len, bins)) >= 11 and len(bins) >= 8
    np.testing.assert_allclose(table["observed"], [TIME[each].mean() for each in bins])


def test_kaplan_meiers_curve_is_exact_at_times_that_pool_patients():
    table = tables("survival", PATIENTS[PATIENTS < 60])["kaplan_meier"]
    times, survival = kaplan_meier_estimator(DIED[:60] > 0, TIME[:60])
    ended = np.searchsorted(times, table["time"])
    assert np.diff([0, *ended, 60]).min() >= 11 and len(table) >= 3
    np.testing.assert_allclose(table["survival"], survival[ended - 1])
    np.testing.assert_allclose(table["at_risk"], 60 - np.r_[0, ended[:-1]])


def test_calibration_leaves_out_bins_that_were_not_followed_so_long():
    labels = np.c_[np.resize([1, 0], 100), np.repeat([10, 2], 50)]
    risks = np.repeat([[0.1] * 3, [0.9] * 3], 50, axis=0)
    curves = Survival(times=[2, 10]).reporting.curves(
        labels, {"": risks}, np.ones(100), np.arange(100)
    )
    expected = {"time": [2, 2, 10], "mean_risk": [0.1, 0.9, 0.1], "observed_rate": [0, 0.5, 0.5]}
    pd.testing.assert_frame_equal(
        curves["calibration"].table[list(expected)], pd.DataFrame(expected)
    )
