import dataclasses
import html
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from calm_jax.evaluation import summary
from calm_jax.report import page as report_page
from calm_jax.report.assessment import ReportOptions, assess
from calm_jax.report.opening import text_verdict, verdict
from common_jax.errors import InputError
from common_jax.reporting.page import percent, signed
from tests.browser import figure_texts, open_report
from tests.lookup_model import LookupModel, outcomes, scrambled, ward

TYPED = '<script>"x"</script> $x$ {{ 7 * 7 }} &amp; é'
X = ward()


class Page(HTMLParser):
    """A page's text, and the cells of each row of its tables."""

    def __init__(self, source):
        super().__init__()
        self.source, self.text, self.rows, self.in_cell = source, "", [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1][-1] = self.rows[-1][-1].strip()
            self.in_cell = False

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.rows[-1][-1] += data

    def section(self, name):
        return Page(re.search(f'<section id="{name}">.*?</section>', self.source, re.S)[0])

    def sections(self):
        return re.findall('<section id="(.*?)">', self.source)

    def records(self):
        return [Page(part) for part in self.section("records").source.split('class="record"')[1:]]


@pytest.fixture(autouse=True, scope="module")
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summary, "RESAMPLES", 50)
        yield


def write(path, model, records, /, **options):
    scores = model.write_report(path, records, outcomes(model, records), rivals="tfidf", **options)
    return Page(path.read_text(encoding="utf-8")), scores


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A report with every part, on a model with pairs and an edit."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    model = LookupModel(list(X), ("lived", "died"), "calm2")
    epoch = {"step": 40, "loss": 0.5, "validation_auc_pr": 0.6, "seconds": 3.0}
    model.history_ = [{"epoch": n, "tokens_per_second": 4000.2, **epoch} for n in (1, 2)]
    train, validation = ((part, outcomes(model, part, 1)) for part in (ward(seed=1), ward(seed=2)))
    model.scale_component("note", 0.5, *validation, reason="Copied text")
    page, scores = write(
        path,
        model,
        X,
        groups=np.arange(len(X)) // 2,
        subgroups=pd.DataFrame({"unit": ["east", "west"] * 60}),
        train=train,
        validation=validation,
        black_box=LookupModel(list(X), ("lived", "died"), "black_box"),
        synthetic=True,
    )
    return path, model, page, scores


def test_importing_an_estimator_loads_nothing_that_only_a_report_needs():
    code = "import sys; from calm_jax import CalmClassifier; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "calm_jax.estimator" in loaded
    assert not loaded & {"calm_jax.report", "calm_jax.evaluation.rivals", "jinja2", "matplotlib"}


def test_the_page_has_every_part_its_cautions_and_a_link_to_each_part(full):
    page = full[2]
    parts = "cohort metrics subgroups drift gains effects influence values pairs records"
    parts += " wording edits training settings"
    contents = page.source.partition("</nav>")[0]
    assert page.sections() == re.findall('href="#(.*?)"', contents) == parts.split()
    for words in ("not a medical device", "holds record text", "not causes", "data are synthetic"):
        assert words in page.text
    assert "120 test records of 60 patients" in page.text
    assert ["2 (selected)", "40", "0.5000", "0.600", "3.0", "4,000"] in page.rows
    assert "Scale note by 0.5" in page.section("edits").text
    for title in ("ROC", "Precision and recall", "Calibration", "Decision curve"):
        assert any(title in text and "TF-IDF" in text for text in figure_texts(page.source))


def test_the_numbers_shown_are_the_models(full):
    _, model, page, scores = full
    died = outcomes(model, X) == "died"
    ours, unedited, black_box = (
        oracle.average_precision_score(died, each.predict_proba(X)[:, 1])
        for each in (model, *(LookupModel(list(X), variant=v) for v in ("calm2", "black_box")))
    )
    header, row, *rest = page.section("metrics").rows
    assert [cell.removesuffix("baseline, test") for cell in header[3:6]] == [
        "TF-IDF",
        "Black box",
        "Before edits",
    ]
    assert row[1:3] == [f"{ours:.3f}", "{:.3f} to {:.3f}".format(*scores["intervals"]["auc_pr"])]
    assert row[4:6] == [f"{black_box:.3f}", f"{unedited:.3f}"]
    difference = next(cells for cells in rest if cells[0].endswith("Black box"))
    assert difference[1].split()[0] == signed(ours - black_box, 3)
    east = ["unit", "east", "60", "60", str(died[::2].sum())]
    assert page.section("subgroups").rows[1][:5] == east
    influence = model.contributions(X)[list(X)].abs().mean().sort_values(ascending=False)
    expected = [[name, f"{size:.3f}"] for name, size in influence.items()]
    assert [cells[:2] for cells in page.section("influence").rows[1:]] == expected


