"""The admission sections of each admission, from MIMIC-III's raw tables."""

import collections
import dataclasses
import logging
from pathlib import Path

import pandas as pd

from common_jax.data.cohort_cache import cached_frame
from common_jax.data.cohorts.cohort import Funnel, check_ids, strings
from common_jax.data.cohorts.labels import read_flags
from common_jax.data.datasets.outcome_mentions import gives_outcome_away
from common_jax.data.mimic_tables import require_table, stream_columns, whole_number
from common_jax.data.notes.headings import ADMISSION
from common_jax.data.notes.section_table import SectionReport
from common_jax.data.notes.sections import ADMISSION_SECTIONS
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError

_NOTE_COLUMNS = ("HADM_ID", "CHARTDATE", "CATEGORY", "DESCRIPTION", "ISERROR", "TEXT")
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

_log = logging.getLogger(__name__)


def read_admission_notes(
    folder: Path, funnel: Funnel, options: ReadOptions, cache: bool
) -> pd.DataFrame:
    """Returns the cohort's admissions, indexed by id: patient, died, type and the sections.

    Its `attrs["section_report"]` says where the reports' text went.
    """
    files = [require_table(folder, name, _WHICH_FOLDER) for name in ("NOTEEVENTS", "ADMISSIONS")]
    settings = {
        field.name: getattr(options, field.name) for field in dataclasses.fields(ReadOptions)
    }
    return cached_frame(
        "mimic", files, settings, funnel, lambda: _filtered(files, funnel, options), cache
    )


def _filtered(files: list[Path], funnel: Funnel, options: ReadOptions) -> pd.DataFrame:
    notes_path, admissions_path = files
    admissions = _read_admissions(admissions_path, options)
    reports = read_discharge_reports(notes_path, funnel, options)
    notes = reports.join(admissions, how="inner").sort_index()
    funnel.count("listed in ADMISSIONS", len(notes), "Take both tables from the same release.")
    notes = notes[notes["type"].str.upper() != "NEWBORN"]
    funnel.count("not newborns", len(notes))
    notes = notes[notes[list(ADMISSION_SECTIONS[:3])].ne("").any(axis=1)]
    funnel.count(
        "with a chief complaint, present illness or medical history",
        len(notes),
        "Each heading must start a line of its note.",
    )
    notes = notes[~states_outcome(notes)]
    funnel.count("not giving the outcome away", len(notes))
    notes.attrs = reports.attrs
    return notes


def states_outcome(notes: pd.DataFrame) -> pd.Series:
    """Marks the rows whose admission sections say that the patient died."""
    cells = notes[list(ADMISSION_SECTIONS)].itertuples(index=False)
    rows = (dict(zip(ADMISSION_SECTIONS, row, strict=True)) for row in cells)
    return pd.Series([gives_outcome_away(row) for row in rows], index=notes.index, dtype=bool)


def read_discharge_reports(path: Path, funnel: Funnel, options: ReadOptions) -> pd.DataFrame:
    """Streams NOTEEVENTS, and keeps only the admission sections of its discharge summaries."""
    _log.info("Reading %s", path)
    left = [0] * len(_STEPS)
    reports = collections.defaultdict(list)
    seen = set()
    report = SectionReport(ADMISSION)
    for line, cells in stream_columns(path, _NOTE_COLUMNS, options):
        admission, date, category, description, error, text = cells
        if category.lower() != "discharge summary":
            left[0] += 1
            continue
        admission, error = whole_number(admission), whole_number(error).lower()
        if error not in ("", "0", "1", "false", "true", "na", "null"):
            raise InputError(f"{path}, line {line}: ISERROR is {error!r}. Write 1 or nothing.")
        passed = (error not in ("1", "true"), bool(admission), description.lower() == "report")
        reached = 2 + (*passed, False).index(False)
        if all(passed) and (admission, hash(text)) not in seen:
            seen.add((admission, hash(text)))
            reports[admission].append((date, line, report.split(text)))
            reached += 1
        for step in range(reached):
            left[step] += 1
    funnel.count(_STEPS[0], left[0], _NO_NOTES)
    for name, count in zip(_STEPS[1:], left[1:], strict=True):
        funnel.count(name, count)
    funnel.count("admissions", len(reports))
    merged = [_earliest([sections for *_, sections in sorted(found)]) for found in reports.values()]
    notes = pd.DataFrame(merged, index=list(reports), dtype=str)
    notes.attrs["section_report"] = str(report)
    return notes


def _earliest(reports: list[dict[str, str]]) -> dict[str, str]:
    """Takes each section from the first report that has it, which is the nearest to admission."""
    return {name: next((r[name] for r in reports if r[name]), "") for name in ADMISSION_SECTIONS}


def _read_admissions(path: Path, options: ReadOptions) -> pd.DataFrame:
    table = read_table(path, options).without_blank_rows()
    ids = strings(table.filled("HADM_ID").map(whole_number))
    check_ids(ids, path)
    columns = {
        "patient": strings(table.filled("SUBJECT_ID").map(whole_number)),
        "died": read_flags(table, "HOSPITAL_EXPIRE_FLAG"),
        "type": strings(table.column("ADMISSION_TYPE")),
    }
    return pd.DataFrame(columns, index=ids)
