"""Sample transcriptions from mtsamples.com, labelled by whether a specialty lists them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.table import RecordSource
from common_jax.data.funnel import Funnel
from common_jax.data.notes.headings import HeadingSpec
from common_jax.data.notes.section_table import log_report, note_components, split_notes
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.quoting import listed_values, shared_values
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table, read_table
from common_jax.errors import InputError

FILE_NAME = "mtsamples.csv.gz"

_NOTE = "transcription"


@dataclasses.dataclass(frozen=True)
class MtsamplesSource(RecordSource):
    """The sections of each distinct note. The other columns name or summarise its specialty."""

    specialty: str = "Cardiovascular / Pulmonary"
    sections: HeadingSpec = "brief"
    usual_ids = "note_id", "id"

    def cohort(self, path: Path) -> Cohort:
        table = read_table(*self.locate(path)).without_blank_rows()
        funnel = Funnel(table.path)
        funnel.count("rows", len(table))
        numbers, specialties = table.ids("note_id"), table.column("medical_specialty")
        table.refuse(numbers, ~numbers.str.fullmatch("[0-9]{1,18}"), "Write the note's number.")
        listed = specialties.map(_key) == _key(self.specialty)
        if not listed.any():
            common, shared = specialties.value_counts().index, shared_values(specialties, numbers)
            raise InputError(
                f"{table.path} has no specialty {self.specialty!r}. Set data.specialty to one that "
                f"its column medical_specialty has, such as {listed_values(common, shared)}."
            )
        rows = pd.DataFrame({"note": table.column(_NOTE), "id": numbers.map(int), "listed": listed})
        rows = rows[~rows["note"].isin(["", "NA"])]
        funnel.count("with a transcription", len(rows))
        # The file repeats a note for each of its specialties, and copies must share a split.
        notes = rows.groupby("note").agg({"id": "min", "listed": "any"}).sort_values("id")
        funnel.count("distinct notes", len(notes))
        texts, report = split_notes(notes.index.map(component_text), self.sections, notes["id"])
        log_report(report, table.path)
        ids, specialty = strings(notes["id"]), specialties[listed].iloc[0]
        return Cohort.ungrouped(
            ids=ids,
            texts=texts,
            labels=notes["listed"].to_numpy(dtype=np.int64),
            classes=("other specialties", specialty),
            outcome_name=specialty,
            counts=funnel.counts,
            description=(
                "Sample transcriptions from mtsamples.com, collected by Tara Boyle (CC0), labelled "
                f"by whether the site files them under {specialty}."
            ),
            prompts={name: name.capitalize() for name in texts},
            section_report=str(report),
        )

    def locate(self, path: Path) -> tuple[Path, ReadOptions]:
        return path / FILE_NAME if path.is_dir() else path, self

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        return note_components(table, components, [_NOTE, "text"], self.sections)


def _key(specialty: str) -> str:
    return "".join(specialty.casefold().split())
