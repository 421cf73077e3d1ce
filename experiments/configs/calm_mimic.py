"""In-hospital death from the eight sections of a MIMIC-III admission note.

    python -m experiments.run --config=calm_mimic.py

The demo: the default model, on a synthetic cohort. It takes a minute or two on two CPU cores;
docs/results.md has its time and score.

    python -m experiments.run --config=calm_mimic.py:DIR

The CALM paper's setting C5 on Qwen3-0.6B-Base, for an accelerator. DIR holds MIMIC-III's tables
or van Aken's files. The paper reports AUC-PR 0.448 and AUC-ROC 0.841 for the best of its settings.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, paper_config, table_config

# For the demo with model.recipe=paper.
SYNTHETIC_PAPER = {
    "backbone.name": SMALL_BACKBONE,
    "backbone.num_layers": 2,
    "train.balance": True,
    "train.redraw": True,
    "train.epochs": 3,
    "train.batch_size": 32,
    "train.learning_rate": 5e-4,
}


def get_config(path: str | None = None) -> ConfigDict:
    if path is not None:
        return paper_config("mimic", path, cache=True)
    return table_config("mimic", "", synthetic_patients=3000)
