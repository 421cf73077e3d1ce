"""The two ways in for admissions: a cohort to train on, and histories to predict from."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common_jax.data.admissions.diabetes130 import DiabetesSource
from common_jax.data.admissions.mimic import MimicAdmissions
from common_jax.data.admissions.table import AdmissionTable
from common_jax.data.admissions.tidy import Admissions, training_cohort
from common_jax.data.cohorts.sources import configured, existing
from common_jax.data.reading.read_options import OPTION_TYPES
from common_jax.data.reading.table_file import table_chunks

SOURCES: Mapping[str, Any] = {
    "table": AdmissionTable,
    "mimic": MimicAdmissions,
    "diabetes130": DiabetesSource,
}

_log = logging.getLogger(__name__)


def read_admissions(source: str, path: str | Path, **options: Any) -> Admissions:
    """Reads the patients who can be trained on or scored. An empty option is unset."""
    reader, path = configured(SOURCES, source, options), existing(path)
    if isinstance(reader, MimicAdmissions):
        cohort = reader.cohort(path)
    else:
        cohort = training_cohort(reader.admissions(path))
    _log.info("%s", cohort.description)
    return cohort


def read_histories(source: str, path: str | Path, **options: Any) -> Admissions:
    """Reads every admission, in the source's own layout or from a plain table of admissions."""
    path = existing(path)
    return history_reader(source, path, **options).admissions(path)


def history_reader(source: str, path: Path, **options: Any) -> Any:
    """The source that `read_histories` uses for `path`. New patients need no split."""
    reader = configured(SOURCES, source, options | {"split": None})
    if source == "table" or path.is_dir():
        return reader
    if source == "diabetes130" and _has_column(path, reader, "patient_nbr"):
        return reader
    return AdmissionTable(**{name: getattr(reader, name) for name in OPTION_TYPES})


def _has_column(path: Path, reader: Any, name: str) -> bool:
    first = next(table_chunks(path, reader, rows=1), None)
    return first is not None and first.has(name)
