import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from scipy.special import expit

from common_jax.errors import InputError
from common_jax.reporting.figures import figure_bytes
from tests.browser import svg_text
from tests.lookup_model import LookupModel, outcomes, ward

X = ward()
CLASSES = ("heart", "lung", "skin")
TYPED = r"<script>a</script> $x$ {{ 7 }} $\b$"
OXYGEN = {"Room air": -0.5, "Room air (RA)": 0.25, "Nasal cannula": 0.5, "Ventilator": 2, "": 0}
EFFECTS = {
    "age": lambda age: (int(age.split()[0]) - 60) / 40 if age[:1].isdigit() else 0.3,
    "oxygen": lambda text: OXYGEN.get(text, 1.0),
    "age & oxygen": lambda age, oxygen: (age >= "70") * (oxygen == "Ventilator") * 3.0,
}


def model(variant="calm2", classes=(0, 1)):
    return LookupModel(list(X), classes, variant, EFFECTS if len(classes) == 2 else None)


def drawn(explanation):
    return svg_text(figure_bytes(explanation.figure(), "svg"))


def test_influence_is_the_mean_absolute_term_with_scipys_interval():
    terms = model().contributions(X)
    table = model().explain(X).influence().table
    expected = terms[list(X)].abs().mean().sort_values(ascending=False)
    assert table["influence"].to_dict() == pytest.approx(expected.to_dict())
    assert list(table.index) == list(expected.index)
    oracle = stats.bootstrap((terms["age"].abs(),), np.mean, method="percentile", random_state=0)
    np.testing.assert_allclose(table.loc["age", ["low", "high"]], oracle.confidence_interval, 0.02)
    in_pairs = (terms["age & oxygen"] + terms["age & note"]).abs().mean()
    assert table.loc["age", "in_pairs"] == pytest.approx(in_pairs)


def test_a_patients_repeated_records_do_not_narrow_the_interval():
    repeated = X.iloc[np.arange(len(X)).repeat(4)]
    by_patient = model().explain(repeated, groups=repeated.index).influence().table
    pd.testing.assert_frame_equal(by_patient, model().explain(X).influence().table)


def test_a_weight_counts_in_every_mean_as_that_many_copies_would():
    counts = np.where(X["oxygen"] == "Ventilator", 6, np.arange(len(X)) % 2)
    copies = X.iloc[np.arange(len(X)).repeat(counts)]
    weighted = model().explain(X, sample_weight=counts / 7)
    repeated = model().explain(copies, groups=copies.index)
    for method in ("influence", "pairs", "pair_matrix"):
        tables = (getattr(found, method)().table for found in (weighted, repeated))
        pd.testing.assert_frame_equal(*tables)


def test_influence_is_over_all_classes_or_the_one_asked_for():
    sizes, found = model(classes=CLASSES).contributions(X).abs(), model(classes=CLASSES).explain(X)
    assert found.influence().table["influence"]["age"] == pytest.approx(
        sizes["age"].mean(axis=None)
    )
    of_lung = found.influence(of_class="lung").table["influence"]["age"]
    assert of_lung == pytest.approx(sizes["age", "lung"].mean())


def test_answers_are_listed_with_their_counts_risks_and_observed_rates():
    y = outcomes(model(), X)
    table = model().explain(X, y).risk_by_value("oxygen").table.set_index("value")
    assert list(table.index) == sorted(OXYGEN, key=OXYGEN.get, reverse=True)
    assert table["contribution"].to_dict() == OXYGEN
    assert table["records"].to_dict() == X["oxygen"].value_counts().to_dict()
    assert table["risk"]["Ventilator"] == pytest.approx(expit(2 - 1))
    assert table["observed_rate"]["Ventilator"] == y[X["oxygen"] == "Ventilator"].mean()


