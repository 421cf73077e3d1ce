"""Checks `ThcmPredictor`'s settings before any work is done."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from common_jax.errors import InputError
from thcm_jax.conformal import check_level

# The most admissions in a patient's history.
MAX_HISTORY = 512
EDGES = ("optional_parent", "paper")

_Rule = tuple[str, Callable[[Any], bool]]


def _whole(least: int) -> _Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return f"a whole number of at least {least}", holds


def _number(wanted: str, within: Callable[[float], bool]) -> _Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, Real) and math.isfinite(value) and within(float(value))

    return f"a number {wanted}", holds


def _or_none(rule: _Rule) -> _Rule:
    return f"{rule[0]}, or None", lambda value: value is None or rule[1](value)


def _words(value: Any) -> bool:
    listed = isinstance(value, list | tuple | set | frozenset)
    return listed and all(isinstance(word, str) for word in value)


_RULES: dict[str, _Rule] = {
    "epochs batch_size hidden_size edge_rank max_codes fsdp_axis": _whole(1),
    "seed max_propositions": _whole(0),
    "num_layers patience data_axis": _or_none(_whole(1)),
    "learning_rate": _number("above 0", lambda x: x > 0),
    "weight_decay focal_gamma checkpoint_seconds": _number("of at least 0", lambda x: x >= 0),
    "acyclicity_weight sparsity_weight parent_fit_weight": _number(
        "of at least 0", lambda x: x >= 0
    ),
    "focal_alpha validation_fraction calibration_share": _number(
        "between 0 and 1", lambda x: 0 < x < 1
    ),
    "dropout": _number("of at least 0 and below 1", lambda x: 0 <= x < 1),
    "use_bert use_codes use_propositions use_graph seen_before": (
        "True or False",
        lambda value: isinstance(value, bool | np.bool_),
    ),
    "edges": (" or ".join(map(repr, EDGES)), lambda value: value in EDGES),
    "extractor": _or_none(("a function from section texts to their propositions", callable)),
    "keywords": _or_none(("a list of words", _words)),
    "tensor_axis": ("1, since THCM-CAL splits only patients over devices", lambda x: x == 1),
}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raises `InputError` for a value of the wrong kind or range."""
    check_level(settings["epsilon"], settings["conformal"])
    for names, (wanted, holds) in _RULES.items():
        for name in names.split():
            if not holds(settings[name]):
                raise InputError(f"{name} must be {wanted}, not {settings[name]!r}.")
    if not settings["use_codes"] and not (
        settings["use_propositions"] and settings["max_propositions"]
    ):
        raise InputError(
            "Both codes and propositions are off, so the model has no input. Turn use_codes or "
            "use_propositions on, with max_propositions above 0."
        )
