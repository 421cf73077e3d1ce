"""Each trained variant against its formula, on the states that PEFT gives from its export."""

import copy
import functools
import itertools
import json
import logging
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from scipy.optimize import brentq
from scipy.special import expit
from tokenizers import Tokenizer

from calm_jax import CalmClassifier
from calm_jax.model.blocks import Language
from calm_jax.token_cache import reusing_tokens
from calm_jax.tuning import heads
from calm_jax.tuning.batches import Sampler
from calm_jax.tuning.transfer import Teacher
from common_jax.backbones.tokenizing import SegmentTokenizer
from common_jax.errors import InputError
from tests.tiny_checkpoint import BOS, EOS, toy_cohort

X, _, _ = toy_cohort(640)
# Neither column tells anything alone.
AGREE = (X["state"].isin(["calm", ""]) == (X["age"] > 50)).astype(int)
DROWSY = (X["state"] == "very drowsy").astype(int)
PLACE = X["state"].map({"calm": "home", "very drowsy": "icu"}).fillna("ward").where(AGREE > 0, "or")
QUICK = dict(
    recipe="paper",
    num_layers=1,
    epochs=3,
    batch_size=64,
    lora_targets="v_proj,up_proj",
    learning_rate=3e-3,
    head_learning_rate=0.03,
    attention="reference",
    verbose=False,
)
CASES = {
    "black_box": (DROWSY, dict(variant="black_box")),
    "calm2": (AGREE, dict(variant="calm2", pair_rank=4, pair_weight=0.3)),
    "calm2, four classes": (PLACE, dict(variant="calm2", pair_rank=4, pair_weight=0.3)),
    "text_pairs": (AGREE, dict(variant="text_pairs", pairs="age & state", pair_weight=0.3)),
}


@pytest.fixture(scope="module")
def fitted(tiny_checkpoint):
    @functools.cache
    def fit(case):
        labels, settings = CASES[case]
        model = CalmClassifier(tiny_checkpoint, **QUICK, **settings)
        with mock.patch.object(heads, "with_network", wraps=heads.with_network) as converted:
            model.fit(X, labels, validation=(X[:100], labels[:100]))
        model.network = converted.call_args.args[1:3]  # The trained parameters and standardiser.
        return model

    return fit


@pytest.fixture(scope="module")
def black_box_folder(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("black_box")
    fitted("black_box").save(folder)
    return folder


def states_from_peft(model, checkpoint, folder, groups, records):
    """h[record, group], from the group's components written a line each."""
    model.export_adapters(folder)
    base = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, num_hidden_layers=1)
    decoder = peft.PeftModel.from_pretrained(base, folder).eval().get_decoder()
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))

    def state(record, group):
        text = "\n".join(f"{name}: {record[name]}".strip() for name in group)
        ids = [BOS, *tokenizer.encode(text, add_special_tokens=False).ids, EOS]
        return decoder(torch.tensor([ids])).last_hidden_state[0, -1].detach().numpy()

    return np.array([[state(r, group) for group in groups] for r in records.to_dict("records")])


def shift_to_prevalence(distinct_log_odds, labels):
    """Makes the validation records' mean risk, at the training prevalence, that prevalence."""
    log_odds = distinct_log_odds[X.groupby(list(X), sort=False, dropna=False).ngroup()[:100]]
    positive, rate = labels[:100].to_numpy() == 1, labels.mean()

    def excess(shift):
        risks = expit(log_odds + shift)
        return rate * risks[positive].mean() + (1 - rate) * risks[~positive].mean() - rate

    return brentq(excess, -10, 10)