def test_five_values_span_the_twenty_commonest_as_in_the_paper():
    names = [f"ward {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    records = pd.DataFrame({"place": names[:20] * 5 + names[20:]})
    wards = LookupModel(["place"], effects={"place": names.index})
    table = wards.explain(records).risk_by_value("place", show=5).table
    assert table.loc[table["shown"] != "", "contribution"].tolist() == [19, 14, 10, 5, 0]
    assert len(table) == 26


@pytest.mark.parametrize("show", [2, 3, 5, 9])
@pytest.mark.parametrize("commonest", [1, 6, 10])
def test_the_commonest_values_are_shown_wherever_their_risks_lie(show, commonest):
    names = [f"ward {letter}" for letter in "abcdefghijklmno"]
    records = pd.DataFrame({"place": names * 3 + [names[commonest]] * 60 + [names[3]] * 9})
    wards = LookupModel(["place"], effects={"place": names.index})
    table = wards.explain(records).risk_by_value("place", show=show).table
    shown = set(table.loc[table["shown"] != "", "contribution"])
    assert len(shown) == show
    assert shown >= {commonest, *([0, 14] if show > 2 else []), *([3] if show > 3 else [])}


def test_a_curve_of_many_values_is_drawn_from_few_and_keeps_its_spike():
    spike = {"x": lambda text: 5.0 * (text == "7777") + int(text) / 1e4}
    records = pd.DataFrame({"x": range(10_000)})
    found = LookupModel(["x"], effects=spike).explain(records).risk_by_value("x")
    x, y = max((line.get_data() for line in found.figure().axes[0].lines), key=np.size)
    assert len(found.table) == 10_000 > 5 * len(x)
    assert (x[0], x[y.argmax()], x[-1]) == (0, 7777, 9999)


def test_an_error_quotes_no_label_that_a_record_has():
    found = model().explain(X.iloc[[0, 0, 1]])
    for label in ("stay-0", "nobody"):
        with pytest.raises(InputError, match="records have the label") as raised:
            found.record(label)
        assert "stay" not in str(raised.value)


def test_numbers_make_a_curve_in_numeric_order_with_other_values_beside_it():
    records = X.assign(age=["100 years", "9 years", "", "unknown", *X["age"][4:]])
    found = model().explain(records).risk_by_value("age")
    curve = found.table[found.table["shown"] == "curve"]
    assert curve["number"].tolist() == [9, *range(30, 95, 5), 100]
    np.testing.assert_allclose(curve["contribution"], (curve["number"] - 60) / 40)
    assert all(word in drawn(found) for word in ("(year)", "unknown", "missing"))


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["-2", "-.5", "+1.50", "3"], [-2, -0.5, 1.5, 3]),
        (["pH 7.1", "pH 7.25", "pH 7.3", "pH 7.4"], [7.1, 7.25, 7.3, 7.4]),
        (["900", "1,200", "2,500.5", "12,000"], [900, 1200, 2500.5, 12000]),
        (["12 hours", "1 day", "3 days", "2 weeks"], [0.5, 1, 3, 14]),
        (["T1", "T2", "T3", "T4"], None),
        (["0389", "0410", "0420", "0080"], None),
        (["120/80", "130/85", "90/60", "100/70"], None),
        (["5 mg", "5 g", "7 mg", "7 g"], None),
        (["<5", ">5", "<7", ">7"], None),
        (["0", "1", "0", "1"], None),
        (["", "", "", ""], None),
    ],
)
def test_only_quantities_in_one_unit_make_a_curve(values, numbers):
    table = LookupModel(["x"]).explain(pd.DataFrame({"x": values})).risk_by_value("x").table
    assert (table["number"].tolist() if "number" in table else None) == numbers


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([f"{year}-07-02" for year in range(2012, 2023)], ["Date", "2016", "2020"]),
        ([f"2021-{month:02}-15" for month in range(1, 13)], ["Date", "Jul", "2021"]),
        (["12 hours", "1 day", "3 days", "2 weeks"], ["Value (days)", "10"]),
        (["90 mmHg", "110 mmHg", "130 mmHg", "150 mmHg"], ["Value (mmHg)"]),
    ],
)
def test_a_curves_axis_is_in_dates_in_days_or_in_the_unit_as_written(values, labels):
    figure = drawn(LookupModel(["x"]).explain(pd.DataFrame({"x": values})).risk_by_value("x"))
    assert [label for label in labels if label not in figure] == []


def test_a_pairs_grid_puts_durations_in_the_order_of_their_length():
    stays = ["12 hours", "1 day", "3 days", "2 weeks"]
    records = pd.DataFrame({"stay": stays[::-1] * 2, "ward": ["East"] * 4 + ["West"] * 4})
    found = LookupModel(list(records), variant="calm2").explain(records)
    assert found.pair("stay", "ward").table.index.tolist() == stays


def test_free_text_shows_its_highest_and_lowest_scoring_texts():
    ranked = X["note"][model().contributions(X)["note"].sort_values().index].tolist()
    table = model().explain(X).risk_by_value("note", show=6).table
    shown = table.groupby("shown")["value"].apply(set)
    assert (shown["lowest"], shown["highest"]) == (set(ranked[:3]), set(ranked[-3:]))


@pytest.mark.parametrize("classes", [(0, 1), CLASSES])
def test_a_waterfall_runs_from_the_intercept_to_the_predicted_probability(classes):
    fitted = model(classes=classes)
    table = fitted.explain(X).record("stay-7").table
    (expected,) = fitted.predict_proba(X.loc[["stay-7"]])
    explained = 1 if len(classes) == 2 else expected.argmax()
    assert table["probability"].iloc[-1] == pytest.approx(expected[explained])
    np.testing.assert_allclose(table["contribution"].cumsum(), table["logit"])
    assert table["contribution"][1:].abs().is_monotonic_decreasing
    texts = table[table["kind"] == "component"].set_index("term")["text"]
    assert texts.to_dict() == X.loc["stay-7"].to_dict()


def test_a_figure_of_a_few_terms_sums_the_rest_and_says_so():
    found = model().explain(X)
    assert "3 other pairs" in drawn(found.record("stay-7", show=2))
    assert "(first 2 of 3)" in drawn(found.influence(show=2))


