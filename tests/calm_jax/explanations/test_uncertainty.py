"""What explanations say of chance: the bags' spread, and the terms that are not told from it."""

import copy
import dataclasses
import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calm_jax import CalmClassifier
from calm_jax.evaluation import summary
from calm_jax.explanations.explainer import Explainer
from calm_jax.model import additive
from common_jax.reporting.figures import figure_bytes
from tests.browser import svg_text
from tests.lookup_model import LookupModel, ward

RANDOM = np.random.default_rng(0)
WORDS = ["cough", "fever", "calm", "pale", "awake", "rash", "walks", "sore", "dizzy", "eats"]
X = pd.DataFrame(
    {
        "age": RANDOM.integers(30, 90, 300),
        "note": [" ".join(RANDOM.choice(WORDS, 5)) for _ in range(300)],
        "remark": [" ".join(RANDOM.choice(WORDS, 5)) for _ in range(300)],
    }
)
SCORE = (X["age"] - 60) / 20 + 2 * X["note"].str.contains("fever") + RANDOM.logistic(size=300)
SCORE += 3 * X["remark"].str.contains("rash")
Y = np.digitize(SCORE, [2]), np.digitize(SCORE, [1, 3])
BAGS = 4


@pytest.fixture(scope="module")
def fitted():
    return CalmClassifier(channels=["numbers", "words"], bags=BAGS).fit(X, Y[0])


def with_confirmed(fitted, shares):
    model = copy.copy(fitted)
    model.model_ = dataclasses.replace(fitted.model_, confirmed=shares and np.array(shares))
    return model


def refits(fitted):
    """For each bag, an estimator that has that bag's weights, and scores as any other does."""
    model = fitted.model_
    for bag in range(BAGS):
        blocks = [
            dataclasses.replace(each, weights=each.weights + np.float64(each.bags[:, bag]))
            for each in model.blocks
        ]
        refit, centres = copy.copy(fitted), model.centres + model.bag_centres[:, bag]
        refit.model_ = dataclasses.replace(model, blocks=tuple(blocks), centres=centres)
        yield refit


def test_bands_and_intervals_are_those_of_scoring_with_each_bag(tiny_checkpoint, monkeypatch):
    monkeypatch.setattr(additive, "_ERRORS_AT_ONCE", 500)  # So that records come in many parts.
    settings = dict(variant="text_pairs", pairs="note & remark", lora_targets="none", bags=BAGS)
    model = with_confirmed(CalmClassifier(tiny_checkpoint, **settings).fit(X, Y[1]), None)
    model.scale_component("note", 0.5)
    model.set_contribution("age", 45, {0: 1, 1: 0, 2: -1})
    terms, found, t = model.contributions(X), model.explain(X), stats.t.ppf(0.975, BAGS - 1)
    errors = [refit.contributions(X) - terms for refit in refits(model)]

    for name in X:
        half = t * np.sqrt(np.mean([each[name, 2] ** 2 for each in errors], axis=0))
        table = found.risk_by_value(name, of_class=2).table.set_index("value")
        band = (table["high"] - table["contribution"])[X[name].astype(str)]
        assert half.max() > 1e-3
        np.testing.assert_allclose(band, half, atol=1e-5)

    unbagged = Explainer(dataclasses.replace(found.scored, errors=None), found.seed)
    for method in ("influence", "pairs"):
        both, sampled = (getattr(each, method)().table for each in (found, unbagged))
        for name, (size, high) in sampled[["influence", "high"]].iterrows():
            moves = [(np.sign(terms[name]) * each[name]).mean(axis=None) for each in errors]
            expected = size + np.hypot(high - size, t * np.sqrt(np.mean(np.square(moves))))
            assert both["high"][name] == pytest.approx(expected, abs=1e-5)


def test_an_interval_starts_at_no_more_than_was_confirmed(fitted):
    plain = with_confirmed(fitted, None).explain(X).influence().table
    model = with_confirmed(fitted, [1, 0.1, 0])
    table = model.explain(X).influence().table
    assert (plain["low"] > 0.1 * plain["influence"]).all()
    expected = {"age": plain["low"]["age"], "note": 0.1 * plain["influence"]["note"], "remark": 0}
    assert table["low"].to_dict() == pytest.approx(expected)
    pd.testing.assert_frame_equal(table.drop(columns="low"), plain.drop(columns="low"))
    assert model.explain(X[:1]).influence().table["low"]["remark"] == 0


def test_a_pairs_interval_and_heatmap_follow_its_own_share():
    model = LookupModel(list(ward()), variant="calm2")
    model.model_.confirmed = np.array([1, 1, 1, 1, 0, 1])
    found = model.explain(ward())
    assert found.pairs().table.query("low == 0").index.tolist() == ["age & note"]
    assert "not told from chance" in found.pair("age", "note").title
    assert "chance" not in found.pair("age", "oxygen").title


def test_a_component_that_is_not_told_from_chance_has_no_phrases_and_says_why(fitted):
    found = with_confirmed(fitted, [1, 1, 0]).explain(X)
    none, some = found.phrases("remark"), found.phrases("note")
    assert "fever" in some.table["phrase"][0]
    assert (len(none.table), list(none.table)) == (0, list(some.table))
    for each in (none, found.influence(), found.risk_by_value("remark")):
        assert svg_text(figure_bytes(each.figure(), "svg")).count("not told from chance") == 1


def test_a_phrases_mean_counts_each_record_by_its_weight(fitted):
    model, counts = with_confirmed(fitted, None), np.arange(len(X)) % 3 * 2
    table = model.explain(X, sample_weight=counts).phrases("note").table
    words = model.spans(X, by="word").query("component == 'note' and text == 'fever'")
    by_record = words.groupby("record")["contribution"].sum()
    expected = np.average(by_record, weights=counts[by_record.index])
    assert table.set_index("phrase")["contribution"]["fever"] == pytest.approx(expected)


def test_weights_that_restore_trainings_population_are_no_drift(fitted):
    old = X[X["age"] > 70]
    sample = pd.concat([X, *[old] * 9], ignore_index=True)
    weights = np.where(sample["age"] > 70, 0.1, 1)
    assert "mean" in fitted.explain(sample).scored.drift["change"].tolist()
    assert fitted.explain(sample, sample_weight=weights).scored.drift.empty


def test_the_report_sets_apart_what_is_not_told_from_chance(fitted, tmp_path, monkeypatch):
    def sections(shares):
        with_confirmed(fitted, shares).write_report(tmp_path / "p.html", X, Y[0], records=3)
        page = html.unescape((tmp_path / "p.html").read_text(encoding="utf-8"))
        return dict(re.findall('<section id="(.*?)">(.*?)</section>', page, re.S))

    monkeypatch.setattr(summary, "RESAMPLES", 20)
    unchecked, page = sections(None), sections([1, 1, 0])
    order = r">(age|note|remark|Not told from chance)\b"
    assert re.findall(order, unchecked["influence"])[0] == "remark"
    assert "do not say whether" in unchecked["influence"]
    assert re.findall(order, page["influence"])[2:] == ["Not told from chance", "remark"]
    assert re.findall(order, page["values"])[2:] == ["remark", "Not told from chance"]
    assert re.findall(order, unchecked["phrases"]) == ["remark", "note"]
    assert re.findall(order, page["phrases"]) == ["note"]
    assert page["records"].count(">remark") == page["records"].count(">remark<small>not told") == 3
