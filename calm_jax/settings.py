"""The estimator's arguments and their checks. `CalmClassifier` says what each one does."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from calm_jax.variants import VARIANTS, PairNames
from common_jax.data.notes.headings import HeadingSpec
from common_jax.errors import InputError
from common_jax.setting_rules import (
    DROPOUT,
    NOT_NEGATIVE,
    POSITIVE,
    SWITCH,
    Rule,
    check_rules,
    number,
    one_of,
    or_none,
    whole,
)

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


def _is_prompts(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for text in value.values())


_SAVED_MODEL = Rule("a folder that `save` wrote", lambda x: isinstance(x, str | os.PathLike))
_RULES = {
    "lora_rank pair_rank tensor_axis": whole(1),
    "max_segment_tokens": whole(3),
    "max_record_tokens": or_none(whole(3)),
    "token_budget": or_none(whole(64)),
    "learning_rate head_learning_rate pair_learning_rate": NOT_NEGATIVE,
    "lora_alpha distill_temperature": POSITIVE,
    "lora_dropout": DROPOUT,
    "pair_weight distill_alpha": number("from 0 to 1", lambda x: 0 <= x <= 1),
    "balance redraw init_head check_leaks share_prefixes remat": SWITCH,
    "variant": one_of(VARIANTS),
    "teacher init_from": or_none(_SAVED_MODEL),
    "prompts": or_none(Rule("a dict from a component to the text before it", _is_prompts)),
}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuses a value of the wrong kind or range, or two at odds, before any work is done."""
    check_rules(settings, _RULES)
    if settings["teacher"] is not None and settings["variant"] == "black_box":
        raise InputError("A black box has no teacher. Unset teacher, or use the variant 'distill'.")
    if settings["init_head"] and settings["init_from"] is None:
        raise InputError("init_head needs init_from, the folder of the model to start from.")


def setting_values(settings: Settings) -> dict[str, Any]:
    """Each setting, by name."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(Settings)}
