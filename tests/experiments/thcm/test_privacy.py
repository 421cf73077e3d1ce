"""Plants what few patients have, and tries to get it back from models, a log and a report."""

import dataclasses
import json
import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from common_jax.backbones.text_vectors import TextEncoder
from common_jax.errors import InputError
from common_jax.keys import keys_of
from experiments.configs import thcm_table
from experiments.thcm.run import run as run_thcm
from tests.tiny_bert import save_bert
from thcm_jax import ThcmPredictor

COMMON = [f"dx{number:02d}" for number in range(16)]
FINDINGS = ["Sleeps poorly", "Walks daily", "Lives alone", "Eats well"]
# One patient has the first of each in six stays, and four patients have the second.
RARE_FINDINGS = ["Zebulon Quixley fainted", "Juggles chainsaws"]
RARE_CODES = {"rare71": "Kuru", "rare72": "Glanders"}
# Six patients have each of these, but so few have them after their first stay.
SELDOM_LATER = {"early1": 1, "early3": 3}
# No other stay has as many codes.
LONG_LIST = COMMON[:13]
SPLITS = ["train"] * 60 + ["validation"] * 40 + ["test"] * 30
PATIENTS = [f"mrn{number:03d}x" for number in range(len(SPLITS))]
STARTS = 730_000.125


def admissions():
    rng, rows = np.random.default_rng(0), []
    for number, (patient, split) in enumerate(zip(PATIENTS, SPLITS, strict=True)):
        for stay in range(3 if number else 8):
            codes = rng.choice(COMMON, rng.integers(2, 4), replace=False).tolist()
            said = rng.choice(FINDINGS, 2, replace=False).tolist()
            for code, finding, has in zip(
                RARE_CODES, RARE_FINDINGS, (number == 0 and stay < 6, 1 <= number <= 4), strict=True
            ):
                codes, said = codes + [code] * has, said + [finding] * has
            for code, later in SELDOM_LATER.items():
                codes += [code] * (10 <= number < 16 and stay == (number < 10 + later))
            time = STARTS + 1000 * stay + rng.integers(2**16) / 128
            rows.append((patient, time, " ".join(codes), ". ".join(said) + ".", split))
    return pd.DataFrame(rows, columns=["patient_id", "time", "codes", "note", "split"])


def with_long_list():
    """The seed decides who calibrates, so that is found out first."""
    table = admissions()
    held_out = np.random.default_rng([0, 2]).permutation(PATIENTS[60:100])
    table.loc[table.index[table["patient_id"] == held_out[0]][-1], "codes"] = " ".join(LONG_LIST)
    return table, held_out[:20]


TABLE, CALIBRATING = with_long_list()


@dataclasses.dataclass
class Stored:
    folder: Path
    model: ThcmPredictor

    @property
    def arrays(self):
        return load_file(next(self.folder.glob("weights-*")))

    @property
    def numbers(self):
        """All but the network's weights."""
        kept = [x.ravel() for name, x in self.arrays.items() if not name.startswith("params/")]
        return np.concatenate([x for x in kept if x.dtype.kind == "f"])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("planted")
    save_bert(home / "bert")
    TABLE.to_csv(home / "admissions.csv", index=False)
    described = {code: f"Ailment {code}" for code in [*COMMON, *SELDOM_LATER]} | RARE_CODES
    pd.Series(described, name="description").to_csv(home / "codes.csv", index_label="code")
    return home


def config_for(home, file="admissions.csv"):
    config = thcm_table.get_config(str(home / file))
    config.data.split = "split"
    config.backbone.update(name=str(home / "bert"), cache_dir=str(home / "cache"))
    config.model.update(hidden_size=8, edge_rank=4, code_system="as_written")
    config.model.code_descriptions = str(home / "codes.csv")
    config.train.update(epochs=2, batch_size=32, learning_rate=0.03)
    config.report.update(include_text=False, records=0, rivals="none")
    return config


@pytest.fixture(scope="module")
def run(home):
    handler, root = logging.FileHandler(home / "log"), logging.getLogger()
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        run_thcm(config_for(home), home / "run")
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
        handler.close()
    return home / "run"


@pytest.fixture(scope="module", params=["run", "paper without BERT"])
def stored(request, home):
    if request.param == "run":
        folder = request.getfixturevalue("run") / "model"
        return Stored(folder, ThcmPredictor.load(folder, cache_dir=False))
    model = ThcmPredictor(
        epochs=1,
        hidden_size=4,
        edge_rank=2,
        recipe="paper",
        use_bert=False,
        use_graph=False,
        code_system="as_written",
        code_descriptions=home / "codes.csv",
        verbose=False,
    )
    model.fit(*(TABLE[TABLE["split"] == name] for name in ("train", "validation")))
    assert set(model.calibration_patients_) == set(CALIBRATING)
    model.save(home / "saved")
    return Stored(home / "saved", model)


def planted_in(text):
    words = [*RARE_CODES, *RARE_CODES.values(), "Zebulon", "Quixley", "chainsaws", *PATIENTS]
    return [word for word in [*words, *map(str, TABLE["time"])] if word.lower() in text.lower()]


