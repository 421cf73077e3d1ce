"""Whether a paper answers its own question with no, from the question and the conclusion.

    python -m experiments.run --config=calm_pubmedqa.py:DIR

DIR holds PubMedQA's ori_pqal.json. It is sized for two CPU cores; docs/results.md has its time and
score.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, table_config

# With model.recipe=paper.
PAPER = {
    "backbone.name": SMALL_BACKBONE,
    "backbone.num_layers": 16,
    "lora.targets": "none",
    "train.balance": True,
}


def get_config(path: str = "") -> ConfigDict:
    return table_config("pubmedqa", path)
