"""A study by commands alone: training, cross-validation, another site, and new patients."""

import ast
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored
from tensorboardX.proto.event_pb2 import Event

from calm_jax import CalmClassifier
from common_jax.data.cohorts.sources import read_cohort
from common_jax.data.splits import fold_split
from common_jax.errors import InputError
from tests.forked import start
from tests.processes import finish
from tests.study import COMPONENTS, NO_BACKBONE, patients
from tests.tiny_runs import admissions

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/format_2"
TABLE = [
    "--config=calm_table.py:both.csv",
    "--config.data.id=id",
    f"--config.data.components={','.join(COMPONENTS)}",
    "--config.data.where=site=A",
    "--config.model.channels=numbers,words",
    "--config.model.bags=1",
    "--config.report.records=1",
    "--config.report.rivals=none",
]
SITE_B = ["--input=both.csv", "--where=site=B"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    second = patients(1200, seed=1, shift=1.5).assign(site="B", lactate=2.0)
    table = pd.concat([patients(400).assign(site="A"), second])
    table.assign(weight=1 + table["age"] % 2).to_csv(folder / "both.csv", index=False)
    return folder


def command(home, name, *flags, **expected):
    return finish(start(f"experiments.{name}", *flags, cwd=home), **expected)[0]


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_classifier_is_evaluated_and_recalibrated_at_another_site(home):
    first = patients(400)
    CalmClassifier(**NO_BACKBONE).fit(first[COMPONENTS], first["died"] == 1).save(home / "first")
    said = command(
        home, "evaluate", "--model=first", *SITE_B, "--label=dead", "--workdir=b", status=1
    )
    assert "has no label column 'dead'" in said
    command(
        home, "recalibrate", "--model=first", *SITE_B, "--label=died", "--half=1", "--output=second"
    )
    command(
        home,
        "evaluate",
        "--model=second",
        *SITE_B,
        "--label=died",
        "--half=2",
        "--workdir=b",
        "--records=1",
    )
    found = metrics(home / "b")
    assert found["test"]["mean_risk"] == pytest.approx(found["test"]["observed_rate"], rel=0.1)
    assert found["baselines"]["unedited"]["mean_risk"] < 0.8 * found["test"]["observed_rate"]
    assert [(row["component"], row["change"]) for row in found["drift"]] == [("lactate", "filled")]
    table = pd.read_csv(home / "b/predictions.csv")
    assert 500 < len(table) < 700
    assert sum(found["shift"].values()) == pytest.approx(
        (table["logit"] - table["intercept"]).mean()
    )
    assert "&#39;lactate&#39; is newly filled" in (home / "b/report.html").read_text()


def test_a_weighted_survival_run_is_watched_scored_and_explained(home):
    outcome = [
        "--config.data.label=event",
        "--config.data.time=time",
        "--config.data.weight=weight",
    ]
    command(home, "run", *TABLE, *outcome, "--config.report.times=7,30", "--workdir=cox")
    table = pd.read_csv(home / "cox/predictions.csv").merge(
        pd.read_csv(home / "both.csv")[["id", "weight"]]
    )
    copies = table.loc[table.index.repeat(table["weight"])]
    expected = concordance_index_censored(
        copies["event"] > 0, copies["time"], copies["log_hazard_ratio"]
    )
    assert metrics(home / "cox")["test"]["concordance"] == pytest.approx(expected[0])
    assert metrics(home / "cox")["test"]["mean_risk_at_30"] == pytest.approx(
        copies["risk_by:30"].mean()
    )

    [events] = (home / "cox/tensorboard").iterdir()
    content, tags = events.read_bytes(), set()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        tags |= {value.tag for value in Event.FromString(content[12 : 12 + length]).summary.value}
        content = content[16 + length :]
    assert {"cross_validated_loss", "validation_concordance"} <= tags

    patients(2, seed=3).assign(note="<b>short</b> of breath").to_csv(home / "new.csv", index=False)
    command(home, "explain", "--model=cox/model", "--input=new.csv", "--output=new.html")
    page = (home / "new.html").read_text()
    assert (
        page.count("<strong>Risk of event by time 30: ") == 2
        and "<b>short" not in page
        and "&lt;b&gt;" in page
    )
    said = command(home, "evaluate", "--model=cox/model", *SITE_B, "--workdir=cox", status=1)
    assert "holds a run" in said


def test_cross_validation_tests_each_record_once_and_gives_the_spread(home):
    outcome = ["--config.data.label=cost", "--config.data.outcome=regression"]
    command(home, "cross_validate", *TABLE, *outcome, "--folds=2", "--workdir=folds")
    tested = pd.concat(map(pd.read_csv, home.glob("folds/fold-*/seed-0/predictions.csv")))
    assert sorted(tested["id"]) == sorted(patients(400)["id"])
    scores = pd.read_csv(home / "folds/folds.csv")["r2"]
    assert f"{scores.mean():.3f} ± {scores.std():.3f}" in (home / "folds/tables.md").read_text()


def test_folds_keep_groups_whole_and_deal_a_rare_class_out():
    groups = np.arange(400) // 2
    strata = (groups % 10 == 0).astype(int)
    splits = np.array([fold_split(groups, strata, fold, 5) for fold in range(1, 6)])
    assert ((splits == "test").sum(axis=0) == 1).all() and (splits[:, ::2] == splits[:, 1::2]).all()
    assert ((splits == "test") @ strata == 8).all() and (
        (splits == "validation") @ strata == 4
    ).all()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (dict(time=-1), dict(label="event", time="time"), "line 2: 'time' is '-1'.*negative"),
        (dict(event=0), dict(label="event", time="time"), "no events"),
        (dict(risk=0), dict(label="died", weight="risk"), "all weights in 'risk' are zero"),
        (dict(cost="high"), dict(label="cost", outcome="regression"), "Write a number"),
        ({}, dict(label="cost"), "data.outcome=regression"),
        ({}, dict(label="died", where="ward=ICU"), "That column holds '(Medical|Surgical)'"),
    ],
)
def test_a_table_with_unusable_outcomes_names_the_cause(cells, options, message, tmp_path):
    patients(100).assign(**cells).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_cohort("table", tmp_path / "t.csv", **options)