def test_the_gains_are_in_the_page_and_the_metrics_and_the_texts_opens_the_results(full):
    _, model, page, scores = full
    table = model.explain(X, outcomes(model, X), np.arange(len(X)) // 2).gains().table
    text, *others = table.to_dict("records")
    assert scores["gains"] == {
        "measure": "auc_pr",
        "components": dict(zip(table.index[1:], others, strict=True)),
        "free_text": text | {"components": list(X)},
    }
    shown = page.section("gains").rows[1:]
    assert [row[0] for row in shown] == ["All free text", *table.index[1:]]
    assert [row[1] for row in shown] == [signed(gain, 3) for gain in table["gain"]]
    assert [row[3] for row in shown] == ["worse" if x > 5e-4 else "level" for x in table["low"]]
    opening = page.section("metrics").text.partition("On 120 test records")[0]
    assert "{gain:+.3f} (95% interval {low:+.3f} to {high:+.3f})".format(**text) in opening
    assert scores["text_verdict"] in opening


@pytest.mark.parametrize(
    ("ends", "rival", "text"),
    [
        ({"low": 0.002, "high": 0.05}, "beat", "better than"),
        ({"low": -0.002, "high": 0.05}, "was level with", "level with"),
        ({"low": -0.05, "high": 0.002}, "was level with", "level with"),
        ({"low": 1e-7, "high": 3e-7}, "was level with", "level with"),
        ({"low": -0.05, "high": -0.002}, "lost to", "worse than"),
        ({}, "was level with", "level with"),
    ],
)
def test_a_difference_within_chance_is_called_level(ends, rival, text):
    gap = sum(ends.values()) / 2 if ends else 0.2
    scores = {
        "test": {"r2": 0.5 + gap},
        "baselines": {"ridge": {"r2": 0.5}},
        "differences": {"ridge": {"r2": {"difference": gap, **ends}}},
    }
    said = verdict("CALM", scores, "r2", "R²"), text_verdict("CALM", {"gain": gap, **ends}, "R²")
    assert said[0].startswith(f"CALM {rival} its best rival")
    assert f"CALM was {text} a model without it" in said[1]
    for sentence in said:
        assert all(f"{figure:+.3f}" in sentence for figure in (gap, *ends.values()))


def test_the_table_of_differences_marks_those_that_are_level(full):
    _, _, page, scores = full
    rows = [
        row for row in page.section("metrics").rows if row[0].startswith("CALM² \N{MINUS SIGN}")
    ]
    gaps = [each["auc_pr"] for each in scores["differences"].values()]
    level = [gap["low"] <= 0 <= gap["high"] for gap in gaps]
    assert ["level" in row[1] for row in rows] == level
    assert set(level) == {True, False}


def test_each_record_has_its_terms_beside_their_texts_and_true_what_ifs(full):
    _, model, page, _ = full
    risks = pd.Series(model.predict_proba(X)[:, 1], X.index)
    names = [re.search(r"stay-\d+", record.text)[0] for record in page.records()]
    assert (len(set(names)), names[0], names[5]) == (30, risks.idxmax(), risks.idxmin())
    for name, record in list(zip(names, page.records(), strict=True))[::7]:
        terms = model.contributions(X.loc[[name]]).iloc[0]
        for part in X:
            amounts = f"×{np.exp(terms[part]):.2f}", signed(terms[part])  # noqa: RUF001
            assert [part, X[part][name] or "missing", *amounts, ""] in record.rows
        assert f"Risk {percent(risks[name])}" in record.text
        for part, text, risk in record.rows[-3:]:
            changed = X.loc[[name]].assign(**{part: "" if text == "missing" else text})
            assert risk.split()[::2] == [
                percent(risks[name]),
                percent(model.predict_proba(changed)[0, 1]),
            ]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Markup wherever a user's text can go."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    name, died = f"name {TYPED}", "<i>$x$</i>"
    records = X[:40].rename(columns={"note": name}, index=lambda label: f"{label} {TYPED}")
    records[name] = [TYPED, f"{TYPED}."] * 20
    model = LookupModel(list(records), ("lived", died), "calm2")
    model.set_contribution(name, TYPED, 2, reason=f"reason {TYPED}")
    subgroups = pd.DataFrame({f"column {TYPED}": [f"group {TYPED}"] * 40})
    words = {"title": f"title {TYPED}", "description": f"description {TYPED}"}
    return path, write(path, model, records, subgroups=subgroups, records=4, **words)[0]


def test_users_text_shows_as_typed_in_the_page_and_its_figures(awkward):
    page = awkward[1]
    for place in ("name", "reason", "column", "group", "title", "description"):
        assert f"{place} {TYPED}" in page.text
    assert "<i>$x$</i>" in page.text
    assert page.source.count("<script") == 1
    assert any(TYPED in text for text in figure_texts(page.source))


def test_in_a_browser_the_pickers_work_with_no_error_and_no_request(awkward):
    with open_report(awkward[0]) as report:
        assert report.shown("record") == ["record-0"]
        panel = report.pick("record", 2)
        name = re.search(r"stay-\d+", awkward[1].records()[2].text)[0]
        assert f"Record {name} {TYPED}" in panel.inner_text()
        assert panel.locator("td", has_text=TYPED).first.is_visible()
        buttons = report.page.locator("#records button")
        buttons.last.click()
        assert report.shown("record") == ["record-3"]
        assert buttons.last.is_disabled()
        buttons.first.click()
        assert report.shown("record") == ["record-2"]
        assert report.pick("pair", 1).locator("img").is_visible()
        report.page.set_viewport_size({"width": 400, "height": 800})
        assert report.page.evaluate("document.documentElement.scrollWidth") == 400


@pytest.mark.parametrize(("variant", "classes"), [("calm2", (0, 1, 2)), ("black_box", (0, 1))])
def test_without_text_the_page_is_the_same_whatever_the_records_say(variant, classes, tmp_path):
    """Byte for byte, so nothing leaks through any figure, attribute or ordering."""

    def page(secret, include_text=False):
        records = pd.DataFrame(
            {
                "age": [f"{len(secret)}{n % 6}" for n in range(24)],
                "note": [secret, f"{secret}.", f"{secret} again"] * 8,
            },
            index=[f"{secret}{n}" for n in range(24)],
        )
        model = LookupModel(list(records), classes, variant)

        def effect(*texts):
            endings = [text.removeprefix(secret).removeprefix(str(len(secret))) for text in texts]
            return scrambled(*endings, outputs=np.size(model.intercept_))

        model.model_.effects = dict.fromkeys(model.terms_, effect)
        if variant != "black_box":
            model.set_contribution("note", f"{secret}.", like=secret, reason=secret)
            model.edits_ = (dataclasses.replace(model.edits_[0], time="noon"),)
        options = {"subgroups": records[["note"]], "groups": records.index, "records": 4}
        return write(tmp_path / "p.html", model, records, include_text=include_text, **options)[0]

    shared = page("Quillon")
    assert shared.source == page("Zbigniewa").source
    assert "Quillon" not in html.unescape(shared.source) + "".join(figure_texts(shared.source))
    assert "Record text and ids are left out" in shared.text
    assert "records" not in shared.sections()
    if variant == "black_box":
        assert "Quillon" in page("Quillon", include_text=True).text
        assert not {"gains", "influence"} & set(shared.sections())


def test_with_more_classes_the_predicted_one_is_explained(tmp_path):
    model = LookupModel(list(X), ("heart", "lung", "skin"))
    page, _ = write(tmp_path / "report.html", model, X, records=["stay-9"])
    (record,), (probabilities,) = page.records(), model.predict_proba(X.loc[["stay-9"]])
    predicted = model.classes[probabilities.argmax()]
    assert f"Probability {percent(probabilities.max())}" in record.text
    assert f"predicted “{predicted}”" in record.text
    term = model.contributions(X)["age", predicted]["stay-9"]
    assert ["age", X["age"]["stay-9"], signed(term), ""] in record.rows
    assert [row[0] for row in page.section("metrics").rows[-3:]] == list(model.classes)
    assert "data are synthetic" not in page.text


def test_a_wide_model_shows_every_component_and_sums_its_lesser_pairs(tmp_path):
    answers = np.random.default_rng(0).choice(["yes", "no", ""], (20, 50))
    records = pd.DataFrame(answers, columns=[f"q{n}" for n in range(50)]).assign(q0="long " * 9000)
    model = LookupModel(list(records), variant="calm2")
    page, _ = write(tmp_path / "report.html", model, records, records=[3])
    assert len(page.section("influence").rows) == 51
    assert "the strongest 15 of 1,225" in page.text
    assert "Show 20,000 of 44,999 characters" in page.text
    rows = {row[0]: row[-2] for row in page.records()[0].rows[:-4]}
    assert set(records) < set(rows)
    pairs = model.contributions(records).iloc[3, 50:].sort_values(key=abs)
    assert rows["1,220 other pairs"] == signed(pairs[:-5].sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": (X, [0, 1] * 60)}, "validation"),
        ({"subgroups": X[:3]}, "a row for each record"),
        ({"records": ["nobody"]}, "0 records have the label"),
        ({"records": -1}, "at least 0"),
        ({"black_box": LookupModel(list(X), ("a", "b"))}, "must have the classes"),
    ],
)
def test_a_report_that_cannot_be_made_leaves_no_file(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write(tmp_path / "report.html", LookupModel(list(X)), X, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("include_text", [True, False])
def test_a_leak_stands_beside_the_headline_score_with_or_without_rivals(include_text, tmp_path):
    model, leak = LookupModel(list(X)), "The column 'oxygen' <gives> the label away."
    y, options = outcomes(model, X), ReportOptions(0, include_text, "tfidf")
    score = oracle.average_precision_score(y, model.predict_proba(X)[:, 1])
    for splits in [(None, None), ((X, y), (X, y))]:
        found = assess(model, (X, y), *splits, None, None, options, leaks=[leak])
        report_page.write_report(tmp_path / "p.html", found, report_page.Study(warnings=[leak]))
        page = Page((tmp_path / "p.html").read_text(encoding="utf-8"))
        opening = page.section("metrics").text.partition("On 120 test records")[0]
        assert found.metrics["leaks"] == [leak]
        assert page.text.count(leak) == opening.count(leak) == 1
        assert f"AUC-PR of {score:.3f}" in opening
        assert ("its best rival" in opening) == (splits[0] is not None)


def test_scores_that_chose_something_are_marked_in_the_page_and_the_metrics(full, tmp_path):
    _, _, page, scores = full
    assert scores["leaks"] == []
    assert 'id="leaks"' not in page.source
    assert all(word in scores["optimistic"]["validation"] for word in ("epoch", "threshold"))
    assert scores["optimistic"]["validation"] in page.section("metrics").text

    model = LookupModel(list(X), ("heart", "lung", "skin"))
    options = {"validation": (X, outcomes(model, X)), "records": 0, "include_text": False}
    assert write(tmp_path / "p.html", model, X, **options)[1]["optimistic"] == {}
    model.learnt_from_validation_, model.channel_scores_ = True, {"all": 0.6, "without words": 0.5}
    page, scores = write(tmp_path / "p.html", model, X, **options)
    assert "has learnt from" in scores["optimistic"]["validation"]
    assert "chose the penalties" in scores["optimistic"]["channels"]
    assert scores["optimistic"]["validation"] in page.text
    assert scores["channels"] == model.channel_scores_


def test_the_cohorts_table_gives_dates_in_years_and_durations_in_days(tmp_path):
    days = [f"{year}-07-02" for year in range(2011, 2020)]
    records = pd.DataFrame({"admitted": days, "stay": pd.to_timedelta(range(12, 120, 12), "h")})
    path = tmp_path / "report.html"
    LookupModel(list(records)).write_report(path, records, np.arange(9) % 2, records=0)
    cells = [row[-1] for row in Page(path.read_text()).section("cohort").rows]
    assert {"2015.5 (2013.5 to 2017.5)", "2.5 (1.5 to 3.5)"} <= set(cells)
