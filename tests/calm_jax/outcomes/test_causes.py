"""Competing causes, against a simulation's truth, scikit-survival and single-cause fits."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sksurv.nonparametric import cumulative_incidence_competing_risks

from calm_jax import CalmClassifier, CalmSurvival
from calm_jax.model.blocks import Surfaces
from calm_jax.outcomes import Survival
from common_jax.data.columns.events import EventCodes
from common_jax.errors import InputError
from tests.competing import followed, true_incidence
from tests.tiny_bert import save_bert

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

QUICK = dict(channels="numbers,words", bags=4, verbose=False)
X, EVENT, TIME = followed(1500)
NAMES = np.array(["censored", "relapse", "death"])
NEW = followed(300, seed=1)[0]


def noted(X):
    """The ward is told in a note, and matters more in the young."""
    return X.assign(ward="Seen today. She stays on the " + X["ward"] + " ward until she is better.")


@pytest.fixture(scope="module")
def model():
    return CalmSurvival(**QUICK, time_unit="years", times=[1, 5]).fit(X, (EVENT, TIME))


@pytest.mark.parametrize("yearly", [False, True])
def test_incidences_are_the_true_ones_and_with_survival_sum_to_one(yearly):
    records, event, time = followed(6000, yearly=yearly)
    fitted, times = CalmSurvival(**QUICK).fit(records, (event, time)), [5, 0, 1, 8]
    found, true = fitted.predict_incidence(NEW, times), true_incidence(NEW, times)
    np.testing.assert_allclose(found.sum(axis=1) + fitted.predict_survival(NEW, times), 1)
    assert np.abs(found - true).mean() < 0.015
    np.testing.assert_allclose(found.mean(axis=0), true.mean(axis=0), atol=0.015)


@pytest.mark.parametrize("yearly", [False, True])
def test_with_no_predictor_the_incidences_are_aalen_johansens(yearly):
    outcome, times = Survival(codes=EventCodes((1, 2))), np.arange(1, 7)
    outcome = outcome.with_baseline(
        np.column_stack(y := followed(800, yearly=yearly)[1:]),
        np.zeros((800, 2)),
        np.ones(800),
        np.arange(800),
    )
    steps, theirs = cumulative_incidence_competing_risks(*y)
    expected = theirs[1:, np.searchsorted(steps, times, "right") - 1]
    found = outcome.incidence(np.zeros(2), times)
    np.testing.assert_allclose(found, expected, atol=1e-9 if yearly else 0.02)


def test_each_cause_has_the_terms_pairs_and_spans_of_a_fit_to_it_alone(tmp_path):
    records = noted(X)
    settings = QUICK | {"pairs": "age & ward", "validation_fraction": 0.2}
    validation = records[:200], (EVENT[:200], TIME[:200])
    both = CalmSurvival(**settings).fit(records[200:], (EVENT[200:], TIME[200:]), None, validation)
    both.save(tmp_path)
    both = CalmSurvival.load(tmp_path)
    assert both.model_.block(Surfaces).reads_terms
    for place, cause in enumerate(both.causes_):
        validation = records[:200], (EVENT[:200] == cause, TIME[:200])
        y = EVENT[200:] == cause, TIME[200:]
        alone = CalmSurvival(**settings).fit(records[200:], y, None, validation)
        terms = both.contributions(records).xs(cause, axis=1, level="cause")
        np.testing.assert_allclose(terms, alone.contributions(records), atol=1e-5)
        spans = both.spans(records[:3]).query("cause == @cause")
        expected = alone.spans(records[:3])["contribution"]
        np.testing.assert_allclose(spans["contribution"], expected, atol=1e-5)
        ends = both.predict_interval(records[:9])[:, place]
        np.testing.assert_allclose(ends, alone.predict_interval(records[:9]), atol=1e-3)
        ours, theirs = (
            both.explain(records, (EVENT, TIME)),
            alone.explain(records, (cause == EVENT, TIME)),
        )
        for name in ("influence", "effects", "gains"):
            table = getattr(ours, name)(of_class=cause).table.drop(columns="cause", errors="ignore")
            pd.testing.assert_frame_equal(table, getattr(theirs, name)().table, atol=2e-3)


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_gradient_descent_trains_each_cause(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("calm_jax.tuning.recipes._improves", lambda *_: True)
    settings = dict(recipe=recipe, lora_targets="query", epochs=1, batch_size=64, verbose=False)
    fitted = CalmSurvival(save_bert(tmp_path / "bert"), attention="reference", **settings)
    records = noted(X)[:300][["age", "ward"]]
    fitted.fit(records, (EVENT[:300], TIME[:300])).save(tmp_path / "model")
    assert fitted.history_[-1]["step"] and fitted.model_.confirmed.shape == (len(fitted.terms_), 2)
    found = CalmSurvival.load(tmp_path / "model").predict_incidence(records, [3])
    np.testing.assert_allclose(found, fitted.predict_incidence(records, [3]), atol=1e-6)
    np.testing.assert_allclose(
        found.mean(axis=0), true_incidence(X[:300], [3]).mean(axis=0), atol=0.06
    )


def test_recalibration_and_edits_reach_each_cause_apart(model, tmp_path):
    edited = model.at(model.times_)
    edited.scale_component("age", {1: 1, 2: 0.5})
    edited.set_contribution("ward", "north", {1: 0.1, 2: -0.2})
    terms, before = edited.contributions(NEW), model.contributions(NEW)
    np.testing.assert_allclose(terms["age"], before["age"] * [1, 0.5])
    assert (terms["ward"][NEW["ward"] == "north"] == [0.1, -0.2]).all(axis=None)
    edited.undo_edit()
    records, event, time = followed(8000, seed=2)
    edit = edited.recalibrate(records, (event, time / 1.5))
    assert edit.factor == pytest.approx([1, 2], rel=0.15)
    edited.save(tmp_path)
    found = CalmSurvival.load(tmp_path).predict_incidence(NEW, [2]).mean(axis=0)
    np.testing.assert_allclose(found, true_incidence(NEW, [3]).mean(axis=0), atol=0.02)


@pytest.mark.parametrize(
    ("events", "causes", "expected"),
    [
        (["alive", "Relapse", "death"], None, ["death", "Relapse"]),
        ([0.0, 1.0, 2.0], None, [1, 2]),
        (["0", "1", "2"], "1=relapse, 2=death", ["relapse", "death"]),
        (
            ["well", "R", "D"],
            {"well": "censored", "R": "relapse", "D": "death"},
            ["relapse", "death"],
        ),
        ([1, 1, 2], [1, 2], [1, 2]),
        ([0, 2, 2], None, [2]),
        (["lost to follow-up", "dead", "alive"], None, [1]),
    ],
)
def test_events_may_be_coded_or_named(events, causes, expected):
    y = np.array(events, object)[EVENT], TIME
    outcome = CalmSurvival(causes=causes)._outcome_of(y, len(X))
    assert list(outcome.output_names) == expected
    numbers = outcome.read(y[::-1], len(X), "training")[:, 0]
    assert (pd.crosstab(y[0], numbers).astype(bool).sum(axis=1) == 1).all()
    assert set(numbers) - {0} == set(range(1, 1 + len(expected)))


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([1, 1, 2], "no value that is known to mean censored"),
        (["well", "relapse", "death"], "no value that is known to mean censored"),
        ([0, 1, 9], "gap in its codes"),
        ([0, 1, -1], "negative"),
        (["0", "1", "transplant"], "mixes numbers and words"),
        (["alive", "dead", "Unknown"], "missing event"),
    ],
)
def test_events_that_could_be_read_in_two_ways_are_refused(events, reason):
    with pytest.raises(InputError, match=f"{reason}.*data.positive"):
        CalmSurvival(**QUICK).fit(X, (np.array(events, object)[EVENT], TIME))


def test_a_stray_code_is_no_cause_and_a_flag_is_no_code(model):
    with pytest.raises(InputError, match=r"fewer than 5 records.*record 7"):
        CalmSurvival(**QUICK).fit(X, (np.where(X.index == 7, 2, EVENT > 0), TIME))
    with pytest.raises(InputError, match="any_event"):
        model.score(X, (EVENT > 0, TIME))
    with pytest.raises(InputError, match=r"one of \[1, 2\]"):
        model.score(X, (NAMES[EVENT], TIME))


def test_any_event_is_judged_by_one_less_survival(model, tmp_path):
    y = EVENT > 0, TIME
    found = model.any_event().write_report(tmp_path / "report.html", X, y, records=1)["test"]
    assert found["mean_risk_at_5"] == pytest.approx(1 - model.predict_survival(X, [5]).mean())
    assert found["observed_expected_at_5"] == pytest.approx(1, abs=0.03)
    with pytest.raises(InputError, match="which cause"):
        model.any_event().recalibrate(X, y)


def test_times_and_their_unit_belong_to_the_model(tmp_path):
    y = pd.DataFrame({"status": EVENT, "days_followed": 365.25 * TIME})
    settings = QUICK | {"times": ["6 months", datetime.timedelta(days=30), 1000]}
    clone(CalmSurvival(**settings)).fit(X, y).save(tmp_path)
    stored = CalmSurvival.load(tmp_path)
    assert (stored.times_.tolist(), stored.time_unit_) == ([183, 30, 1000], "days")
    assert stored.at("1y, 5 years").times_.tolist() == [365, 1826]
    np.testing.assert_array_equal(
        stored.predict_survival(NEW), stored.predict_survival(NEW, [183, 30, 1000])
    )
    in_years = stored.explain(X, pd.DataFrame({"status": EVENT, "years": TIME})).scored.labels
    np.testing.assert_allclose(in_years[:, 1], y["days_followed"], rtol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (CalmSurvival(times="5 years"), "time_unit"),
        (CalmSurvival(times=[9]), "beyond the follow-up"),
        (CalmSurvival(times="soon"), "numbers of 0 or more"),
        (CalmSurvival(time_unit="fortnights"), "time_unit must be one of"),
        (CalmClassifier(times=[1]), "no effect"),
    ],
)
def test_times_that_cannot_be_used_are_refused_before_training(estimator, message, monkeypatch):
    monkeypatch.delattr("calm_jax.fitting.train_model")
    with pytest.raises(InputError, match=message):
        estimator.fit(X, (EVENT, TIME))
