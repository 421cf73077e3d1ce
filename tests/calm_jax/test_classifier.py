import json
import logging
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score

from calm_jax import CalmClassifier
from common_jax.errors import InputError, TrainingError
from tests.tiny_checkpoint import save_checkpoint, toy_cohort

X, Y, _ = toy_cohort(2400)
NEW, NEW_Y, NEW_RISKS = toy_cohort(400, seed=1)
QUICK = dict(num_layers=1, epochs=3, batch_size=64, head_learning_rate=0.03, verbose=False)
QUICK |= dict(recipe="paper")


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    estimator = CalmClassifier(tiny_checkpoint, prompts={"age": "How old?"}, **QUICK)
    return estimator.fit(X, Y, validation=(NEW, NEW_Y))


def test_balanced_training_recovers_the_true_risks_at_natural_prevalence(model):
    risks = model.predict_proba(NEW)[:, 1]
    assert abs(risks.mean() / NEW_RISKS.mean() - 1) < 0.15
    assert np.abs(risks - NEW_RISKS).mean() < 0.5 * np.abs(NEW_RISKS.mean() - NEW_RISKS).mean()
    assert list(model.explain(NEW).influence().table.index) == ["state", "age", "colour"]


def test_risks_on_validation_average_to_the_training_prevalence(model):
    risks, prevalence = model.predict_proba(NEW)[:, 1], np.mean(Y)
    positive, negative = (risks[np.asarray(NEW_Y) == label].mean() for label in (1, 0))
    mean = prevalence * positive + (1 - prevalence) * negative
    assert mean == pytest.approx(prevalence, rel=1e-4)
    np.testing.assert_allclose(model.validation_logits_, model.decision_function(NEW), atol=1e-5)


def test_contributions_are_centred_and_sum_to_the_logit(model):
    contributions, logits = model.contributions(X), model.decision_function(X)
    np.testing.assert_allclose(contributions.mean(), 0, atol=1e-6)
    np.testing.assert_allclose(contributions.sum(axis=1) + model.intercept_, logits, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), expit(np.c_[-logits, logits]))
    assert (model.predict(X) == (logits > 0)).all()
    raw = model.raw_scores(X)
    np.testing.assert_allclose((raw - raw.mean()) / 3, contributions, atol=1e-6)


def test_the_kept_weights_are_those_of_the_best_validation_epoch(model):
    best = max(epoch["validation_auc_pr"] for epoch in model.history_)
    assert average_precision_score(NEW_Y, model.decision_function(NEW)) == pytest.approx(best)


def test_changing_one_component_changes_no_other_contribution(model):
    before = model.contributions(NEW)
    after = model.contributions(NEW.assign(state=[f"new text {i} " * (i % 9) for i in NEW.index]))
    np.testing.assert_allclose(after[["age", "colour"]], before[["age", "colour"]], atol=1e-5)
    assert (after["state"] != before["state"]).mean() > 0.8


def test_records_are_matched_by_name_in_any_form(model):
    table = pd.DataFrame({"extra": 0, "colour": ["red", None], "age": [85.0, np.nan], "state": ""})
    table.index = ["a", "b"]
    found = model.contributions(table)
    assert list(found.index) == ["a", "b"]
    np.testing.assert_array_equal(
        found, model.contributions([{"Age ": "85.0", "colour": "red"}, {}])
    )
    assert model.predict_proba(table[:0]).shape == (0, 2)
    for lacking in (table.drop(columns="age"), [{"state": "", "colour": "", "years": 3}]):
        with pytest.raises(InputError, match=r"lacks the column\(s\) \['age'\]"):
            model.predict(lacking)


def test_a_saved_model_moves_and_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "a")
    loaded = CalmClassifier.load(shutil.move(tmp_path / "a", tmp_path / "b"))
    pd.testing.assert_frame_equal(
        loaded.contributions(NEW), model.contributions(NEW), rtol=0, atol=0
    )
    assert loaded.intercept_ == model.intercept_
    assert sorted(path.suffix for path in (tmp_path / "b").iterdir()) == [".json", ".safetensors"]
    assert "drowsy" not in (tmp_path / "b" / "model.json").read_text()


