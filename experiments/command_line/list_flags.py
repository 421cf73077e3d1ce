"""Checks of the flags that take several values, as in `--seeds=0,1,2`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from common_jax.errors import InputError

Number = TypeVar("Number", int, float)


def check_names(flag: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raises `InputError` if a flag names something unknown."""
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"--{flag} has {unknown[0]!r}. Choose from {', '.join(known)}.")


def numbers(flag: str, given: Sequence[Any], kind: Callable[[Any], Number]) -> list[Number]:
    """A flag's distinct numbers."""
    try:
        return list(dict.fromkeys(map(kind, given)))
    except ValueError as error:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"--{flag} takes {wanted}, not {','.join(given)}.") from error
