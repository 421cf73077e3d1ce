"""The keys that every CALM config has. `CalmClassifier` documents what they do."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from common_jax.data.reading.read_options import OPTION_TYPES

SMALL_BACKBONE = "HuggingFaceTB/SmolLM2-135M"


def calm_config(source: str, path: str, **data_options: Any) -> ConfigDict:
    """The estimator's defaults, for the data at `path`."""
    reading = {name: placeholder(kind) for name, kind in OPTION_TYPES.items()}
    return ConfigDict(
        {
            "method": "calm",
            "seed": 0,
            "profile": False,
            "data": {"source": source, "path": path, **reading, **data_options},
            "model": {
                "variant": "calm",
                "pairs": placeholder(str),
                "pair_rank": 8,
                "pair_weight": 0.5,
                "teacher": placeholder(str),
                "distill_temperature": 2.0,
                "distill_alpha": 0.4,
                "init_from": placeholder(str),
                "init_head": False,
                "compare_with": placeholder(str),  # a black box's run folder, for the report
            },
            "backbone": {
                "name": "Qwen/Qwen3-0.6B-Base",
                "num_layers": placeholder(int),
                "max_segment_tokens": 2048,
                "max_record_tokens": placeholder(int),
                "dtype": "auto",
                "attention": "auto",
                "remat": False,
            },
            "lora": {"rank": 8, "alpha": 32.0, "dropout": 0.05, "targets": "all"},
            "train": {
                "epochs": 5,
                "batch_size": 16,
                "patience": 2,
                "learning_rate": 2e-4,
                "head_learning_rate": 3e-3,
                "pair_learning_rate": 3e-2,
                "weight_decay": 0.01,
                "balance": True,
                "redraw": False,
                "share_prefixes": True,
                "token_budget": placeholder(int),
                "checkpoint_seconds": 300.0,
            },
            "report": {"include_text": True, "records": 30, "figures": ""},
            "mesh": {"data": placeholder(int), "fsdp": 1, "tensor": 1},
        }
    )
