"""Percentile bootstrap intervals that resample whole groups, such as patients."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

logger = logging.getLogger(__name__)

RESAMPLES = 1000

_LEVEL = 0.95
_CELLS_IN_CACHE = 2**16
_CELLS_IN_A_PRODUCT = 2**20


def resample_batches(
    groups: ArrayLike, *, seed: int, resamples: int = RESAMPLES, batch: int | None = None
) -> Iterator[Int[np.ndarray, "batch records"]]:
    """Yields how often each record is in resamples of the groups, drawn with replacement.

    Counts, unlike indices, keep the records in place, so a statistic can sort them just once.
    The resamples depend on `seed`, and not on how many of them make a batch.
    """
    codes, distinct = pd.factorize(np.asarray(groups), use_na_sentinel=False)
    size, random = len(distinct), np.random.default_rng(seed)
    batch = batch or max(1, _CELLS_IN_CACHE // len(codes))
    for done in range(0, resamples, batch):
        rows = min(batch, resamples - done)
        drawn = random.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        yield counts if size == len(codes) else counts.take(codes, axis=1)


def bootstrap_intervals(
    statistics: Callable[[Int[np.ndarray, "batch records"]], Mapping[str, Any]],
    groups: ArrayLike,
    *,
    seed: int,
    resamples: int = RESAMPLES,
    warn: bool = True,
) -> dict[str, list[float]]:
    """The 95% interval, as `[low, high]`, of each of the named values that `statistics` computes.

    `statistics` takes each record's count in a batch of resamples, and gives NaN for one in which
    a value is undefined. Such resamples are left out of that value's interval, with a warning that
    counts them. A value that is never defined has no interval, nor has any on a single group.
    """
    log = logger.warning if warn else logger.debug
    if len(pd.unique(np.asarray(groups))) < 2:
        log("No intervals: resampling needs at least two groups.")
        return {}
    results = list(map(statistics, resample_batches(groups, seed=seed, resamples=resamples)))
    intervals = {}
    for name in dict.fromkeys(name for result in results for name in result):
        draws = np.hstack([result.get(name, np.nan) for result in results])
        defined = draws[~np.isnan(draws)]
        if len(defined) < resamples:
            log(
                f"{name} is undefined in {resamples - len(defined)} of {resamples} resamples, "
                "which its interval leaves out."
            )
        if len(defined):
            intervals[name] = _percentiles(defined).tolist()
    return intervals


def mean_intervals(
    values: Float[np.ndarray, "records columns"],
    groups: ArrayLike,
    *,
    seed: int,
    weights: Float[np.ndarray, "records"] | None = None,
) -> Float[np.ndarray, "2 columns"]:
    """The low and high ends of the interval of each column's mean; NaN on a single group."""
    if weights is not None:  # A resample must have some weight.
        values, groups, weights = (np.asarray(x)[weights > 0] for x in (values, groups, weights))
    if len(pd.unique(np.asarray(groups))) < 2:
        return np.full((2, values.shape[1]), np.nan)
    batches = resample_batches(groups, seed=seed, batch=max(1, _CELLS_IN_A_PRODUCT // len(values)))
    weighted = (counts * (1.0 if weights is None else weights) for counts in batches)
    means = [(counts / counts.sum(axis=1, keepdims=True)) @ values for counts in weighted]
    return _percentiles(np.concatenate(means))


def _percentiles(draws: Float[np.ndarray, "draws ..."]) -> Float[np.ndarray, "2 ..."]:
    return np.quantile(draws, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2], axis=0)
