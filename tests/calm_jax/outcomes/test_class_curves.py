import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

from calm_jax.outcomes import outcome_of
from common_jax.errors import InputError

RANDOM = np.random.default_rng(0)
RISK = RANDOM.beta(1, 3, 300)
LABELS = (RANDOM.random(300) < RISK).astype(int)


def curves_of(labels, probabilities, classes):
    return outcome_of(classes).reporting.curves(
        labels, {"ours": probabilities}, np.ones(len(labels)), np.arange(len(labels))
    )


def table(name, risk=RISK):
    return curves_of(LABELS, np.c_[1 - risk, risk], "ab")[name].table


def test_each_point_of_a_curve_is_that_of_its_threshold():
    roc, pr = table("roc"), table("precision_recall")
    for row in roc.itertuples():
        shares = oracle.confusion_matrix(LABELS, row.threshold <= RISK, normalize="true")[:, 1]
        assert [row.false_positive_rate, row.sensitivity] == pytest.approx(shares)
    for row in pr[:-1].itertuples():
        expected = oracle.precision_recall_fscore_support(LABELS, row.threshold <= RISK, labels=[1])
        assert [row.precision, row.recall] == pytest.approx(np.ravel(expected[:2]))
    area = np.trapezoid(roc["sensitivity"], roc["false_positive_rate"])
    assert area == pytest.approx(oracle.roc_auc_score(LABELS, RISK), abs=0.005)


def test_calibration_bins_match_scikit_learn_and_scipys_wilson_interval():
    bins = table("calibration")
    expected = calibration_curve(LABELS, RISK, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(bins[["observed_rate", "mean_risk"]].T, expected)
    for row in bins.itertuples():
        test = stats.binomtest(round(row.observed_rate * row.records), row.records)
        assert (row.low, row.high) == pytest.approx(test.proportion_ci(method="wilson"))
    assert table("calibration", np.full(300, 0.2))["records"].tolist() == [300]


def test_net_benefit_follows_its_definition_where_risks_equal_the_threshold():
    risk = RISK.round(1)
    for row in table("decision", risk).itertuples():
        (_, alarms), (_, hits) = oracle.confusion_matrix(LABELS, risk >= row.threshold) / 300
        odds = row.threshold / (1 - row.threshold)
        assert row.net_benefit == pytest.approx(hits - alarms * odds)
        assert row.treat_all == pytest.approx(LABELS.mean() - (1 - LABELS.mean()) * odds)


def test_each_class_that_occurs_has_a_line_the_commonest_first():
    labels, probabilities = np.tile([2, 2, 2, 0], 5), RANDOM.dirichlet(np.ones(3), 20)
    curves = curves_of(labels, probabilities, "abc")
    assert curves["roc"].table["line"].unique().tolist() == ["c", "a"]


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_records_of_a_single_class_have_no_curves(classes):
    with pytest.raises(InputError, match="two classes or more"):
        curves_of(np.zeros(20, int), RANDOM.dirichlet(np.ones(len(classes)), 20), classes)
