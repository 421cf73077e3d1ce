"""Runs a config once for each fold of its patients, and gives the spread over the folds.

python -m experiments.cross_validate --config=calm_table.py:FILE [--folds=5] [--workdir=DIR]

The same command goes on where it stopped: finished folds are skipped. For CALM, it also writes one
report on all the out-of-fold predictions.
"""

import logging
from pathlib import Path

from absl import flags

from common_jax.cache_folder import caching_in
from common_jax.errors import InputError
from experiments.command_line.command import run_command
from experiments.command_line.config_flag import ConfigFlag
from experiments.command_line.idle_keys import warn_of_idle_keys
from experiments.command_line.outputs import OUR_METRICS, OUR_PAGE, check_folder

logger = logging.getLogger(__name__)

_CONFIG = ConfigFlag()
_WORKDIR = flags.DEFINE_string("workdir", None, "The folder; by default runs/CONFIG-folds.")
_FOLDS = flags.DEFINE_integer("folds", 5, "Each patient is tested in one of them.", lower_bound=2)


def main() -> None:
    from common_jax.files import close_if_empty
    from experiments.running.run_folder import resumed_config
    from experiments.sweeps.fold_tables import OUTPUTS, write_tables
    from experiments.sweeps.trials import run_trial

    folder = Path(_WORKDIR.value or f"runs/{_CONFIG.name}-folds").expanduser()
    begun = dict.fromkeys(folder.glob("*/seed-*"), ("fold", "folds"))
    config = resumed_config(_CONFIG.value, _CONFIG.chosen_keys, begun)
    if taken := {"fold", "folds", "data.split"} & set(_CONFIG.given_keys):
        raise InputError(f"--config.{taken.pop()} has no effect: the folds make the splits.")
    warn_of_idle_keys(_CONFIG.given_keys, [config])
    pooled = (
        {"report.html": OUR_PAGE, "metrics.json": OUR_METRICS} if config.method == "calm" else {}
    )
    check_folder(folder, OUTPUTS | pooled, config.data.path)
    if (folder / "config.json").exists():
        raise InputError(
            f"{folder} holds a run, whose report this would overwrite. Choose another --workdir."
        )
    close_if_empty(folder)
    folds = _FOLDS.value
    with caching_in(folder, cohorts=True):
        runs = [
            run_trial(config, {"fold": fold, "folds": folds}, config.seed, folder / f"fold-{fold}")
            for fold in range(1, folds + 1)
        ]
        if pooled:
            from experiments.calm.pooled import write_pooled_report

            write_pooled_report(config, runs, folder)
    logger.info(f"Over the folds:\n{write_tables(runs, folder)}")
    if pooled:
        logger.info(f"The report on all the folds is {folder / 'report.html'}")


if __name__ == "__main__":
    run_command(main, _CONFIG.parse, huge_pages=True)
