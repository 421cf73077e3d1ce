"""Your own table, with a column for each component, or with a column of notes to split.

    python -m experiments.run --config=calm_table.py:FILE --config.data.label=COLUMN

Add `--config.data.text=COLUMN` to split that column into its sections.

It trains all of Qwen3-0.6B-Base's layers. On a CPU, add
`--config.backbone.name=HuggingFaceTB/SmolLM2-135M --config.backbone.num_layers=4`.
docs/data.md describes the `data` options.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from experiments.configs.defaults import calm_config

_OPTIONS = (
    "label",
    "positive",
    "id",
    "group",
    "split",
    "subgroups",
    "components",
    "text",
    "sections",
)


def get_config(path: str = "") -> ConfigDict:
    return calm_config("table", path, **{option: placeholder(str) for option in _OPTIONS})
