"""The default recipe, through the estimator alone."""

import functools
import logging
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from tokenizers import Tokenizer

from calm_jax import CalmClassifier
from calm_jax.model.blocks import Language
from calm_jax.tuning import recipes
from common_jax.backbones import encoding
from common_jax.errors import InputError
from common_jax.training.checkpoints import Checkpoints
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import BOS

FILLERS = ["Slept well.", "Seen by family.", "Ate lunch.", "Walked a little.", "Bloods sent."]
PLANTED = "Lips turned blue."
FROZEN = dict(num_layers=1, lora_targets="none", attention="reference", bags=8, verbose=False)
FROZEN |= dict(token_budget=256)
TUNED = FROZEN | dict(lora_targets="v_proj", epochs=2, batch_size=64, balance=False)


def ward(records, seed=0):
    """Records, their labels and their true log-odds."""
    random = np.random.default_rng(seed)
    age, blue = random.integers(20, 95, records), random.random(records) < 0.3
    unit = random.choice(["medical", "surgical", "cardiac"], records)
    notes = [
        " ".join(random.permutation([*random.choice(FILLERS, 2, False), *[PLANTED] * int(each)]))
        for each in blue
    ]
    logits = -2 + ((age - 45) / 30) ** 2 + 2.5 * blue - (unit == "surgical")
    table = {"age": [f"{x} years" for x in age], "unit": unit, "note": notes, "site": "north"}
    return pd.DataFrame(table), 1 * (random.random(records) < expit(logits)), logits


X, Y, _ = ward(900)
NEW, NEW_Y, NEW_LOGITS = ward(300, seed=1)
GRADE = np.where(Y, np.where(X["unit"] == "cardiac", "icu", "ward"), "home")
CASES = {
    "plain": (Y, FROZEN | dict(score_channels=True)),
    "three classes": (GRADE, FROZEN),
    "eos": (Y, FROZEN | dict(pooling="eos")),
    "calm2": (Y, TUNED | dict(variant="calm2", lora_targets="none")),
    "text_pairs": (Y, FROZEN | dict(variant="text_pairs", pairs="unit & note, age & site")),
    "distill": (Y, FROZEN | dict(variant="distill")),
    "tuned in pieces": (Y, TUNED | dict(max_segment_tokens=32)),
}


@pytest.fixture(scope="module")
def fitted(tiny_checkpoint):
    @functools.cache
    def fit(case):
        labels, settings = CASES[case]
        with pytest.MonkeyPatch.context() as patch:  # So that tuned weights are what is checked.
            patch.setattr(recipes, "_improves", lambda *_: True)
            return CalmClassifier(tiny_checkpoint, **settings).fit(X, labels)

    return fit


@pytest.fixture(scope="module")
def model(fitted):
    return fitted("plain")


def test_it_finds_each_kind_and_recovers_the_true_log_odds(model):
    kinds = {"age": "number", "unit": "category", "note": "text", "site": "constant"}
    assert model.kinds_ == kinds
    assert np.abs(model.decision_function(NEW) - NEW_LOGITS).mean() < 0.3
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.02)
    scores = model.channel_scores_
    assert scores["all"] > scores["without numbers"] + 0.03


@pytest.mark.parametrize("case", CASES)
def test_terms_are_centred_stored_and_of_their_own_component_alone(fitted, case, tmp_path):
    model = fitted(case)
    terms = model.contributions(NEW)
    assert roc_auc_score(NEW_Y, 1 - model.predict_proba(NEW)[:, 0]) > 0.75
    if model.learnt_from_validation_:
        np.testing.assert_allclose(model.contributions(X).mean(), 0, atol=1e-5)
    changed = model.contributions(NEW.assign(age="3 years", site="south"))
    np.testing.assert_allclose(changed[["unit", "note"]], terms[["unit", "note"]], atol=1e-5)
    assert not changed[[name for name in model.terms_ if "site" in name]].any(axis=None)
    model.save(tmp_path)
    for other in CalmClassifier.load(tmp_path), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(other.contributions(NEW), terms, atol=1e-5)
        assert other.predict_proba(NEW[:0]).shape == (0, len(model.classes_))
        assert other.raw_scores(NEW[:2]).shape == terms[:2].shape


