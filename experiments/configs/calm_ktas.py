"""An urgent triage level, from the complaint and vital signs at two emergency departments.

    python -m experiments.run --config=calm_ktas.py:DIR

DIR holds the KTAS study's data.csv. It is sized for two CPU cores; docs/results.md has its time and
score. `--config.data.where=Group=1` keeps the first hospital.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from experiments.configs.defaults import SMALL_ENCODER, table_config

# With model.recipe=paper.
PAPER = {"backbone.name": SMALL_ENCODER, "lora.targets": "none", "train.balance": True}


def get_config(path: str = "") -> ConfigDict:
    return table_config("ktas", path, where=placeholder(str))
