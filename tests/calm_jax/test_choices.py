"""What backbone="auto" and lora_targets="auto" choose, and that the choice is kept."""

import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest

from calm_jax import CalmClassifier, choices
from calm_jax.frozen.fit import FrozenFit
from calm_jax.tuning import recipes
from common_jax.errors import InputError
from tests.tiny_bert import save_bert

QUICK = dict(epochs=1, bags=2, batch_size=64, verbose=False, kinds={"note": "text"})
RANDOM = np.random.default_rng(0)
FINDINGS = RANDOM.choice(["fever", "cough", "chest pain", "no pain"], 240)
X = pd.DataFrame({"note": FINDINGS, "age": RANDOM.integers(20, 90, 240)})
Y = (RANDOM.random(240) < np.where(FINDINGS == "fever", 0.9, 0.1)).astype(int)
WITHOUT_WORDS = dict(channels=("numbers", "language"))  # Then only the backbone sees the signal.


@pytest.fixture(autouse=True)
def small(tmp_path_factory, monkeypatch):
    """A tiny checkpoint in the place of the CPU's encoder. Fine-tuning always counts as a gain."""
    folder = str(save_bert(tmp_path_factory.mktemp("small"), layers=3))
    monkeypatch.setattr(choices, "ENGLISH_ENCODER", folder)
    monkeypatch.setattr(recipes, "_improves", lambda *_: True)
    return folder


def chosen(model):
    return model.backbone_, model.lora_targets_, model.tuned_layers_


def test_the_top_layers_are_tuned_where_language_earns_it_and_the_choice_is_stored(
    small, caplog, tmp_path
):
    with caplog.at_level(logging.INFO):
        model = CalmClassifier(**QUICK, **WITHOUT_WORDS).fit(X, Y)
    assert chosen(model) == (small, "all", 2)
    assert list(model.model_.adapters) == ["layers_1", "layers_2"]
    assert (model.backbone, model.lora_targets, model.tuned_layers) == ("auto", "auto", None)
    assert f"backbone='auto' chose {small}" in caplog.text
    assert "fine-tunes the top 2 layers, which takes about" in caplog.text
    model.save(tmp_path)
    loaded = CalmClassifier.load(tmp_path)
    assert chosen(loaded) == chosen(model)
    assert loaded.predict_proba(X) == pytest.approx(model.predict_proba(X), abs=1e-5)
    spans = loaded.spans(X[:4], by="word").query("component == 'note'")
    terms = model.contributions(X[:4])["note"].to_numpy()
    assert spans.groupby("record").contribution.sum().to_numpy() == pytest.approx(terms, abs=1e-4)
    assert spans.query("text == ''").contribution.std() < 1e-4  # The words hold all that varies.


def test_a_pair_stays_in_a_fine_tuned_model_whose_logits_are_the_validated_ones():
    model = CalmClassifier(**QUICK, tuned_layers=1, pairs="note & age")
    model.fit(X[:160], Y[:160], validation=(X[160:], Y[160:]))
    assert model.model_.adapters["layers_2"]["up_lora"]["b"].any()
    assert model.contributions(X)["note & age"].std() > 0
    assert model.decision_function(X[160:]) == pytest.approx(model.validation_logits_, abs=1e-4)


def test_where_words_do_as_well_the_result_is_the_frozen_fit(small, caplog, tmp_path):
    with caplog.at_level(logging.INFO):
        model = CalmClassifier(**QUICK).fit(X, Y)
    assert chosen(model) == (small, "none", None)
    assert "the language channel adds little" in caplog.text
    frozen = CalmClassifier(small, lora_targets="none", **QUICK).fit(X, Y)
    assert model.predict_proba(X) == pytest.approx(frozen.predict_proba(X), abs=1e-5)
    with pytest.raises(InputError, match="stayed frozen"):
        model.export_adapters(tmp_path)


def test_tuning_that_would_take_long_is_left_out_unless_it_is_asked_for(small, caplog, monkeypatch):
    monkeypatch.setattr(choices, "_CPU", choices._CPU._replace(operations=1e3))
    with caplog.at_level(logging.INFO):
        assert chosen(CalmClassifier(**QUICK, **WITHOUT_WORDS).fit(X, Y))[1] == "none"
    assert "set lora_targets='all' and tuned_layers=2" in caplog.text
    assert chosen(CalmClassifier(**QUICK, tuned_layers=1).fit(X, Y)) == (small, "all", 1)
    assert chosen(CalmClassifier(**QUICK, lora_targets="mlp").fit(X, Y)) == (small, "mlp", None)


def test_a_fit_that_resumes_elsewhere_keeps_its_choices(small, tmp_path, monkeypatch):
    settings = QUICK | WITHOUT_WORDS | {"checkpoint_dir": tmp_path}
    first = CalmClassifier(**settings).fit(X, Y)
    monkeypatch.setattr(choices, "ENGLISH_ENCODER", "/no/such/folder")
    monkeypatch.setattr(FrozenFit, "needs_language", lambda _: False)
    again = CalmClassifier(**settings).fit(X, Y)
    assert chosen(again) == chosen(first) == (small, "all", 2)
    assert again.resumed_from_step_ > 0


def test_a_later_model_starts_on_the_backbone_and_layers_of_its_start(small, tmp_path, monkeypatch):
    CalmClassifier(**QUICK, tuned_layers=1).fit(X, Y).save(tmp_path)
    monkeypatch.setattr(choices, "ENGLISH_ENCODER", "/no/such/folder")
    assert chosen(CalmClassifier(**QUICK, init_from=tmp_path).fit(X, Y)) == (small, "all", 1)


def test_a_table_without_text_loads_no_backbone(monkeypatch):
    monkeypatch.setattr(choices, "ENGLISH_ENCODER", "/no/such/folder")
    assert chosen(CalmClassifier(bags=2).fit(X[["age"]], Y)) == (None, "none", None)


def test_the_backbone_suits_the_script_the_machine_and_the_recipe(small, monkeypatch):
    def backbone(*notes):
        return choices.suitable_backbone(pd.DataFrame({"note": notes, "age": "70"}, dtype=object))

    assert backbone("β-blocker for Ménière's disease", "") == backbone("", "") == small
    assert (
        backbone("胸痛三天", "CT 正常") == backbone("боль в груди") == choices.MULTILINGUAL_ENCODER
    )
    paper = choices.settled(CalmClassifier(recipe="paper"))
    assert (paper.backbone, paper.lora_targets) == ("Qwen/Qwen3-0.6B-Base", "all")
    monkeypatch.setattr(choices.jax, "default_backend", lambda: "gpu")
    assert backbone("chest pain") == "Qwen/Qwen3-0.6B-Base"


def test_a_stored_model_keeps_its_prompt_and_limit_where_the_checkpoint_loses_them(small, tmp_path):
    base = shutil.copytree(small, tmp_path / "e5-small-v2")
    (base / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 16}))
    long = X.assign(note=X.note + " and cough" * 9)
    model = CalmClassifier(base, lora_targets="none", **QUICK).fit(X, Y)
    assert model.model_.encoder.backbone.tokenizer.usage == ("query: ", 16)
    model.save(tmp_path / "model")
    moved = CalmClassifier.load(tmp_path / "model", backbone=small)
    assert moved.predict_proba(long) == pytest.approx(model.predict_proba(long), abs=1e-6)
