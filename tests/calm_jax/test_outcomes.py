"""The regressor and the survival model, and what all three estimators share: weights and drift."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sksurv.util import Surv

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from common_jax.errors import InputError
from tests.study import COMPONENTS, NO_BACKBONE, patients

KINDS = {CalmClassifier: "died", CalmRegressor: "cost", CalmSurvival: ["event", "time"]}
TRAIN, NEW = patients(500), patients(300, seed=1)


@pytest.fixture(scope="module")
def models():
    return {kind: kind(**NO_BACKBONE).fit(TRAIN[COMPONENTS], TRAIN[y]) for kind, y in KINDS.items()}


def logits(model, records):
    return model.logits_from(model.contributions(records))


def test_terms_are_in_the_outcomes_unit_and_sum_to_the_prediction(models):
    regressor, survival = models[CalmRegressor], models[CalmSurvival]
    assert regressor.score(NEW, NEW["cost"]) > 0.9
    assert regressor.intercept_ == pytest.approx(TRAIN["cost"].mean(), rel=2e-3)
    assert survival.intercept_ == 0
    assert np.abs(survival.predict(NEW) - NEW["risk"] + TRAIN["risk"].mean()).mean() < 0.2
    for model in (regressor, survival):
        terms = model.contributions(NEW)
        np.testing.assert_allclose(
            terms.sum(axis=1) + model.intercept_, model.predict(NEW), atol=1e-5, rtol=0
        )
        spans = model.spans(NEW[:5]).groupby("record")["contribution"].sum()
        np.testing.assert_allclose(spans, terms[:5].sum(axis=1), atol=1e-5)
    true = np.exp(-np.exp(NEW[["risk"]].to_numpy()) * [0, 10, 40] / 30)
    assert np.abs(survival.predict_survival(NEW, [0, 10, 40]) - true).mean() < 0.04


def test_each_form_of_events_and_times_is_the_same(models):
    forms = (
        Surv.from_dataframe("event", "time", NEW),
        (NEW["event"], NEW["time"]),
        NEW[["time", "event"]],
    )
    assert len({models[CalmSurvival].score(NEW, y) for y in forms}) == 1


@pytest.mark.parametrize("kind", [CalmRegressor, CalmSurvival])
def test_a_stored_edited_model_is_reported_beside_its_rival(kind, models, tmp_path):
    models[kind].save(tmp_path)
    model, y = kind.load(tmp_path), KINDS[kind]
    np.testing.assert_array_equal(model.predict(NEW), models[kind].predict(NEW))
    with pytest.raises(InputError, match=f"Open it with {kind.__name__}.load"):
        CalmClassifier.load(tmp_path)
    key, name = model.model_.outcome.measure
    assert model.drop_component("note", NEW, NEW[y]).metrics.loc[key, "high"] < 0
    model.undo_edit()
    splits = {
        name: (x, x[y]) for name, x in dict(train=TRAIN[:400], validation=TRAIN[400:]).items()
    }
    metrics = model.write_report(
        tmp_path / "r.html", NEW, NEW[y], subgroups=NEW[["ward"]], records=2, **splits
    )
    [gaps] = metrics["differences"].values()
    assert abs(gaps[key]["difference"]) < 0.02 and name in metrics["verdict"]
    page = (tmp_path / "r.html").read_text()
    assert ("Kaplan-Meier" in page) == (kind is CalmSurvival) and "robability" not in page
    shown = model.explain(NEW, NEW[y])
    assert all(
        "<img" in x._repr_html_()
        for x in (shown, shown.curves(), shown.record(0), shown.what_if(0, "age", 80))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_count_is_so_many_copies_of_a_record(kind):
    table, held = TRAIN[:150], NEW[:100]
    weights = np.random.default_rng(7).integers(0, 4, len(table))

    def fitted(rows, **weighing):
        model = kind(**NO_BACKBONE | {"bags": 1}, weights_are_counts=True)
        validation = held[COMPONENTS], held[KINDS[kind]]
        return model.fit(rows[COMPONENTS], rows[KINDS[kind]], rows["id"], validation, **weighing)

    weighted = logits(fitted(table, sample_weight=weights), NEW)
    copied = logits(fitted(table.loc[table.index.repeat(weights)].reset_index(drop=True)), NEW)
    assert np.abs(weighted - copied).mean() < 0.03 * copied.std()
    assert np.abs(weighted - logits(fitted(table), NEW)).mean() > 0.04 * copied.std()


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_descent_learns_each_outcome_and_weighs_as_it_repeats(kind, tiny_checkpoint):
    table, weights, steps = TRAIN[:24], np.resize([1, 2, 3], 24), []
    settings = dict(
        recipe="paper", lora_targets="none", balance=False, batch_size=48, verbose=False
    )

    def fitted(rows, **weighing):
        model = kind(
            tiny_checkpoint, 1, 8, **settings, patience=None, callbacks=[lambda *x: steps.append(x)]
        )
        model.fit(
            rows[["note"]], rows[KINDS[kind]], None, (NEW[["note"]], NEW[KINDS[kind]]), **weighing
        )
        return logits(model, NEW[:20])

    weighted = fitted(table, sample_weight=weights)
    assert [step for step, figures in steps if "loss" in figures] == list(range(1, 9))
    copied = fitted(table.loc[table.index.repeat(weights)].reset_index(drop=True))
    np.testing.assert_allclose(weighted, copied, rtol=1e-3, atol=1e-3)
    assert np.corrcoef(weighted, NEW["note"][:20].str.contains("short"))[0, 1] > 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_recalibration_fits_a_new_site_and_can_be_undone(kind, models, tmp_path):
    models[kind].save(tmp_path)
    model, site = kind.load(tmp_path), patients(400, seed=2, shift=1.5)
    site = site.assign(cost=2 * site["cost"], time=site["time"] / 2)
    before, edit = logits(model, site), model.recalibrate(site, site[KINDS[kind]])
    model.save(tmp_path)
    after = logits(model := kind.load(tmp_path), site)
    np.testing.assert_allclose(after, edit.factor * before + edit.contribution[0], atol=1e-6)
    if kind is CalmClassifier:
        theirs = LogisticRegression(C=1e9).fit(before[:, None], site["died"])
        np.testing.assert_allclose(after, theirs.decision_function(before[:, None]), atol=5e-3)
    elif kind is CalmRegressor:
        np.testing.assert_allclose(
            after, np.polyval(np.polyfit(before, site["cost"], 1), before), rtol=1e-3
        )
    else:
        assert np.exp(edit.contribution[0]) == pytest.approx(2, rel=0.25)
    assert "Recalibrate with the slope" in edit._repr_html_()
    model.undo_edit()
    np.testing.assert_array_equal(logits(model, site), before)


@pytest.mark.parametrize(
    ("changed", "found"),
    [
        (dict(lactate=2.1), ("lactate", "filled")),
        (dict(ward=""), ("ward", "empty")),
        (dict(temperature=NEW["temperature"] * 1.8 + 32), ("temperature", "range")),
        (dict(age=NEW["age"].astype(str) + " months"), ("age", "unit")),
        (dict(ward=NEW["ward"].str[:3]), ("ward", "spelling")),
        (dict(note="Sie hat heute Atemnot."), ("note", "spelling")),
        (dict(age=NEW["age"].clip(lower=65)), ("age", "mean")),
    ],
)
def test_scoring_warns_of_each_kind_of_drift(changed, found, models, caplog):
    model, records = models[CalmClassifier], NEW.assign(**changed)
    changes = model.drift(records)
    assert found in list(zip(changes["component"], changes["change"], strict=True))
    assert set(changes["component"]) <= {found[0], "(all components)"}
    model.predict_proba(records)
    assert f"Drift: {found[0]!r}" in caplog.text


def test_records_like_the_training_data_raise_no_alarm(models):
    sizes = [1, 10, 100, 1000] * 5
    alarms = [
        len(models[CalmClassifier].drift(patients(n, 10 + seed))) for seed, n in enumerate(sizes)
    ]
    assert np.count_nonzero(alarms) <= 1


def test_a_stored_profile_holds_no_text(models, tmp_path):
    models[CalmClassifier].save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert b"profile" in stored and b"surgical" not in stored and b"breath" not in stored


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (CalmClassifier, dict(y=TRAIN["cost"]), "use CalmRegressor"),
        (CalmClassifier, dict(y=TRAIN["cost"].astype(int)), "use CalmRegressor"),
        (CalmClassifier, dict(y=Surv.from_dataframe("event", "time", TRAIN)), "use CalmSurvival"),
        (CalmRegressor, dict(y=TRAIN["ward"]), "use CalmClassifier"),
        (
            CalmSurvival,
            dict(y=(TRAIN["event"], TRAIN["time"] - 2)),
            "'time' of record .* is negative",
        ),
        (CalmSurvival, dict(y=(TRAIN["event"] & False, TRAIN["time"])), "no events"),
        (
            CalmSurvival,
            dict(y=(TRAIN["time"], TRAIN["time"])),
            "an event .0 or 1, or its cause. and a time",
        ),
        (CalmRegressor, dict(y=TRAIN["cost"], sample_weight=np.zeros(500)), "weights are zero"),
        (CalmClassifier, dict(y=TRAIN["died"], sample_weight=TRAIN["died"]), "a single class"),
    ],
)
def test_unusable_outcomes_and_weights_are_refused_by_name(kind, given, message):
    with pytest.raises(InputError, match=message):
        kind(**NO_BACKBONE).fit(TRAIN[COMPONENTS], **given)
