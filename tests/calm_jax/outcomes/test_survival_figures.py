"""A survival paper's metrics and curves, against scikit-survival, lifelines and known truths."""

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import proportional_hazard_test
from sklearn.metrics import roc_auc_score
from sksurv.metrics import concordance_index_censored, cumulative_dynamic_auc
from sksurv.util import Surv

from calm_jax.evaluation.summary import Judge
from calm_jax.outcomes import Survival
from calm_jax.outcomes.metrics import Predictions
from calm_jax.outcomes.proportional_hazards import HazardCheck
from calm_jax.outcomes.risk_sets import RiskSets
from calm_jax.outcomes.survival_curves import Followed, decision_curve, risk_group_curves
from common_jax.data.columns.events import EventCodes
from common_jax.reporting.figures import figure_bytes
from tests.browser import svg_text
from tests.competing import followed, hazards, true_incidence

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:::lifelines")

X, EVENT, TIME = followed(400)
TIMES = np.array([0.5, 2, 6])


def records(event=EVENT, time=TIME):
    return Followed(np.c_[event, time], np.ones(len(time)), np.arange(len(time)))


def metrics_of(event, time, logits, risks, times, weights=None):
    outcome = Survival(codes=EventCodes(range(1, 1 + logits.shape[1])), times=times)
    judge = Judge(np.c_[event, time], np.arange(len(time)), 0, weights, outcome)
    return judge.metrics(Predictions(np.c_[logits, risks.reshape(len(time), -1)]))


def test_the_auc_is_scikit_survivals_on_the_repeated_records():
    weights, risks = np.resize([1, 3, 2], 400), true_incidence(X, TIMES).sum(axis=1).round(2)
    found = metrics_of(EVENT > 0, TIME, risks[:, :1], risks, TIMES, 1.0 * weights)
    y = Surv.from_arrays((EVENT > 0).repeat(weights), TIME.repeat(weights))
    expected, _ = cumulative_dynamic_auc(y, y, risks.repeat(weights, axis=0), TIMES)
    assert [found[f"auc_at_{time:g}"] for time in TIMES] == pytest.approx(expected)


@pytest.mark.parametrize("yearly", [False, True])
def test_each_causes_metrics_are_those_of_the_uncensored_truth(yearly):
    X, event, time = followed(100_000, yearly=yearly)
    true = true_incidence(X, [4])
    found = metrics_of(event, time, np.log(hazards(X)), true, [4])
    for cause, risk in enumerate(true[..., 0].T, 1):
        auc = roc_auc_score(
            np.repeat([1, 0], len(X)), np.r_[risk, risk], sample_weight=np.r_[risk, 1 - risk]
        )
        assert found[f"auc_at_4:{cause}"] == pytest.approx(auc, abs=0.01)
        assert found[f"brier_at_4:{cause}"] == pytest.approx(np.mean(risk * (1 - risk)), abs=0.003)
        assert found[f"observed_expected_at_4:{cause}"] == pytest.approx(1, abs=0.025)
        assert found[f"calibration_slope_at_4:{cause}"] == pytest.approx(1, abs=0.05)
        curve = decision_curve("", 4, records(event, time), {"": risk}, cause).table
        t = curve["threshold"].to_numpy()[:, None]
        benefit = ((risk >= t) * (risk - (1 - risk) * t / (1 - t))).mean(axis=1)
        np.testing.assert_allclose(
            curve["net_benefit"][t[:, 0] < 0.7], benefit[t[:, 0] < 0.7], atol=0.01
        )


def test_a_causes_concordance_takes_other_events_as_censoring():
    logits = np.log(hazards(X))
    found = metrics_of(EVENT, TIME, logits, true_incidence(X, [4]), [4])
    expected = [
        concordance_index_censored(1 + at == EVENT, TIME, logits[:, at])[0] for at in (0, 1)
    ]
    assert [found["concordance:1"], found["concordance:2"]] == pytest.approx(expected)
    assert found["concordance"] == pytest.approx(np.mean(expected))


def test_kaplan_meiers_band_is_lifelines_also_with_ties_and_with_copies_of_patients():
    time = np.ceil(4 * TIME) / 4
    band = KaplanMeierFitter().fit(time, EVENT > 0).confidence_interval_.loc[TIMES]
    thrice = np.arange(400).repeat(3)
    for each in (records(time=time), Followed(np.c_[EVENT, time][thrice], np.ones(1200), thrice)):
        np.testing.assert_allclose(1 - each.observed(TIMES, None)[:0:-1].T, band)


