"""The exported table gives every prediction, by the rules in the docs and with pandas alone."""

import io
import math
import re

import numpy as np
import pandas as pd
import pytest

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from common_jax.errors import InputError
from common_jax.reporting.spreadsheet import csv_text
from tests.competing import followed

QUICK = dict(bags=2, verbose=False, pairs="age & ward, age & size")
X, EVENT, TIME = followed(900)
X = X.assign(
    size=X["size"].where(X.index % 9 > 0),
    crp=np.where(X.index % 7, (X["age"] % 13).astype(str), np.where(X.index % 2, "<1", "refused")),
    ward=X["ward"].mask(X.index % 11 == 0).mask(X.index < 3, "North wing"),
)
ODD = pd.DataFrame(
    {
        "age": [5, 61.5, 200, None],
        "grade": [0, 2.5, None, 7],
        "size": [None, 1e3, 0.001, 1],
        "ward": ["SOUTH", "south east", None, "north"],
        "crp": ["<3", "lost", None, ">4"],
    }
)
NEW = pd.concat([X[:60], ODD], ignore_index=True)


def number(text):
    return pd.to_numeric(text.lstrip("<>="), errors="coerce")


def shares(rows, cell):
    """The weight that a cell gives each (kind, value) of one side of a term."""
    text = "" if pd.isna(cell) else str(cell).lower()
    sign = re.match("[<>]?=?", text)[0]
    for kind, value in rows:
        if kind == "level" and (value == text or (not sign and number(value) == number(text))):
            return {(kind, value): 1}
    knots = pd.Series({number(value): value for kind, value in rows if kind == "knot"})
    if len(knots) and not pd.isna(x := number(text)):
        x = min(max(x, knots.index[0]), knots.index[-1])
        low, high = knots.index[knots.index <= x][-1], knots.index[knots.index >= x][0]
        part = (x - low) / (high - low) if high > low else 0
        return {("knot", knots[high]): part, ("knot", knots[low]): 1 - part, ("bound", sign): 1}
    return {("missing", "") if not text and ("missing", "") in rows else ("other", ""): 1}


def totals(table, records):
    """A row a record, and a column an output."""
    amounts = table.filter(like="amount").astype(float)
    found = pd.DataFrame([amounts.iloc[0]] * len(records), records.index)
    for _, term in table[table["component"] != ""].groupby("term"):
        for label, record in records.iterrows():
            weights = pd.Series(1.0, term.index)
            for end in ["", "_2"][: 1 + bool(term["component_2"].iloc[0])]:
                rows = list(zip(term[f"kind{end}"], term[f"value{end}"], strict=True))
                own = shares(rows, record[term[f"component{end}"].iloc[0]])
                weights *= [own.get(row, 0) for row in rows]
            found.loc[label] += weights @ amounts.loc[term.index]
    return found


def incidences(table, logits, time):
    baseline = table[table["kind"] == "baseline"]
    times, hazards = baseline["value"].astype(float), baseline.filter(like="amount").astype(float)
    passed = (
        ((time - times.shift()) / times.diff()).clip(0, 1).where(times.diff() > 0, times <= time)
    )
    found, free = 0 * logits, 1.0
    for _, rise in hazards.diff().fillna(0).mul(passed.astype(float), axis=0).iterrows():
        if rise.any():
            exposure = math.e**logits * rise
            leaving = free * (1 - math.e ** -exposure.sum(axis=1))
            found += exposure.mul(leaving / exposure.sum(axis=1), axis=0)
            free -= leaving
    return found


def exported(model):
    return pd.read_csv(
        io.StringIO(csv_text(model.model_table(X))), dtype=str, keep_default_na=False
    )


