"""A run on a table with no option but its label claims nothing that is not there."""

import json

import numpy as np
import pandas as pd

from tests.forked import start
from tests.processes import finish
from tests.repeated_notes import repeated_notes

QUICK = ["--config.model.channels=numbers,words", "--config.report.rivals=none"]


def run(home, *flags, **expected):
    named = "--config=calm_table.py:visits.csv", "--config.data.label=label", "--workdir=run"
    return finish(start("experiments.run", *named, *QUICK, *flags, cwd=home), **expected)[0]


def metrics(home):
    return json.loads((home / "run/metrics.json").read_text())


def test_four_notes_a_patient_of_noise_give_no_signal_with_no_patient_named(tmp_path):
    repeated_notes(400).to_csv(tmp_path / "visits.csv", index=False)
    assert "looks like an id cannot be a component: 'patient'" in run(tmp_path, status=1)
    said = run(tmp_path, "--config.data.exclude=patient", "--config.report.records=1")
    assert "does not tell this model from chance" in said
    found = metrics(tmp_path)
    assert found["intervals"]["auc_roc"][0] < 0.5
    assert found["channels"]["all"] < 0.42
    assert found["leaks"] == []
    assert np.ptp(pd.read_csv(tmp_path / "run/predictions.csv")["probability"]) < 0.1


def test_a_forgotten_time_is_a_leak_and_outputs_are_written_again_without_a_fit(tmp_path):
    random = np.random.default_rng(0)
    days, end = random.exponential(400, 500).round(), random.integers(200, 900, 500)
    table = {"age": random.integers(40, 90, 500), "days": np.minimum(days, end)}
    pd.DataFrame(table | {"label": days < end}).to_csv(tmp_path / "visits.csv", index=False)
    assert "Choosing penalties" in run(tmp_path, "--config.report.records=1")
    first, predictions = metrics(tmp_path), (tmp_path / "run/predictions.csv").read_bytes()
    [leak] = first["leaks"]
    assert "'days' looks like the time of follow-up" in leak

    (tmp_path / "run/metrics.json").unlink()
    said = run(tmp_path, "--config.report.records=0")
    assert "trained already" in said
    assert "Choosing penalties" not in said
    assert metrics(tmp_path) == first
    assert (tmp_path / "run/predictions.csv").read_bytes() == predictions