@pytest.mark.parametrize("case", CASES)
def test_spans_sum_to_their_term_and_leave_only_its_centre(fitted, case):
    model, records = fitted(case), NEW[:40].set_axis([f"r{n}" for n in range(40)])
    spans, terms = model.spans(records, by="word"), model.contributions(records)
    keys = ["record", "component", "class"][: 1 + terms.columns.nlevels]
    sums = spans.groupby(keys)["contribution"].sum().unstack(keys[1:])
    np.testing.assert_allclose(sums.loc[terms.index], terms[sums.columns], atol=1e-9)
    if case != "eos":
        rest = spans[(spans["text"] == "") & (spans["component"] == "note")]
        assert rest.groupby(keys[1:])["contribution"].agg(np.ptp).max() < 1e-4


@given(st.text(max_size=40), st.sampled_from(["word", "sentence"]))
def test_spans_of_any_text_are_in_order_and_hold_all_but_the_centre(model, text, by):
    records = NEW[:2].assign(note=[f"blue{text}", PLANTED])
    spans = model.spans(records, by=by).query("component == 'note'")
    own, read = spans.query("record == 0 and text != ''"), model.texts(records)["note"][0]
    assert own["text"].tolist() == [read[a:b] for a, b in zip(own.start, own.stop, strict=True)]
    assert (own["start"].to_numpy()[1:] >= own["stop"].to_numpy()[:-1]).all()
    assert np.ptp(spans.query("text == ''")["contribution"]) < 1e-5


def test_the_planted_phrase_leads_its_note_and_the_cohort(model):
    spans = model.spans(NEW[NEW["note"].str.contains(PLANTED)]).query("component == 'note'")
    assert (spans.loc[spans.groupby("record")["contribution"].idxmax(), "text"] == PLANTED).all()
    assert model.explain(NEW).phrases("note").table["phrase"][0] == "lips turned blue"


def test_a_text_in_pieces_has_the_mean_of_transformers_states(tiny_checkpoint):
    settings = FROZEN | dict(channels="language", max_segment_tokens=17)
    model = CalmClassifier(tiny_checkpoint, **settings).fit(X[["note"]], Y)
    decoder = transformers.AutoModel.from_pretrained(tiny_checkpoint, num_hidden_layers=1)
    tokenizer = Tokenizer.from_file(str(tiny_checkpoint / "tokenizer.json"))

    def states(lead, piece):
        ids = [BOS, *tokenizer.encode(lead + piece, add_special_tokens=False).ids]
        return decoder(torch.tensor([ids])).last_hidden_state[0, -len(piece) :].detach().numpy()

    long = np.r_[states("note: ", "abcdefghij"), states("note:", "klm")].mean(axis=0)
    gap = (long - states("note: ", "abc").mean(axis=0)) @ model.model_.block(Language).direction(
        "note"
    )
    found = model.decision_function([{"note": "abcdefghijklm"}, {"note": "abc"}])
    assert found[0] - found[1] == pytest.approx(gap[0], abs=1e-4)
    assert abs(gap[0]) > 0.01


def test_a_curve_is_smooth_and_flat_beyond_its_range(model):
    ages = np.arange(0, 130)
    records = NEW[: len(ages)].assign(age=ages)
    table = model.explain(records).risk_by_value("age").table
    curve = table["contribution"].to_numpy()
    assert np.abs(np.diff(curve, 2)[21:90]).max() < 0.03
    assert np.ptp(curve[:20]) == np.ptp(curve[95:]) == 0


def test_bands_cover_the_true_curve_and_no_more_than_they_must():
    ages, covered, widths = pd.DataFrame({"age": np.arange(20, 95)}), [], []
    for seed in range(8):
        random = np.random.default_rng(seed)
        truth = np.sin(ages["age"].to_numpy() / 15)
        drawn = random.integers(len(ages), size=600)
        labels = random.random(600) < expit(truth[drawn])
        model = CalmClassifier(check_leaks=False).fit(ages.iloc[drawn], labels)
        table, truth = model.explain(ages).risk_by_value("age").table, truth - truth[drawn].mean()
        covered.append((table["low"] < truth) & (truth < table["high"]))
        widths.append(table["high"] - table["low"])
    assert np.mean(covered) > 0.85
    assert np.mean(widths) < 0.7


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_never_turns_back_and_needs_no_backbone(direction, sign, tmp_path):
    model = CalmClassifier("no such folder", monotone=f"age={direction}").fit(X[["age", "unit"]], Y)
    model.save(tmp_path)
    grid = pd.DataFrame({"age": np.linspace(0, 120, 400), "unit": ""})
    curve = CalmClassifier.load(tmp_path).contributions(grid)["age"]
    assert (sign * np.diff(curve) >= -1e-6).all()
    assert (np.ptp(curve) > 1.5) == (sign > 0)


