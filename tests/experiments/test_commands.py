"""The commands, as a user runs them, from a folder outside the checkout."""

import functools
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from experiments.running.runner import folder_lock
from tests import processes, tiny_runs
from tests.forked import start
from tests.processes import finish, free_port
from tests.tiny_runs import PREDICT, RUN, snapshot, start_run

SWEEP = "experiments.sweep"
STORED = Path(__file__).parents[1] / "fixtures/format_1"
# Runs on other devices are compared below. A balanced batch can have a gradient of exactly zero,
# and Adam would then follow rounding errors.
REPEATABLE = [
    "--config.lora.dropout=0",
    "--config.train.balance=False",
    "--config.train.epochs=2",
    "--config.train.batch_size=64",
    "--config.train.patience=None",
    "--config.backbone.attention=reference",
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tiny_runs.furnish(tmp_path_factory.mktemp("home"))
    tiny_runs.stays(600).assign(died="no").to_csv(folder / "survivors.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(home):
    finish(start_run("calm", home, "run", *REPEATABLE))
    return home / "run"


def start_hosts(home, workdir, second_host=None):
    cluster = [f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2", *REPEATABLE]
    return [
        start_run("calm", home, workdir, *cluster, f"--process_id={index}", before=before)
        for index, before in enumerate([None, second_host])
    ]


def read_predictions(path):
    return pd.read_csv(path, dtype={"id": str}).set_index("id")


def test_the_run_folder_agrees_with_itself_and_with_scikit_learn(run):
    table = read_predictions(run / "predictions.csv")
    terms = ["contribution:state", "contribution:age", "contribution:colour"]
    assert list(table) == ["label", "probability", "logit", "intercept", *terms]
    np.testing.assert_allclose(table[["intercept", *terms]].sum(axis=1), table["logit"], atol=1e-9)
    np.testing.assert_allclose(table["probability"], expit(table["logit"]))

    metrics = json.loads((run / "metrics.json").read_text())
    labels, risks = table["label"], table["probability"]
    assert metrics["test"]["auc_roc"] == pytest.approx(roc_auc_score(labels, risks))
    assert metrics["test"]["auc_pr"] == pytest.approx(average_precision_score(labels, risks))
    flagged = risks >= metrics["f1_threshold"] - 1e-12
    assert metrics["test"]["f1"] == pytest.approx(f1_score(labels, flagged))
    low, high = metrics["intervals"]["auc_roc"]
    assert 0.5 < low < metrics["test"]["auc_roc"] < high
    assert metrics["baselines"]["tfidf"].keys() == metrics["validation"].keys()
    assert metrics["resumed_from_step"] == 0

    config = json.loads((run / "config.json").read_text())
    assert (config["devices"], config["train"]["epochs"], config["train"]["patience"]) == (
        1,
        2,
        None,
    )
    assert config["versions"]["jax"]
    assert config["data_fingerprint"]
    assert "synthetic" not in (run / "report.html").read_text().lower().split("<body")[1]


def test_predict_repeats_the_run_in_chunks_from_a_moved_model_and_reordered_columns(run, home):
    stays = pd.read_csv(home / "stays.csv", dtype=str)
    stays[["colour", "stay", "age", "state"]].to_csv(home / "new.csv", index=False)
    shutil.copytree(run / "model", home / "moved")
    shutil.copytree(home / "decoder", home / "moved_base")
    flags = "--model=moved", "--backbone=moved_base", "--input=new.csv", "--chunk_rows=250"
    finish(start(PREDICT, *flags, "--output=out.csv", cwd=home))
    expected = read_predictions(run / "predictions.csv").drop(columns="label")
    found = read_predictions(home / "out.csv").drop(columns="check")
    assert list(found.index) == list(stays["stay"])
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, atol=1e-5)


def test_a_bad_row_late_in_the_input_leaves_the_old_output(run, home, tmp_path):
    (tmp_path / "late.csv").write_text((home / "stays.csv").read_text() + "1,2,3,4,5,6,7,8\n")
    (tmp_path / "out.csv").write_text("id,probability,logit,intercept\n1,0.5,0,0\n")
    before, flags = snapshot(tmp_path), ["--input=late.csv", "--output=out.csv", "--chunk_rows=250"]
    (log,) = finish(start(PREDICT, f"--model={run}/model", *flags, cwd=tmp_path), status=1)
    assert "602" in log
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--config.train.token_budget=512", 0, "already finished"),
        ("--config.seed=1", 1, "another seed (it was 0, and is now 1)"),
        ("--config.data.path=relabelled.csv", 1, "another data set"),
        ("--config.report.include_text=False", 1, "another report.include_text"),
    ],
)
def test_a_finished_folder_is_left_as_it_is(run, home, flag, status, message):
    relabelled = (home / "stays.csv").read_text().replace(",no\n", ",yes\n", 1)
    (home / "relabelled.csv").write_text(relabelled)
    before = snapshot(run)
    assert message in finish(start_run("calm", home, "run", *REPEATABLE, flag), status=status)[0]
    assert snapshot(run) == before


