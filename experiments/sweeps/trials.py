"""A sweep's trials: one config with a few keys changed, run once a seed."""

import copy
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ml_collections import ConfigDict

from common_jax.errors import InputError
from experiments.benchmarks.settings import check_names

logger = logging.getLogger(__name__)

Overrides = Mapping[str, Any]  # dotted keys of a config, and their values
Number = TypeVar("Number", int, float)


def overridden(config: ConfigDict, overrides: Overrides) -> ConfigDict:
    """A copy of `config` with these keys changed. It must have them all."""
    changed = copy.deepcopy(config).lock()
    for key, value in overrides.items():
        try:
            changed.update_from_flattened_dict({key: value})
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"Cannot set {key} to {value!r}: {error.args[0]}") from error
    return changed


def run_seeds(
    config: ConfigDict, overrides: Overrides, seeds: Sequence[int], folder: Path
) -> list[Path]:
    """Finishes a run for each seed under `folder`, and returns the runs' folders."""
    from experiments.running.runner import run_config

    runs = [folder / f"seed-{seed}" for seed in seeds]
    for seed, run in zip(seeds, runs, strict=True):
        logger.info(f"Trial {run}")
        run_config(overridden(config, {**overrides, "seed": seed}), run)
    return runs


def chosen_names(flag: str, given: Iterable[str], known: Collection[str]) -> list[str]:
    """A flag's distinct names, all of which must be known."""
    names = list(dict.fromkeys(given))
    check_names(flag, names, list(known))
    return names


def numbers(flag: str, given: Sequence[Any], kind: Callable[[Any], Number]) -> list[Number]:
    """A flag's distinct numbers."""
    try:
        return list(dict.fromkeys(map(kind, given)))
    except ValueError as error:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"--{flag} takes {wanted}, not {','.join(given)}.") from error
