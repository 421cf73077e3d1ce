"""A CALM sweep: the models that it compares, and each one's choice of a setting on validation."""

import ast
import dataclasses
import functools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd
from ml_collections import ConfigDict

from calm_jax.token_cache import reusing_tokens
from common_jax.errors import InputError
from common_jax.files import read_json
from experiments.command_line.command import check_names
from experiments.sweeps.trials import Overrides, check_trials, overridden, run_trial

logger = logging.getLogger(__name__)

# Appendix F of the paper: the learning rate, and LoRA's rank and alpha.
_PAPER = {
    "C1": (1e-4, 8, 16.0),
    "C2": (1e-4, 8, 32.0),
    "C3": (1e-4, 16, 16.0),
    "C4": (1e-4, 16, 32.0),
    "C5": (2e-4, 8, 16.0),
    "C6": (2e-4, 16, 32.0),
    "C7": (5e-4, 8, 32.0),
    "C8": (5e-4, 16, 16.0),
}
_PAPER_SETTINGS: Mapping[str, Overrides] = {
    name: {"train.learning_rate": rate, "lora.rank": rank, "lora.alpha": alpha}
    for name, (rate, rank, alpha) in _PAPER.items()
}
# In the order of running: a student needs its teacher.
VARIANT_TITLES = {
    "black_box": "Black box",
    "calm": "CALM",
    "calm2": "CALM²",
    "text_pairs": "Text-level pairs",
    "distill": "CALM-Distill",
}
_SYMBOLS = {"pair_rank": "R", "pair_weight": "beta", "distill_alpha": "alpha"}
_SET_BY_FLAGS = {"seed", "backbone.name", "model.variant", *(f"model.{key}" for key in _SYMBOLS)}


class Arm(NamedTuple):
    """A variant with its own numbers fixed: a column of the paper's tables."""

    variant: str
    options: tuple[tuple[str, float], ...] = ()

    @property
    def title(self) -> str:
        options = (f"{_SYMBOLS[key]}={value}" for key, value in self.options)
        return " ".join([VARIANT_TITLES[self.variant], *options])

    @property
    def folder(self) -> str:
        return "-".join([self.variant, *(f"{_SYMBOLS[key]}{x}" for key, x in self.options)])

    @property
    def overrides(self) -> Overrides:
        return {f"model.{key}": x for key, x in (("variant", self.variant), *self.options)}


@dataclasses.dataclass(frozen=True)
class CalmGrid:
    """Each arm runs on each backbone with each of the named settings, once a seed.

    The defaults are the columns of the paper's Tables 2 and 3.
    """

    variants: Sequence[str]
    backbones: Sequence[str]
    settings: Mapping[str, Overrides]
    seeds: Sequence[int]
    pair_ranks: Sequence[int] = (8, 16)
    pair_weights: Sequence[float] = (0.1, 0.5)
    distill_alphas: Sequence[float] = (0.2, 0.4, 0.6)

    def arms(self) -> list[Arm]:
        """In the order of running. Distilling brings the black box with it."""
        check_names("variants", self.variants, VARIANT_TITLES)
        wanted = {*self.variants, "black_box"} if "distill" in self.variants else self.variants
        weights = [("pair_weight", weight) for weight in self.pair_weights]
        options: dict[str, list[tuple]] = {
            "calm2": [(("pair_rank", r), weight) for r in self.pair_ranks for weight in weights],
            "text_pairs": [(weight,) for weight in weights],
            "distill": [(("distill_alpha", alpha),) for alpha in self.distill_alphas],
        }
        variants = (variant for variant in VARIANT_TITLES if variant in wanted)
        return [Arm(variant, own) for variant in variants for own in options.get(variant, [()])]


def read_tuning(names: Sequence[str] | None, tuned: Sequence[str]) -> dict[str, Overrides]:
    """The named settings, by default the paper's, crossed with each `KEY=A,B,...` of `tuned`."""
    known: dict[str, Overrides] = {**_PAPER_SETTINGS, "config": {}}
    check_names("settings", names or (), known)
    settings = {name: known[name] for name in names or _PAPER}
    for axis in tuned:
        key, _, values = axis.partition("=")
        if not values:
            raise InputError(f"Write --tune as KEY=A,B, such as train.epochs=3,5, not {axis!r}.")
        if key in _SET_BY_FLAGS:
            raise InputError(f"--tune cannot set {key}, which has a flag of its own: see --help.")
        if any(key in overrides for overrides in settings.values()):
            raise InputError(
                f"--tune sets {key}, which is set already. Give it once, with --settings=config."
            )
        settings = {
            f"{name},{key}={text}": {**overrides, key: _literal(text)}
            for name, overrides in settings.items()
            for text in values.split(",")
        }
    return settings


def swept_keys(run: Path) -> set[str]:
    """The keys that a sweep set for the run at this place within its folder."""
    keys = {*_SET_BY_FLAGS, "model.teacher", *re.findall(r",([\w.]+)=", str(run))}
    for name in run.parts:
        keys.update(_PAPER_SETTINGS.get(name.partition(",")[0], ()))
    return keys - {"backbone.name"}  # It names a folder, which the same command must find again.


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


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
                tried = list(_run_arm(on_backbone, grid, arm, black_box, place))
                black_box = selected(tried) if arm.variant == "black_box" else black_box
                trials += tried
    return trials


def _run_arm(
    config: ConfigDict, grid: CalmGrid, arm: Arm, black_box: Trial | None, place: Path
) -> Iterator[Trial]:
    role = "model.teacher" if arm.variant == "distill" else "model.compare_with"
    for name, setting in grid.settings.items():
        folder, runs = place / arm.folder / _file_name(name), []
        if black_box and arm.variant == "distill":
            # A wider sweep may select another teacher, whose students are other runs.
            folder /= f"teacher-{_file_name(black_box.setting)}"
        for index, seed in enumerate(grid.seeds):
            reference = {role: str(black_box.runs[index])} if black_box else {}
            runs.append(run_trial(config, {**setting, **arm.overrides, **reference}, seed, folder))
        yield Trial(config.backbone.name, arm, name, runs)


def _file_name(name: str) -> str:
    """Distinct for distinct names, and never a path."""
    escaped = quote(name, safe="=,")
    return escaped.replace(".", "%2E") if escaped.startswith(".") else escaped
