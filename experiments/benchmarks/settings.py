"""What a run measures: defaults for the device at hand, under the user's flags."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from common_jax.errors import InputError

MESH_STUDIES = ("weak", "strong", "fsdp", "tensor")
_RECORD_STUDIES = ("components", "length", "imbalance", "row", "prefix", "scoring", "thcm")
STUDIES = (*_RECORD_STUDIES, *MESH_STUDIES, "model")
DTYPES = ("float32", "bfloat16")
_ACCELERATORS = ("h100", "a100", "l4", "t4", "b200", "v5e", "v6e", "cpu")


def _flag(default: Any, text: str, **limits: Any) -> Any:
    """A setting with its help. `limits` are its `choices`, or a number's `least` and `most`."""
    return dataclasses.field(default=default, metadata={"help": text, **limits})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults are a CPU's. Each field but the first is a flag of `experiments.benchmark`.

    With 0, `layers`, `token_budget` and the limits on time are all, the backbone's own and none.
    """

    platform: str = "cpu"
    model: str = _flag(
        "SmolLM2-135M",
        "SmolLM2-135M (the default on a CPU), Qwen3-0.6B (elsewhere), Qwen3-1.7B, Qwen3-8B, "
        "gemma-3-4b, Phi-3.5-mini, or a folder with a config.json.",
    )
    layers: int = _flag(6, "Keep this many layers; 0 keeps all.", least=0)
    dtype: str = _flag("float32", "By default float32 to time a CPU.", choices=DTYPES)
    lora_rank: int = _flag(8, "Of the adapters, on all projections.")
    lora_dropout: float = _flag(0.05, "Of the adapters.", least=0, most=0.99)
    tuned_layers: int = _flag(
        0, "training: adapters on only so many top layers. A round is then --epochs over its steps."
    )
    shapes: tuple[str, ...] = _flag(("notes", "questions"), "Of the records: notes, questions.")
    contenders: tuple[str, ...] = _flag(
        (),
        "Whom to compare with; `ours` alone compares with nobody. Whole steps: grouped, packed, "
        "padded, compiled, alone, unshared, dense, in scoring distinct, and on a GPU varlen. "
        "Attention: sdpa, dense, and on a GPU varlen, cudnn, flex, xla, mosaic. reading: alone, "
        "grouped, onnx, int8. thcm: plain, tuned, looped.",
    )
    records: int = _flag(16, "In a training step. reading: the records whose texts are read.")
    scored_records: int = _flag(3000, "In the cohort that is scored.", least=2)
    sample_records: int = _flag(
        4,
        "In a round of a slow contender: in training, those that read a record at a time; in "
        "scoring, those that share no prefixes.",
        least=2,
    )
    repeats: int = _flag(3, "Timed rounds for each contender.")
    steps: int = _flag(1, "Training steps in a round.")
    calls: int = _flag(1, "Calls of attention or acyclicity in a round. latency: records to time.")
    token_budget: int = _flag(0, "The tokens in a device's row.")
    remat: bool | None = _flag(None, "Recompute each layer in the backward pass.")
    group_tokens: tuple[int, ...] = _flag(
        (1024,),
        "The tokens in a group of the grouped peer. Given several times, the fastest is used.",
    )
    row_tokens: int = _flag(8192, "attention: the middle row length.", least=64)
    studies: tuple[str, ...] = _flag(STUDIES, f"scaling: {', '.join(STUDIES)}.")
    models: tuple[str, ...] = _flag(
        ("SmolLM2-135M", "Qwen3-0.6B", "Qwen3-1.7B"), "scaling: the models of the study of size."
    )
    devices: int = _flag(1, "plan: the devices. scaling: the most.")
    fsdp: int = _flag(1, "plan: this axis of the mesh.")
    tensor: int = _flag(1, "plan: this axis of the mesh.")
    accelerator: str = _flag("h100", "plan: what to compile for.", choices=_ACCELERATORS)
    deadline: int = _flag(0, "Stop timing after this many seconds.")
    seed: int = _flag(0, "Of the weights and the records.", least=0)
    precisions: tuple[str, ...] = _flag(
        (),
        "Others to race beside --dtype, if the device runs them well. On a CPU, bfloat16 by "
        "default.",
    )
    call_seconds: int = _flag(
        0, "scaling: mark a point as failed if one compilation or round takes longer."
    )
    components: tuple[int, ...] = _flag((2, 8, 32, 128), "scaling: the components in a record.")
    lengths: tuple[int, ...] = _flag((16, 64, 256, 512), "scaling: the tokens in a component.")
    imbalances: tuple[int, ...] = _flag(
        (1, 4, 7), "scaling: the longest text over the mean, from 1 to 7.", most=7
    )
    rows: tuple[int, ...] = _flag(
        (1024, 4096, 16384, 32768, 65536), "scaling: the tokens in a row."
    )
    prefixes: tuple[int, ...] = _flag((8, 32, 128), "scaling: the tokens in a shared prefix.")
    cohorts: tuple[int, ...] = _flag((100, 1000, 10000), "scaling: the records that are scored.")
    nodes: tuple[int, ...] = _flag(
        (25, 50, 100), "scaling: THCM-CAL's propositions in an admission."
    )
    tensors: tuple[int, ...] = _flag(
        (1, 3), "scaling: the sizes of the tensor axis, which must divide the model's heads."
    )
    data: str = _flag("calm_mimic.py", "A CALM config, as NAME.py[:DATA].")
    backbone: str = _flag(
        "HuggingFaceTB/SmolLM2-135M", "A Hub name or folder. job needs a decoder."
    )
    earlier: str = _flag("", "fit, latency: a folder with an earlier release, to race as well.")
    random_records: int = _flag(50_000, "fit: the records with random states; 0 skips it.", least=0)
    random_width: int = _flag(1024, "fit: the width of those states.")
    depths: tuple[int, ...] = _flag((2, 8, 16, 30), "accuracy: the layers of the frozen fits.")
    tuned_depths: tuple[int, ...] = _flag((2, 8), "accuracy: the layers of the fits with LoRA.")
    shares: tuple[float, ...] = _flag(
        (0.25, 0.5, 1.0), "accuracy: the shares of the training patients, up to 1.", most=1
    )
    epochs: int = _flag(2, "Of fine-tuning.")
    pooling: str = _flag(
        "eos", "plan: the paper's, or the default recipe's.", choices=("eos", "mean")
    )


class Suite(NamedTuple):
    """The module whose `run` measures it, the settings that it reads, and its own defaults."""

    module: str
    flags: tuple[str, ...]
    on_cpu: Mapping[str, Any] = {}
    on_accelerator: Mapping[str, Any] = {}


_TIMING = ("repeats", "deadline", "seed")
_MODEL = ("model", "layers", "dtype", "lora_rank", "token_budget")
_STEP = (*_MODEL, "lora_dropout", "remat", "records")
_PEERS = ("contenders", "group_tokens")
_THROUGHPUT = (*_PEERS, "shapes", "sample_records")
_RANGES = ("components", "lengths", "imbalances", "rows", "prefixes", "cohorts", "nodes", "tensors")
_BOTH_PRECISIONS = {"precisions": DTYPES}
_TABLE = ("backbone", "data", "layers", "dtype")
_ENCODER = {"backbone": "sentence-transformers/all-MiniLM-L6-v2", "layers": 0}
_ROW = ("calls", "row_tokens")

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
_QUICK_SCORERS = ("grouped", "compiled", "packed", "padded", "unshared", "distinct")
_THCM = {
    "model": "THCM-CAL",
    "layers": 0,
    "dtype": "float32",
    "repeats": 5,
    "steps": 12,
    "calls": 5,
}
_ACCELERATOR_SUITE = {"deadline": 460}

SUITES = {
    "attention": Suite("attention.suite", ("model", "dtype", "contenders", *_ROW, *_TIMING)),
    "training": Suite(
        "calm.throughput",
        (*_STEP, "steps", "tuned_layers", "epochs", "precisions", *_THROUGHPUT, *_TIMING),
        _BOTH_PRECISIONS,
    ),
    "scoring": Suite(
        "calm.throughput",
        (*_MODEL, "scored_records", "precisions", *_THROUGHPUT, *_TIMING),
        {"shapes": ("questions",), "sample_records": 8, "contenders": _QUICK_SCORERS}
        | _BOTH_PRECISIONS,
        {"shapes": ("questions",), "sample_records": 64},
    ),
    "scaling": Suite(
        "calm.scaling",
        (
            *_STEP,
            "steps",
            "studies",
            "models",
            "devices",
            "call_seconds",
            *_RANGES,
            *_PEERS,
            *_TIMING,
        ),
        {"layers": 2, "records": 2, "devices": 8, "call_seconds": 60},
        {"devices": 8, "tensors": (1, 2, 4, 8), "call_seconds": 300},
    ),
    "reading": Suite(
        "job.reading",
        (*_TABLE, "records", "precisions", *_PEERS, *_TIMING),
        _ENCODER | _BOTH_PRECISIONS | {"records": 200, "group_tokens": (512, 1024, 2048)},
        _ENCODER | {"records": 10_000},
    ),
    "fit": Suite(
        "job.suite",
        (*_TABLE, "earlier", "random_records", "random_width", *_TIMING),
        _ENCODER | {"repeats": 1},
        _ENCODER | {"repeats": 1},
    ),
    "latency": Suite(
        "job.latency",
        (*_TABLE, "model", "earlier", "calls", "deadline", "seed"),
        _ENCODER | {"calls": 100},
        _ENCODER | {"calls": 100},
    ),
    "job": Suite(
        "job.suite",
        (*_TABLE, "epochs", "group_tokens", *_TIMING),
        {"layers": 2, "repeats": 1},
        {"backbone": "Qwen/Qwen3-0.6B-Base", "repeats": 1, "group_tokens": (8192,)},
    ),
    "accuracy": Suite(
        "accuracy", ("data", "depths", "tuned_depths", "shares", "epochs", "deadline", "seed")
    ),
    "pairs": Suite(
        "calm.pairs", (*_STEP, "steps", *_TIMING), {"layers": 2, "steps": 2, "repeats": 7}
    ),
    "thcm": Suite("thcm.suite", ("contenders", "steps", "calls", *_TIMING), _THCM, _THCM),
    "plan": Suite(
        "plan",
        (*_STEP, "accelerator", "devices", "fsdp", "tensor", "pooling"),
        {"model": "Qwen3-0.6B", "layers": 0, "dtype": "bfloat16"},
    ),
    "accelerator": Suite(
        "accelerator",
        (*_STEP, "steps", "scored_records", *_ROW, *_THROUGHPUT, *_TIMING),
        _ACCELERATOR_SUITE
        | {
            "layers": 2,
            "records": 4,
            "sample_records": 2,
            "scored_records": 64,
            "row_tokens": 1024,
        },
        # Each further batch may need another row size, and so another program.
        _ACCELERATOR_SUITE | {"sample_records": 16, "steps": 1},
    ),
}


def check_flags(suite: str, given: Iterable[str]) -> None:
    """Refuses a setting that the suite would not read."""
    read = SUITES[suite].flags
    if idle := [name for name in given if name not in read]:
        raise InputError(
            f"--{idle[0]} has no effect on the {suite} suite. Leave it out; the suite takes "
            f"{', '.join(f'--{name}' for name in read)}."
        )


def choose_settings(suite: str, platform: str, given: Mapping[str, Any]) -> Settings:
    """The suite's defaults on this platform, under the settings that were given."""
    own = SUITES[suite]
    defaults = own.on_cpu if platform == "cpu" else {**_ON_ACCELERATORS, **own.on_accelerator}
    only = {"precisions": ()} if "dtype" in given else {}
    return Settings(**{"platform": platform, **defaults, **only, **given})
