"""Quantities with a ceiling, a floor, a long tail or a code among them."""

import numpy as np
import pandas as pd
import pytest

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from calm_jax.outcomes import Regression
from calm_jax.predictions import prediction_table
from common_jax.data.columns.wild_values import wild_values
from common_jax.errors import InputError
from tests.study import NO_BACKBONE

QUICK = NO_BACKBONE | {"check_leaks": False}
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"age": RANDOM.integers(30, 90, 200), "icu": RANDOM.choice(["no", "yes"], 200)})
PRESSURE = (70 + 0.8 * X["age"] + RANDOM.normal(0, 8, 200)).round().rename("systolic")
COST = np.exp(X["age"] / 15 + 3 * (X["icu"] == "yes"))


@pytest.mark.parametrize(("usual", "others"), [(15, [3, 7, 9, 12]), (0, [1, 4]), (15, [3])])
def test_labels_that_are_nearly_all_the_same_fit_under_any_seed(usual, others):
    y = np.r_[others, np.full(40 - len(others), usual)]
    for seed in range(5):
        model = CalmRegressor(**QUICK, seed=seed, validation_fraction=0.3).fit(X[:40], y)
        assert model.predict(X[:40]).mean() == pytest.approx(y.mean(), abs=0.15)


def test_validation_labels_may_be_all_the_same_but_not_the_training_labels(tmp_path):
    same = X[:10], np.full(10, 120)
    CalmRegressor(**QUICK).fit(X, PRESSURE, validation=same).save(tmp_path)
    with pytest.raises(InputError, match="training labels are all the same"):
        CalmRegressor(**QUICK).fit(*same)


def test_an_outcome_that_is_never_negative_is_not_predicted_below_zero(tmp_path):
    CalmRegressor(**QUICK).fit(X, COST).save(tmp_path)
    model = CalmRegressor.load(tmp_path)
    terms = model.contributions(X)
    sums = terms.sum(axis=1) + model.intercept_
    assert sums.min() < -100
    np.testing.assert_allclose(model.predict(X), sums.clip(0), atol=1e-6)
    assert model.explain(X).record(sums.idxmin()).table["prediction"].iloc[-1] == 0
    parts = [model.intercept_], terms, terms.to_numpy()[..., None]
    table = prediction_table(model.model_.outcome, X.index, None, *parts)
    np.testing.assert_allclose(table[["prediction", "linear_prediction"]].T, [sums.clip(0), sums])
    assert CalmRegressor(**QUICK).fit(X, COST - 50).predict(X).min() < -100


def test_a_code_among_the_labels_is_named_by_its_place_and_moves_nothing(caplog):
    coded = PRESSURE.mask(X.index == 7, 9999)
    model = CalmRegressor(**QUICK).fit(X, coded)
    assert "'systolic' of record 7 is far beyond" in caplog.text and "9999" not in caplog.text
    without = CalmRegressor(**QUICK).fit(X.drop(index=7), PRESSURE.drop(index=7))
    np.testing.assert_allclose(model.predict(X), without.predict(X), atol=0.01)
    assert model.recalibrate(X, coded).factor == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("wild", [[999], [-999], [9999] * 40, [12_000], [999, 9999, -99_999]])
def test_wild_values_are_found_and_no_others(wild):
    found = wild_values(np.r_[wild, PRESSURE])
    assert np.flatnonzero(found).tolist() == list(range(len(wild)))


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_skewed_costs_and_counts_have_no_wild_values(count):
    random = np.random.default_rng(count)
    for _ in range(20):
        costs = random.lognormal(8, 1.5, count).round()
        counts = random.negative_binomial(0.3, 0.05, count)
        for values in (costs, costs * (random.random(count) < 0.1), counts, 1.0 * (counts > 20)):
            assert not wild_values(values).any()
    admitted = random.normal(150, 30, count) * np.where(np.arange(count) < 3, 100, 1)
    assert not wild_values(admitted).any()


@pytest.mark.parametrize(
    ("read", "odd"),
    [
        (lambda y: CalmSurvival(causes=[1]).fit(X, (y, PRESSURE)), "Ann Lee"),
        (lambda y: CalmSurvival().fit(X, (X["age"] > 60, y)), -4321),
        (lambda y: CalmClassifier().fit(X, X["age"] % 2, validation=(X, y)), 4321),
    ],
)
def test_a_refused_label_is_quoted_only_if_several_records_share_it(read, odd):
    for count in (4, 5):
        y = pd.Series([1, *[odd] * count, *[0] * (199 - count)], name="status")
        with pytest.raises(InputError, match="in 'status' of record 1") as refusal:
            read(y)
        assert (str(odd) in str(refusal.value)) == (count == 5)


def test_predictions_that_are_not_numbers_have_no_score():
    assert np.isnan(Regression().score(np.arange(3.0), np.array([[0], [np.nan], [2]])))
