"""Denials, scripts and signs, from the notes to the risks. The truth is a simulation's."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from calm_jax import CalmClassifier
from calm_jax.model.blocks import Words
from common_jax.data.notes import negation
from common_jax.keys import keys_of
from tests.denied_notes import BASE, EFFECTS, denial_forms, denied_notes

QUICK = dict(channels=("numbers", "words"), bags=1, check_leaks=False, verbose=False)
DENIALS = denial_forms(["open fx", "amputation"]) + denial_forms(["rash", "open fx", "amputation"])
INJURED = ["Hurt at work. laceration.", "Hurt at home. sprain, head injury."]


def fit(notes, labels, groups=None):
    return CalmClassifier(**QUICK).fit(pd.DataFrame({"note": notes}), labels, groups)


def risks(model, notes):
    return model.predict_proba(pd.DataFrame({"note": notes}))[:, 1]


@functools.cache
def injury_model(denying, seed=0):
    X, y, _ = denied_notes(2000, denying, seed)
    return fit(X["note"], y)


# With seed 4, the few notes that deny something are by chance far sicker than the others.
@pytest.mark.parametrize(("denying", "seed"), [(0, 0), (0.01, 4), (0.05, 0), (0.5, 0)])
def test_a_denied_finding_scores_as_an_absent_one(denying, seed):
    model = injury_model(denying, seed)
    for note in INJURED:
        absent, *denied = risks(model, [note, *(f"{note} {x.upper()}." for x in DENIALS)])
        assert denied == pytest.approx([absent] * len(denied), abs=0.05)
    found = risks(model, [f"Hurt at work. laceration{x}." for x in ("", ", OPEN FX, AMPUTATION")])
    truth = expit([BASE, BASE + EFFECTS["open fx"] + EFFECTS["amputation"]])
    assert found == pytest.approx(truth, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("denying", [0.01, 0.05, 0.2, 0.5])
def test_denials_score_as_absences_over_many_seeds(denying):
    endings = [".", ", open fx, amputation.", *(f". {x}." for x in DENIALS)]
    notes = [note.removesuffix(".") + ending for note in INJURED for ending in endings]
    found = np.array([risks(injury_model(denying, seed), notes) for seed in range(12)])
    found = found.reshape(12, len(INJURED), -1)
    worst = np.abs(found[..., 2:] - found[..., :1]).max(axis=(1, 2))
    absent, present, denied = found[:, 0, 0], found[:, 0, 1], found[:, 0, 2:]
    print(
        f"{denying:.0%} deny: absent {absent.mean():.1%}, present {present.mean():.1%}, denied "
        f"{denied.mean():.1%}; the worst wording's distance, median {np.median(worst):.1%}, "
        f"largest {worst.max():.1%}, over 5 points in {(worst > 0.05).sum()} fits"
    )
    assert denied.mean(axis=1) == pytest.approx(absent, abs=0.05)


def test_a_denial_that_tells_something_is_learnt():
    random = np.random.default_rng(0)
    pulseless = random.random(400) < 0.2
    notes = [
        f"Found in bay {random.integers(30)}, no {'pulse' if each else 'rash'}."
        for each in pulseless
    ]
    model = fit(notes, random.random(400) < np.where(pulseless, 0.8, 0.1))
    assert risks(model, ["Without pulse", "Without rash"]) @ [1, -1] > 0.2


def test_denied_words_are_marked_and_take_no_shade_of_the_finding():
    model = injury_model(0.5)
    X = pd.DataFrame({"note": ["Amputation. No open fx or amputation.", "Open fx: no"]})
    spans = model.spans(X, by="word")
    sums = spans.groupby("record")["contribution"].sum()
    np.testing.assert_allclose(sums, model.contributions(X)["note"], atol=1e-9)
    denied = spans[spans["denied"]]
    assert denied["text"].tolist() == ["open", "fx", "or", "amputation", "Open", "fx"]
    assert denied["contribution"].abs().max() < spans["contribution"][0] / 10


def test_a_denied_phrase_is_counted_apart_and_named_as_denied():
    random = np.random.default_rng(0)
    found = random.random(300) < 0.2
    notes = [
        f"Block {random.integers(40)}. {'Has' if x else random.choice(['No', 'Without'])} necrosis."
        for x in found
    ]
    model = fit(notes, random.random(300) < np.where(found, 0.8, 0.1))
    table = model.explain(pd.DataFrame({"note": notes})).phrases("note").table
    affirmed, denied = table[table["phrase"].str.contains("necrosis")].itertuples()
    assert (affirmed.phrase, affirmed.records) == ("has necrosis", found.sum())
    assert (denied.phrase, denied.records) == ("necrosis (denied)", (~found).sum())
    assert affirmed.contribution > 0 > denied.contribution


def test_a_stored_model_keeps_its_cues(tmp_path, monkeypatch):
    model, notes = injury_model(0.5), [f"Sprain. {x}" for x in DENIALS]
    before = risks(model, notes)
    model.save(tmp_path)
    monkeypatch.setattr(negation, "CUES", {})
    np.testing.assert_array_equal(risks(CalmClassifier.load(tmp_path), notes), before)


@pytest.mark.parametrize(("patients", "kept"), [(4, False), (5, True)])
def test_a_denied_word_is_stored_only_if_five_patients_deny_it(patients, kept):
    groups = np.arange(120) // 3
    notes = [
        f"Seen at the clinic. {'No' if group < patients else 'Has'} syphilis." for group in groups
    ]
    keys = fit(notes, groups % 2, groups).model_.block(Words).keys
    assert (keys_of("denied", ["syphilis"])[0] in keys) == kept


def listed(others, raising, lowering, joint):
    """Notes of four entries and a fifth, which is the label."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=300)
    entries = [[*random.choice(others, 4), raising if x else lowering] for x in labels]
    return [joint.join(random.permutation(each)) for each in entries], labels


