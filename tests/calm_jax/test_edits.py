import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from calm_jax import CalmClassifier
from calm_jax.edits import Edit
from common_jax.errors import InputError
from tests.lookup_model import LookupModel, outcomes, ward

X = ward(60)
CLASSES = ("heart", "lung", "skin")


def model(classes=(0, 1), variant="calm2"):
    return LookupModel(list(X), classes, variant)


@pytest.mark.parametrize("classes", [(0, 1), CLASSES])
def test_a_dropped_component_and_its_pairs_no_longer_matter(classes):
    edited = model(classes)
    edited.drop_component("oxygen")
    terms, learned = edited.contributions(X), edited.unedited_contributions(X)
    gone = ["oxygen", "age & oxygen", "oxygen & note"]
    assert (terms[gone] == 0).all(axis=None)
    kept = ["age", "note", "age & note"]
    pd.testing.assert_frame_equal(terms[kept], learned[kept])
    assert (edited.predict_proba(X) == edited.predict_proba(X.assign(oxygen="anything"))).all()


def test_scaling_multiplies_the_term_and_its_pairs():
    edited = model()
    edited.scale_component("age", 0.25)
    factors = [0.25 if "age" in name else 1 for name in edited.terms_]
    pd.testing.assert_frame_equal(edited.contributions(X), model().contributions(X) * factors)


def test_setting_a_value_changes_only_that_term_of_the_records_that_have_it():
    edited, expected = model(), model().contributions(X)
    edited.set_contribution("oxygen", " Ventilator ", 1.5)
    expected.loc[X["oxygen"] == "Ventilator", "oxygen"] = 1.5
    pd.testing.assert_frame_equal(edited.contributions(X), expected)


@pytest.mark.parametrize("classes", [(0, 1), CLASSES])
def test_scoring_a_variant_like_its_usual_wording_clears_the_audit(classes):
    edited = model(classes)
    before = edited.explain(X)
    edited.set_contribution("oxygen", "Room air (RA)", like="Room air")
    assert len(before.wording_audit(least_gap=1e-9).table) == 1
    assert edited.explain(X).wording_audit(least_gap=1e-9).table.empty


def test_explanations_made_before_an_edit_go_on_describing_the_earlier_model():
    edited = model()
    found = edited.explain(X)
    edited.drop_component("age")
    table = found.what_if("stay-0", "oxygen", X["oxygen"]["stay-0"]).table
    np.testing.assert_allclose(table["new_probability"], model().predict_proba(X[:1])[:, 1])


def test_a_contribution_for_each_class_is_centred():
    edited = model(CLASSES)
    edited.set_contribution("oxygen", "", {"skin": 3, "heart": 0, "lung": 0})
    terms = edited.contributions(X.assign(oxygen=None))["oxygen"]
    assert terms.iloc[0].to_dict() == {"heart": -1, "lung": -1, "skin": 2}


edit_lists = st.lists(
    st.tuples(st.sampled_from(["scale", "set"]), st.sampled_from(list(X)), st.floats(-3, 3)),
    min_size=1,
    max_size=4,
)


def edited_by(edits):
    edited = model()
    for action, name, amount in edits:
        if action == "scale":
            edited.scale_component(name, amount)
        else:
            edited.set_contribution(name, X[name].iloc[0], amount)
    return edited


@given(edit_lists, st.data())
def test_undoing_any_edit_leaves_the_model_that_the_others_make(edits, data):
    undone = data.draw(st.integers(1, len(edits)))
    edited, expected = edited_by(edits), edited_by(edits[: undone - 1] + edits[undone:])
    edited.undo_edit(undone)
    assert (edited.decision_function(X[:4]) == expected.decision_function(X[:4])).all()
    for _ in edits[1:]:
        edited.undo_edit()
    assert (edited.decision_function(X[:4]) == model().decision_function(X[:4])).all()
    assert len(edited.edit_log()) == 2 * len(edits)
    assert not edited.edit_log()["in_force"].any()


