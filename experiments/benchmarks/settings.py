"""What a run measures: defaults for the device at hand, under the user's flags."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from common_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults are a CPU's. `experiments.benchmark` describes each field as a flag."""

    platform: str = "cpu"
    model: str = "SmolLM2-135M"
    layers: int = 6
    dtype: str = "float32"
    lora_rank: int = 8
    lora_dropout: float = 0.05
    shapes: tuple[str, ...] = ("notes", "questions")
    contenders: tuple[str, ...] = ()
    records: int = 16
    scored_records: int = 3000
    sample_records: int = 4
    repeats: int = 3
    steps: int = 1
    calls: int = 1
    token_budget: int = 0
    remat: bool = False
    group_tokens: tuple[int, ...] = (1024,)
    row_tokens: int = 8192
    studies: tuple[str, ...] = ()
    models: tuple[str, ...] = ("SmolLM2-135M", "Qwen3-0.6B", "Qwen3-1.7B")
    devices: int = 1
    fsdp: int = 1
    tensor: int = 1
    accelerator: str = "h100"
    deadline: int = 0
    seed: int = 0


_ON_ACCELERATORS: dict[str, Any] = {
    "model": "Qwen3-0.6B",
    "layers": 0,
    "dtype": "bfloat16",
    "repeats": 5,
    "steps": 4,
    "calls": 50,
    "group_tokens": (2048, 4096, 8192, 16384),
    "models": ("Qwen3-0.6B", "Qwen3-1.7B", "gemma-3-4b"),
}
# Dense attention shares prefixes, so no sample of the records would stand for them all.
_QUICK_SCORERS = ("grouped", "packed", "padded", "unshared", "distinct")
_THCM = {
    "model": "THCM-CAL",
    "layers": 0,
    "dtype": "float32",
    "repeats": 5,
    "steps": 12,
    "calls": 5,
}
# For each suite: on a CPU, and on an accelerator.
_BY_SUITE: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "attention": ({}, {}),
    "training": ({}, {}),
    "scoring": (
        {"shapes": ("questions",), "sample_records": 8, "contenders": _QUICK_SCORERS},
        {"shapes": ("questions",), "sample_records": 64},
    ),
    "scaling": ({"layers": 2, "records": 2, "devices": 8}, {"devices": 8}),
    "pairs": ({"layers": 2, "steps": 2, "repeats": 7}, {}),
    "thcm": (_THCM, _THCM),
    "plan": ({"model": "Qwen3-0.6B", "layers": 0, "dtype": "bfloat16"}, {}),
    "accelerator": (
        {"layers": 2, "records": 4, "sample_records": 2, "scored_records": 64, "row_tokens": 1024},
        # Each further batch may need another row size, and so another program.
        {"sample_records": 16, "steps": 1},
    ),
}
SUITES = tuple(_BY_SUITE)
_ACCELERATOR_SUITE_SECONDS = 460


def choose_settings(suite: str, platform: str, given: Mapping[str, Any]) -> Settings:
    """The suite's defaults on this platform, under the settings that were given."""
    on_cpu, on_accelerator = _BY_SUITE[suite]
    defaults = on_cpu if platform == "cpu" else _ON_ACCELERATORS | on_accelerator
    deadline = _ACCELERATOR_SUITE_SECONDS if suite == "accelerator" else 0
    return Settings(**{"platform": platform, "deadline": deadline, **defaults, **given})


def check_names(flag: str, given: Sequence[str], known: Sequence[str]) -> None:
    """Raises `InputError` if a flag names something unknown."""
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"--{flag} has {unknown[0]!r}. Choose from {', '.join(known)}.")
