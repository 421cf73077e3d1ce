"""The keys that every THCM-CAL config has. docs/thcm.md describes them."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from common_jax.data.reading.read_options import OPTION_TYPES
from experiments.configs.language_model import language_model_config


def thcm_config(source: str, path: str, **data_options: Any) -> ConfigDict:
    """`ThcmPredictor`'s defaults, for the data at `path`."""
    read_options = {name: placeholder(kind) for name, kind in OPTION_TYPES.items()}
    return ConfigDict(
        {
            "method": "thcm",
            "seed": 0,
            "profile": False,
            "data": {"source": source, "path": path, **read_options, **data_options},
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
            "mesh": {"data": placeholder(int), "fsdp": 1, "tensor": 1},
        }
    )