ENGLISH = ["cough", "gout", "pale", "thirsty", "limping", "wheeze", "cramp", "acne"]
CHINESE = ["牙疼", "眼花", "手麻", "脚肿", "流涕", "盗汗", "背酸", "口苦"]


@pytest.mark.parametrize(
    ("others", "raising", "lowering", "joint"),
    [
        (CHINESE, "咯血", "", ""),
        (["せき", "めまい", "かゆみ", "だるい", "しびれ", "むくみ"], "がん", "かん", ""),
        (["ไอ", "ผื่น", "ปวดหัว", "อ่อนเพลีย", "ท้องเสีย", "คัน"], "ชัก", "", ""),
        (ENGLISH, "sodium ↓", "sodium ↑", ", "),
        (ENGLISH, "score ≥ 3", "score ≤ 3", ", "),
        (ENGLISH, "protein \uff0b", "protein", ", "),
        (ENGLISH, "base excess -4", "base excess 4", ", "),
        (ENGLISH, "HIV", "HIV -", ", "),
    ],
)
def test_one_word_or_sign_decides_in_any_script(others, raising, lowering, joint):
    notes, labels = listed(others, raising, lowering, joint)
    assert roc_auc_score(labels[200:], risks(fit(notes[:200], labels[:200]), notes[200:])) > 0.98


def test_a_phrase_of_an_unspaced_script_is_shown_and_new_notes_are_not_strange():
    notes, labels = listed(CHINESE, "咯血", "", "")
    model, new = fit(notes[:200], labels[:200]), pd.DataFrame({"note": notes[200:]})
    assert model.explain(new).phrases("note").table["phrase"][0] == "咯血"
    assert model.check(new).empty
    assert len(model.check(pd.DataFrame({"note": ["骨折"]}))) == 1


@pytest.mark.parametrize("kind", ["category", "text"])
def test_case_and_accents_change_no_risk_and_are_not_new(kind):
    random = np.random.default_rng(0)
    severe = random.random(200) < 0.5
    X = pd.DataFrame({"note": np.where(severe, "şiddetli", "hafif")})
    y = random.random(200) < np.where(severe, 0.9, 0.1)
    model = CalmClassifier(kinds={"note": kind}, **QUICK).fit(X, y)
    spellings = ["şiddetli", "ŞİDDETLİ", "siddetli", "hafif", "HAFİF", "HAFIF"]
    found = risks(model, spellings).reshape(2, 3)
    assert np.ptp(found, axis=1).max() < 1e-9 < found[0, 0] - found[1, 0]
    assert model.check(pd.DataFrame({"note": spellings})).empty
