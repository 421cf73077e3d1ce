"""Splits that keep each patient's records together."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

SPLITS = ("train", "validation", "test")

_SPLIT_OF_DIGIT = np.repeat(SPLITS, [7, 1, 2])
_SPELLINGS = {
    **{name: name for name in SPLITS},
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}


def check_split_name(name: str) -> None:
    if name not in SPLITS:
        raise InputError(f"There is no split {name!r}. Choose one of {', '.join(SPLITS)}.")


def read_split(table: Table, name: str) -> pd.Series:
    """Returns a column as one of `SPLITS` a row."""
    column = table.column(name)
    split = column.str.lower().map(_SPELLINGS)
    table.refuse(column, split.isna(), f"Write one of {', '.join(SPLITS)}.")
    return split


def hash_split(keys: Iterable[object]) -> Shaped[np.ndarray, " records"]:
    """Splits 70/10/20 by CRC-32, so a key's split depends on no seed and on no other record."""
    return _SPLIT_OF_DIGIT[[zlib.crc32(str(key).encode()) % 10 for key in keys]]


def halves(numbers: Float[np.ndarray, " records"]) -> Int[np.ndarray, " records"]:
    """1 for the upper half and 0 for the lower. Numbers at the median join the smaller one."""
    above, below = numbers > np.median(numbers), numbers < np.median(numbers)
    return (above if above.sum() >= below.sum() else ~below).astype(int)


def fold_split(
    groups: Shaped[np.ndarray, " records"],
    strata: Int[np.ndarray, " records"],
    fold: int,
    folds: int,
) -> Shaped[np.ndarray, " records"]:
    """Tests on one of `folds` folds of whole groups, and validates on an eighth of the others.

    Groups are dealt out by stratum and then by CRC-32, so the folds depend on no seed.
    """
    if not (folds >= 2 and 1 <= fold <= folds):
        raise InputError(f"There is no fold {fold} of {folds}. Count from 1, with 2 folds or more.")
    rarity = np.bincount(strata)[strata] + strata / (strata.max() + 1)
    table = pd.Series(rarity).groupby(groups).min().to_frame("rarity")
    table["hash"] = [zlib.crc32(str(group).encode()) for group in table.index]
    order = table.sort_values(["rarity", "hash"], kind="stable").index
    tested = np.arange(len(order)) % folds == fold - 1
    split = np.where(tested, "test", np.where(np.cumsum(~tested) % 8 == 2, "validation", "train"))
    return split[order.get_indexer(pd.Index(groups))]


def first_half(groups: Iterable[object]) -> Bool[np.ndarray, " records"]:
    """Marks the records of about half of the groups, whatever other groups there are."""
    return np.array([hashlib.sha256(str(group).encode()).digest()[0] < 128 for group in groups])


def hold_out(
    labels: ArrayLike, groups: ArrayLike | None, fraction: float, seed: int, strict: bool = True
) -> Bool[np.ndarray, " records"]:
    """Marks whole groups that hold about `fraction` of each class.

    Every class is on both sides; unless `strict`, one that a single group has is only trained on.
    Without `groups`, each record is a group of its own.
    """
    if not 0 < fraction < 1:
        raise InputError(f"The share to hold out is {fraction}. Choose one between 0 and 1.")
    classes, class_of = np.unique(np.asarray(labels), return_inverse=True)
    group_of = _group_numbers(groups, len(class_of))
    sizes = np.zeros((group_of.max(initial=-1) + 1, len(classes)), dtype=int)
    np.add.at(sizes, (group_of, class_of), 1)

    groups_of_class = (sizes > 0).sum(axis=0)
    if strict and (alone := groups_of_class[class_of] < 2).any():
        raise InputError(
            f"The class of record {alone.argmax()} has only one "
            f"{'record' if groups is None else 'group'}, so it cannot be both trained on and held "
            "out. Add records of that class, or pass validation data."
        )
    rng = np.random.default_rng(seed)
    # Groups that mix classes can lead one order into a dead end that another avoids.
    for _ in range(20):
        held = _choose_groups(sizes, fraction, rng.permutation(len(sizes)))
        if held.any() and sizes[held].any(axis=0)[groups_of_class > 1].all():
            return held[group_of]
    raise InputError(
        "Found no way to hold out whole groups and keep every class on both sides. Add groups, "
        "or pass validation data."
    )


def _group_numbers(groups: ArrayLike | None, records: int) -> Int[np.ndarray, " records"]:
    if groups is None:
        return np.arange(records)
    numbers, _ = pd.factorize(np.asarray(groups, dtype=object))
    if len(numbers) != records:
        raise InputError(f"There are {len(numbers)} groups for {records} labels. Give one a label.")
    if (numbers < 0).any():
        raise InputError(f"The group at position {numbers.argmin()} is missing. Fill it in.")
    return numbers


def _choose_groups(
    sizes: Int[np.ndarray, "groups classes"], fraction: float, order: Int[np.ndarray, " groups"]
) -> Bool[np.ndarray, " groups"]:
    """Fills each class's share in turn, rarest first, and never takes the last of a class."""
    total = sizes.sum(axis=0)
    taken = np.zeros_like(total)
    held = np.zeros(len(sizes), dtype=bool)

    def take(group: int) -> None:
        if (taken + sizes[group] < total).all():
            held[group] = True
            taken[:] += sizes[group]

    for label in np.argsort(total, kind="stable"):
        target = fraction * total[label]
        candidates = order[(sizes[order, label] > 0) & ~held[order]]
        for group in candidates:
            if taken[label] >= target:
                break
            if taken[label] + sizes[group, label] / 2 <= target:
                take(group)
        for group in candidates[np.argsort(sizes[candidates, label], kind="stable")]:
            if taken[label]:
                break
            take(group)
    return held
