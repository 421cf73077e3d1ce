"""Whether a sample transcription belongs to a specialty, from its sections.

    python -m experiments.run --config=calm_mtsamples.py:DIR

DIR holds mtsamples.csv.gz. It is sized for two CPU cores; docs/results.md has its time and score.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, calm_config


def get_config(path: str = "") -> ConfigDict:
    config = calm_config(
        "mtsamples", path, specialty="Cardiovascular / Pulmonary", sections="brief"
    )
    # With one layer, LoRA learns which words the last token attends to, and needs a high rate.
    config.backbone.update(name=SMALL_BACKBONE, num_layers=1, max_segment_tokens=256)
    config.lora.update(targets="q_proj,k_proj,v_proj", dropout=0.0)
    config.train.update(epochs=14, patience=None, learning_rate=1e-2, redraw=True)
    return config
