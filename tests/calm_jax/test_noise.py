"""Noise looks like noise, and signal does not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from common_jax.data.cohorts.sources import read_cohort
from common_jax.data.synthetic import NOISE_SECTION, PLANTED_SECTIONS, write_synthetic_mimic
from tests.repeated_notes import repeated_notes

QUICK = dict(channels="numbers,words", bags=4, verbose=False)


def lows(model, X):
    return model.explain(X).influence().table["low"]


def test_random_words_have_no_influence_beyond_chance_and_no_phrases():
    claims = 0
    for seed in range(6):
        notes = repeated_notes(300, each=1, seed=seed)
        model = CalmClassifier(**QUICK).fit(notes[["note"]][:200], notes["label"][:200])
        claims += (claimed := lows(model, notes[200:])["note"] > 0)
        assert model.explain(notes[200:]).phrases("note").table.empty != claimed
    assert claims <= 1


OUTCOMES = {
    CalmClassifier: lambda z, random: random.logistic(size=len(z)) < z,
    CalmRegressor: lambda z, random: 500 + 40 * (z + random.normal(size=len(z))),
    CalmSurvival: lambda z, random: (random.random(len(z)) < 0.7, random.exponential(np.exp(-z))),
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_of_many_columns_the_one_that_matters_is_told_from_the_others(kind):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(500, 20)).round(2)).add_prefix("x")
    X["rare"] = np.where(np.arange(500) < 15, "yes", "no")
    low = lows(kind(**QUICK).fit(X, OUTCOMES[kind](X["x0"].to_numpy(), random)), X)
    assert low["x0"] > 0
    assert (low.drop("x0") > 0).sum() <= 1


def test_every_planted_section_is_told_from_chance(tmp_path):
    write_synthetic_mimic(tmp_path, 2500, 0)
    cohort = read_cohort("mimic", tmp_path, cache=False)
    model = CalmClassifier(**QUICK).fit(cohort.texts, cohort.labels, cohort.groups)
    low = lows(model, cohort.texts[:500])
    assert low[list(PLANTED_SECTIONS)].min() > 0
    assert low[NOISE_SECTION] == 0


def test_twenty_records_of_noise_give_risks_near_their_rate(caplog):
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.normal(size=(220, 10)).round(2)).add_prefix("x")
        model = CalmClassifier(**QUICK).fit(X[:20], np.arange(20) % 2)
        assert np.abs(model.predict_proba(X[20:]) - 0.5).max() < 0.25
    assert "effective sample size of 20" in caplog.text


def test_on_noise_the_cross_validated_score_is_that_of_a_random_ranking():
    ours, by_chance, y = [], [], np.arange(150) % 3 == 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.normal(size=(150, 15)).round(2)).add_prefix("x")
        ours.append(CalmClassifier(**QUICK).fit(X, y).channel_scores_["all"])
        by_chance += [average_precision_score(y, random.random(150)) for _ in range(20)]
    assert np.mean(ours) < np.mean(by_chance) + 0.02
