"""Your own table, with a column for each component, or with a column of notes to split.

    python -m experiments.run --config=calm_table.py:FILE --config.data.label=COLUMN \\
        --config.data.group=PATIENT_COLUMN

Add `--config.data.text=COLUMN` to split that column into its sections. For a quantity, add
`--config.data.outcome=regression`; for a time to the labelled event, `--config.data.time=COLUMN`.

It chooses a backbone for the machine, and whether to fine-tune it, and logs both choices.
docs/data.md describes the `data` options.
"""

import dataclasses

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from calm_jax.settings import PAPERS_BACKBONE
from common_jax.data.cohorts.table import TableSource
from common_jax.data.reading.read_options import OPTION_TYPES
from experiments.configs.defaults import table_config

# With model.recipe=paper.
PAPER = {"backbone.name": PAPERS_BACKBONE, "lora.targets": "all", "train.balance": True}


def get_config(path: str = "") -> ConfigDict:
    roles = [each.name for each in dataclasses.fields(TableSource) if each.name not in OPTION_TYPES]
    return table_config("table", path, **{role: placeholder(str) for role in roles})
