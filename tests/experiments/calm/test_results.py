import copy
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from calm_jax import CalmClassifier
from calm_jax.evaluation import summary
from calm_jax.outcomes import outcome_of
from calm_jax.predictions import prediction_table
from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.errors import InputError
from common_jax.reporting.spreadsheet import write_csv
from experiments.calm.comparison import compare_runs, read_probabilities, read_run
from experiments.calm.results import check_report_settings, write_results

PAGE = Path(__file__).parents[3] / "docs/explanations.md"
REPORT = {"records": 2, "figures": "csv", "rivals": "tfidf"}


@pytest.fixture(scope="module")
def examples(tiny_checkpoint, tmp_path_factory):
    """What the examples of docs/explanations.md leave behind, run on the tiny backbone."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S))
    assert code.count('"HuggingFaceTB/SmolLM2-135M"') == 1
    names = {"folder": tmp_path_factory.mktemp("examples"), "backbone": tiny_checkpoint}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(names["folder"])
        patch.setattr(summary, "RESAMPLES", 50)
        exec(code.replace('"HuggingFaceTB/SmolLM2-135M"', "backbone"), names)
    return names


def test_the_documented_examples_write_their_files(examples):
    written = {path.name for path in examples["folder"].iterdir()}
    assert written == {
        "influence.svg",
        "age.pdf",
        "record.png",
        "pair.svg",
        "edited",
        "report.html",
    }
    assert "Ventilator" not in (examples["folder"] / "report.html").read_text(encoding="utf-8")


def test_a_reopened_model_keeps_its_edits_and_its_terms_sum_to_its_logit(examples):
    reopened, (X, _) = examples["reopened"], examples["test"]
    assert reopened.edits_ == examples["model"].edits_
    terms = reopened.contributions(X)
    assert (terms[["ward", "age & ward", "oxygen & ward"]] == 0).all(axis=None)
    assert (terms.loc[X["oxygen"] == "Ventilator", "oxygen"] == 1.5).all()
    risk = examples["model"].predict_proba(X.assign(ward="A new one"))[:, 1]
    logits = terms.sum(axis=1) + reopened.intercept_
    np.testing.assert_allclose(logits, np.log(risk / (1 - risk)), atol=1e-5)


def test_undoing_a_saved_models_edits_gives_back_the_trained_one(examples):
    model, (X, _) = CalmClassifier.load(examples["folder"] / "edited"), examples["validation"]
    while model.edit_log()["in_force"].any():
        model.undo_edit()
    trained = examples["model"].validation_logits_
    np.testing.assert_allclose(model.decision_function(X), trained, atol=1e-5)


def test_what_if_and_a_pairs_heatmap_are_the_estimators_own_answers(examples):
    model, changed = examples["model"], examples["X"].loc[[300]].assign(oxygen="Mask", age=30)
    table = model.what_if(changed.assign(age=90), "age", 30).table
    assert table["new_logit"].item() == pytest.approx(model.decision_function(changed)[0], abs=1e-5)
    cell = examples["found"].pair("age", "oxygen").table.loc["30", "Ventilator"]
    terms = model.unedited_contributions(changed.assign(oxygen="Ventilator"))
    assert cell == pytest.approx(terms["age & oxygen"].item(), abs=1e-5)


@pytest.fixture(scope="module")
def run(examples, tmp_path_factory):
    X, folder = examples["X"], tmp_path_factory.mktemp("run")
    cohort = Cohort(
        ids=strings(f"={n}" for n in range(400)),
        texts=X.astype(str),
        labels=examples["y"].to_numpy(),
        classes=("lived", "died"),
        groups=strings(np.arange(400) // 2),
        split=np.repeat(["train", "validation", "test"], [200, 100, 100]),
        subgroups=X[["ward"]],
        counts=(("Admissions", 12345),),
        warnings=("A warning that quotes Quillon",),
    )
    black_box = np.random.default_rng(0).dirichlet([1, 1], 100)
    write_results(folder, examples["model"], cohort, report=REPORT, black_box=black_box)
    return folder, cohort, black_box


def test_a_runs_metrics_are_those_of_its_predictions(run):
    folder, _, black_box = run
    stored = json.loads((folder / "metrics.json").read_text())
    table = pd.read_csv(folder / "predictions.csv")
    labels, risk = table["label"], table["probability"]
    np.testing.assert_allclose(
        table.filter(regex="^(intercept|contrib)").sum(axis=1), table["logit"]
    )
    expected = {
        "auc_pr": oracle.average_precision_score(labels, risk),
        "brier": oracle.brier_score_loss(labels, risk),
        "mean_risk": risk.mean(),
        "observed_rate": labels.mean(),
    }
    assert {name: stored["test"][name] for name in expected} == pytest.approx(expected)
    assert {"calibration_slope", "calibration_intercept"} < set(stored["intervals"])
    gap = expected["auc_pr"] - oracle.average_precision_score(labels, black_box[:, 1])
    assert stored["differences"]["black_box"]["auc_pr"]["difference"] == pytest.approx(gap)
    assert stored["baselines"]["tfidf"]["auc_roc"] > 0.75
    assert [row["value"] for row in stored["subgroups"]] == ["East", "West"]
    assert "12,345" in (folder / "report.html").read_text(encoding="utf-8")


def test_writing_again_without_text_leaves_none_in_the_page_or_the_figures(examples, run, tmp_path):
    def words(folder):
        figures = [path.read_text(encoding="utf-8") for path in folder.glob("figures/*")]
        return " ".join([(folder / "report.html").read_text(encoding="utf-8"), *figures])

    again = shutil.copytree(run[0], tmp_path / "run")
    (again / "figures/mine.txt").touch()
    write_results(again, examples["model"], run[1], report=REPORT | {"include_text": False})
    for secret in ("Room air", "Ventilator", "Quillon", "have merged", "record =3"):
        assert secret in words(run[0])
        assert secret not in words(again)
    assert {"gains.csv", "influence.csv", "mine.txt"} < {
        path.name for path in again.glob("figures/*")
    }


def test_class_weights_leave_a_runs_rivals_calibrated_and_it_calls_the_classes_by_name(
    examples, run, tmp_path
):
    model = copy.copy(examples["model"]).set_params(class_weight="0=1,1=5")
    write_results(tmp_path, model, run[1], report={"records": 0, "rivals": "tfidf"})
    weighted, plain = (
        json.loads((folder / "metrics.json").read_text())["baselines"]["tfidf"]["mean_risk"]
        for folder in (tmp_path, run[0])
    )
    assert weighted == pytest.approx(plain)
    assert "the class “died”" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_two_runs_are_compared_by_id_and_by_patient(run, tmp_path):
    folder, cohort, black_box = run
    test, logits = cohort.part("test"), np.log(black_box[:, 1] / black_box[:, 0])
    table = prediction_table(
        outcome_of("ab"), test.ids, test.labels, [0], "x", logits[:, None, None]
    )
    write_csv(tmp_path / "predictions.csv", table[::-1])
    (tmp_path / "metrics.json").write_text("{}")
    np.testing.assert_allclose(read_probabilities(tmp_path, test), black_box)
    stored = json.loads((folder / "metrics.json").read_text())["differences"]["black_box"]
    assert compare_runs(folder, tmp_path)["auc_pr"] == pytest.approx(stored["auc_pr"])
    with pytest.raises(InputError, match="other test records"):
        read_probabilities(tmp_path, cohort.part("validation"))


def test_a_run_with_named_classes_is_read_back(tmp_path):
    classes, logits = ["-", "NA", "a:b"], np.log([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    outcome = outcome_of(classes)
    table = prediction_table(outcome, ["007", "NA"], [1, 0], np.zeros(3), "x", logits[:, None])
    write_csv(tmp_path / "predictions.csv", table)
    with pytest.raises(InputError, match="not a finished run"):
        read_run(tmp_path)
    (tmp_path / "metrics.json").write_text("{}")
    found = read_run(tmp_path)
    assert (found.ids.tolist(), found.judge.labels.tolist()) == (["007", "NA"], [1, 0])
    np.testing.assert_allclose(found.predictions.probabilities, np.exp(logits))
    write_csv(tmp_path / "predictions.csv", pd.DataFrame({"patient_id": [1]}))
    with pytest.raises(InputError, match="a CALM run's predictions"):
        read_run(tmp_path)


@pytest.mark.parametrize("report", [{"figures": "svg,jpg"}, {"records": -1}])
def test_bad_report_settings_are_refused_by_name(report):
    with pytest.raises(InputError, match=f"report.{next(iter(report))}"):
        check_report_settings(report)