def test_no_rare_word_code_description_id_or_time_is_in_a_models_files(stored):
    content = b"".join(path.read_bytes() for path in stored.folder.iterdir()).decode("latin-1")
    assert planted_in(content) == []
    assert "Ailment dx03" in content
    assert stored.model.vocabulary_.tolist() == sorted([*COMMON, *SELDOM_LATER])


def test_no_weight_gathers_a_patients_list_of_codes(stored):
    assert not np.isclose(stored.numbers, 1 / len(LONG_LIST), rtol=1e-9).any()


def test_no_stored_score_confirms_a_guess_at_a_patients_history(stored):
    rows = TABLE[TABLE["patient_id"].isin(CALIBRATING)]
    probabilities = stored.model.predict_proba(rows[rows["patient_id"].duplicated(keep="last")])
    last = rows.groupby("patient_id")["codes"].last().str.split().explode()
    scores = np.array([probabilities.loc[patient, code] for patient, code in last.items()])
    assert np.isclose(scores[:, None], stored.numbers, rtol=1e-6, atol=0).any(axis=1).mean() < 0.05


def test_no_hash_or_mean_vector_confirms_a_guess_at_a_rare_string(stored, home):
    arrays = stored.arrays
    if not stored.model.use_bert:
        hashes = np.concatenate([x for name, x in arrays.items() if name.endswith("hashes")])
        assert np.isin(keys_of("", FINDINGS + COMMON), hashes).all()
        assert not np.isin(keys_of("", [*RARE_FINDINGS, *RARE_CODES]), hashes).any()
        return
    encode = TextEncoder(home / "bert", cache=False).encode
    for kind, guess in [
        ("propositions", FINDINGS + RARE_FINDINGS),
        ("codes", [f"Ailment {x}" for x in [*COMMON, *SELDOM_LATER]] + [*RARE_CODES.values()]),
        ("codes", [f"Ailment {x}" for x in [*COMMON, *SELDOM_LATER]] + ["Code rare71"]),
    ]:
        assert not np.allclose(arrays[f"inputs/{kind}/mean"], encode(guess).mean(axis=0), atol=1e-4)


def test_the_typical_gap_is_no_patients_own(run):
    gaps = TABLE[TABLE["split"] == "train"].groupby("patient_id")["time"].diff().dropna()
    assert gaps.median() in set(gaps)
    typical = json.loads((run / "model/model.json").read_text())["model"]["clock"]["typical"]
    assert typical not in set(gaps)
    assert typical == pytest.approx(gaps.median(), rel=0.05)


def test_a_codes_frequency_does_not_count_a_few_patients(run):
    model = ThcmPredictor.load(run / "model", cache_dir=False)
    frequencies = pd.Series(model.model_.blend.frequencies, model.vocabulary_)
    assert frequencies[list(SELDOM_LATER)].nunique() == 1 < frequencies[COMMON].nunique()


def test_the_log_the_metrics_and_the_report_name_nothing_planted(run, home):
    assert "Training on" in (home / "log").read_text()
    for path in (home / "log", run / "metrics.json", run / "report.html"):
        assert planted_in(re.sub('src="data:[^"]*"', "", path.read_text())) == []
    assert not any(finding in (run / "report.html").read_text() for finding in FINDINGS)


def test_the_report_counts_no_edge_or_parent_of_fewer_than_eleven_patients(run):
    rows = re.findall(
        r'<tr><td class="typed">.*>(\d+)</td></tr>', (run / "report.html").read_text()
    )
    assert min(map(int, rows), default=11) >= 11


def test_the_stopping_patients_scores_are_marked_and_kept_out_of_the_report(run):
    assert "epoch" in json.loads((run / "metrics.json").read_text())["validation_chose"]
    assert "<small>validation</small>" not in (run / "report.html").read_text()


def test_a_report_without_text_has_no_scores_of_ten_patients(run, home):
    TABLE[TABLE["patient_id"].isin(PATIENTS[:110])].to_csv(home / "few.csv", index=False)
    run_thcm(config_for(home, "few.csv"), home / "few")
    for folder, shown in ((run, True), (home / "few", False)):
        page = (folder / "report.html").read_text()
        assert [f'id="{name}"' in page for name in ("metrics", "sets", "graphs")] == [shown] * 3
    metrics = json.loads((home / "few/metrics.json").read_text())
    assert not metrics["coverage_by_frequency"] and not metrics["coverage_of_rare_codes"]


def test_errors_name_no_patient(home):
    model = ThcmPredictor(use_bert=False, code_system="as_written")
    endless = pd.DataFrame(dict(patient_id=PATIENTS[0], time=range(600), codes="dx00", note=""))
    config = config_for(home)
    config.report.outside = str(home / "outside.csv")
    (home / "outside.csv").write_text(f"patient_id,ranked_codes\n{PATIENTS[-1]},rare71\n")
    for call, cause in [
        (lambda: model.fit(TABLE, validation=TABLE[:8]), "are in both"),
        (lambda: model.fit(endless), "the limit is"),
        (lambda: run_thcm(config, home / "refused"), "codes for 30 test"),
    ]:
        with pytest.raises(InputError, match=cause) as caught:
            call()
        assert planted_in(str(caught.value)) == []
