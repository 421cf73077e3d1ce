"""A column is read the same in Python and in every command."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calm_jax import CalmClassifier
from common_jax.errors import InputError
from common_jax.stored_model import read_model
from experiments.calm.run import run as run_calm
from experiments.calm.stored import explain
from experiments.calm.stored import predict as predict_calm
from experiments.command_line.model_flags import Request
from experiments.configs import calm_table

RANDOM = np.random.default_rng(0)
TYPED = pd.DataFrame(
    {
        "ph": RANDOM.normal(7.4, 0.05, 300).round(3),
        "cells": RANDOM.integers(400, 4000, 300),
        "seen": pd.Timestamp("2015") + pd.to_timedelta(RANDOM.integers(700, size=300), "D"),
        "weight": [f"{n} kg" for n in RANDOM.integers(50, 99, 300)],
    }
)
DIED = RANDOM.random(300) < expit(TYPED["cells"] / 700 - 3 - 20 * (TYPED["ph"] - 7.4))
# As a German spreadsheet writes them, but for a column that an instrument wrote.
WRITTEN = TYPED.assign(
    cells=[f"{n:,}".replace(",", ".") for n in TYPED["cells"]],
    seen=TYPED["seen"].dt.strftime("%d.%m.%y"),
)


def run(folder, table):
    table.assign(died=DIED).to_csv(folder / "t.csv", index=False)
    config = calm_table.get_config(str(folder / "t.csv"))
    config.data.update(label="died", decimal="comma", date_order="dmy")
    config.model.bags, config.report.rivals, config.report.records = 1, "none", 0
    run_calm(config, folder)
    return folder / "model"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return run(tmp_path_factory.mktemp("run"), WRITTEN)


def predict(stored, folder, table, **reading):
    table.to_csv(folder / "new.csv", index=False)
    request = Request(read_model(stored), folder / "new.csv", reading, {})
    predict_calm(request, folder / "risks.csv", chunk_rows=1)
    return pd.read_csv(folder / "risks.csv", keep_default_na=False)


def test_a_lone_cell_is_read_as_trainings_column_was(stored, tmp_path):
    model = CalmClassifier.load(stored)
    assert list(model.kinds_.values()) == ["number", "number", "date", "number"]
    expected = model.predict_proba(TYPED[:6])[:, 1]
    assert np.ptp(expected) > 0.3
    found = predict(stored, tmp_path, WRITTEN[:6])
    assert found["probability"].tolist() == pytest.approx(expected)
    assert found["check"].eq("").all()
    for records in (WRITTEN[:6].astype(str), model.texts(WRITTEN[:6].astype(str))):
        assert model.predict_proba(records)[:, 1] == pytest.approx(expected)


def test_flags_describe_a_file_that_is_written_otherwise(stored, tmp_path):
    american = TYPED[:6].assign(
        cells=[f"{n:,}" for n in TYPED["cells"][:6]], seen=TYPED["seen"].dt.strftime("%m/%d/%y")
    )
    found = predict(stored, tmp_path, american, decimal="point", date_order="mdy")
    expected = CalmClassifier.load(stored).predict_proba(TYPED[:6])[:, 1]
    assert found["probability"].tolist() == pytest.approx(expected)


def test_predict_and_explain_say_what_check_finds(stored, tmp_path, caplog):
    odd = WRITTEN[:3].assign(ph=["7.4", "", "73.5"])
    found = predict(stored, tmp_path, odd)["check"]
    checked = CalmClassifier.load(stored).check(odd)
    assert found.tolist() == ["", *("ph " + checked["problem"])]
    assert "2 of 3 records have a value" in caplog.text
    request = Request(read_model(stored), tmp_path / "new.csv", {}, {})
    explain(request, tmp_path / "page.html", 9)
    assert (tmp_path / "page.html").read_text().count("<strong>Check.</strong> “ph” is") == 2


def test_another_unit_among_the_test_records_is_refused_before_training(tmp_path):
    weights = WRITTEN["weight"].mask(WRITTEN.index == 3, "154 lb")  # The id 4 falls in test.
    with pytest.raises(InputError, match=r"t.csv, line 5: 'weight' .* in 'lb'"):
        run(tmp_path, WRITTEN.assign(weight=weights))
    assert not (tmp_path / "model").exists()
