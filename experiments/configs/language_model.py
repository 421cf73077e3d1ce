"""The keys that name a language-model server. docs/extraction.md describes them."""

import dataclasses
from typing import Any

from ml_collections.config_dict import placeholder

from common_jax.language_model.settings import Settings


def language_model_config() -> dict[str, Any]:
    """The client's defaults, in which there is no endpoint."""
    defaults = dataclasses.asdict(Settings())
    return {key: placeholder(str) if value is None else value for key, value in defaults.items()}