def test_a_saved_model_refuses_another_base_a_damaged_file_and_a_newer_format(model, tmp_path):
    folder = tmp_path / "model"
    model.save(folder)
    with pytest.raises(InputError, match="another weights fingerprint"):
        CalmClassifier.load(folder, backbone=save_checkpoint(tmp_path / "other", seed=1))
    next(folder.glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        CalmClassifier.load(folder)
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        CalmClassifier.load(folder)
    with pytest.raises(InputError, match="not a saved model"):
        CalmClassifier.load(tmp_path)


def test_three_named_classes_on_a_frozen_backbone(tiny_checkpoint, tmp_path):
    labels = X["state"].map({"calm": "home", "very drowsy": "icu"}).fillna("ward")
    model = CalmClassifier(tiny_checkpoint, lora_targets="none", **QUICK)
    model.fit(X.to_dict("records"), labels, groups=X.index // 4).save(tmp_path)
    model = CalmClassifier.load(tmp_path)
    assert (model.predict(X) == labels).all()
    contributions, logits = model.contributions(NEW), model.decision_function(NEW)
    assert contributions.columns[:2].tolist() == [("state", "home"), ("state", "icu")]
    np.testing.assert_allclose(contributions["age"].sum(axis=1), 0, atol=1e-9)
    total = sum(contributions[name] for name in X) + model.intercept_
    np.testing.assert_allclose(total, logits, atol=1e-9)
    np.testing.assert_allclose(logits.sum(axis=1), 0, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(NEW), softmax(logits, axis=1))


def test_a_run_on_records_of_very_varied_length_compiles_at_most_eight_programs(
    tiny_checkpoint, caplog
):
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 160).astype(int)
    records = pd.DataFrame({"note": [f"{i}" + "x" * n for i, n in enumerate(lengths)]})
    settings = QUICK | dict(batch_size=3, token_budget=256, balance=False, lora_targets="v_proj")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        CalmClassifier(tiny_checkpoint, attention="reference", **settings).fit(records, lengths % 2)
    compiled = [caplog.text.count(f"Compiling jit({name})") for name in ("accumulate", "apply")]
    assert 2 <= compiled[0] <= 7
    assert compiled[1] == 1


def test_one_seed_gives_one_model(model):
    again = clone(model).fit(X, Y, validation=(NEW, NEW_Y))
    np.testing.assert_array_equal(again.decision_function(NEW), model.decision_function(NEW))


def test_a_diverging_run_stops_with_its_cause(model):
    with pytest.raises(TrainingError, match=r"non-finite.*learning_rate"):
        clone(model).set_params(learning_rate=1e30).fit(X, Y, validation=(NEW, NEW_Y))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, (X, np.zeros(len(X), int)), "single class, 0"),
        ({}, (X, Y[1:]), "there are 2400 records"),
        ({}, (X, np.where(Y, 1, np.nan)), "label of record .* is missing"),
        ({}, (X, ["yes", "no", np.nan] * 800), "label of record 2 is missing"),
        ({}, (X, [0, "0", 1] * 800), "mix text and numbers"),
        ({}, (X, ["rare"] + ["usual"] * 2399), "class of record 0 has only one record"),
        ({}, (X, Y / 2), "fractions"),
        ({}, (X.to_numpy(), Y), "DataFrame or a list of dicts"),
        ({}, (X[["age", "age"]], Y), "several columns named 'age'"),
        ({}, (X, Y, None, (NEW, NEW_Y + 1)), "validation label 2 is not among"),
        ({"backbone": None}, (X, Y), "backbone must be a model's name or folder"),
        ({"epochs": 0}, (X, Y), "epochs must be a whole number of at least 1"),
        ({"learning_rate": float("nan")}, (X, Y), "learning_rate must be"),
        ({"balance": "False"}, (X, Y), "balance must be True or False"),
        ({"prompts": ["age"]}, (X, Y), "prompts must be a dict"),
        ({"prompts": {"sex": "Sex?"}}, (X, Y), r"prompts names \['sex'\]"),
    ],
)
def test_bad_input_is_named_before_any_model_is_loaded(settings, arguments, message):
    with pytest.raises(InputError, match=message):
        CalmClassifier(**{"backbone": "no such folder"} | settings).fit(*arguments)


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        CalmClassifier().predict(X)


def test_a_second_fit_of_the_same_shapes_compiles_nothing(tiny_checkpoint, caplog):
    X, y = [{"note": text} for text in ("well", "ill")] * 8, [0, 1] * 8

    def fit(**changed):
        settings = (
            dict(num_layers=1, epochs=2, recipe="paper", lora_targets="v_proj", batch_size=8)
            | changed
        )
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            caplog.clear()
            CalmClassifier(tiny_checkpoint, lora_rank=3, **settings).fit(X, y, validation=(X, y))
        return [line for line in caplog.messages if line.startswith("Compiling")]

    assert fit()
    assert fit(seed=1, epochs=3, learning_rate=0.1) == []
