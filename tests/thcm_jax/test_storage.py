"""A stored model reads new admissions as it read those that trained it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from common_jax.errors import InputError
from common_jax.stored_model import read_model
from experiments.command_line.model_flags import Request
from experiments.thcm.stored import predict
from tests.histories import tidy_admissions
from thcm_jax import ThcmPredictor

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1" / "thcm"
MACHINE = dict(backbone=RELEASED / "base", cache_dir=False)


def history(*codes):
    return pd.DataFrame({"patient_id": range(len(codes)), "time": 1, "codes": codes, "note": ""})


def predicted(folder, path):
    predict(Request(read_model(folder), path, {}, MACHINE), path.with_name("out.csv"))
    rows = pd.read_csv(path.with_name("out.csv"), dtype=str)["ranked_probabilities"]
    return [float(row.split()[0]) for row in rows]


def test_a_model_of_the_first_code_rule_now_reads_copd_as_copd(tmp_path):
    model = ThcmPredictor.load(RELEASED / "model", **MACHINE)
    rows = history("J44.9", "49320", "496")
    rows.to_csv(tmp_path / "new.csv", index=False)
    for copd, asthma, airway in (
        model.predict_proba(rows).max(axis=1),
        model.predict_proba(tidy_admissions(rows)).max(axis=1),
        predicted(RELEASED / "model", tmp_path / "new.csv"),
    ):
        assert copd == pytest.approx(airway, rel=1e-5) != asthma
    with pytest.raises(InputError, match="code_system"):
        ThcmPredictor.load(RELEASED / "model", code_system="icd10")


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_an_earlier_model_keeps_its_thresholds_and_says_that_it_is_traceable(
    version, tmp_path, caplog
):
    folder = RELEASED.parents[1] / version / "thcm/model"
    old = load_file(next(folder.glob("weights-*")))
    scores, weights = old["calibration/scores"], old["calibration/weights"]
    for _ in range(2):
        caplog.clear()
        model = ThcmPredictor.load(folder, **MACHINE)
        assert caplog.text.count("can tie codes to patients") == 1
        for epsilon in (0.31, 0.53, 0.77):
            allowed = epsilon * (round(weights.sum()) + 1) - 1
            safe = [score for score in scores if weights[scores < score].sum() <= allowed]
            assert set(model.calibration_.thresholds(epsilon)) == {max(safe, default=-np.inf)}
        model.save(folder := tmp_path)
    assert "calibration/columns" not in load_file(next(folder.glob("weights-*")))


def test_python_and_the_command_read_the_same_cells_with_the_runs_options(tmp_path):
    model = ThcmPredictor.load(RELEASED / "model", **MACHINE)
    options = dict(patient="mrn", codes="dx", date_order="dmy", missing="UNK", icd_version=10)
    model.file_reader_ = {"source": "table", "options": options}
    model.save(tmp_path / "model")
    loaded = ThcmPredictor.load(tmp_path / "model", **MACHINE)
    assert loaded.file_reader_ == model.file_reader_

    typed = pd.DataFrame(
        {"mrn": 7, "time": ["01/02/2024", "02/01/2024"], "dx": ["E860", "UNK"], "note": "Unwell."}
    )
    typed.to_csv(tmp_path / "new.csv", index=False)
    nodes = loaded.graph(typed).nodes.query("kind == 'code'")
    assert nodes[["admission", "code"]].to_numpy().tolist() == [[2, "27651"]]
    found = loaded.predict_proba(typed)
    assert found.index.tolist() == [7]
    assert predicted(tmp_path / "model", tmp_path / "new.csv") == pytest.approx(
        found.max(axis=1).tolist(), rel=1e-4
    )
    # The usual names serve too, and a frame's index plays no part.
    usual = typed.rename(columns={"mrn": "patient_id", "dx": "codes"}).set_axis([5, 5])[::-1]
    pd.testing.assert_frame_equal(loaded.predict_proba(usual), found)
    with pytest.raises(InputError, match="columns unchanged"):
        loaded.sets_from(found.iloc[:, ::-1])
