"""No command writes over its input, or over a file that it did not make."""

import os
import shutil
from pathlib import Path

import pytest

from common_jax.errors import InputError
from experiments.benchmarks.reporting.report import check_report_path
from experiments.command_line.outputs import begins, check_output
from experiments.configs import calm_mimic, calm_table, thcm_table
from experiments.running.run_folder import check_outputs
from experiments.running.runner import folder_lock
from tests.fixtures import runs
from tests.forked import start
from tests.processes import finish
from tests.tiny_runs import PREDICT, RUN, snapshot

THEIRS = "patient,age\n7,81\n"
WRITTEN = {
    "calm": ["predictions.csv", "patients.csv", "report.html", "model/model.json"],
    "thcm": ["predictions.csv", "graphs.json", "graphs.graphml", "report.html", "model/model.json"],
}
EACH_OUTPUT = [(kind, name) for kind, names in WRITTEN.items() for name in names]


def config_of(kind, path="elsewhere.csv"):
    if kind == "thcm":
        return thcm_table.get_config(str(path))
    config = calm_table.get_config(str(path))
    config.data.group = "patient"
    return config


def put(path, text=THEIRS):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def refused(*command, cwd):
    """The log of a command that must fail and change nothing."""
    before = snapshot(cwd)
    (log,) = finish(start(*command, cwd=cwd), status=1)
    assert snapshot(cwd) == before
    assert "Traceback" not in log
    return log


@pytest.mark.parametrize("flags", [[], ["--dry_run"]])
def test_a_run_beside_a_table_called_patients_is_refused_before_training(tmp_path, flags):
    shutil.copy(runs.FIRST / "calm/stays.csv", tmp_path / "patients.csv")
    command = RUN, "--config=calm_table.py:patients.csv", *runs.COMMANDS["calm"][1:], *flags
    assert "would overwrite the input" in refused(*command, "--workdir=.", cwd=tmp_path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_another_name(tmp_path, link):
    (tmp_path / "run").mkdir()
    link(put(tmp_path / "cohort.csv"), tmp_path / "run/graphs.json")
    with pytest.raises(InputError, match="would overwrite the input"):
        check_outputs(tmp_path / "run", config_of("thcm", tmp_path / "cohort.csv"))


def test_a_table_of_an_input_folder_is_safe_too(tmp_path):
    put(tmp_path / "patients.csv")
    with pytest.raises(InputError, match=r"patients\.csv would be overwritten"):
        check_outputs(tmp_path, calm_mimic.get_config(str(tmp_path)))


def test_a_file_that_the_run_would_not_write_is_no_obstacle(tmp_path):
    config = calm_table.get_config(str(put(tmp_path / "parents.csv")))
    put(tmp_path / "graphs.json")
    check_outputs(tmp_path, config)
    config.data.path = str(put(tmp_path / "patients.csv"))
    with pytest.raises(InputError, match="the input"):
        check_outputs(tmp_path, config)


@pytest.mark.parametrize(("kind", "name"), [*EACH_OUTPUT, ("calm", "figures/influence.png")])
@pytest.mark.parametrize("begun", [False, True])
def test_a_users_file_in_a_new_or_a_stopped_run_is_refused(tmp_path, kind, name, begun):
    if begun:
        shutil.copytree(runs.FIRST / kind / "stopped", tmp_path, dirs_exist_ok=True)
    put(tmp_path / name)
    with pytest.raises(InputError, match="another --workdir"):
        check_outputs(tmp_path, config_of(kind))


@pytest.mark.parametrize(
    ("kind", "name"), [*EACH_OUTPUT, ("calm", "model"), ("thcm", "config.json")]
)
def test_a_run_replaces_its_own_output_and_not_one_that_a_link_leads_to(tmp_path, kind, name):
    folder = shutil.copytree(runs.FIRST / kind / "finished", tmp_path / "run")
    check_outputs(folder, config_of(kind))
    (folder / name).symlink_to((folder / name).rename(tmp_path / "another runs"))
    with pytest.raises(InputError, match="would be overwritten"):
        check_outputs(folder, config_of(kind))


def test_another_programs_lock_file_is_kept(tmp_path):
    path = put(tmp_path / ".lock")
    with pytest.raises(InputError, match="would be overwritten"), folder_lock(tmp_path):
        pass
    assert path.read_text() == THEIRS


@pytest.mark.parametrize("kind", WRITTEN)
def test_predict_replaces_only_its_own_output(tmp_path, kind):
    stored = runs.FIRST / kind
    files = f"--model={stored}/model", f"--backbone={stored}/base", f"--input={stored}/input.csv"
    command, output = (PREDICT, *files, "--output=out.csv"), tmp_path / "out.csv"
    output.touch()
    finish(start(*command, cwd=tmp_path))
    header, *rows = output.read_text().splitlines()
    put(output, f"{header}\n")
    finish(start(*command, cwd=tmp_path))
    assert output.read_text().splitlines() == [header, *rows]

    of_a_run = (stored / "finished/predictions.csv").read_text()
    for text in (THEIRS, f"{header},reviewed\n", of_a_run):
        put(output, text)
        assert "would be overwritten" in refused(*command, cwd=tmp_path)


def test_an_output_that_is_a_link_is_judged_by_the_file_that_it_leads_to(tmp_path):
    (tmp_path / "out.csv").symlink_to(put(tmp_path / "theirs.csv"))
    check_output(tmp_path / "out.csv", begins("patient,"))
    with pytest.raises(InputError, match="would be overwritten"):
        check_output(tmp_path / "out.csv", begins("id,"))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("table1.csv", ["experiments.sweep", "--config=calm_mimic.py", "--workdir=."]),
        ("tables.md", ["experiments.sweep", "--config=thcm_mimic.py", "--workdir=."]),
        ("summary.csv", ["experiments.sweep", "--config=calm_table.py:summary.csv", "--workdir=."]),
        ("notes.json", ["experiments.planted_edges", "--output=notes.json"]),
        ("README.md", ["experiments.benchmark", "--suite=pairs", "--output=README.json"]),
    ],
)
def test_the_other_commands_keep_a_users_file(tmp_path, name, command):
    put(tmp_path / name)
    log = refused(*command, cwd=tmp_path)
    assert name in log
    assert "overwrit" in log


@pytest.mark.parametrize("name", ["out.json", "out-memory.png"])
def test_a_benchmark_keeps_a_users_file_or_picture(tmp_path, name):
    put(tmp_path / name, "Matplotlib")
    with pytest.raises(InputError, match=Path(name).stem):
        check_report_path(tmp_path / "out.json")
