"""Each model's config keys, at its estimator's defaults. docs/reference.md describes them."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from common_jax.data.reading.read_options import OPTION_TYPES
from experiments.configs.language_model import language_model_config

SMALL_BACKBONE = "HuggingFaceTB/SmolLM2-135M"


def calm_config(source: str, path: str, **data_options: Any) -> ConfigDict:
    """`CalmClassifier`'s defaults, for the data at `path`."""
    return ConfigDict(
        {
            **_shared_keys("calm", source, path, data_options),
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


def thcm_config(source: str, path: str, **data_options: Any) -> ConfigDict:
    """`ThcmPredictor`'s defaults, for the data at `path`."""
    return ConfigDict(
        {
            **_shared_keys("thcm", source, path, data_options),
            "extractor": "rules",
            "keywords": placeholder(str),
            "llm": language_model_config(),
            "backbone": {
                "name": "google-bert/bert-base-uncased",
                "num_layers": placeholder(int),
                "cache_dir": placeholder(str),
            },
            "model": {
                "hidden_size": 64,
                "edge_rank": 16,
                "edges": "optional_parent",
                "max_propositions": 50,
                "max_codes": 30,
                "use_bert": True,
                "use_codes": True,
                "use_propositions": True,
                "use_graph": True,
                "seen_before": True,
            },
            "loss": {
                "focal_alpha": 0.25,
                "focal_gamma": 2.0,
                "acyclicity_weight": 0.01,
                "sparsity_weight": 0.001,
                "parent_fit_weight": 1.0,
            },
            "train": {
                "epochs": 50,
                "batch_size": 16,
                "patience": 5,
                "learning_rate": 3e-3,
                "weight_decay": 1e-5,
                "dropout": 0.1,
                "checkpoint_seconds": 300.0,
            },
            "conformal": {"epsilon": 0.1, "method": "risk_control", "calibration_share": 0.5},
            "report": {"include_text": True, "records": 20, "graph_patients": 200},
            "mesh": {"data": placeholder(int), "fsdp": 1},
        }
    )


def _shared_keys(
    method: str, source: str, path: str, data_options: dict[str, Any]
) -> dict[str, Any]:
    reading = {name: placeholder(kind) for name, kind in OPTION_TYPES.items()}
    return {
        "method": method,
        "seed": 0,
        "profile": False,
        "data": {"source": source, "path": path, **reading, **data_options},
    }