def test_two_classes_with_pairs_and_edits():
    model = CalmClassifier(**QUICK).fit(X, EVENT == 1)
    model.scale_component("size", 0.5)
    model.set_contribution("age", 61.5, 2.0)
    model.set_contribution("ward", "", like="south")
    model.recalibrate(X, EVENT > 0)
    table = exported(model)
    assert {"knot", "level", "bound", "missing", "other"} <= set(table["kind"])
    assert "wing" not in table.to_csv().lower() and set(table["component_2"]) == {
        "",
        "ward",
        "size",
    }
    found = 1 / (1 + math.e ** -totals(table, NEW)["amount"])
    np.testing.assert_allclose(found, model.predict_proba(NEW)[:, 1], atol=1e-9)


def test_three_classes_and_a_quantity_with_its_floor():
    model = CalmClassifier(**QUICK).fit(X, EVENT)
    np.testing.assert_allclose(
        totals(exported(model), NEW), model.decision_function(NEW), atol=1e-9
    )
    model = CalmRegressor(**QUICK).fit(X, np.maximum(X["age"] - 60 + TIME, 0))
    table = exported(model)
    floor = float(table.set_index("term")["amount"]["floor"])
    np.testing.assert_allclose(
        totals(table, NEW)["amount"].clip(floor), model.predict(NEW), atol=1e-9
    )


@pytest.mark.parametrize("event", [EVENT, EVENT > 0])
def test_cumulative_incidences_at_any_time(event):
    model = CalmSurvival(**QUICK).fit(X, (event, np.where(X.index % 4, TIME, np.floor(TIME))))
    table = exported(model)
    logits = totals(table, NEW)
    for time in (0, 0.37, 2, 8):
        expected = model.predict_incidence(NEW, [time])[..., 0]
        np.testing.assert_allclose(incidences(table, logits, time), expected, atol=1e-9)


def test_a_table_that_would_not_hold_the_model_is_refused():
    settings = dict(bags=1, verbose=False, channels="numbers,words")
    with pytest.raises(InputError, match=r"lack 1 of the model's levels"):
        CalmClassifier(**settings).fit(X, EVENT).model_table(X[X["ward"] != "west"])
    noted = X.assign(ward="Seen today, and sent on to the " + X["ward"] + " ward.")
    with pytest.raises(InputError, match=r"words or letters of \['ward'\]"):
        CalmClassifier(**settings).fit(noted, EVENT).model_table(noted)


def test_a_coded_number_beyond_trainings_scores_as_the_nearest():
    model = CalmSurvival(**QUICK).fit(
        X[X["grade"] > 1], (EVENT[X["grade"] > 1], TIME[X["grade"] > 1])
    )
    terms = model.contributions(X[:4].assign(grade=[1, 2, 2.5, 3]))["grade"][1].to_numpy()
    assert terms[0] == terms[1] < terms[3] and terms[2] == pytest.approx(terms[[1, 3]].mean())


def test_a_new_level_scores_as_the_average_one_however_odd_the_missing_ones_were():
    y = (EVENT == 1) & (X.index % 11 > 0)
    wards = X[["age", "ward"]].replace("North wing", "north")
    terms = (
        CalmClassifier(bags=2, verbose=False)
        .fit(wards, y)
        .contributions(wards[:2].assign(ward=["east", ""]))
    )
    assert terms["ward"][0] == pytest.approx(0, abs=1e-6) and terms["ward"][1] < -1


@pytest.mark.parametrize("columns", [["age", "ward"], ["age", "ward", "note"]])
def test_a_few_missing_cells_do_not_lend_their_risk_to_a_new_level(columns):
    random = np.random.default_rng(0)
    words = random.choice(["pain", "cough", "fever", "rash", "tired", "well"], (len(X), 8))
    ward = pd.Series(random.choice(["north", "south", "west"], len(X))).mask(X.index < 4)
    table = X.assign(ward=ward, note=[" ".join(row) for row in words])[columns]
    risk = 0.1 + 0.1 * (ward == "north") + (X.index < 4)
    model = CalmClassifier(bags=2, verbose=False, channels="numbers,words")
    model.fit(table, random.random(len(X)) < risk)
    terms = model.contributions(table[:3].assign(ward=["south", "east", "north"]))["ward"]
    assert terms[0] < terms[1] < terms[2] and abs(terms[1]) < 0.1
