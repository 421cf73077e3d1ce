"""Runs a grid of variants of one config, and writes tables in the form of the papers'.

python -m experiments.sweep --config=calm_mimic.py[:DATA] [--variants=A,B] [--workdir=DIR]

The same command goes on where it stopped: finished runs are skipped.
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from common_jax.cache_folder import caching_in
from common_jax.errors import InputError
from experiments.command_line.command import numbers, run_command
from experiments.command_line.config_flag import ConfigFlag
from experiments.command_line.outputs import check_folder

logger = logging.getLogger(__name__)

_CONFIG = ConfigFlag()
_WORKDIR = flags.DEFINE_string("workdir", None, "The folder; by default runs/CONFIG-sweep.")
_VARIANTS = flags.DEFINE_list(
    "variants",
    None,
    "CALM: black_box and calm (the default), calm2, text_pairs, distill. THCM-CAL: its "
    "ablations, by default all.",
)
_SEEDS = flags.DEFINE_list("seeds", None, "Each trial runs once a seed; by default the config's.")
_BACKBONES = flags.DEFINE_list("backbones", None, "CALM: by default the config's.")
_SETTINGS = flags.DEFINE_list(
    "settings",
    None,
    "CALM: those to choose from on validation. By default the paper's eight, C1 to C8; `config` "
    "stands for the config's own rate, rank and alpha.",
)
_TUNE = flags.DEFINE_multi_string(
    "tune", None, "CALM: KEY=A,B,... tries each setting with each of these values. Repeatable."
)
_RANKS = flags.DEFINE_list("pair_ranks", None, "calm2: R; by default 8,16.")
_WEIGHTS = flags.DEFINE_list("pair_weights", None, "calm2, text_pairs: beta; by default 0.1,0.5.")
_ALPHAS = flags.DEFINE_list("distill_alphas", None, "distill: alpha; by default 0.2,0.4,0.6.")
# Each of these is a field of `CalmGrid`, with its type and the variants that read it.
_ARM_FLAGS = (
    (_RANKS, int, ("calm2",)),
    (_WEIGHTS, float, ("calm2", "text_pairs")),
    (_ALPHAS, float, ("distill",)),
)
_CALM_FLAGS = (_BACKBONES, _SETTINGS, _TUNE, _RANKS, _WEIGHTS, _ALPHAS)


def main() -> None:
    config = _CONFIG.value
    by_recipe = config.method == "calm" and "recipe" in config.model
    if by_recipe and "model.recipe" not in _CONFIG.chosen_keys:
        config.model.recipe = "paper"  # The tables are the paper's.
        config = _CONFIG.value  # with the other defaults that go with that recipe
    for flag, key in ((_SEEDS, "seed"), (_BACKBONES, "backbone.name")):
        if flag.value and key in _CONFIG.given_keys:
            raise InputError(f"--{flag.name} takes the place of --config.{key}. Give one of them.")
    folder = Path(_WORKDIR.value or f"runs/{_CONFIG.name}-sweep").expanduser()
    from common_jax.files import close_if_empty
    from experiments.running.run_folder import resumed_config
    from experiments.sweeps import calm, thcm

    sweeps = {"calm": (_sweep_calm, calm.swept_keys), "thcm": (_sweep_thcm, thcm.swept_keys)}
    sweep, swept_keys = sweeps[config.method]
    # Trials that have not begun take the folder's settings too, so the tables compare like runs.
    begun = {run: swept_keys(run.relative_to(folder)) for run in folder.glob("**/seed-*")}
    config = resumed_config(config, _CONFIG.chosen_keys, begun)
    seeds = numbers("seeds", _SEEDS.value or [config.seed], int)
    close_if_empty(folder)
    with caching_in(folder, cohorts=True):
        sweep(config, seeds, folder)
    logger.info(f"The tables are in {folder / 'tables.md'}")


def _sweep_calm(config: ConfigDict, seeds: list[int], folder: Path) -> None:
    if config.data.get("time") or config.data.get("outcome") not in (None, "classes"):
        raise InputError(
            "The paper's tables are for classes. For this outcome, use `run` or `cross_validate`."
        )
    variants, columns = _VARIANTS.value or ["black_box", "calm"], dict[str, Any]()
    for flag, kind, readers in _ARM_FLAGS:
        if not flag.value:
            continue
        if not set(readers) & set(variants):
            raise InputError(
                f"--{flag.name} has no effect unless --variants has {' or '.join(readers)}. Add "
                "that, or leave the flag out."
            )
        columns[flag.name] = numbers(flag.name, flag.value, kind)
    from experiments.sweeps.calm import CalmGrid, read_tuning, sweep_calm
    from experiments.sweeps.calm_tables import OUTPUTS, write_tables

    settings = read_tuning(_SETTINGS.value, _TUNE.value or [])
    grid = CalmGrid(
        variants, _BACKBONES.value or [config.backbone.name], settings, seeds, **columns
    )
    check_folder(folder, OUTPUTS, config.data.path)
    trials = sweep_calm(config, grid, folder, _CONFIG.given_keys)
    check_folder(folder, OUTPUTS)  # again, since the trials may have taken days
    write_tables(trials, _CONFIG.name, folder)


def _sweep_thcm(config: ConfigDict, seeds: list[int], folder: Path) -> None:
    if given := [flag.name for flag in _CALM_FLAGS if flag.value]:
        raise InputError(
            f"--{given[0]} is for CALM. A THCM-CAL sweep takes --variants and --seeds."
        )
    from experiments.configs.defaults import USUAL_RIVALS
    from experiments.sweeps.thcm import VARIANTS, sweep_thcm
    from experiments.sweeps.thcm_tables import OUTPUTS, write_tables

    variants = _VARIANTS.value or list(VARIANTS)
    if config.report.get("rivals") == USUAL_RIVALS and "report.rivals" not in _CONFIG.chosen_keys:
        config.report.rivals = "all"  # Table 2 has the paper's.
    check_folder(folder, OUTPUTS, config.data.path)
    runs = sweep_thcm(config, variants, seeds, folder, _CONFIG.given_keys)
    check_folder(folder, OUTPUTS)  # again, since the trials may have taken days
    write_tables(runs, folder)


if __name__ == "__main__":
    run_command(main, _CONFIG.parse, huge_pages=True)
