"""The MIMIC-III admission-note cohort of van Aken et al. (2021), labelled by death in hospital."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from common_jax.data.cohort_cache import cached_frame
from common_jax.data.cohorts.cohort import Cohort, Records, check_ids, strings
from common_jax.data.cohorts.datasets.outcome_mentions import gives_outcome_away
from common_jax.data.cohorts.labels import read_flags
from common_jax.data.cohorts.table import RecordSource
from common_jax.data.disk_groups import grouped_on_disk
from common_jax.data.funnel import Funnel
from common_jax.data.mimic_tables import (
    DISCHARGE_SUMMARY,
    find_table,
    note_events,
    require_table,
    whole_number,
)
from common_jax.data.notes.headings import ADMISSION, ADMISSION_SECTIONS
from common_jax.data.notes.section_table import SectionReport, note_components
from common_jax.data.reading.read_options import OPTION_TYPES
from common_jax.data.reading.table_file import CHUNK_ROWS, Table, read_table
from common_jax.data.source_options import is_synthetic
from common_jax.data.splits import hash_split
from common_jax.errors import InputError

_FILE_SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
_DISCHARGE_EXAM = r"(?i)\bdischarge (?:physical )?exam|\b(?:on|at|upon) discharge\b"
_REAL = "Admission notes from MIMIC-III, labelled by death in hospital."
_SYNTHETIC = (
    "Synthetic data: generated notes in MIMIC-III's file layout, with planted effects. They "
    "describe no real patient, and scores on them say nothing about real notes."
)

_NOTE_COLUMNS = ("CHARTDATE", "DESCRIPTION", "TEXT")
_STEPS = (
    "notes",
    "discharge summaries",
    "not marked as errors",
    "with an admission",
    "reports, not addenda",
    "not duplicates",
)
_NO_NOTES = (
    "The open MIMIC-III demo has no notes. Give the folder of the full data set, or no folder "
    "to run on the synthetic cohort."
)
_WHICH_FOLDER = "Give the folder of MIMIC-III's tables, or of van Aken's MP_IN_adm_*.csv files."

# A report's date and its admission sections.
_Report = tuple[str, dict[str, str]]

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MimicSource(RecordSource):
    """The eight sections of a discharge summary that were known on admission."""

    cache: bool = True
    usual_ids = "id", "note_id", "HADM_ID"

    def cohort(self, path: Path) -> Cohort:
        if not path.is_dir():
            raise InputError(f"{path} is a file. Give the folder that holds MIMIC-III's tables.")
        funnel, synthetic = Funnel(path), is_synthetic(path)
        if _has_any(path, "MP_IN_adm_"):
            notes = self._prepared_notes(path, funnel)
        else:
            listed = self._listed_split(path) if _has_any(path, "mimic_") else None
            notes = self._admission_notes(path, funnel)
            if listed is None:
                notes = notes.assign(split=hash_split(notes["patient"]))
            else:
                notes = notes.assign(split=notes["patient"].map(listed)).dropna(subset="split")
                funnel.count("of a patient in the split files", len(notes))
        notes, ids = notes.reset_index(drop=True), strings(notes.index)
        section_report = notes.attrs.pop("section_report")
        logger.info("%s", section_report)
        return Cohort(
            ids=ids,
            texts=notes[list(ADMISSION_SECTIONS)],
            labels=notes["died"].to_numpy(),
            classes=("survived", "died"),
            outcome_name="death in hospital",
            groups=strings(notes["patient"]),
            split=strings(notes["split"]),
            subgroups=notes.filter(["type"]).rename(columns={"type": "admission type"}),
            counts=funnel.counts,
            description=_SYNTHETIC if synthetic else _REAL,
            synthetic=synthetic,
            prompts={name: name.capitalize() for name in ADMISSION_SECTIONS},
            section_report=section_report,
        )

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        if path.is_dir():
            path = require_table(path, "NOTEEVENTS", "Give a table with the columns id and text.")
        if path.name.lower() in ("noteevents.csv", "noteevents.csv.gz"):
            reports = _reports(path, Funnel(path), self, SectionReport(ADMISSION))
            admissions = grouped_on_disk(reports, path)
            while dated := dict(itertools.islice(admissions, CHUNK_ROWS)):
                notes = _section_frame(dated)
                texts = Table(path, notes, "admission").select(components)
                yield Records(strings(notes.index), texts)
            return
        found = False
        for records in super().records(path, components):
            found |= records.texts.ne("").any(axis=None)
            yield records
        if not found:
            raise _no_sections(path)

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        return note_components(table, components, ["text"], ADMISSION)

    def _admission_notes(self, folder: Path, funnel: Funnel) -> pd.DataFrame:
        """Returns the cohort's admissions, indexed by id: patient, died, type and the sections.

        Its `attrs["section_report"]` says where the reports' text went.
        """
        files = [require_table(folder, x, _WHICH_FOLDER) for x in ("NOTEEVENTS", "ADMISSIONS")]
        if not self.cache or is_synthetic(folder):
            return _filtered(files, funnel, self)
        options = {name: getattr(self, name) for name in OPTION_TYPES}
        return cached_frame("mimic", files, options, funnel, lambda: _filtered(files, funnel, self))

    def _split_tables(self, folder: Path, prefix: str) -> dict[str, Table]:
        cure = f"Add it: the {prefix}* files come as a set of three."
        paths = {
            split: require_table(folder, prefix + end, cure)
            for split, end in _FILE_SUFFIXES.items()
        }
        return {s: read_table(p, self).without_blank_rows() for s, p in paths.items()}

    def _prepared_notes(self, folder: Path, funnel: Funnel) -> pd.DataFrame:
        """Keeps every row of van Aken's files, so that scores compare with published ones."""
        parts, report = [], SectionReport(ADMISSION)
        for split, table in self._split_tables(folder, "MP_IN_adm_").items():
            rows = [report.split(note) for note in table.column("text")]
            if rows and not any(text for row in rows for text in row.values()):
                raise _no_sections(table.path)
            part = pd.DataFrame(rows, table.cells.index, ADMISSION_SECTIONS, dtype=str).assign(
                patient=table.ids("id"),
                died=read_flags(table, "hospital_expire_flag"),
                split=split,
            )
            parts.append(part.set_index("patient", drop=False).rename_axis(None))
        notes = pd.concat(parts)
        notes.attrs["section_report"] = str(report)
        funnel.count("rows of van Aken's files", len(notes))
        if stated := _states_outcome(notes).sum():
            logger.warning("%s: kept %d notes that seem to give the outcome away", folder, stated)
        if later := notes["physical exam"].str.contains(_DISCHARGE_EXAM).sum():
            logger.warning("%s: kept %d notes whose exam goes on to discharge", folder, later)
        if empty := notes[list(ADMISSION_SECTIONS)].eq("").all(axis=1).sum():
            logger.warning("%s: kept %d notes that have no admission section", folder, empty)
        return notes

    def _listed_split(self, folder: Path) -> dict[str, str]:
        listed: dict[str, str] = {}
        for split, table in self._split_tables(folder, "mimic_").items():
            patients = table.filled("SUBJECT_ID").map(whole_number)
            cure = "That patient is in another split file too. List each patient in one."
            table.refuse(patients, patients.isin(list(listed)), cure)
            listed |= dict.fromkeys(patients, split)
        return listed


