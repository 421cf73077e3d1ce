"""Tied times, the Brier score and the stored baseline, against lifelines and known truths."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy import optimize, sparse

from calm_jax import CalmSurvival
from calm_jax.evaluation.summary import Judge
from calm_jax.frozen.solver import penalised_logits
from calm_jax.model.calibration import recalibration
from calm_jax.outcomes import Survival
from calm_jax.outcomes.baseline import Baseline
from calm_jax.outcomes.metrics import Predictions
from common_jax.errors import InputError, TrainingError
from tests.study import NO_BACKBONE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:::lifelines")

QUICK = NO_BACKBONE | {"check_leaks": False}


def cohort(count, rate=0.4, seed=0, yearly=True):
    """The true log hazard ratio, and labels. Some are lost to follow-up, and all by year 5."""
    random = np.random.default_rng(seed)
    x = random.choice([-1.0, 0.0, 1.0], count)
    waited, lost = random.exponential([np.exp(-x) / rate, np.full(count, 6)])
    if yearly:
        waited, lost = np.ceil(waited), np.ceil(lost)
    lost = np.minimum(lost, 5)
    return x, np.c_[waited <= lost, np.minimum(waited, lost)]


def kaplan_meier(labels, times, weights=None):
    return KaplanMeierFitter().fit(labels[:, 1], labels[:, 0], weights=weights).predict(times)


def baseline(labels, logits=0.0, groups=None, weights=None):
    ones = np.ones(len(labels))
    groups = np.arange(len(labels)) if groups is None else groups
    weights = ones if weights is None else weights
    return Survival().with_baseline(labels, (logits * ones)[:, None], weights, groups)


def metrics_of(labels, risks, time):
    judge = Judge(labels, np.arange(len(labels)), 0, None, Survival(times=[time]))
    return judge.metrics(Predictions(np.c_[risks, risks]))


def fitted_slope(x, labels, weights):
    """Beside weights so large, the penalty is nothing."""
    logits = penalised_logits(Survival(), sparse.csr_matrix(x[:, None]), labels, 1e3 * weights)
    return np.polyfit(x, logits[:, 0], 1)[0]


@pytest.mark.parametrize(("visits_a_year", "tolerance"), [(1e9, 1e-4), (52, 5e-3), (12, 0.01)])
def test_the_fit_is_lifelines_without_ties_and_near_its_efrons_rule_with(visits_a_year, tolerance):
    x, labels = cohort(600, yearly=False)
    labels[:, 1] = np.ceil(visits_a_year * labels[:, 1])
    weights = np.random.default_rng(1).integers(0, 4, 600) * 1.0
    table = pd.DataFrame({"x": x, "event": labels[:, 0], "time": labels[:, 1], "w": weights})
    theirs = CoxPHFitter().fit(table[weights > 0], "time", "event", weights_col="w")
    assert fitted_slope(x, labels, weights) == pytest.approx(theirs.params_["x"], rel=tolerance)


def test_with_yearly_times_the_fit_and_its_baseline_are_the_likeliest():
    (x, labels), years = cohort(400), np.arange(1, 6)
    died = (labels[:, 1:] == years) & (labels[:, :1] > 0)
    lived = (labels[:, 1:] >= years) & ~died

    def loss(unknowns):
        chances = 1 - np.exp(-np.exp(unknowns[0] * x[:, None] + unknowns[1:]))
        return -np.log(chances[died]).sum() - np.log(1 - chances[lived]).sum()

    slope, *logs = optimize.minimize(loss, np.zeros(6)).x
    assert fitted_slope(x, labels, np.ones(400)) == pytest.approx(slope, rel=1e-3)
    assert baseline(labels, slope * x).baselines[0].hazard == pytest.approx(
        np.cumsum(np.exp(logs)), rel=1e-4
    )


@pytest.mark.parametrize("spread", [1, 12])
def test_the_gradient_and_the_curvature_are_those_of_the_loss(spread):
    labels = np.r_[cohort(30)[1], cohort(8, yearly=False)[1], [[1, 6]] * 2]
    random, outcome = np.random.default_rng(0), Survival()
    weights = random.integers(0, 3, (40, 3)) * random.random((40, 3))
    z, step = spread * random.normal(size=(40, 3, 1)), 1e-5 * random.normal(size=(40, 3, 1))

    def gradient(logits, scale=1):
        return weights[..., None] * outcome.residuals(logits, labels, scale * weights)

    above, below = (weights * outcome.losses(end, labels, weights) for end in (z + step, z - step))
    assert (above - below).sum() / 2 == pytest.approx((gradient(z) * step).sum(), rel=1e-5)
    product = weights[..., None] * outcome.curvature(z, labels, weights)(step)
    np.testing.assert_allclose(product, (gradient(z + step) - gradient(z - step)) / 2, atol=1e-10)
    np.testing.assert_allclose(gradient(z, 1e6), gradient(z), atol=1e-8)


def test_with_no_predictor_survival_is_kaplan_meiers():
    labels, weights = cohort(600)[1], np.resize([1, 2, 3], 600)
    X, times = pd.DataFrame({"ward": ["A"] * 600}), [0, 0.9, 1, 2, 2.5, 5]
    model = CalmSurvival(**QUICK).fit(X, labels, sample_weight=weights)
    found = model.predict_survival(X[:1], times)[0]
    np.testing.assert_allclose(found, kaplan_meier(labels, times, weights), atol=2e-3)


@pytest.mark.parametrize("rate", [0.15, 1.5])
def test_yearly_times_give_the_true_ratios_and_risks(rate):
    x, labels = cohort(6000, rate, seed=1)
    model = CalmSurvival(**QUICK).fit(pd.DataFrame({"x": x}), labels)
    X = pd.DataFrame({"x": [-1.0, 0.0, 1.0]})
    assert np.diff(model.predict(X)) == pytest.approx([1, 1], abs=0.1)
    true = np.exp(-rate * np.exp(X.to_numpy()) * [1, 2])
    np.testing.assert_allclose(model.predict_survival(X, [1, 2]), true, atol=0.025)


def test_recalibration_finds_a_new_sites_true_slope_and_level():
    x, labels = cohort(20_000, rate=0.9)
    outcome = Survival(baselines=[Baseline([1, 2, 3], [0.3, 0.6, 0.9])], horizon=3)
    slope, shift = recalibration(outcome, x[:, None] / 2, labels, np.full(len(x), 7.0))
    assert [slope, np.exp(shift[0])] == pytest.approx([2, 3], rel=0.03)


def test_gradient_descent_is_at_rest_at_the_true_ratios():
    x, labels = cohort(20_000, rate=1.0)
    targets = Survival().training_labels(labels, np.ones(len(x)), x[:, None]).astype(np.float32)

    def slope_at(factor):
        return jax.grad(lambda b: Survival.training_loss(b * np.c_[0 * x, x], targets).mean())(
            factor
        )

    assert slope_at(0.96) < 0 < slope_at(1.04)
    assert np.isfinite([slope_at(-500.0), slope_at(500.0)]).all()


@pytest.mark.parametrize("time", [1, 2.5, 5])
def test_the_brier_score_is_that_of_the_uncensored_truth(time):
    x, labels = cohort(40_000)
    risks = 1 - np.exp(-0.4 * np.exp(x) * np.floor(time))
    found = metrics_of(labels, risks / 2, time)[f"brier_at_{time}"]
    assert found == pytest.approx(np.mean(risks * (1 - risks) + risks**2 / 4), abs=0.003)
    survival = kaplan_meier(labels, time)
    for risk, expected in [(0, 1 - survival), (1, survival)]:
        assert metrics_of(labels, 0 * x + risk, time)[f"brier_at_{time}"] == pytest.approx(expected)


def test_what_is_not_known_has_no_number():
    x, labels = cohort(100)
    assert set(metrics_of(labels, 0.5 + x / 4, 5.5)) == {"concordance", "mean_risk_at_5.5"}
    assert np.isnan(Survival().score(labels, np.where(x > 0, np.nan, x)[:, None]))
    outcome = baseline(labels)
    assert outcome.at([5]).times == [5]
    with pytest.raises(InputError, match=r"5\.01 is beyond the follow-up.*after 5\."):
        outcome.at([1, 5.01])


@pytest.mark.parametrize("digits", [0, 6])
@pytest.mark.parametrize("copies", [1, 6])
def test_a_baseline_has_no_patients_time_and_stays_near_kaplan_meier(digits, copies):
    labels = cohort(300, yearly=False)[1]
    labels[:, 1] = (365 * labels[:, 1]).round(digits)
    labels[0] = 1, 4321
    outcome = baseline(labels.repeat(copies, axis=0), groups=np.arange(300).repeat(copies))
    stored = [*outcome.baselines[0].event_times, outcome.horizon]
    assert all(np.sum(labels[:, 1] == time) not in (1, 2, 3, 4) for time in stored)
    events = np.sort(labels[labels[:, 0] > 0, 1])
    assert np.diff(np.searchsorted(events, [-1, *stored[:-2], 1825], "right")).min() >= 5
    assert outcome.horizon == 1825
    times = np.linspace(0, 1825, 200)
    np.testing.assert_allclose(
        outcome.survival(np.zeros(1), times), kaplan_meier(labels, times), atol=0.025
    )


def test_times_that_many_share_are_steps_among_the_gradual_rises():
    labels = np.r_[cohort(300, yearly=False)[1], [[1, 0]] * 30, [[1, 2]] * 60]
    times = [0, 1, 1.999, 2, 4]
    found = baseline(labels).survival(np.zeros(1), times)
    np.testing.assert_allclose(found, kaplan_meier(labels, times), atol=0.015)


@pytest.mark.parametrize("count", [2, 4, 7, 12, 30])
def test_a_tiny_cohort_has_a_falling_curve_and_default_times_within_it(count):
    for seed in range(20):
        labels = cohort(count, seed=seed, yearly=seed % 2)[1]
        outcome = baseline(labels)
        curve = outcome.survival(np.zeros(1), np.linspace(0, outcome.horizon, 20))
        assert (np.diff(curve) <= 0).all() and 0 < curve[-1] <= curve[0] <= 1
        assert outcome.at(outcome.times).times
        assert count < 9 or np.sum(labels[:, 1] >= outcome.horizon) >= 5


def test_a_saved_model_counts_patients_and_not_their_records(tmp_path):
    x, labels = cohort(60, yearly=False)
    patients = np.arange(60).repeat(5)
    X = pd.DataFrame({"x": x[patients]})
    CalmSurvival(**QUICK).fit(X, labels[patients], groups=patients).save(tmp_path)
    stored = json.loads((tmp_path / "model.json").read_text())["model"]["survival"]
    stored |= stored["baselines"][0]
    assert len(stored["hazard"]) <= labels[:, 0].sum() / 5
    times = [*stored["event_times"], *stored["times"], stored["horizon"]]
    assert not np.isin(labels[labels[:, 1] < 5, 1], times).any()


def test_the_time_among_the_inputs_gives_finite_and_ordered_predictions(tmp_path):
    labels = cohort(200, yearly=False)[1]
    X = pd.DataFrame({"months": (12 * labels[:, 1]).round(3)})
    model = CalmSurvival(**QUICK).fit(X, labels)
    assert np.abs(model.predict(X)).max() < 30 and model.score(X, labels) > 0.98
    model.recalibrate(X, labels)
    model.save(tmp_path)
    soon, late = model.predict_survival([{"months": 1}, {"months": 50}], [2])[:, 0]
    assert soon < 0.01 and late > 0.99


def test_a_fit_that_overflows_gives_an_error_and_no_model(monkeypatch):
    x, labels = cohort(60)
    monkeypatch.setattr("calm_jax.frozen.fit.calibrate", lambda *_, **__: (np.nan, np.zeros(1)))
    with pytest.raises(TrainingError, match="overflowed"):
        CalmSurvival(**QUICK).fit(pd.DataFrame({"x": x}), labels)


def test_a_black_box_with_a_shorter_follow_up_has_no_later_brier_score(tmp_path):
    x, labels = cohort(200)
    X, early = (
        pd.DataFrame({"x": x}),
        np.c_[labels[:, 0] * (labels[:, 1] < 3), labels[:, 1].clip(0, 2)],
    )
    ours, other = (CalmSurvival(**QUICK).fit(X, y) for y in (labels, early))
    found = ours.write_report(
        tmp_path / "r.html", X, labels, black_box=other, records=0, times=[2, 5]
    )
    assert set(found["differences"]["black_box"]) == {"concordance", "auc_at_2", "brier_at_2"}


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_censored", "isCensored", "os.cens"])
def test_a_column_of_censoring_is_not_taken_for_the_event(name):
    table = pd.DataFrame({name: [0, 1, 0], "days": [5, 9, 30]})
    forms = (
        table,
        table.iloc[:, ::-1],
        table.to_records(index=False),
        (table[name] == 0, [5, 9, 30]),
    )
    for y in forms:
        with pytest.raises(InputError, match=f"{name!r} is given as the event.*rename"):
            Survival().read(y, 3, "training")


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame({"censored": ["dead", "censored"], "days": [5, 9]}),
        pd.DataFrame({"uncensored": [1, 0], "days_to_censoring": [5, 9]}),
        pd.DataFrame({"lost_license": [1, 0], "days": [5, 9]}),
        np.array([(True, 5), (False, 9)], [("cens", bool), ("time", float)]),
    ],
)
def test_events_that_can_mean_only_one_thing_are_read(y):
    assert Survival().read(y, 2, "training").tolist() == [[1, 5], [0, 9]]


def test_a_single_event_is_trained_on_under_any_seed():
    X, labels = pd.DataFrame({"age": range(30)}), np.c_[np.arange(30) == 3, np.arange(30)]
    for seed in range(3):
        model = CalmSurvival(**QUICK, seed=seed, validation_fraction=0.5).fit(X, labels)
        assert model.predict_survival(X, [20]).mean() == pytest.approx(26 / 27, abs=0.02)