@pytest.mark.parametrize("case", CASES)
def test_a_variants_terms_sum_to_its_formula(fitted, tiny_checkpoint, tmp_path, case):
    model, records = fitted(case), X.drop_duplicates()
    groups = [list(X)] if case == "black_box" else [[name] for name in X]
    groups += [["state", "age"]] * (case == "text_pairs")
    h = states_from_peft(model, tiny_checkpoint, tmp_path, groups, records).astype(np.float64)
    params, shift = model.network
    h = (h - shift.means) / shift.scales[:, None]
    each = [h[:, i] @ params["heads"]["weights"][i] for i in range(len(groups))]
    if case.startswith("calm2"):
        u = [h[:, i] @ params["projections"][i] for i in range(3)]
        pairs = itertools.combinations(range(3), 2)
        each += [(u[i] * u[j]) @ w for (i, j), w in zip(pairs, params["pair_heads"], strict=True)]
    z = each[0] if case == "black_box" else 0.7 * np.mean(each[:3], 0) + 0.3 * np.mean(each[3:], 0)
    counts = np.unique(CASES[case][0], return_counts=True)[1]
    z = z + params["heads"]["bias"] + np.log(counts / counts.min())
    expected = z[:, 1] - z[:, 0] if z.shape[1] == 2 else z - z.mean(axis=1, keepdims=True)
    if z.shape[1] == 2:  # Of the four classes, one is too rare in validation to fit an intercept.
        expected += shift_to_prevalence(expected, CASES[case][0])

    terms = model.contributions(records)
    found = sum(terms[name].to_numpy() for name in model.terms_) + model.intercept_
    assert np.abs(expected).max() > 1
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_centring_moves_no_logit_and_leaves_every_term_a_mean_of_zero(fitted, case):
    model = fitted(case)
    if case != "black_box":  # which is centred on a sample
        np.testing.assert_allclose(model.contributions(X).mean(), 0, atol=1e-5)
    np.testing.assert_allclose(
        model.decision_function(X[:100]), model.validation_logits_, atol=1e-5
    )


@pytest.mark.parametrize("case", ["calm2", "text_pairs"])
def test_pairs_learn_what_no_component_tells_alone(fitted, case):
    model = fitted(case)
    assert model.score(X, AGREE) == 1
    assert model.contributions(X).abs().mean().idxmax() == "state & age"
    assert model.terms_["state & age"] == ("state", "age")


def test_a_calm2_pair_holds_no_main_effect_of_independent_components(fitted):
    model, shares = fitted("calm2"), X["state"].value_counts(normalize=True)
    grid = pd.DataFrame(itertools.product([30, 85], shares.index), columns=["age", "state"])
    terms = model.contributions(grid.assign(colour="red"))
    pair = terms["state & age"].to_numpy().reshape(2, -1)
    by_age = pair @ shares.to_numpy()
    assert abs(by_age[0] - by_age[1]) < 1e-5 < np.ptp(pair)
    assert np.ptp(terms["age"].to_numpy().reshape(2, -1), axis=1).max() < 1e-9


def test_a_pair_of_texts_shares_its_first_text_in_the_tree(fitted):
    model = fitted("text_pairs").model_
    backbone = model.encoder.backbone
    record = model.segmenter(pd.DataFrame([dict(state="calm", age="30", colour="")]), backbone)
    tree = backbone.tree(record.segments)
    added = len(tree.nodes(record.index[0])) - len(tree.nodes(record.index[0, :3]))
    assert added == len("\nage: 30") + 1


@pytest.mark.parametrize("case", CASES)
def test_every_variant_is_saved_pickled_and_copied_whole(fitted, tmp_path, case):
    model = fitted(case)
    model.save(tmp_path)
    for other in CalmClassifier.load(tmp_path), pickle.loads(pickle.dumps(model)):
        found, expected = other.contributions(X[:100]), model.contributions(X[:100])
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)
        assert other.predict_proba(X[:0]).shape == (0, len(model.classes_))
    assert copy.deepcopy(model).model_.encoder is model.model_.encoder


def test_a_teachers_logits_are_moved_to_the_students_prevalence(fitted):
    model, labels = fitted("black_box"), DROWSY.to_numpy()
    sampler = Sampler(labels, balance=True, redraw=False, seed=0)
    targets = Teacher(model.model_).soft_targets(model.texts(X), sampler, epochs=2)
    drawn, odds = sampler.epoch(1), labels.mean() / (1 - labels.mean())
    expected = model.decision_function(X)[drawn] - np.log(odds)
    np.testing.assert_allclose(np.diff(targets[drawn]).ravel(), expected, atol=1e-5)


def test_with_alpha_one_a_student_follows_its_teacher_and_not_the_labels(
    fitted, tiny_checkpoint, black_box_folder
):
    settings = QUICK | dict(variant="distill", teacher=black_box_folder, distill_alpha=1, epochs=8)
    unrelated = np.random.default_rng(0).permutation(DROWSY)
    student = CalmClassifier(tiny_checkpoint, **settings, patience=None)
    student.fit(X, unrelated, validation=(X[:100], DROWSY[:100]))
    assert student.score(X, DROWSY) == 1
    assert student.teacher_.model_.encoder.backbone is student.model_.encoder.backbone
    assert list(student.terms_) == list(X)


