"""Whether a sample transcription belongs to a specialty, from its sections.

    python -m experiments.run --config=calm_mtsamples.py:DIR

DIR holds mtsamples.csv.gz. It is sized for two CPU cores; docs/results.md has its time and score.
"""

from ml_collections import ConfigDict

from experiments.configs.defaults import SMALL_BACKBONE, calm_config


def get_config(path: str = "") -> ConfigDict:
    config = calm_config(
        "mtsamples", path, specialty="Cardiovascular / Pulmonary", sections="general"
    )
    config.backbone.update(name=SMALL_BACKBONE, num_layers=2, max_segment_tokens=256)
    config.train.update(epochs=8, patience=None, learning_rate=1e-3, redraw=True)
    return config
