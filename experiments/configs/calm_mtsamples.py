"""Whether a sample transcription belongs to a specialty, from its sections.

    python -m experiments.run --config=calm_mtsamples.py:DIR

DIR holds mtsamples.csv.gz. It is sized for two CPU cores; docs/results.md has its time and score.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, table_config

# With model.recipe=paper. One layer learns which words the last token attends to, at a high rate.
PAPER = {
    "backbone.name": SMALL_BACKBONE,
    "backbone.num_layers": 1,
    "backbone.max_segment_tokens": 256,
    "lora.targets": "q_proj,k_proj,v_proj",
    "lora.dropout": 0.0,
    "train.balance": True,
    "train.redraw": True,
    "train.epochs": 14,
    "train.patience": None,
    "train.learning_rate": 1e-2,
}


def get_config(path: str = "") -> ConfigDict:
    specialty = "Cardiovascular / Pulmonary"
    return table_config("mtsamples", path, specialty=specialty, sections="brief")
