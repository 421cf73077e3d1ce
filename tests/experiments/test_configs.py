import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from calm_jax.settings import check_settings
from experiments.calm.run import make_estimator

NAMES = sorted(path.stem for path in Path("experiments/configs").glob("calm_*.py"))


def estimator(name, *path):
    config = importlib.import_module(f"experiments.configs.{name}").get_config(*path)
    return make_estimator(config, {}, Path("run"))


@pytest.mark.parametrize("name", NAMES)
def test_every_config_describes_a_valid_estimator(name):
    settings = estimator(name, "data").get_params()
    check_settings(settings)
    assert settings["lora_targets"] != "none"


def test_mimic_with_data_is_one_of_the_papers_settings():
    model = estimator("calm_mimic", "data")
    assert (model.backbone, model.num_layers) == ("Qwen/Qwen3-0.6B-Base", None)
    assert (model.epochs, model.batch_size, model.balance, model.redraw) == (5, 16, True, False)
    lora = model.learning_rate, model.lora_rank, model.lora_alpha, model.lora_dropout
    assert lora == (2e-4, 8, 16, 0.05)


def test_the_commands_load_no_heavy_package_before_they_run():
    for command in ("run", "predict", "benchmark"):
        program = f"import sys, experiments.{command}; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
        assert not {"jax", "torch", "transformers", "pandas"} & set(loaded)


def test_training_and_scoring_need_no_torch(tiny_checkpoint):
    program = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from calm_jax import CalmClassifier
model = CalmClassifier({str(tiny_checkpoint)!r}, num_layers=1, epochs=1, lora_targets="v_proj")
records = [{{"note": "well"}}, {{"note": "ill"}}] * 16
print(model.fit(records, [0, 1] * 16).predict(records[:2]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[0 1]"
