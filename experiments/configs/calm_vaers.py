"""Death after a vaccine adverse event report, from five free-text fields, age and sex.

    python -m experiments.run --config=calm_vaers.py:DIR

DIR holds vaers_2021_patients.csv.gz. It is sized for two CPU cores; docs/results.md has its time
and score.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, table_config

# With model.recipe=paper.
PAPER = {
    "backbone.name": SMALL_BACKBONE,
    "backbone.num_layers": 2,
    "backbone.max_segment_tokens": 256,
    "lora.targets": "all",
    "train.batch_size": 32,
    "train.balance": True,
    "train.redraw": True,
    "train.epochs": 12,
    "train.patience": None,
    "train.learning_rate": 5e-4,
}


def get_config(path: str = "") -> ConfigDict:
    return table_config("vaers", path)