def test_an_edit_logs_its_metrics_before_and_after_and_the_log_survives_storage():
    edited, y = model(), outcomes(model(), X)
    edited.scale_component("note", 2)
    before = edited.predict_proba(X)[:, 1]
    edit = edited.set_contribution("oxygen", "Ventilator", 4, X, y, reason="Implausible")
    after = edited.predict_proba(X)[:, 1]
    scores = {"auc_pr": oracle.average_precision_score, "brier": oracle.brier_score_loss}
    for name, score in scores.items():
        row = edit.metrics.loc[name]
        assert row[["before", "after"]].tolist() == pytest.approx(
            [score(y, before), score(y, after)]
        )
        assert row["low"] < row["difference"] < row["high"]
    logged = edited.edit_log().loc[2]
    assert logged["changed_records"] == (X["oxygen"] == "Ventilator").sum()
    assert (logged["reason"], logged["auc_pr_after"]) == (
        "Implausible",
        edit.scores["auc_pr"]["after"],
    )

    reopened = model()
    reopened.edits_ = tuple(
        Edit(**json.loads(json.dumps(vars(edit), allow_nan=False))) for edit in edited.edits_
    )
    assert reopened.edits_ == edited.edits_
    assert (reopened.predict_proba(X)[:, 1] == after).all()


def test_a_value_of_few_patients_is_set_in_any_spelling_without_being_stored(tmp_path):
    records = ward(200).assign(born=[f"19{n % 90 + 10}-03-{n % 28 + 1:02}" for n in range(200)])
    records.loc["stay-0", ["note", "oxygen", "born"]] = "Mrs Quillon fell", "Xqvjk", "1931-07-19"
    fitted = CalmClassifier(channels=["numbers", "words"], bags=1)
    fitted.fit(records, np.arange(200) % 2)
    for name in ("note", "oxygen", "born"):
        fitted.set_contribution(name, records[name]["stay-0"], 3.0)
    fitted.set_contribution("oxygen", "Ventilator", 1.0)
    fitted.set_contribution("age", 999, 0.0)
    fitted.save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert [word for word in (b"quillon", b"xqvjk", b"1931-07") if word in stored] == []

    reopened = CalmClassifier.load(tmp_path)
    assert [edit.value for edit in reopened.edits_] == [None, None, None, "Ventilator", "999"]
    respelt = records.assign(note=records["note"].str.upper(), oxygen=records["oxygen"] + ".")
    terms = reopened.contributions(respelt)[["note", "oxygen", "born"]]
    assert (terms == 3).all(axis=1).tolist() == (terms == 3).any(axis=1).tolist()
    assert (terms == 3).all(axis=1).tolist() == [True] + [False] * 199


def test_setting_a_value_that_no_record_has_warns(caplog):
    model().set_contribution("oxygen", "Ventilater", 0, X, outcomes(model(), X))
    assert "Check its spelling" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.drop_component("ages"), "Did you mean 'age'"),
        (lambda m: m.drop_component("age", X), "both"),
        (lambda m: m.drop_component("age", X, [1] * 60), "single class"),
        (lambda m: m.scale_component("age", float("nan")), "finite number"),
        (lambda m: m.scale_component("age", "half"), "finite number"),
        (lambda m: m.set_contribution("age", "1"), "either"),
        (lambda m: m.set_contribution("age", "1", 0.5, like="2"), "either"),
        (lambda m: m.set_contribution("note", "x", 1), "Edit 1 dropped 'note'"),
        (lambda m: m.undo_edit(5), r"one of \[1\]"),
        (lambda m: model().undo_edit(), "no edit in force"),
        (lambda m: model(CLASSES).set_contribution("age", "1", 0.5), "each of"),
        (lambda m: model(variant="black_box").drop_component("age"), "black box"),
    ],
)
def test_a_refused_edit_leaves_the_log_as_it_was(call, message):
    edited = model()
    first = edited.drop_component("note")
    with pytest.raises(InputError, match=message):
        call(edited)
    assert edited.edits_ == (first,)
