import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from calm_jax.settings import check_settings
from experiments.calm.run import make_estimator
from experiments.command_line.idle_keys import warn_of_idle_keys
from experiments.configs.defaults import calm_config, thcm_config
from experiments.running.run_folder import dotted
from experiments.sweeps.trials import overridden
from experiments.thcm.run import make_predictor
from tests.release.test_interface import RELEASE

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.stem for path in ROOT.glob("experiments/configs/calm_*.py"))
DEFAULTS = {"calm": calm_config("table", "x.csv"), "thcm": thcm_config("table", "x.csv")}


def estimator(name, *path):
    config = importlib.import_module(f"experiments.configs.{name}").get_config(*path)
    return make_estimator(config, {})


@pytest.mark.parametrize("name", NAMES)
def test_every_config_describes_a_valid_estimator(name):
    settings = estimator(name, "data")
    check_settings(settings)
    of_the_paper = name in ("calm_mimic", "calm_lcd", "calm_clinstructor")
    assert settings.recipe == ("paper" if of_the_paper else "auto")


@pytest.mark.parametrize("name", ["calm_icu2012", "calm_mtsamples", "calm_table", "calm_vaers"])
def test_with_the_papers_recipe_a_config_is_the_released_one(name):
    module = importlib.import_module(f"experiments.configs.{name}")
    found = dotted(module.get_config("data").to_dict()) | module.PAPER
    then = dotted(RELEASE["configs"][f"{name}.py:DATA"])
    tuning = [
        key for key in then if key.startswith(("lora.", "train.", "backbone.n", "backbone.m"))
    ]
    assert {key: found[key] for key in tuning} == {key: then[key] for key in tuning}


def test_mimic_with_data_is_one_of_the_papers_settings():
    model = estimator("calm_mimic", "data")
    assert (model.backbone, model.num_layers) == ("Qwen/Qwen3-0.6B-Base", None)
    assert (model.epochs, model.batch_size, model.balance, model.redraw) == (5, 16, True, False)
    lora = model.learning_rate, model.lora_rank, model.lora_alpha, model.lora_dropout
    assert lora == (2e-4, 8, 16, 0.05)


@pytest.mark.parametrize("method", DEFAULTS)
def test_a_configs_defaults_are_its_estimators(method):
    config = DEFAULTS[method]
    model = make_estimator(config, None) if method == "calm" else make_predictor(config)
    usual = type(model)().get_params()
    changed = {name for name, value in model.get_params().items() if value != usual[name]}
    assert changed <= {"check_leaks"}


@pytest.mark.parametrize("method", DEFAULTS)
def test_the_reference_names_every_config_key(method):
    text = (ROOT / "docs/reference.md").read_text()
    for group, value in DEFAULTS[method].to_dict().items():
        names = list(value) if isinstance(value, dict) and group != "llm" else [group]
        assert [name for name in names if not re.search(rf"[`.-]{name}[`=.]", text)] == []


def test_a_key_is_idle_only_if_no_run_reads_it(caplog):
    plain, paired = (overridden(DEFAULTS["calm"], {"model.variant": v}) for v in ("calm", "calm2"))
    warn_of_idle_keys(["model.pairs", "model.distill_alpha", "train.epochs"], [plain, paired])
    warn_of_idle_keys(["llm.timeout", "backbone.name"], [DEFAULTS["thcm"]])
    assert [text.split()[0] for text in caplog.messages] == ["model.distill_alpha", "llm.timeout"]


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
