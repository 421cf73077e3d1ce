"""How a run read its data, kept in its model's folder for `predict`."""

from pathlib import Path
from typing import Any

from common_jax.stored_model import read_model, write_model


def write_reader(model_folder: Path, source: str, options: dict[str, Any]) -> None:
    """Stores how the training data were read, so that `predict` prepares records alike."""
    stored, reader = read_model(model_folder), {"source": source, "options": options}
    write_model(model_folder, stored.kind, stored.base, stored.description, stored.arrays, reader)


def read_reader(model_folder: Path) -> tuple[str, dict[str, Any]]:
    """A model's data source and its options. A model trained from Python reads plain tables."""
    reader = read_model(model_folder).reader
    return (reader["source"], reader["options"]) if reader else ("table", {})
