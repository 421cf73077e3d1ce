"""An estimator's settings, each declared once: its default, its config key and its rule.

A model lists them as the fields of a dataclass. Its config, its checks, what it stores and what
tells one of its runs from another all follow from that list.
"""

import dataclasses
import math
import os
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from common_jax.errors import InputError

Folder: TypeAlias = str | os.PathLike[str]


class Rule(NamedTuple):
    """A test of a value, and the words that complete "it must be"."""

    wanted: str
    holds: Callable[[Any], bool]


def whole(least: int) -> Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return Rule(f"a whole number of at least {least}", holds)


def number(wanted: str, within: Callable[[float], bool]) -> Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, Real) and math.isfinite(value) and within(float(value))

    return Rule(f"a number {wanted}", holds)


def one_of(choices: Collection[str]) -> Rule:
    wanted = " or ".join(map(repr, choices))
    return Rule(wanted, lambda value: isinstance(value, str) and value in choices)


def or_none(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or None", lambda value: value is None or rule.holds(value))


CHECKPOINT = Rule("a model's name or folder", lambda value: isinstance(value, str | os.PathLike))
SWITCH = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = number("above 0", lambda x: x > 0)
NOT_NEGATIVE = number("of at least 0", lambda x: x >= 0)
SHARE = number("between 0 and 1", lambda x: 0 < x < 1)
DROPOUT = number("of at least 0 and below 1", lambda x: 0 <= x < 1)

ANY = Rule("anything", lambda value: True)  # for a value that is checked where it is used


class Declared(NamedTuple):
    """What `setting` says of one setting."""

    default: Any
    key: str | None
    rule: Rule
    machine: bool


def setting(
    default: Any, key: str | None = None, rule: Rule = ANY, *, machine: bool = False
) -> Any:
    """A field of a model's `Settings`.

    Args:
        default: the estimator's default, which is also the config's.
        key: its dotted config key, if it has one.
        rule: the values that it takes.
        machine: it says how a model runs here, not what it is. It is not stored, and may change
            when a run resumes.
    """
    declared = Declared(default, key, rule, machine)
    return dataclasses.field(default=default, metadata={"declared": declared})


def declarations(settings: Any) -> dict[str, Declared]:
    """Those of a `Settings` class, or of an estimator, by name."""
    return {field.name: field.metadata["declared"] for field in dataclasses.fields(settings)}


def setting_values(settings: Any, machine: bool | None = None) -> dict[str, Any]:
    """Every setting's value, or only those that do, or do not, describe the `machine`."""
    return {
        name: getattr(settings, name)
        for name, declared in declarations(settings).items()
        if machine in (None, declared.machine)
    }


def check_rules(settings: Any) -> None:
    """Refuses a value of the wrong kind or range."""
    for name, declared in declarations(settings).items():
        if not declared.rule.holds(value := getattr(settings, name)):
            raise InputError(f"{name} must be {declared.rule.wanted}, not {value!r}.")
