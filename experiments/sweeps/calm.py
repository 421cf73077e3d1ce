"""Runs a CALM grid, and chooses each arm's setting on validation."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from ml_collections import ConfigDict

from calm_jax.token_cache import reusing_tokens
from common_jax.files import read_json
from experiments.sweeps.calm_grid import Arm, CalmGrid
from experiments.sweeps.trials import check_trials, overridden, run_trial

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One arm with one setting on one backbone, and its finished runs, one a seed."""

    backbone: str
    arm: Arm
    setting: str
    runs: Sequence[Path]

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """Each run's metrics.json."""
        return [read_json(run / "metrics.json") for run in self.runs]

    def scores(self, split: str) -> pd.Series:
        """The mean over seeds of each metric on "validation" or "test"."""
        return pd.DataFrame([each[split] for each in self.metrics]).mean()


def selected(trials: Iterable[Trial]) -> Trial:
    """The trial with the best validation AUC-PR; of equals, the first."""
    return max(trials, key=lambda trial: trial.scores("validation")["auc_pr"])


def sweep_calm(
    config: ConfigDict, grid: CalmGrid, folder: Path, given_keys: Sequence[str] = ()
) -> list[Trial]:
    """Finishes every run of the grid. Students learn from the selected black box of their seed."""
    arms, backbones = grid.arms(), list(dict.fromkeys(grid.backbones))
    planned = [{**setting, **arm.overrides} for arm in arms for setting in grid.settings.values()]
    check_trials(config, planned, given_keys)
    logger.info(f"The sweep has {len(backbones) * len(planned) * len(grid.seeds):,} runs.")

    trials: list[Trial] = []
    for backbone in backbones:
        on_backbone = overridden(config, {"backbone.name": backbone})
        place, black_box = folder / _file_name(backbone), None
        with reusing_tokens():
            for arm in arms:
                tried = [
                    Trial(backbone, arm, name, _run(on_backbone, grid, arm, name, black_box, place))
                    for name in grid.settings
                ]
                black_box = selected(tried) if arm.variant == "black_box" else black_box
                trials += tried
    return trials


def _run(
    config: ConfigDict,
    grid: CalmGrid,
    arm: Arm,
    setting: str,
    black_box: Trial | None,
    folder: Path,
) -> list[Path]:
    folder, runs = folder / arm.folder / _file_name(setting), []
    role = "model.teacher" if arm.variant == "distill" else "model.compare_with"
    if black_box and arm.variant == "distill":
        # A wider sweep may select another teacher, whose students are other runs.
        folder /= f"teacher-{_file_name(black_box.setting)}"
    for index, seed in enumerate(grid.seeds):
        reference = {role: str(black_box.runs[index])} if black_box else {}
        overrides = {**grid.settings[setting], **arm.overrides, **reference}
        runs.append(run_trial(config, overrides, seed, folder))
    return runs


def _file_name(name: str) -> str:
    """Distinct for distinct names, and never a path."""
    escaped = quote(name, safe="=,")
    return escaped.replace(".", "%2E") if escaped.startswith(".") else escaped
