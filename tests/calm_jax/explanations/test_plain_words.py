"""What a clinician reads: ratios, deciding sentences, and a summary that says what is wrong."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calm_jax import CalmClassifier
from common_jax.data.columns.bands import find_bands, in_bands
from tests.browser import open_report

FILLER = [
    f"The {x} was looked at on the round and needed nothing further."
    for x in ("bed", "chart", "drip", "meal", "tray", "lamp")
]
ALARM = "She is gasping for breath."


def patients(count, seed, shift=0.0):
    random = np.random.default_rng(seed)
    gasping, age = random.random(count) < 0.3, random.integers(30, 90, count)
    notes = [" ".join([*random.permutation(FILLER), *[ALARM] * int(x), FILLER[0]]) for x in gasping]
    ward = random.choice(["north", "south", ""], count, p=[0.6, 0.3, 0.1])
    risk = expit((age - 60) / 15 + 2.5 * gasping + 0.8 * (ward == "south") - 2 + shift)
    X = pd.DataFrame({"age": age, "ward": ward, "note": notes})
    return X, pd.Series(random.random(count) < risk, name="died")


X, Y = patients(2500, 0)


@pytest.fixture(scope="module")
def model():
    return CalmClassifier(channels="numbers,words", pairs="none", verbose=False).fit(X, Y)


def test_an_odds_ratio_is_that_of_two_predictions_and_its_interval_holds_the_truth(model):
    table = model.explain(X, Y).effects().table.set_index(["component", "value"])
    assert list(table.loc["ward"].index) == ["south", "missing"]
    row = table.loc["ward", "south"]
    risks = model.predict_proba(X[:2].assign(age=50, ward=["north", "south"], note=ALARM))[:, 1]
    assert row["reference"] == "north"
    assert row["effect"] == pytest.approx(np.exp(np.diff(logit(risks))[0]))
    assert row["low"] < np.exp(0.8) < row["high"] < 2 * row["low"]
    ages = [int(x) for x in (*table.loc["age"].index, table.loc["age"]["reference"].iloc[0])]
    assert ages == np.quantile(X["age"], [0.1, 0.9, 0.5], method="inverted_cdf").tolist()


def test_a_long_note_is_shown_by_its_deciding_sentence(model, tmp_path):
    label = X.index[X["note"].str.contains(ALARM) & (X["ward"] == "")][0]
    table = model.explain(X[:200]).record(label).table.set_index("term")
    assert ALARM in table["excerpt"]["note"] and len(table["excerpt"]["note"]) < 170
    model.write_report(tmp_path / "report.html", X[:200], Y[:200], records=[label])
    with open_report(tmp_path / "report.html") as report:
        shown = report.page.locator("#record-0 .waterfall").inner_text()
        values = report.page.locator("#values").inner_text()
    assert (
        ALARM in shown
        and X["note"][label][:120] not in shown
        and re.search(r"ward\s+missing", shown)
    )
    assert ALARM in values


@pytest.mark.parametrize(
    ("shift", "verdict"), [(1, "its risks are too low"), (-1, "its risks are too high")]
)
@pytest.mark.parametrize("include_text", [True, False])
def test_the_summary_says_which_way_risks_are_wrong(model, shift, verdict, include_text, tmp_path):
    new, y = patients(400, 1, shift)
    model.write_report(tmp_path / "report.html", new, y, records=0, include_text=include_text)
    said = html.unescape((tmp_path / "report.html").read_text().partition("<nav")[0])
    assert verdict in said and "Predicting “died”" in said and f"{y.sum()} with the outcome" in said
    assert ("odds ratio" in said) == include_text


@pytest.mark.parametrize(
    ("bands", "cells", "expected"),
    [
        (["<=20", "20-50", ">50"], ["20", "20.5", "50", "51", "", "big"], [0, 1, 1, 2, "", "big"]),
        (["0-9", "10-19", "20+"], ["9.5", "10", "20"], ["9.5", 1, 2]),
        (["20-30", "30-40"], ["30", "29"], ["30", 0]),
        (["[0-10)", "[10-20)"], ["10", "0"], [1, 0]),
        (["1-2", "north"], ["1"], ["1"]),
    ],
)
def test_a_number_takes_a_band_only_if_it_can_mean_no_other(bands, cells, expected):
    found = in_bands(cells, find_bands(pd.Series(bands * 5)))
    assert found == [bands[x] if isinstance(x, int) else x for x in expected]