def _has_any(folder: Path, prefix: str) -> bool:
    return any(find_table(folder, prefix + suffix) for suffix in _FILE_SUFFIXES.values())


def _no_sections(path: object) -> InputError:
    return InputError(
        f"{path}: no note in it has an admission section. Open each with its heading, as in "
        "'Chief Complaint:', or give a column a section."
    )


def _filtered(files: list[Path], funnel: Funnel, options: MimicSource) -> pd.DataFrame:
    notes_path, admissions_path = files
    admissions = _read_admissions(admissions_path, options)
    report, found = SectionReport(ADMISSION), collections.defaultdict(list)
    for admission, dated in _reports(notes_path, funnel, options, report):
        found[admission].append(dated)
    funnel.count("admissions", len(found))
    notes = _section_frame(found).join(admissions, how="inner").sort_index()
    funnel.count("listed in ADMISSIONS", len(notes), "Take both tables from the same release.")
    notes = notes[notes["type"].str.upper() != "NEWBORN"]
    funnel.count("not newborns", len(notes))
    notes = notes[notes[list(ADMISSION_SECTIONS[:3])].ne("").any(axis=1)]
    funnel.count(
        "with a chief complaint, present illness or medical history",
        len(notes),
        "Each heading must start a line of its note.",
    )
    notes = notes[~_states_outcome(notes)]
    funnel.count("not giving the outcome away", len(notes))
    notes.attrs["section_report"] = str(report)
    return notes


def _states_outcome(notes: pd.DataFrame) -> pd.Series:
    """Marks the rows whose admission sections say that the patient died."""
    rows = notes[list(ADMISSION_SECTIONS)].to_dict("records")
    return pd.Series([gives_outcome_away(row) for row in rows], index=notes.index, dtype=bool)


def _reports(
    path: Path, funnel: Funnel, options: MimicSource, report: SectionReport
) -> Iterator[tuple[str, _Report]]:
    """Yields each distinct report with its admission, and at the end counts the `_STEPS`."""
    left, seen = [0] * len(_STEPS), set()
    for admission, category, is_error, cells in note_events(path, _NOTE_COLUMNS, options):
        left[0] += 1
        if category != DISCHARGE_SUMMARY:
            continue
        date, description, text = cells
        key = hash((admission, text))
        passed = (True, not is_error, admission, description.lower() == "report", key not in seen)
        for step, _ in enumerate(itertools.takewhile(bool, passed), 1):
            left[step] += 1
        if all(passed):
            seen.add(key)
            yield admission, (date, report.split(text))
    funnel.count(_STEPS[0], left[0], _NO_NOTES)
    for name, count in zip(_STEPS[1:], left[1:], strict=True):
        funnel.count(name, count)


def _section_frame(reports: Mapping[str, list[_Report]]) -> pd.DataFrame:
    return pd.DataFrame(map(_earliest, reports.values()), index=list(reports), dtype=str)


def _earliest(reports: list[_Report]) -> dict[str, str]:
    """Takes each section from the first report that has it, which is the nearest to admission."""
    ordered = [sections for _, sections in sorted(reports, key=lambda report: report[0])]
    return {name: next((s[name] for s in ordered if s[name]), "") for name in ADMISSION_SECTIONS}


def _read_admissions(path: Path, options: MimicSource) -> pd.DataFrame:
    table = read_table(path, options).without_blank_rows()
    ids = strings(table.filled("HADM_ID").map(whole_number))
    check_ids(ids, path)
    columns = {
        "patient": strings(table.filled("SUBJECT_ID").map(whole_number)),
        "died": read_flags(table, "HOSPITAL_EXPIRE_FLAG"),
        "type": strings(table.column("ADMISSION_TYPE")),
    }
    return pd.DataFrame(columns, index=ids)
