"""The Long Clinical Document benchmark: discharge notes, labelled by death after discharge."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.labels import read_flags
from common_jax.data.cohorts.table import RecordSource
from common_jax.data.funnel import Funnel
from common_jax.data.notes.headings import HeadingSpec
from common_jax.data.notes.section_table import log_report, note_components, split_notes
from common_jax.data.reading.component_columns import component_columns
from common_jax.data.reading.table_file import Table, read_table
from common_jax.data.source_options import is_synthetic
from common_jax.errors import InputError
from common_jax.files import read_json

FILE_NAMES = {"train": "train.json", "validation": "dev.json", "test": "test.json"}
METADATA = "metadata.json"
LABELS = {f"out_hospital_mortality_{days}": days for days in (30, 60, 90)}

_REAL = "Discharge notes of the LCD benchmark, labelled by death within {} days of discharge."
_SYNTHETIC = (
    "Synthetic data: generated notes in the LCD benchmark's file layout, with planted effects. "
    "They describe no real patient, and scores on them say nothing about real notes."
)

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LcdSource(RecordSource):
    """The benchmark's own split. `label` is one of `LABELS`; by default, the first there is."""

    sections: HeadingSpec = "discharge"
    label: str | None = None
    usual_ids = "id", "note_id"

    def cohort(self, path: Path) -> Cohort:
        tables = [self._read(path, name) for name in FILE_NAMES.values()]
        funnel = Funnel(path)
        funnel.count("notes", sum(map(len, tables)))
        ids = strings(value for table in tables for value in table.ids("id"))
        split = np.repeat(list(FILE_NAMES), [len(table) for table in tables])
        label = self._label(tables[0])
        labels = np.concatenate([read_flags(table, label) for table in tables])
        patients = _patients(path / METADATA, ids)
        kept = _in_last_split(patients, split)
        if not kept.all():
            funnel.count("not of a patient in a later split", kept.sum().item())
        notes = (note for table in tables for note in component_columns(table, ["text"])["text"])
        texts, report = split_notes(itertools.compress(notes, kept), self.sections)
        log_report(report, path)
        synthetic = is_synthetic(path)
        return Cohort(
            ids=ids[kept],
            texts=texts,
            labels=labels[kept],
            classes=("survived", "died"),
            outcome_name=f"death within {LABELS[label]} days of discharge",
            groups=patients[kept],
            split=split[kept],
            subgroups=pd.DataFrame(index=texts.index),
            counts=funnel.counts,
            description=_SYNTHETIC if synthetic else _REAL.format(LABELS[label]),
            synthetic=synthetic,
            prompts={name: name.capitalize() for name in texts},
            section_report=str(report),
        )

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        return note_components(table, components, ["text"], self.sections)

    def _label(self, table: Table) -> str:
        if self.label is not None and self.label not in LABELS:
            raise InputError(f"data.label is {self.label!r}. Choose from {', '.join(LABELS)}.")
        return self.label or next(filter(table.has, LABELS), next(iter(LABELS)))

    def _read(self, folder: Path, name: str) -> Table:
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return read_table(path, self).without_blank_rows()
        raise InputError(
            f"{folder} is not a folder with {name}. Give the one that holds the benchmark's "
            f"{', '.join(FILE_NAMES.values())}."
        )


def _patients(path: Path, ids: Shaped[np.ndarray, " notes"]) -> Shaped[np.ndarray, " notes"]:
    """Each note's patient, from an object such as {"NOTE": {"subject_id": 1}}."""
    if not path.exists():
        logger.warning(
            f"{path} does not exist, so each note counts as a patient, and intervals may be too "
            "narrow. The benchmark's script writes that file beside the others."
        )
        return ids
    metadata = read_json(path)
    found = []
    for number, note in enumerate(ids.tolist(), 1):
        entry = metadata.get(note) if isinstance(metadata, dict) else None
        if not isinstance(entry, dict) or entry.get("subject_id") is None:
            raise InputError(
                f"{path} gives no subject_id for note {number:,} of {len(ids):,}. Use the file "
                "that the benchmark's script wrote with these notes."
            )
        found.append(str(entry["subject_id"]))
    return strings(found)


def _in_last_split(
    patients: Shaped[np.ndarray, " notes"], split: Shaped[np.ndarray, " notes"]
) -> Bool[np.ndarray, " notes"]:
    """Marks each patient's notes in the last split that has any, so the test notes all stay."""
    return pd.Series(split).groupby(patients).transform("last").to_numpy() == split
