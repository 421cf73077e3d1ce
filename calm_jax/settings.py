"""The estimator's arguments and their checks. `CalmClassifier` says what each one does."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

from calm_jax.variants import VARIANTS, PairNames
from common_jax.data.notes.headings import HeadingSpec
from common_jax.errors import InputError

Folder: TypeAlias = str | os.PathLike[str]


@dataclasses.dataclass(eq=False, repr=False)
class Settings:
    """Each argument, stored as it was given, which is scikit-learn's rule."""

    backbone: Folder = "Qwen/Qwen3-0.6B-Base"
    num_layers: int | None = None
    epochs: int = 5
    batch_size: int = 16
    balance: bool = True
    patience: int | None = 2
    seed: int = 0
    lora_rank: int = 8
    lora_alpha: float = 32
    lora_dropout: float = 0.05
    lora_targets: str | Sequence[str] = "all"
    learning_rate: float = 2e-4
    head_learning_rate: float = 3e-3
    _: dataclasses.KW_ONLY
    variant: str = "calm"
    pairs: PairNames | None = None
    pair_rank: int = 8
    pair_weight: float = 0.5
    pair_learning_rate: float = 3e-2
    teacher: Folder | None = None
    distill_temperature: float = 2.0
    distill_alpha: float = 0.4
    init_from: Folder | None = None
    init_head: bool = False
    text_column: str | None = None
    sections: HeadingSpec = "general"
    weight_decay: float = 0.01
    redraw: bool = False
    validation_fraction: float = 0.125
    prompts: Mapping[str, str] | None = None
    max_segment_tokens: int = 2048
    max_record_tokens: int | None = None
    check_leaks: bool = True
    share_prefixes: bool = True
    token_budget: int | None = None
    dtype: str = "auto"
    attention: str = "auto"
    remat: bool = False
    data_axis: int | None = None
    fsdp_axis: int = 1
    tensor_axis: int = 1
    checkpoint_dir: Folder | None = None
    checkpoint_seconds: float = 300.0
    profile_dir: Folder | None = None
    verbose: bool = True


# name: (kind, least value, whether None is allowed)
_NUMBERS: dict[str, tuple[Any, int, bool]] = {
    "num_layers": (Integral, 1, True),
    "epochs": (Integral, 1, False),
    "batch_size": (Integral, 1, False),
    "patience": (Integral, 1, True),
    "seed": (Integral, 0, False),
    "lora_rank": (Integral, 1, False),
    "lora_alpha": (Real, 0, False),
    "lora_dropout": (Real, 0, False),
    "learning_rate": (Real, 0, False),
    "head_learning_rate": (Real, 0, False),
    "pair_rank": (Integral, 1, False),
    "pair_weight": (Real, 0, False),
    "pair_learning_rate": (Real, 0, False),
    "distill_temperature": (Real, 0, False),
    "distill_alpha": (Real, 0, False),
    "weight_decay": (Real, 0, False),
    "validation_fraction": (Real, 0, False),
    "max_segment_tokens": (Integral, 3, False),
    "max_record_tokens": (Integral, 3, True),
    "token_budget": (Integral, 64, True),
    "data_axis": (Integral, 1, True),
    "fsdp_axis": (Integral, 1, False),
    "tensor_axis": (Integral, 1, False),
    "checkpoint_seconds": (Real, 0, False),
}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuses a value of the wrong kind or range, or two at odds, before any work is done."""
    for name, (kind, least, optional) in _NUMBERS.items():
        value = settings[name]
        if not ((value is None and optional) or (isinstance(value, kind) and least <= value)):
            what = "a whole number" if kind is Integral else "a number"
            also = ", or None" if optional else ""
            raise InputError(f"{name} must be {what} of at least {least}{also}, not {value!r}.")
    if not 0 < settings["validation_fraction"] < 1:
        raise InputError("validation_fraction must lie between 0 and 1.")
    if not 0 < settings["distill_temperature"] < math.inf:
        raise InputError("distill_temperature must be finite and above 0.")
    for name in ("pair_weight", "distill_alpha"):
        if settings[name] > 1:
            raise InputError(f"{name} is a share, from 0 to 1, and cannot be {settings[name]!r}.")
    _check_variant(settings)


def _check_variant(settings: Mapping[str, Any]) -> None:
    if settings["variant"] not in VARIANTS:
        raise InputError(
            f"There is no variant {settings['variant']!r}. Choose from {', '.join(VARIANTS)}."
        )
    for name in ("teacher", "init_from"):
        if not isinstance(settings[name], str | os.PathLike | None):
            raise InputError(
                f"{name} must be a folder, not a {type(settings[name]).__name__}. Save the model "
                "with `save`, and give that folder."
            )
    if settings["teacher"] is not None and settings["variant"] == "black_box":
        raise InputError("A black box has no teacher. Unset teacher, or use the variant 'distill'.")
    if settings["init_head"] and settings["init_from"] is None:
        raise InputError("init_head needs init_from, the folder of the model to start from.")