def test_the_interacting_pair_ranks_first_and_its_heatmap_holds_its_terms():
    found = model().explain(X)
    strengths = model().contributions(X).abs().mean()
    assert found.pairs().table.index[0] == "age & oxygen"
    matrix = found.pair_matrix().table
    assert matrix["note"]["age"] == matrix["age"]["note"] == pytest.approx(strengths["age & note"])
    heatmap = found.pair("oxygen", "age").table
    assert list(heatmap.columns) == sorted(heatmap.columns)
    assert heatmap.stack().to_dict() == {
        (oxygen, age): EFFECTS["age & oxygen"](age, oxygen)
        for oxygen in OXYGEN
        for age in heatmap.columns
    }


@pytest.mark.parametrize("variant", ["calm", "calm2", "black_box"])
@pytest.mark.parametrize("classes", [(0, 1), CLASSES])
def test_what_if_gives_the_prediction_for_the_changed_record(variant, classes):
    fitted, texts = model(variant, classes), ["Ventilator", "never seen", None]
    record = X.loc["stay-3"]
    table = fitted.what_if(record, "oxygen", texts, of_class=classes[1]).table
    expected = fitted.predict_proba([{**record, "oxygen": text} for text in texts])[:, 1]
    np.testing.assert_allclose(table["new_probability"], expected)
    np.testing.assert_allclose(table["probability"], fitted.predict_proba([dict(record)])[0, 1])
    assert len(fitted.what_if(dict(record), "age", 61).table) == 1


def test_the_audit_finds_the_papers_two_wordings_of_room_air():
    found = model().explain(X)
    (row,) = found.wording_audit().table.to_dict("records")
    assert (row["usual"], row["variant"], row["gap"]) == ("Room air", "Room air (RA)", 0.75)
    assert row["variant_records"] == (X["oxygen"] == "Room air (RA)").sum()
    assert "No near-identical" in drawn(found.wording_audit(least_gap=0.8))


def test_every_figure_shows_text_as_typed_and_saves_in_every_format(tmp_path):
    wordings = [TYPED, TYPED + ".", "bell\x07 \N{CJK UNIFIED IDEOGRAPH-75DB}"]
    records = pd.DataFrame({"$y$": wordings, "b": ["$z$"] * 3, "$n$": ["1 $u$"] * 3})
    found = LookupModel(list(records), variant="calm2").explain(records[:2])
    for explanation, typed in [
        (found.influence(), "$y$"),
        (found.pairs(), "$y$ & $n$"),
        (found.pair_matrix(), "$y$"),
        (found.pair("$y$", "b"), TYPED),
        (found.risk_by_value("$y$"), TYPED),
        (found.record(0), TYPED),
        (found.what_if(0, "b", TYPED), TYPED),
        (found.wording_audit(least_gap=0), TYPED),
    ]:
        explanation.save(tmp_path / "figure.svg")
        assert typed in svg_text((tmp_path / "figure.svg").read_bytes())
    for name in ("figure.pdf", "figure.PNG", "table.csv"):
        found.record(0).save(tmp_path / name)
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert Image.open(tmp_path / "figure.PNG").format == "PNG"
    assert TYPED in pd.read_csv(tmp_path / "table.csv")["text"].tolist()
    # The caller's own savefig runs outside our style, where "$\b$" would be a broken formula.
    found.pair("$y$", "b").figure().savefig(tmp_path / "own.png", dpi=30)
    odd = LookupModel(list(records)).explain(records).risk_by_value("$y$")
    assert "bell\N{REPLACEMENT CHARACTER} \N{CJK UNIFIED IDEOGRAPH-75DB}" in drawn(odd)


@pytest.mark.parametrize(
    ("variant", "call", "message"),
    [
        ("calm", lambda found: found.risk_by_value("oxigen"), "Did you mean 'oxygen'"),
        ("calm", lambda found: found.what_if("stay-1", "sex", "F"), "no component 'sex'"),
        ("calm", lambda found: found.what_if("stay-1", "age", []), "at least one"),
        ("calm", lambda found: found.record(3), "0 records have the label 3"),
        ("calm", lambda found: found.record("stay-1", of_class=0), r"one of \[1\]"),
        ("calm", lambda found: found.influence(show=0), "show must be"),
        ("calm", lambda found: found.influence().save("figure.jpg"), ".svg, .pdf or .png"),
        ("calm", lambda found: found.pairs(), "no pair terms"),
        ("calm", lambda found: found.curves(), "need outcomes"),
        ("calm2", lambda found: found.pair("age", "age"), "no term for"),
        ("black_box", lambda found: found.influence(), "black box"),
        ("black_box", lambda found: found.record("stay-1"), "black box"),
        ("black_box", lambda found: found.wording_audit(), "black box"),
    ],
)
def test_what_cannot_be_explained_is_refused(variant, call, message):
    with pytest.raises(InputError, match=message):
        call(model(variant).explain(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:0],), "no records"),
        ((X, [0, 1]), "120 records"),
        ((X, ["yes"] * 120), "'yes' is not among"),
        ((X, None, [1]), "a group for each"),
        ((X, None, ["a", np.nan] * 60), "group of record 1 is missing"),
    ],
)
def test_records_labels_and_groups_must_match(arguments, message):
    with pytest.raises(InputError, match=message):
        model().explain(*arguments)
