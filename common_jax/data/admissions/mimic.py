"""Admissions from the tables of MIMIC-III or MIMIC-IV, told apart by their columns."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from common_jax.data.admissions.mimic_notes import (
    Notes,
    cached_notes,
    join_notes,
    read_discharge_notes,
    read_note_events,
)
from common_jax.data.admissions.table import read_versions, readable_times
from common_jax.data.admissions.tidy import Admissions, assemble, training_cohort
from common_jax.data.cohorts.cohort import Funnel
from common_jax.data.datasets.mimic import SYNTHETIC_MARKER
from common_jax.data.icd.normalising import WrittenCode, split_codes
from common_jax.data.mimic_tables import find_table, require_table, whole_number
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import read_table, table_chunks
from common_jax.errors import InputError

_WHICH_FOLDER = "Give the folder of MIMIC-III's tables, or MIMIC-IV's folder that holds hosp/."
_SYNTHETIC = (
    "Synthetic data: generated admissions in MIMIC-III's file layout, with planted dependencies. "
    "They describe no real patient, and scores on them say nothing about real admissions."
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MimicAdmissions(ReadOptions):
    """Which notes to read.

    Attributes:
        note_categories: MIMIC-III's categories; by default all but discharge summaries.
        notes: The file or folder of the notes, if they are not with the other tables. A folder
            that has both BHC and MIMIC-IV's discharge notes gives BHC's.
        cache: Keep a copy of a cohort's notes, so that the next run need not search for them.
    """

    note_categories: str | Sequence[str] = ()
    notes: str | None = None
    cache: bool = True

    def admissions(self, path: Path) -> Admissions:
        return dataclasses.replace(self, cache=False)._read(path, least=1)

    def cohort(self, path: Path) -> Admissions:
        # Most patients have one admission, and their notes would take gigabytes to no purpose.
        return training_cohort(self._read(path, least=2))

    def _read(self, path: Path, least: int) -> Admissions:
        if not path.is_dir():
            raise InputError(f"{path} is a file. {_WHICH_FOLDER}")
        folder = path / "hosp" if (path / "hosp").is_dir() else path
        funnel = Funnel(path)
        rows = self._stays(require_table(folder, "ADMISSIONS", _WHICH_FOLDER), funnel)
        codes, fourth = self._diagnoses(require_table(folder, "DIAGNOSES_ICD", _WHICH_FOLDER))
        rows["codes"] = pd.Series([codes.pop(stay, []) for stay in rows.index], rows.index, object)

        patients = rows["patient_id"]
        wanted = set(rows.index[patients.map(patients.value_counts()) >= least])
        notes = self._notes(folder, fourth, wanted)
        ordered = rows.sort_values("time")
        next_times = ordered.groupby("patient_id")["time"].shift(-1)
        texts, remarks = join_notes(notes, next_times, self.date_order)
        rows["note"] = [texts.get(stay, "") for stay in rows.index]
        remarks["codes of an admission that is not listed"] = sum(map(len, codes.values()))
        if not texts:
            _log.warning("%s: found no notes for these admissions, so only codes are used", path)

        synthetic = (folder / SYNTHETIC_MARKER).exists()
        source = f"Admissions from MIMIC-{'IV' if fourth else 'III'}"
        real = f"{source}, with {notes.description if texts else 'no notes'}."
        admissions = assemble(rows, funnel, path, _SYNTHETIC if synthetic else real, remarks)
        return dataclasses.replace(admissions, synthetic=synthetic)

    def _stays(self, path: Path, funnel: Funnel) -> pd.DataFrame:
        table = read_table(path, self).without_blank_rows()
        funnel.count("admissions", len(table))
        stays = table.filled("HADM_ID").map(whole_number)
        table.refuse(stays, stays.duplicated(), "That admission is listed twice. Remove one row.")
        columns = {
            "patient_id": table.filled("SUBJECT_ID").map(whole_number),
            "time": readable_times(table, "ADMITTIME", self.date_order),
        }
        return pd.DataFrame(columns).set_axis(stays.tolist())

    def _diagnoses(self, path: Path) -> tuple[dict[str, list[WrittenCode]], bool]:
        """Each admission's codes by priority, and whether the table is MIMIC-IV's."""
        ranked: dict[str, list[tuple[float, WrittenCode]]] = {}
        parsed: dict[tuple[str, int | None], list[WrittenCode]] = {}
        fourth = False
        for chunk in table_chunks(path, self, rows=65_536):
            table = chunk.without_blank_rows()
            fourth = not table.has("ICD9_CODE")
            cells = table.column("icd_code" if fourth else "ICD9_CODE").tolist()
            versions = read_versions(table, "icd_version") if fourth else [9] * len(table)
            ranks = pd.to_numeric(table.column("SEQ_NUM"), errors="coerce").fillna(float("inf"))
            stays = table.filled("HADM_ID").tolist()
            for stay, rank, cell, version in zip(stays, ranks, cells, versions, strict=True):
                if (cell, version) not in parsed:
                    parsed[cell, version] = [(code, version) for code in split_codes(cell)]
                for code in parsed[cell, version]:
                    ranked.setdefault(whole_number(stay), []).append((rank, code))
        by_rank = {s: sorted(found, key=lambda pair: pair[0]) for s, found in ranked.items()}
        return {stay: [code for _, code in found] for stay, found in by_rank.items()}, fourth

    def _notes(self, folder: Path, fourth: bool, wanted: set[str]) -> Notes:
        chosen = Path(self.notes).expanduser() if self.notes else None
        if chosen and not chosen.exists():
            raise InputError(f"data.notes is {chosen}, which does not exist. Check the path.")
        root = folder.resolve().parent if folder.name == "hosp" else folder
        places = [chosen, chosen / "note", chosen.parent] if chosen else []
        places += [folder, root, root / "note"]

        def find(name: str) -> Path | None:
            if chosen and chosen.is_file() and chosen.name.lower().startswith(f"{name}.csv"):
                return chosen
            return next(filter(None, (find_table(p, name) for p in places if p.is_dir())), None)

        table = find("discharge" if fourth else "noteevents")
        bhc = find("mimic-iv-bhc") if fourth else None
        if chosen and chosen.is_file() and chosen not in (table, bhc):
            raise InputError(
                f"data.notes is {chosen}. Name MIMIC-III's NOTEEVENTS.csv, MIMIC-IV's "
                "discharge.csv or mimic-iv-bhc.csv, whichever goes with the tables."
            )
        if table is None and (bhc or chosen):
            raise InputError(
                f"Found no {'discharge' if fourth else 'NOTEEVENTS'}.csv(.gz) beside "
                f"{bhc or chosen}. It says which admission a note belongs to: put it there."
            )
        if fourth and self.note_categories:
            raise InputError(f"{folder} is MIMIC-IV, which has no data.note_categories. Unset it.")
        if table is None:
            return Notes("no notes")
        bhc = None if chosen == table else bhc
        read = functools.partial(read_note_events, table, self.note_categories, wanted, self)
        if fourth:
            read = functools.partial(read_discharge_notes, table, bhc, wanted, self)
        if not self.cache or (folder / SYNTHETIC_MARKER).exists():
            return read()
        settings = [dataclasses.asdict(self), sorted(wanted)]
        return cached_notes([table, *filter(None, [bhc])], settings, read)
