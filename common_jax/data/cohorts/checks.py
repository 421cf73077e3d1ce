"""Refuses a cohort that a model cannot be trained and judged on."""

import dataclasses
import logging

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.cohorts.leaks import leak_warnings
from common_jax.data.limits import check_components
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError

logger = logging.getLogger(__name__)


def check_ids(ids: Shaped[np.ndarray, " records"], origin: object) -> None:
    """Raises an `InputError` if an id occurs twice."""
    repeats = ids[pd.Index(ids).duplicated()]
    if len(repeats):
        raise InputError(
            f"{origin}: the id {str(repeats[0])!r} occurs more than once ({len(repeats):,} "
            "repeats in all). Give each record an id of its own; a column that names the patient "
            "belongs in data.group."
        )


def checked(cohort: Cohort, origin: object) -> Cohort:
    """Returns `cohort` if a model can be trained and judged on it, with its warnings."""
    check_components(cohort.texts.shape[1], origin)
    check_ids(cohort.ids, origin)
    present = np.unique(cohort.labels)
    if len(present) < 2:
        found = " ".join(repr(cohort.classes[label]) for label in present)
        raise InputError(
            f"{origin}: all {len(cohort):,} records have a single class, {found}. Training needs "
            "records of at least two classes."
        )
    if not cohort.texts.ne("").any(axis=None):
        raise InputError(f"{origin}: every component is empty. Choose columns that hold text.")
    _check_groups(cohort, origin)
    for name in SPLITS:
        _check_split(cohort, name, origin)
    warnings = leak_warnings(cohort.texts, cohort.labels, cohort.split)
    for warning in warnings:
        logger.warning("%s", warning)
    return dataclasses.replace(cohort, warnings=tuple(warnings))


def _check_groups(cohort: Cohort, origin: object) -> None:
    spread = pd.Series(cohort.split).groupby(cohort.groups).nunique()
    shared = spread.index[spread > 1]
    if len(shared):
        names = " and ".join(np.unique(cohort.split[cohort.groups == shared[0]]))
        raise InputError(
            f"{origin}: the patient {shared[0]!r} is in {names} ({len(shared):,} patients are in "
            "more than one split), which would flatter the scores. Keep each patient's records "
            "in one split."
        )


def _check_split(cohort: Cohort, name: str, origin: object) -> None:
    sizes = np.bincount(cohort.labels[cohort.split == name], minlength=len(cohort.classes))
    if not sizes.any():
        raise InputError(
            f"{origin}: none of the {len(cohort):,} records is in the {name} split. Add records, "
            f"or give a split that has each of {', '.join(SPLITS)}."
        )
    if not sizes.all():
        lacking = int(sizes.argmin())
        raise InputError(
            f"{origin}: the {name} split has no record of the class {cohort.classes[lacking]!r}, "
            f"which has {(cohort.labels == lacking).sum():,} in all. Add records, merge rare "
            "classes, or give a split that has every class in each part."
        )
    by_class = ", ".join(f"{c}: {n:,}" for c, n in zip(cohort.classes, sizes, strict=True))
    logger.info("%s split: %s records (%s)", name, f"{sizes.sum():,}", by_class)