@pytest.mark.slow
def test_distillation_trains_the_black_box_that_the_same_settings_give(fitted, tiny_checkpoint):
    student = CalmClassifier(tiny_checkpoint, variant="distill", **QUICK)
    student.fit(X, DROWSY, validation=(X[:100], DROWSY[:100]))
    expected = fitted("black_box").validation_logits_
    np.testing.assert_array_equal(student.teacher_.validation_logits_, expected)
    assert np.abs(expit(student.validation_logits_) - expit(expected)).mean() < 0.15


@pytest.mark.parametrize("init_head", [False, True])
def test_a_model_starts_from_a_black_boxs_adapters_and_on_request_its_head(
    fitted, tiny_checkpoint, black_box_folder, init_head
):
    still = dict(epochs=1, learning_rate=0, head_learning_rate=0, init_head=init_head)
    model = CalmClassifier(tiny_checkpoint, init_from=black_box_folder, **QUICK | still)
    started, source = model.fit(X, DROWSY).model_, fitted("black_box").model_
    np.testing.assert_equal(started.adapters, source.adapters)
    slopes = 3 * started.block(Language).heads  # The paper averages its three heads.
    expected = init_head * source.block(Language).heads
    np.testing.assert_allclose(slopes, np.repeat(expected, 3, axis=0), rtol=1e-5)


@pytest.mark.parametrize(
    ("setting", "changes", "records", "labels", "message"),
    [
        ("teacher", {}, X[["state", "age"]], DROWSY, "same components"),
        ("teacher", {}, X, PLACE, r"has the classes \[0, 1\]"),
        ("teacher", {"variant": "black_box"}, X, DROWSY, "A black box has no teacher"),
        ("init_from", {"lora_alpha": 16}, X, DROWSY, "lora_rank and lora_alpha"),
        ("init_from", {"num_layers": 2}, X, DROWSY, r"another num_layers \(1\)"),
    ],
)
def test_a_saved_model_that_does_not_fit_is_refused(
    tiny_checkpoint, black_box_folder, setting, changes, records, labels, message
):
    model = CalmClassifier(tiny_checkpoint, **QUICK | changes | {setting: black_box_folder})
    with pytest.raises(InputError, match=message):
        model.fit(records, labels)


@pytest.mark.parametrize("setting", ["teacher", "init_from"])
def test_a_saved_model_may_have_seen_the_held_out_records_and_fit_says_so(
    black_box_folder, setting, caplog
):
    with pytest.raises(InputError, match="neither a folder"):
        CalmClassifier("no such folder", **{setting: black_box_folder}).fit(X, DROWSY)
    assert f"{setting}: {black_box_folder} does not say which records" in caplog.text


def test_only_a_black_box_can_teach(fitted, tiny_checkpoint, tmp_path):
    fitted("calm2").save(tmp_path / "model")
    with pytest.raises(InputError, match=r"teacher needs a black box.*'calm2'"):
        CalmClassifier(tiny_checkpoint, teacher=tmp_path).fit(X, AGREE)


def test_the_export_names_only_the_layers_that_were_trained(fitted, tiny_checkpoint, tmp_path):
    fitted("calm2").export_adapters(tmp_path)
    whole = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    adapted = [name for name, x in whole.named_parameters() if "lora_B" in name and x.any()]
    assert len(adapted) == sum("lora_B" in name for name, _ in whole.named_parameters()) == 2
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(tiny_checkpoint)


def test_texts_are_tokenised_once_only_where_reuse_is_asked_for(fitted, monkeypatch):
    model, calls, tokenise = fitted("calm2"), [], SegmentTokenizer.tokenize
    monkeypatch.setattr(SegmentTokenizer, "tokenize", lambda *a: calls.append(1) or tokenise(*a))
    with reusing_tokens():
        first, again, other = (model.decision_function(x) for x in (X, X.copy(), X[::-1]))
    model.decision_function(X)
    assert len(calls) == 3 * X.shape[1]
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(first, other[::-1], atol=1e-5)


def test_truncation_is_counted_by_record_and_by_component(fitted, caplog):
    records = X[:20].assign(state="calm", colour=["x" * 600] * 3 + ["red"] * 17)
    with caplog.at_level(logging.WARNING):
        fitted("black_box").decision_function(records)
    by_component, whole = (text for text in caplog.messages if "truncation" in text)
    assert "Heavy truncation: 3 of 20 records have a text cut to 512 tokens" in by_component
    assert "(3 in 'colour'), which leaves out 294 tokens" in by_component
    assert "(3 in 'whole record'), which leaves out 60 tokens" in whole
