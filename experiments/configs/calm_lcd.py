"""Death within 30 days of discharge, from the 22 sections of a long discharge note.

    python -m experiments.run --config=calm_lcd.py

A synthetic cohort, with short notes, on the first layers of SmolLM2-135M. It is sized for two CPU
cores, and its scores say nothing about real notes.

    python -m experiments.run --config=calm_lcd.py:DIR

Qwen3-0.6B-Base, for an accelerator. DIR holds the LCD benchmark's train.json, dev.json and
test.json, with metadata.json. The CALM paper reports AUC-PR 0.262 and AUC-ROC 0.851 for the best
of its settings. Files with the 60- or 90-day label are read too.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from experiments.configs.defaults import SMALL_BACKBONE, calm_config, paper_config


def get_config(path: str | None = None) -> ConfigDict:
    if path is not None:
        config = paper_config("lcd", path, sections="discharge", label=placeholder(str))
        # A hospital course or a list of results can run to thousands of tokens.
        config.backbone.max_segment_tokens = 4096
        config.train.token_budget = 8192
        return config
    config = calm_config("lcd", "", sections="discharge", synthetic_patients=2000)
    config.backbone.update(name=SMALL_BACKBONE, num_layers=2)
    config.train.learn_from_validation = True
    config.train.update(epochs=3, batch_size=32, learning_rate=5e-4, redraw=True)
    return config
