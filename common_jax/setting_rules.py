"""The kinds and ranges that an estimator's settings may have, and those that both models share."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from common_jax.errors import InputError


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


SWITCH = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = number("above 0", lambda x: x > 0)
NOT_NEGATIVE = number("of at least 0", lambda x: x >= 0)
SHARE = number("between 0 and 1", lambda x: 0 < x < 1)
DROPOUT = number("of at least 0 and below 1", lambda x: 0 <= x < 1)

SHARED_RULES: Mapping[str, Rule] = {
    "epochs batch_size fsdp_axis": whole(1),
    "seed": whole(0),
    "num_layers patience data_axis": or_none(whole(1)),
    "weight_decay checkpoint_seconds": NOT_NEGATIVE,
    "validation_fraction": SHARE,
}


def check_rules(settings: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Refuses a value that breaks `SHARED_RULES` or `rules`, whose keys list settings' names."""
    for names, rule in (*SHARED_RULES.items(), *rules.items()):
        for name in names.split():
            if not rule.holds(settings[name]):
                raise InputError(f"{name} must be {rule.wanted}, not {settings[name]!r}.")
