import json
import shutil

import numpy as np
import pandas as pd
import pytest

from calm_jax import CalmClassifier
from experiments.calm.run import earlier_model_warnings
from experiments.configs import calm_table
from experiments.running.runner import run_config
from tests.tiny_checkpoint import toy_cohort


@pytest.fixture(scope="module")
def run(tiny_checkpoint, tmp_path_factory):
    """Runs on three classes, which the reader orders as numbers and the estimator as text."""
    folder, (table, _, _) = tmp_path_factory.mktemp("runs"), toy_cohort(300)
    table["days"] = table["state"].map({"calm": 2, "very drowsy": 10}).fillna(5).astype(int)
    table.assign(id=table.index).to_csv(folder / "table.csv", index=False)

    def run(name, learn_from_validation=True, **model):
        config = calm_table.get_config(str(folder / "table.csv"))
        config.data.update(label="days", id="id")
        config.backbone.update(name=str(tiny_checkpoint), num_layers=1, attention="reference")
        config.lora.targets, config.report.records = "none", 1
        config.report.rivals = "tfidf"
        config.train.update(epochs=2, batch_size=32, head_learning_rate=0.1)
        config.train.learn_from_validation = learn_from_validation
        config.model.update(**model)
        run_config(config, folder / name)
        return folder / name

    return run


@pytest.fixture(scope="module")
def distilled(run):
    return run("distill", variant="distill")


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_named_classes_keep_their_names_from_the_file_to_the_saved_model(distilled):
    model = CalmClassifier.load(distilled / "model")
    assert model.predict([{"state": "calm"}, {"state": "very drowsy"}]).tolist() == ["2", "10"]
    table = pd.read_csv(distilled / "predictions.csv", dtype={"label": str})
    likeliest = table.filter(like="probability:").groupby(table["label"]).mean().idxmax(axis=1)
    assert likeliest.to_dict() == {name: f"probability:{name}" for name in ("2", "5", "10")}


def test_a_run_saves_its_teacher_and_is_compared_with_it(distilled):
    assert CalmClassifier.load(distilled / "teacher").variant_ == "black_box"
    metrics = read_metrics(distilled)
    gap = metrics["test"]["brier"] - metrics["baselines"]["black_box"]["brier"]
    assert metrics["differences"]["black_box"]["brier"]["difference"] == pytest.approx(gap)


@pytest.mark.parametrize("key", ["teacher", "init_from"])
def test_an_earlier_model_is_trusted_only_from_a_run_on_the_same_split(distilled, tmp_path, key):
    same = json.loads((distilled / "config.json").read_text())["data_fingerprint"]

    def warnings(folder, fingerprint):
        config = calm_table.get_config("table.csv")
        config.model[key] = str(folder)
        return earlier_model_warnings(config, fingerprint)

    for folder in (distilled, distilled / "model", distilled / "teacher"):
        learnt = ["has learnt from these validation" in each for each in warnings(folder, same)]
        assert learnt == ([] if folder.name == "teacher" else [True])
        (warning,) = warnings(folder, "another")
        assert warning.startswith(f"model.{key} does not come from a run on the same data")
    assert warnings(shutil.copytree(distilled / "teacher", tmp_path / "teacher"), same)


@pytest.mark.slow
def test_a_black_boxs_run_serves_as_teacher_and_as_comparison(run, distilled):
    # A teacher that a run trains for itself leaves the validation records to its student.
    black_box = run("black_box", learn_from_validation=False, variant="black_box")
    taught = run("taught", variant="distill", teacher=str(black_box), compare_with=str(black_box))
    assert not (taught / "teacher").exists()
    assert "does not come from a run" not in (taught / "report.html").read_text(encoding="utf-8")
    compared = read_metrics(taught)["baselines"]["black_box"]["brier"]
    assert compared == pytest.approx(read_metrics(black_box)["test"]["brier"])
    first, second = (pd.read_csv(each / "predictions.csv") for each in (distilled, taught))
    np.testing.assert_allclose(first["logit:2"], second["logit:2"], atol=1e-6)
