"""A label from questions that a language model has answered about each note.

    python -m experiments.run --config=calm_clinstructor.py

The synthetic cohort on the first layers of SmolLM2-135M. Patterns answer the 50 default questions,
so it needs no server. docs/extraction.md has its time and score.

    python -m experiments.run --config=calm_clinstructor.py:DIR

The CALM paper's setting C5 on Qwen3-0.6B-Base, for an accelerator. DIR is the folder that
`experiments.structure` wrote. On MIMIC-III, the paper reports AUC-PR 0.418 and AUC-ROC 0.825 for
the best of its settings.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, calm_config, paper_config


def get_config(path: str | None = None) -> ConfigDict:
    if path is not None:
        return paper_config("clinstructor", path)
    config = calm_config("clinstructor", "", synthetic_patients=3000)
    config.backbone.update(name=SMALL_BACKBONE, num_layers=2)
    config.train.learn_from_validation = True
    # Records share their questions, so a large batch in one row costs little more than a small.
    config.train.update(batch_size=64, token_budget=4096, balance=False)
    config.train.update(epochs=3, patience=None, learning_rate=5e-4)
    return config
