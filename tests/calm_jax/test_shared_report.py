"""A report without text, with its metrics and its figures' tables, gives no patient away."""

import base64
import functools
import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from calm_jax.evaluation import summary
from calm_jax.report.assessment import ReportOptions, assess
from calm_jax.report.page import Study, write_report
from common_jax.errors import InputError
from tests.browser import svg_text
from tests.lookup_model import LookupModel

RECORDS, TRAIN, VALIDATION, TEST = 401, slice(240), slice(240, 300), slice(300, None)
# The three planted patients of each split have a word, a ward and values that nobody else has.
PLANTED = [7, 8, 9, 250, 251, 252, 350, 351, 352]
WORDS = ["quillon", "wyzzard", "xqvjk", "mrn-", "zbigniewa"]
KINDS = {"classes": CalmClassifier, "regression": CalmRegressor, "survival": CalmSurvival}

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "cost": RANDOM.uniform(20_000, 90_000, RECORDS).round(2),
        "viral load": np.nan,
        "ward": RANDOM.choice(["East", "West"], RECORDS),
        "note": [" ".join(RANDOM.choice(["cough", "pale", "eats", "sore"], 6)) for _ in range(401)],
    }
)
X.loc[PLANTED, "viral load"] = RANDOM.uniform(200_000, 900_000, len(PLANTED)).round(2)
X.loc[PLANTED, ["ward", "note"]] = "Wyzzard", "Quillon has a cough"
X.loc[352, "cost"] = 7_654_321.5
X.index = [f"MRN-{n}" for n in range(RECORDS)]
AMOUNTS = (X["cost"].clip(upper=90_000) * RANDOM.uniform(1, 2, RECORDS)).round(3).to_numpy()
Y = {
    "classes": 1 * (np.median(AMOUNTS) < AMOUNTS),
    "regression": AMOUNTS,
    "survival": np.c_[RANDOM.random(RECORDS) < 0.7, AMOUNTS],
}
OWN_NUMBERS = np.r_[X["cost"], X["viral load"].dropna(), AMOUNTS]


@pytest.fixture(autouse=True, scope="module")
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summary, "RESAMPLES", 20)
        yield


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The assessment of a kind of outcome, and all that it writes, by the name of each part."""

    @functools.cache
    def write(kind, include_text=False):
        train, validation, test = ((X[part], Y[kind][part]) for part in (TRAIN, VALIDATION, TEST))
        model = KINDS[kind](channels=["numbers", "words"], bags=2).fit(
            *train, validation=validation
        )
        model.set_contribution("note", "Quillon has a cough", 2.0, *test, reason="Xqvjk asked")
        options = ReportOptions(include_text=include_text, rivals="none")
        found = assess(model, test, train, validation, test[0][["ward"]], None, options)
        folder = tmp_path_factory.mktemp(kind)
        write_report(folder / "page.html", found, Study(warnings=["Zbigniewa is 7654321.5"]))
        found.findings.save(folder, ["csv"])
        parts = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}
        images = re.findall(r'base64,([\w+/=]+)" alt="(.*?)"', page := parts.pop("page.html"))
        parts |= {f"curve-{name}.svg": base64.b64decode(svg).decode() for svg, name in images}
        parts["page"] = html.unescape(re.sub(r'base64,[^"]+', "", page))
        return found, parts | {"metrics": json.dumps(found.metrics)}

    return write


def given_away(text):
    """The planted words in a text, and its numbers that are a patient's own to five digits."""
    numbers = np.array(re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3}\b(?!\.))", "", text)))
    numbers = np.array([x for x in set(numbers.astype(float)) if x > 10_000 and x % 100])
    own = numbers[(np.abs(numbers[:, None] - OWN_NUMBERS) <= 0.5).any(axis=1)]
    return [word for word in WORDS if word in text.lower()] + own.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_no_planted_word_value_or_time_is_in_the_page_the_metrics_or_a_table(written, kind):
    found, parts = written(kind)
    assert not found.findings.examples
    for name, text in parts.items():
        if not name.startswith("curve-"):
            assert given_away(text) == [], name


@pytest.mark.parametrize("kind", KINDS)
def test_no_curve_has_a_point_or_a_step_for_each_patient(written, kind):
    found, parts = written(kind)
    risks = np.unique(found.test.probabilities()[:, -1])
    curves = {name: text for name, text in parts.items() if name.startswith("curve-")}
    assert {name[-3:] for name in curves} == {"svg", "csv"}
    for name, text in curves.items():
        if name.endswith(".svg"):
            assert given_away(svg_text(text)) == [], name
            assert text.count("<use") < 60, name
        else:
            assert given_away(text.replace(",", " ")) == [], name
    for name, curve in found.findings.curves.items():
        cells = curve.table.select_dtypes("number").to_numpy()
        assert np.isin(risks, cells).sum() <= len(risks) / 11, name


