"""What a THCM-CAL config reads: its admissions, and its way from notes to propositions."""

import tempfile
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from common_jax.data.admissions.sources import read_admissions
from common_jax.data.admissions.tidy import Admissions
from common_jax.data.cohorts.sources import stored_options
from common_jax.data.synthetic import write_synthetic_admissions
from common_jax.errors import InputError
from thcm_jax.propositions.extraction import Extractor
from thcm_jax.propositions.section_score import read_keywords

_NOT_READER_OPTIONS = ("source", "path", "synthetic_patients")


def read_data(config: ConfigDict) -> Admissions:
    """The config's cohort: synthetic if it has no path, and a number of patients to make."""
    data = config.data
    if data.path or data.get("synthetic_patients") is None:
        return read_admissions(data.source, data.path, **_reader_options(config))
    with tempfile.TemporaryDirectory() as folder:
        write_synthetic_admissions(Path(folder), data.synthetic_patients, config.seed)
        return read_admissions(data.source, folder, **_reader_options(config))


def stored_reader(config: ConfigDict) -> tuple[str, dict[str, Any]]:
    """The source and options for reading new patients, less what describes the training files."""
    options = stored_options(_reader_options(config))
    return config.data.source, {k: v for k, v in options.items() if k not in ("split", "notes")}


def make_extractor(config: ConfigDict) -> Extractor | None:
    """The language model's extractor, or None for the rules."""
    if config.extractor == "llm":
        from thcm_jax.propositions.language_model import LanguageModelExtractor

        return LanguageModelExtractor(**config.llm)
    if config.extractor != "rules":
        raise InputError(f"There is no extractor {config.extractor!r}. Choose rules or llm.")
    if config.llm.endpoint or config.llm.model:
        raise InputError(
            "llm.endpoint or llm.model is set, but the extractor is the rules, which use neither. "
            "Add --config.extractor=llm, or unset them."
        )
    return None


def read_keywords_of(config: ConfigDict) -> tuple[str, ...] | None:
    return read_keywords(Path(config.keywords).expanduser()) if config.keywords else None


def _reader_options(config: ConfigDict) -> dict[str, Any]:
    options = config.data.to_dict()
    return {k: v for k, v in options.items() if k not in _NOT_READER_OPTIONS and v is not None}
