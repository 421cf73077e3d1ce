"""Patients stay apart, whether or not they are named."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_validate

from calm_jax import CalmClassifier
from common_jax.errors import InputError
from tests.repeated_notes import repeated_notes

QUICK = dict(channels="numbers,words", bags=2, verbose=False)
RANDOM = np.random.default_rng(0)
PATIENTS = np.arange(400) // 2
X = pd.DataFrame({"age": RANDOM.integers(18, 95, 400), "mrn": 7000 + PATIENTS})
Y = (RANDOM.logistic(size=400) < (X["age"] - 60) / 15).astype(int)


@pytest.mark.parametrize("edit", ["copied", "retyped"])
def test_noise_in_four_notes_a_patient_is_no_signal_without_groups(edit):
    notes, new = repeated_notes(150, edit), repeated_notes(100, each=1, seed=1)
    model = CalmClassifier(**QUICK).fit(notes[["note"]], notes["label"])
    rate = notes["label"].mean()
    assert model.channel_scores_["all"] < rate + 0.12
    assert model.explain(new).influence().table["low"].tolist() == [0]
    assert np.abs(model.predict_proba(new)[:, 1] - rate).max() < 0.1
    apart = CalmClassifier(**QUICK).fit(notes[["note"]], notes["label"], notes.index)
    assert apart.channel_scores_["all"] > 0.9  # What the copies would make of it.


def test_copies_of_training_records_do_not_flatter_validation_that_is_learnt_from():
    notes = repeated_notes(150)
    model = CalmClassifier(learn_from_validation=True, **QUICK)
    model.fit(notes[["note"]][:400], notes.label[:400], validation=(notes[400:], notes.label[400:]))
    assert roc_auc_score(notes.label[400:], model.validation_logits_) < 0.68


def test_an_id_is_refused_until_it_has_a_role_or_a_kind():
    with pytest.raises(InputError, match=r"looks like an id.*'mrn'.*as groups"):
        CalmClassifier(**QUICK).fit(X, Y)
    assert CalmClassifier(kinds={"mrn": "number"}, **QUICK).fit(X, Y).kinds_["mrn"] == "number"
    model = CalmClassifier(**QUICK).fit(X, Y, groups=X["mrn"])
    assert not model.contributions(X)["mrn"].any()


@pytest.mark.parametrize(
    ("weights", "message"), [(RANDOM.random(400), "fractions"), (1 + PATIENTS % 3, "3 patients")]
)
def test_weights_in_the_place_of_groups_are_refused(weights, message):
    with pytest.raises(InputError, match=f"{message}.*sample_weight="):
        CalmClassifier(**QUICK).fit(X[["age"]], Y, weights)


def test_scikit_learn_routes_groups_to_fit_without_being_asked():
    with sklearn.config_context(enable_metadata_routing=True):
        routed = dict(params={"groups": X["mrn"]}, return_estimator=True, error_score="raise")
        found = cross_validate(CalmClassifier(**QUICK), X, Y, cv=GroupKFold(2), **routed)
    assert [model.kinds_["mrn"] for model in found["estimator"]] == ["constant"] * 2


def test_a_leak_stays_with_the_model_and_stands_in_its_report(tmp_path):
    told = X[["age"]].assign(discharged_to=np.where(Y, "morgue", "home"))
    CalmClassifier(**QUICK).fit(told[:300], Y[:300], PATIENTS[:300]).save(tmp_path / "model")
    model, train = CalmClassifier.load(tmp_path / "model"), (told[:300], Y[:300], PATIENTS[:300])
    test = dict(groups=PATIENTS[290:], validation=train, records=0)
    metrics = model.write_report(tmp_path / "report.html", told[290:], Y[290:], **test)
    column, shared = metrics["leaks"]
    assert "'discharged_to' gives the label away" in column
    assert "10 of 110 test records belong to a patient" in shared
