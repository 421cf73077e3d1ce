"""Lets the fits of one process share tokenised records and teachers' logits.

Nothing is kept outside `reusing_tokens`, since tokens are the patients' text.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from common_jax.training.identity import run_identity

Value = TypeVar("Value")

# Three splits, in a few forms, and a few teachers.
_MOST_ENTRIES = 24
_ENTRIES: ContextVar[OrderedDict[str, Any] | None] = ContextVar("entries", default=None)


@contextlib.contextmanager
def reusing_tokens() -> Iterator[None]:
    """Within the block, the same texts are tokenised once, and scored by a teacher once."""
    outer = _ENTRIES.set(OrderedDict())
    try:
        yield
    finally:
        _ENTRIES.reset(outer)


def remembered(compute: Callable[[], Value], *inputs: Any) -> Value:
    """`compute()`, or its earlier result for these `inputs`, which are all that it depends on."""
    entries = _ENTRIES.get()
    if entries is None:
        return compute()
    key = repr(run_identity({}, *inputs))
    if key not in entries:
        entries[key] = compute()
    entries.move_to_end(key)
    if len(entries) > _MOST_ENTRIES:
        entries.popitem(last=False)
    return entries[key]