def test_an_incidence_and_its_variance_are_lifelines():
    theirs = AalenJohansenFitter().fit(pd.Series(TIME + 1e-9 * X.index), pd.Series(EVENT), 2)
    rows = theirs.cumulative_density_.index.searchsorted(TIMES) - 1
    np.testing.assert_allclose(
        records().observed(TIMES, 2)[0], theirs.cumulative_density_.iloc[rows, 0]
    )
    errors = RiskSets(np.c_[EVENT, TIME]).incidence_errors(np.ones(400), np.arange(400), TIMES, 2)
    np.testing.assert_allclose(errors**2, theirs.variance_.iloc[rows], rtol=1e-6)


def test_a_bin_with_no_event_has_the_exact_binomial_bound():
    _, low, high = records(np.zeros(50), np.full(50, 9.0)).observed(np.array([5.0]), 1)[:, 0]
    assert (low, high) == pytest.approx((0, 0.0711), abs=1e-4)


def test_curves_over_time_have_their_unit_and_their_numbers_at_risk():
    outcome, days = Survival(time_unit="days"), 365.25 * TIME[:60]

    def drawn(shared):
        curve = risk_group_curves("", outcome, records(EVENT[:60], days), np.zeros(60), 1, shared)
        return svg_text(figure_bytes(curve.figure(), "svg"))

    assert "Years" in drawn(False)
    assert "All " + " ".join(str(np.sum(TIME[:60] >= year)) for year in range(0, 8, 2)) in drawn(
        False
    )
    counts = [int(x) for x in drawn(True).partition("All ")[2].split() if x.isdecimal()]
    assert -np.diff([*counts, 0]).max() >= 11 and len(counts) > 1


def test_only_a_figure_that_is_not_shared_has_kaplan_meiers_steps():
    def line(shared):
        curve = risk_group_curves(
            "", Survival(), records(EVENT[:60], TIME[:60]), np.zeros(60), None, shared
        )
        return curve.figure().axes[0].lines[0].get_data()

    times, survival = line(False)
    np.testing.assert_allclose(
        survival, KaplanMeierFitter().fit(TIME[:60], EVENT[:60] > 0).predict(times)
    )
    assert np.isin(times, TIME).sum() > 30 and not np.isin(line(True)[0], TIME).any()


def fading(count, seed, later):
    """The log hazard ratio of `x` is 0.8 until time 0.5, and `later` after that."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    first, second = random.exponential(np.exp(-np.outer([0.8, later], x)))
    waited, lost = np.where(first < 0.5, first, 0.5 + second), random.exponential(4, count)
    return x, np.c_[waited < lost, np.minimum(waited, lost)]


def check_of(x, labels, copies=1):
    rows = np.arange(len(x)).repeat(copies)
    return HazardCheck(labels[rows], x[rows], np.ones(len(rows)), rows)


def test_the_check_of_proportional_hazards_is_near_lifelines_and_finds_the_true_slopes():
    x, labels = fading(3000, 0, later=0.4)
    table = pd.DataFrame({"x": x, "event": labels[:, 0], "time": labels[:, 1]})
    cox = CoxPHFitter().fit(table, "time", "event")
    theirs, ours = proportional_hazard_test(cox, table, "rank"), check_of(x, labels)
    assert ours.slope == pytest.approx(cox.params_["x"], abs=1e-3)
    assert ours.trend(x).z == pytest.approx(-np.sqrt(theirs.test_statistic["x"]), rel=0.05)
    periods = ours.slopes_by_period()
    assert periods["slope"].iloc[[0, -1]].tolist() == pytest.approx([0.8, 0.4], abs=0.12)


@pytest.mark.parametrize("copies", [1, 4])
def test_proportional_hazards_raise_a_false_alarm_about_once_in_twenty(copies):
    alarms = []
    for seed in range(150):
        x, labels = fading(120, seed, later=0.8)
        check, rare = check_of(x, labels, copies), 1.0 * (x < -1.3)
        alarms.append([check.trend(term.repeat(copies)).p < 0.05 for term in (x, rare)])
    assert 0 < np.mean(alarms, axis=0).max() < 0.1