def test_a_stored_thcm_model_is_evaluated_and_explained(tmp_path):
    stored = FIXTURES / "thcm"
    flags = [f"--model={stored / 'model'}", f"--backbone={stored / 'base'}", "--input=new.csv"]
    rows = admissions(20)
    rows.to_csv(tmp_path / "new.csv", index=False)
    command(tmp_path, "evaluate", *flags, "--workdir=there", "--records=1")
    table, found = (
        pd.read_csv(tmp_path / "there/predictions.csv", dtype=str),
        metrics(tmp_path / "there"),
    )
    hits = [
        np.isin(a.split(), b.split()[:10]).mean()
        for a, b in table[["true_codes", "ranked_codes"]].to_numpy()
    ]
    assert found["test"]["recall_at_10"] == pytest.approx(np.mean(hits))
    assert found["verdict"] in (tmp_path / "there/report.html").read_text()
    command(tmp_path, "explain", *flags, "--output=new.html")
    page = (tmp_path / "new.html").read_text()
    assert page.count("Why this code?") == rows["patient_id"].nunique()


def test_the_notebook_runs_and_each_result_can_be_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook, names, shown = (
        json.loads((ROOT / "docs/external_validation.ipynb").read_text()),
        {},
        [],
    )
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements, []), "cell", "exec"), names)
            shown.append(
                eval(compile(ast.Expression(last.value), "cell", "eval"), names)._repr_html_()
            )
    assert all("<table" in each or "<img" in each for each in shown)
    assert "saturation" in set(names["changes"]["component"])
    after = names["metrics"]["test"]
    assert after["mean_risk"] == pytest.approx(after["observed_rate"], rel=0.1)
