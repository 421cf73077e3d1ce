"""The Long Clinical Document benchmark: discharge notes, labelled by death after discharge."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.table import RecordSource, read_flags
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
        notes = (note for table in tables for note in component_columns(table, ["text"])["text"])
        texts, report = split_notes(notes, self.sections)
        log_report(report, path)
        synthetic = is_synthetic(path)
        return Cohort(
            ids=ids,
            texts=texts,
            labels=labels,
            classes=("survived", "died"),
            groups=_patients(path / METADATA, ids, split),
            split=split,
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


def _patients(
    path: Path, ids: Shaped[np.ndarray, " notes"], split: Shaped[np.ndarray, " notes"]
) -> Shaped[np.ndarray, " notes"]:
    """Each note's patient, from an object such as {"NOTE": {"subject_id": 1}}."""
    if not path.exists():
        logger.warning(
            f"{path} does not exist, so each note counts as a patient, and intervals may be too "
            "narrow. The benchmark's script writes that file beside the others."
        )
        return ids
    metadata = read_json(path)
    found = []
    for note in ids.tolist():
        entry = metadata.get(note) if isinstance(metadata, dict) else None
        if not isinstance(entry, dict) or entry.get("subject_id") is None:
            raise InputError(
                f"{path} gives no subject_id for the note {note!r}. Use the file that the "
                "benchmark's script wrote with these notes."
            )
        found.append(str(entry["subject_id"]))
    patients, parts = pd.Series(found), pd.Series(split)
    shared = parts.groupby(patients).transform("nunique") > 1
    if shared.any():
        logger.warning(
            f"{path}: {patients[shared].nunique():,} patients have notes in more than one split, "
            "which may flatter the scores. The split is kept, so that they compare with published "
            "ones."
        )
    return strings(patients.mask(shared, patients + " in " + parts))