def test_edits_reach_spans_and_bands(model):
    model = pickle.loads(pickle.dumps(model))
    before = model.spans(NEW[:5]), model.explain(NEW).risk_by_value("age").table
    model.scale_component("note", 0.5)
    model.set_contribution("note", NEW["note"][0], 3.0)
    model.drop_component("age")
    after, others = model.spans(NEW[:5]), "component == 'note' and record == 1"
    np.testing.assert_allclose(
        after.query(others)["contribution"], before[0].query(others)["contribution"] / 2
    )
    fixed = after.query("component == 'note' and record == 0")["contribution"]
    assert fixed.tolist() == [0] * (len(fixed) - 1) + [3]
    assert before[1]["high"].any()
    assert not model.explain(NEW).risk_by_value("age").table["high"].any()


def test_a_frozen_backbone_reads_each_text_once_for_all_seeds(
    tiny_checkpoint, tmp_path, monkeypatch
):
    read, run_rows = [], encoding._run_rows
    monkeypatch.setattr(
        encoding,
        "_run_rows",
        lambda *x, **kind: read.append(len(x[2].leaves)) or run_rows(*x, **kind),
    )
    first, second = (
        CalmClassifier(tiny_checkpoint, seed=seed, cache_dir=tmp_path, **FROZEN).fit(X, Y)
        for seed in (0, 1)
    )
    assert sum(read) == X["note"].nunique()
    assert np.abs(first.predict_proba(NEW) - second.predict_proba(NEW)).max() < 0.05


def test_a_given_validation_set_is_learnt_from_only_on_request():
    def risks(labels, **settings):
        model = CalmClassifier(channels="numbers", bags=1, **settings)
        return model.fit(X, Y, validation=(NEW, labels)).predict_proba(NEW)

    np.testing.assert_array_equal(risks(NEW_Y), risks(1 - NEW_Y))
    learnt = [risks(labels, learn_from_validation=True) for labels in (NEW_Y, 1 - NEW_Y)]
    assert np.abs(learnt[0] - learnt[1]).max() > 0.1


def test_tuning_that_does_not_help_leaves_the_frozen_fit(model, tiny_checkpoint, caplog):
    with caplog.at_level(logging.INFO):
        settings = TUNED | dict(max_segment_tokens=32, learning_rate=0, head_learning_rate=30)
        tuned = CalmClassifier(tiny_checkpoint, **settings).fit(X, Y)
    assert (tuned.selected_epoch_, len(tuned.history_)) == (0, 2)
    assert "the frozen fit is kept" in caplog.text
    np.testing.assert_allclose(tuned.predict_proba(NEW), model.predict_proba(NEW), atol=0.05)


def test_tuning_starts_at_the_frozen_fit_and_moves_the_adapters(fitted):
    tuned = fitted("tuned in pieces")
    assert tuned.history_[0]["loss"] < 0.55
    assert tuned.model_.adapters["layers_0"]["v_proj_lora"]["b"].any()


def test_tuning_that_was_stopped_ends_where_it_would_have(
    fitted, tiny_checkpoint, tmp_path, monkeypatch
):
    save, expected = Checkpoints.save, fitted("tuned in pieces").decision_function(NEW)

    def save_then_stop(checkpoints, step, *arguments):
        save(checkpoints, step, *arguments)
        checkpoints.wait()
        raise InterruptedError

    monkeypatch.setattr(recipes, "_improves", lambda *_: True)
    model = CalmClassifier(tiny_checkpoint, checkpoint_dir=tmp_path, **CASES["tuned in pieces"][1])
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Checkpoints, "save", save_then_stop)
        model.fit(X, Y)
    np.testing.assert_array_equal(model.fit(X, Y).decision_function(NEW), expected)
    assert model.resumed_from_step_ == 13


def test_calm2_pairs_a_number_with_a_text(tiny_checkpoint):
    agree = 1 * ((X["age"].str[:2].astype(int) > 57) == X["note"].str.contains(PLANTED))
    settings = CASES["calm2"][1] | dict(epochs=8, head_learning_rate=0.03, patience=None)
    model = CalmClassifier(tiny_checkpoint, **settings).fit(X, agree)
    assert model.score(X, agree) > 0.85
    assert model.contributions(X).abs().mean().idxmax() == "age & note"


def test_a_black_box_has_all_channels_in_its_one_term(fitted):
    teacher = fitted("distill").teacher_
    assert list(teacher.contributions(NEW)) == ["whole record"]
    assert np.abs(teacher.decision_function(NEW) - NEW_LOGITS).mean() < 0.4
    with pytest.raises(InputError, match="no terms"):
        teacher.spans(NEW)


