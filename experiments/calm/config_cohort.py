"""The cohort that the `data` part of a config describes."""

import dataclasses
import tempfile
from collections.abc import Mapping
from typing import Any

from common_jax.data.cohorts.cohort import Cohort, checked
from common_jax.data.cohorts.sources import read_labelled
from common_jax.data.splits import fold_split
from common_jax.data.synthetic import write_synthetic_mimic
from common_jax.data.synthetic.lcd import write_synthetic_lcd


def config_cohort(
    data: Mapping[str, Any], seed: int, fold: tuple[int, int] | None = None
) -> Cohort:
    """Reads `data["path"]`. Without one, it generates `data["synthetic_patients"]` patients.

    `fold` holds the number of the fold to test on, and the number of folds.
    """
    cohort = _read(data, seed)
    if fold is not None:
        cohort = dataclasses.replace(cohort, split=fold_split(cohort.groups, cohort.strata, *fold))
    return checked(cohort, data["path"] or "The synthetic cohort")


def _read(data: Mapping[str, Any], seed: int) -> Cohort:
    options = dict(data)
    source, path = options.pop("source"), options.pop("path")
    patients = options.pop("synthetic_patients", None)
    if path or patients is None:
        return read_labelled(source, path, **options)
    with tempfile.TemporaryDirectory() as folder:
        if source == "lcd":
            write_synthetic_lcd(folder, patients, seed)
        else:
            write_synthetic_mimic(folder, patients, seed)
        return read_labelled(source, folder, **options)
