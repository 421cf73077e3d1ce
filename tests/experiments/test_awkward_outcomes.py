"""The commands, on outcomes that are coded backwards, nearly constant or hold a wild value."""

import json

import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.sources import read_cohort
from common_jax.errors import InputError
from common_jax.stored_model import read_model
from experiments.calm import run, stored
from experiments.command_line.model_flags import Request
from experiments.configs.calm_table import get_config
from tests.study import patients

TABLE = patients(200).assign(CNSR=lambda table: 1 - table["event"])
SPLIT = np.repeat(["train", "validation", "test"], [140, 20, 40])


def config_for(folder, table, times="", **data):
    table.assign(split=SPLIT).to_csv(folder / "table.csv", index=False)
    config = get_config(str(folder / "table.csv"))
    config.data.update(components="age", split="split", **data)
    config.model.update(channels="numbers,words", bags=1)
    config.report.update(records=0, times=times)
    return config


def test_a_run_and_its_model_must_be_told_which_value_of_cnsr_is_the_event(tmp_path):
    outcome = {"label": "CNSR", "time": "time"}
    with pytest.raises(InputError, match=r"'CNSR'.*data\.positive=0"):
        run.run(config_for(tmp_path, TABLE, **outcome), tmp_path / "run")
    run.run(config_for(tmp_path, TABLE, **outcome, positive="0"), tmp_path / "run")
    model = read_model(tmp_path / "run/model")
    for name, reading in {"same": {}, "other": {"label": "event"}}.items():
        stored.evaluate(Request(model, tmp_path / "table.csv", reading, {}), tmp_path / name, {})
        found = pd.read_csv(tmp_path / name / "predictions.csv")
        assert found["event"].tolist() == TABLE["event"].tolist()
    with pytest.raises(InputError, match="beyond the follow-up"):
        stored.evaluate(Request(model, tmp_path / "table.csv", {}, {}), tmp_path, {"times": "61"})


def test_a_time_beyond_the_follow_up_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="beyond the follow-up"):
        run.run(config_for(tmp_path, TABLE, "30,90", label="event", time="time"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("outcome", [{"outcome": "regression"}, {"time": "time"}])
def test_a_run_finishes_where_only_its_training_split_has_any_events(outcome, tmp_path):
    table = TABLE.assign(rare=TABLE["died"] * (SPLIT == "train"))
    run.run(config_for(tmp_path, table, label="rare", **outcome), tmp_path / "run")
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert scores and not {"r2", "concordance"} & set(scores)


def test_a_row_with_a_wild_outcome_is_named_and_left_out(tmp_path, caplog):
    TABLE.assign(temperature=TABLE["temperature"].mask(TABLE.index == 7, 999)).to_csv(
        tmp_path / "table.csv", index=False
    )
    roles = {"label": "temperature", "outcome": "regression", "id": "id", "components": "age"}
    cohort = read_cohort("table", tmp_path / "table.csv", **roles)
    assert cohort.ids.tolist() == TABLE["id"].drop(index=7).tolist()
    assert "line 9: 'temperature' is far beyond" in caplog.text