@pytest.mark.parametrize("name", ["config.json", "predictions.csv", "model/weights.bin"])
def test_a_folder_with_someone_elses_files_is_refused(home, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    assert "Choose another --workdir" in finish(start_run("calm", home, tmp_path), status=1)[0]
    assert snapshot(tmp_path) == before


def test_a_dry_run_needs_no_weights_and_writes_nothing(home):
    shutil.copytree(home / "decoder", home / "weightless", ignore=lambda *_: ["model.safetensors"])
    flags = "--dry_run", "--config.backbone.name=./weightless", "--config.model.pair_rank=4"
    (log,) = finish(start_run("calm", home, "dry", *flags))
    assert "colour" in log
    listed = log.rpartition("\nWarnings\n")[2]
    assert "- model.pair_rank has no effect unless model.variant is calm2" in listed
    assert not (home / "dry").exists()


@pytest.mark.parametrize("kind", ["calm", "thcm"])
def test_a_dry_run_ends_with_every_warning_that_it_logged(kind, home):
    (log,) = finish(start_run(kind, home, "dry", "--dry_run", "--config.data.sheet=first"))
    before, listed = log.split("\nWarnings\n")
    logged = re.findall(r" WARNING (.*)", before)
    assert any("data.sheet has no effect" in warning for warning in logged)
    assert [warning for warning in logged if f"- {warning}" not in listed] == []


def fail_to_allocate():
    from common_jax.backbones.tokenizing import SegmentTokenizer

    SegmentTokenizer.__init__ = lambda *_: pyarrow.allocate_buffer(2**60)


def test_a_dry_run_that_runs_out_of_memory_says_so(home):
    (log,) = finish(start_run("calm", home, "dry", "--dry_run", before=fail_to_allocate), status=1)
    assert "Error: Ran out of memory" in log
    assert "Traceback" not in log


def test_a_later_value_replaces_an_earlier_none(home):
    flags = "--dry_run", "--config.data.label=None", "--config.data.label=dead"
    assert "'dead'" in finish(start_run("calm", home, "dry", *flags), status=1)[0]


@pytest.mark.parametrize(
    ("kind", "flag", "reason"),
    [
        ("calm", "--llm_model=m", "holds a CALM model"),
        ("thcm", "--token_budget=64", "holds a THCM-CAL model"),
        ("thcm", "--dtype=float32", "holds a THCM-CAL model"),
        ("thcm", "--llm_model=m", "no server is named"),
    ],
)
def test_predict_refuses_a_flag_that_it_would_not_read(kind, flag, reason, tmp_path):
    files = f"--model={STORED / kind}/model", f"--input={STORED / kind}/input.csv", "--output=o.csv"
    (log,) = finish(start(PREDICT, *files, flag, cwd=tmp_path), status=1)
    assert f"{flag.partition('=')[0]} has no effect" in log
    assert reason in log


def test_predict_computes_in_the_dtype_that_it_is_given(tmp_path):
    folder = STORED / "calm"
    flags = f"--model={folder}/model", f"--backbone={folder}/base", f"--input={folder}/input.csv"
    finish(start(PREDICT, *flags, "--output=out.csv", "--dtype=bfloat16", cwd=tmp_path))
    exact = json.loads((folder / "expected.json").read_text())["probabilities"]["1"]
    error = abs(pd.read_csv(tmp_path / "out.csv")["probability"] - exact).max()
    assert 2e-5 < error < 0.05


def test_two_hosts_stop_together_on_ones_signal_and_reach_one_hosts_predictions(run, home):
    fault = functools.partial(tiny_runs.signal_after, 2, signal.SIGTERM)
    assert "Saved a checkpoint" in finish(*start_hosts(home, "two", fault), status=143)[0]
    shutil.copytree(home / "two", home / "one")
    assert ["Finished" in log for log in finish(*start_hosts(home, "two"))] == [True, False]
    finish(start_run("calm", home, "one", *REPEATABLE))
    for folder, devices in ((home / "two", 2), (home / "one", 1)):
        assert json.loads((folder / "config.json").read_text())["devices"] == devices
        assert json.loads((folder / "metrics.json").read_text())["resumed_from_step"] == 4
        found, expected = (read_predictions(f / "predictions.csv") for f in (folder, run))
        pd.testing.assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.slow
def test_a_host_that_fails_alone_ends_the_other(home):
    (home / "blocked" / "patients.csv").mkdir(parents=True)
    writer, other = start_hosts(home, "blocked")
    try:
        assert "Error: Cannot write blocked/patients.csv" in writer.communicate(600)[0]
        other.communicate(120)
        assert 0 not in (writer.returncode, other.returncode)
    finally:
        writer.kill()
        other.kill()


def test_every_host_is_told_that_the_folder_is_in_use(home):
    with folder_lock(home / "busy"):
        logs = finish(*start_hosts(home, "busy"), status=1)
    assert all("in use by another run" in log for log in logs)


def test_the_demo_says_that_its_data_are_synthetic(home):
    tiny = ["--config.backbone.name=./decoder", "--config.backbone.num_layers=1"]
    small = ["--config.data.synthetic_patients=150", "--config.train.epochs=1", "--config.profile"]
    small += ["--config.backbone.max_segment_tokens=32", "--config.lora.targets=v_proj"]
    small += ["--config.model.bags=1", "--config.report.rivals=none", "--config.report.records=1"]
    (log,) = finish(start(RUN, "--config", "calm_mimic.py", *tiny, *small, cwd=home))
    (demo,) = home.glob("runs/calm_mimic-*")
    assert f"add --workdir=runs/{demo.name}" in log
    assert "SYNTHETIC" in log
    assert "attention runs as xla" in log
    assert "synthetic" in (demo / "report.html").read_text().lower().split("<body")[1]
    assert list((demo / "profile").rglob("*.xplane.pb"))


def test_a_fresh_interpreter_runs_the_command(home):
    assert "Choose a config" in finish(processes.start(RUN, cwd=home), status=1)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([RUN, "--config=calm_nothing.py"], "no config 'calm_nothing.py'"),
        ([RUN, "--config=calm_mimic.py", "--config.train.epoch=1"], "epoch"),
        ([RUN, "--config=calm_mimic.py", "--config.train.epochs=few"], "few"),
        ([RUN, "--config=calm_mimic.py", "--config.train.wait=None"], "no key train.wait"),
        ([RUN, "--config=calm_mimic.py:absent"], "absent does not exist"),
        ([RUN, "--config=calm_table.py:stays.csv", "--config.data.label=dead"], "'dead'"),
        ([RUN, "--config=calm_table.py:survivors.csv", "--config.data.label=died"], "single class"),
        ([PREDICT, "--model=.", "--input=stays.csv", "--output=x.csv"], "not a saved model"),
        (
            [PREDICT, "--model=.", "--input=stays.csv", "--output=./stays.csv"],
            "overwrite the input",
        ),
        ([PREDICT, "--model=.", "--input=stays.csv", "--output=x.xlsx"], "ends in .csv"),
        ([PREDICT, "--model=.", "--input=stays.csv", "--output=x.csv.gz"], "ends in .csv"),
        ([RUN, "--config=calm_mimic.py", "--config.method=thcm"], "method must be"),
        ([SWEEP, "--config=calm_mimic.py", "--pair_ranks=4"], "unless --variants has calm2"),
        ([SWEEP, "--config=calm_mimic.py", "--seeds=1", "--config.seed=2"], "Give one of them"),
        ([SWEEP, "--config=calm_mimic.py", "--config.lora.rank=4"], "sweep sets that key"),
        ([SWEEP, "--config=thcm_mimic.py", "--settings=C1"], "--settings is for CALM"),
        ([RUN, "--config=calm_mimic.py", "--workdir=stays.csv/run"], "Cannot write in"),
    ],
)
def test_bad_input_ends_with_its_cause_and_no_traceback(home, arguments, message):
    before = set(home.rglob("*"))
    (output,) = finish(start(*arguments, cwd=home), status=1)
    assert set(home.rglob("*")) == before
    assert message in output
    assert "Traceback" not in output
