"""Gives each core a task of its own.

XLA, SciPy and the tokenizers release Python's lock while they work, so threads are enough. No
result depends on their number.
"""

import collections
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def core_count() -> int:
    """The cores that this process may use. scikit-learn's workers get theirs in OMP_NUM_THREADS."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    cores = joblib.cpu_count()
    return min(cores, max(int(allowed), 1)) if allowed.isdigit() else cores


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """`map`, with so many calls under way at once. It works only a little ahead of need."""
    if len(items) < 2:
        yield from map(function, items)
        return
    pool, started = ThreadPoolExecutor(threads), collections.deque[Future[Result]]()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            # Those that wait keep every thread busy while an earlier, longer call ends.
            if len(started) >= 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