def test_the_search_finds_what_a_report_with_text_shows(written):
    found = given_away(written("regression", include_text=True)[1]["page"])
    assert set(WORDS) < set(found)
    assert np.median(AMOUNTS[TEST]).round() in found


def test_nothing_that_rests_on_the_three_planted_patients_is_shown(written):
    found, parts = written("regression")
    table = found.characteristics.set_index(["characteristic", "measure"])
    assert (table.loc["viral load"] == "withheld").all(axis=None)
    assert [row["patients"] for row in found.metrics["subgroups"] if row["patients"] < 11] == []
    assert {"cost", "note"} <= set(found.metrics["shift"])
    assert "unedited" not in found.metrics["baselines"]
    assert "3 of 101" in written("regression", include_text=True)[1]["page"]
    assert "3 of 101" not in parts["page"]
    (drift,) = (row for row in found.metrics["drift"] if row["change"] == "range")
    assert not re.search(r"\d", json.dumps(drift))


def test_the_figures_that_are_shown_equal_those_of_a_report_with_text(written):
    shared, full = written("regression")[0], written("regression", include_text=True)[0]
    assert shared.metrics["intervals"] == full.metrics["intervals"]
    assert shared.metrics["gains"]["free_text"] == full.metrics["gains"]["free_text"]
    tables = (each.findings.influence.table.loc[["cost", "note"]] for each in (shared, full))
    pd.testing.assert_frame_equal(*tables)


def test_rounded_quartiles_stay_close_to_the_true_ones(written):
    table = written("regression")[0].characteristics.set_index("characteristic")
    shown = re.findall(r"\d+", table["train"]["cost"].replace(",", ""))
    expected = np.percentile(X["cost"][TRAIN], [50, 25, 75])
    np.testing.assert_allclose(np.array(shown, float), expected, atol=2500)


def assessed(records, y, groups=None, variant="calm", effects=None, **options):
    model = LookupModel(list(records), tuple(np.unique(y).tolist()), variant, effects)
    shared = ReportOptions(include_text=False, **options)
    return assess(model, (records, y, groups), None, None, None, None, shared)


def test_a_small_class_is_withheld_with_the_next_smallest_so_that_no_total_gives_it(tmp_path):
    found = assessed(X[["note"]][:100], np.repeat([0, 1, 2, 3], [50, 4, 30, 16]))
    cells = found.characteristics.query("characteristic == 'Outcome'")["test"].tolist()
    assert cells == ["50 (50.0%)", "withheld", "30 (30.0%)", "withheld"]
    write_report(tmp_path / "page.html", found, Study())
    counts = re.findall(
        r'<td class="number">(\d+)</td>', (tmp_path / "page.html").read_text("utf-8")
    )
    assert {"50", "30", "4", "16"} & set(counts) == {"50", "30"}


def test_patients_are_counted_and_not_their_records(tmp_path):
    """Two patients have a sixth of the records, and the only doses and flags."""
    patients, y = np.r_[np.arange(20) % 2, 2 + np.arange(100)], np.arange(120) % 2
    records = pd.DataFrame(
        {
            "age": 30 + patients % 50,
            "dose": np.where(patients < 2, np.arange(120), np.nan),
            "flag": np.where(patients < 2, "yes", "no"),
        }
    )
    effects = {"age": lambda _: 0.0, "flag": lambda text: 9.0 * (text == "yes")}
    found = assessed(records, y, patients, "calm2", effects, thresholds=[0.99])
    rows = found.characteristics.query("characteristic == 'dose'")
    assert rows["test"].tolist() == ["withheld"] * 2
    assert set(found.metrics["shift"]) == {"age", "age & dose", "age & flag"}
    assert found.findings.influence.table.index.tolist() == ["age"]
    assert found.findings.gains.table.index.tolist() == ["age"]
    assert list(found.metrics["gains"]["components"]) == ["age"]
    assert "free_text" not in found.metrics["gains"]
    assert "text_verdict" not in found.metrics
    assert np.isnan(found.findings.pair_matrix.table["dose"]["flag"])
    assert found.metrics["thresholds"][0]["metrics"] == {}
    write_report(tmp_path / "page.html", found, Study())
    with pytest.raises(InputError, match="11 patients or more"):
        assessed(records[:28], y[:28], patients[:28])
