"""In-hospital death from 41 questions about the first two days of an ICU stay.

    python -m experiments.run --config=calm_icu2012.py:DIR

DIR holds the PhysioNet 2012 challenge's sets and outcomes. Every answer is a number or a category,
so no backbone is loaded. docs/results.md has its time and score.

`--config.data.outcome=survival` predicts death within a year, and `regression` the logarithm of the
length of stay.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from experiments.configs.defaults import SMALL_BACKBONE, table_config

# With model.recipe=paper. Stays share most of their tokens, so a large batch costs little more.
PAPER = {
    "data.rounded": True,
    "backbone.name": SMALL_BACKBONE,
    "backbone.num_layers": 2,
    "lora.targets": "all",
    "train.batch_size": 256,
    "train.token_budget": 4096,
    "train.balance": False,
    "train.epochs": 10,
    "train.patience": None,
    "train.learning_rate": 3e-4,
}


def get_config(path: str = "") -> ConfigDict:
    return table_config("icu2012", path, rounded=False, outcome=placeholder(str))