def test_an_encoder_is_tuned_stored_and_explained(tmp_path, monkeypatch):
    save_bert(tmp_path / "bert")
    monkeypatch.setattr(recipes, "_improves", lambda *_: True)
    settings = TUNED | dict(lora_targets="attention", epochs=1)
    model = CalmClassifier(tmp_path / "bert", **settings).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = CalmClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(NEW), model.predict_proba(NEW), atol=1e-6)
    rest = loaded.spans(NEW[:20]).query("component == 'note' and text == ''")
    assert np.ptp(rest["contribution"]) < 1e-4


def test_a_stored_model_holds_no_word_of_its_records(tmp_path):
    """Neither as text, nor as a weight that would confirm a guess at one patient's word."""
    notes = X["note"].where(X.index > 1, "Quillon Zbigniewa").where(X.index != 2, "Xqvjk")
    records = X.assign(note=notes, unit=X["unit"].replace("cardiac", "Wyzzard"))
    model = CalmClassifier(channels=["numbers", "words"]).fit(records, Y, (X.index + 2) // 2)
    model.save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    for word in ("quillon", "xqvjk", "wyzzard", "blue", "north", "years"):
        assert word.encode() not in stored
    guesses = model.contributions(X[:3].assign(note=["Zbigniewa", "Xqvjk", "Kjvqx"]))["note"]
    assert guesses.nunique() == 1


def test_the_report_shades_words_names_kinds_and_judges_the_rivals(model, tmp_path):
    records = NEW.assign(note=NEW["note"] + " <b>Quillon</b>")
    splits = dict(train=(X[:300], Y[:300]), validation=(X[300:400], Y[300:400]), records=3)
    scores = model.write_report(tmp_path / "a.html", records, NEW_Y, rivals="logistic", **splits)
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "its best rival, Logistic regression" in scores["verdict"]
    for part in (scores["verdict"], "blue</mark>", 'id="phrases"', "Category"):
        assert part in page
    assert "<b>Quillon" not in page
    shown = model.explain(records).highlights(int(NEW_LOGITS.argmax()))._repr_html_()
    assert "blue</mark>" in shown
    assert "<b>" not in shown
    model.write_report(tmp_path / "b.html", records, NEW_Y, include_text=False, records=3)
    page = (tmp_path / "b.html").read_text(encoding="utf-8").lower()
    assert not any(word in page for word in ("quillon", "lips", "<mark"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "best"}, "recipe must be 'auto' or 'paper'"),
        ({"channels": "pictures"}, "channels must be one or more of"),
        ({"channels": []}, "channels must be one or more of"),
        ({"kinds": {"age": "integer"}}, "kinds must give components one of"),
        ({"kinds": "Agee=text"}, r"kinds names \['Agee'\], but X has"),
        ({"monotone": ["age"]}, "monotone must give"),
        ({"monotone": {"note": 1}}, "monotone names 'note'"),
        ({"monotone": {"age": 1}, "channels": "words"}, "monotone names 'age'"),
        ({"variant": "text_pairs", "channels": "words"}, "needs 'language'"),
    ],
)
def test_a_wrong_setting_is_named_before_any_model_is_loaded(settings, message):
    with pytest.raises(InputError, match=message):
        CalmClassifier("no such folder", **settings).fit(X, Y)


@pytest.mark.parametrize(
    "columns",
    [
        {"same": ["x"] * 12},
        {"no shared word": [f"{letter * 3}" for letter in "abcdefghijkl"]},
        {"signs": ["...", "--", "!", "", "…", "*"] * 2},
        {"one number": ["5", ""] * 6, "gives it away": [0, 1] * 6},
        {"huge": [1e100, -1e100, 0, 1e-300] * 3, "rare": [""] * 11 + ["7"]},
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_tiny_odd_table_gets_finite_risks_and_explanations(columns, classes, tmp_path):
    records, labels = pd.DataFrame(columns), np.arange(12) % classes
    CalmClassifier(channels="numbers,words", check_leaks=False).fit(records, labels).save(tmp_path)
    model = CalmClassifier.load(tmp_path)
    assert 0 < model.predict_proba(records).min() < 1
    assert np.isfinite(model.explain(records).influence().table).all(axis=None)
    total = model.contributions(records[:1]).to_numpy().sum()
    assert model.spans(records[:1], by="word")["contribution"].sum() == pytest.approx(total)
