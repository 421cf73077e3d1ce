"""Streams MIMIC's note tables, and joins each admission's notes in time order."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from common_jax.data.admissions.table import readable_times
from common_jax.data.admissions.tidy import NOTE_BREAK
from common_jax.data.cohort_cache import cached_frame
from common_jax.data.cohorts.cohort import Funnel
from common_jax.data.mimic_tables import stream_columns, whole_number
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import frame_table
from common_jax.errors import InputError

_EVENT_COLUMNS = ("HADM_ID", "CHARTDATE", "CHARTTIME", "CATEGORY", "ISERROR", "TEXT")
_SUMMARY = "discharge summary"

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Notes:
    """Each kept note's admission, time and text, and counts of those left out."""

    description: str
    kept: list[tuple[str, str, str]] = dataclasses.field(default_factory=list)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def read_note_events(
    path: Path, categories: str | Sequence[str], wanted: set[str], options: ReadOptions
) -> Notes:
    """MIMIC-III's notes of the `wanted` admissions; by default all but discharge summaries."""
    _log.info("Reading %s", path)
    names = categories.split(",") if isinstance(categories, str) else categories
    chosen = {name.strip().lower() for name in names} - {""}
    listed = ", ".join(sorted(chosen))
    notes = Notes(
        f"notes of the categories {listed}" if chosen else "all notes but discharge summaries"
    )
    present = set()
    for _, cells in stream_columns(path, _EVENT_COLUMNS, options):
        stay, date, time, category, error, text = cells
        stay, category = whole_number(stay), category.lower()
        present.add(category)
        if (category not in chosen) if chosen else (category == _SUMMARY):
            notes.left_out["notes of a category that is not read"] += 1
        elif whole_number(error).lower() in ("1", "true"):
            notes.left_out["notes marked as errors"] += 1
        elif not stay:
            notes.left_out["notes with no admission"] += 1
        elif stay in wanted and text:
            notes.kept.append((stay, time or date, text))
    if present and (absent := chosen - present):
        raise InputError(
            f"{path} has no note of the category {min(absent)!r}. Choose data.note_categories "
            f"from {', '.join(sorted(present))}."
        )
    return notes


def read_discharge_notes(
    path: Path, bhc: Path | None, wanted: set[str], options: ReadOptions
) -> Notes:
    """MIMIC-IV's discharge notes, or with `bhc` only their texts in that file."""
    _log.info("Reading %s", path)
    notes = Notes("the notes of MIMIC-IV-Ext-BHC" if bhc else "discharge notes")
    places = {}
    columns = ("note_id", "hadm_id", "charttime", "text")
    for _, (note, stay, time, text) in stream_columns(path, columns, options):
        stay = whole_number(stay)
        places[note] = stay, time
        if not bhc and stay in wanted and text:
            notes.kept.append((stay, time, text))
    if bhc:
        _log.info("Reading %s", bhc)
        for _, (note, text) in stream_columns(bhc, ("note_id", "input"), options):
            if note not in places:
                notes.left_out["BHC notes that the discharge table does not list"] += 1
            elif places[note][0] in wanted and text:
                notes.kept.append((*places[note], text))
    return notes


def cached_notes(files: Sequence[Path], settings: object, read: Callable[[], Notes]) -> Notes:
    """`read()`, or what it gave for the same files and settings before."""

    def build() -> pd.DataFrame:
        notes = read()
        frame = pd.DataFrame(notes.kept, columns=["stay", "time", "text"], dtype=str)
        frame.attrs = {"description": notes.description, "left_out": dict(notes.left_out)}
        return frame

    frame = cached_frame("admission-notes", files, settings, Funnel(files[0]), build)
    left_out = collections.Counter(frame.attrs["left_out"])
    return Notes(frame.attrs["description"], list(frame.itertuples(False, None)), left_out)


def join_notes(
    notes: Notes, next_times: pd.Series, date_order: str | None
) -> tuple[dict[str, str], dict[str, int]]:
    """Each admission's text, and the counts of notes left out.

    Admissions can overlap. A note written after the patient's next admission began may describe
    that admission, which is the one to predict, so it is left out.
    """
    if not notes.kept:
        return {}, dict(notes.left_out)
    stays, written, texts = zip(*notes.kept, strict=True)
    table = frame_table(pd.DataFrame({"time": written}), "the notes")
    times = readable_times(table, "time", date_order).reset_index(drop=True)
    late = times > next_times.reindex(stays).reset_index(drop=True)
    by_stay: dict[str, dict[str, None]] = {}
    for index in times[~late].sort_values(kind="stable").index:
        by_stay.setdefault(stays[index], {})[texts[index]] = None
    counts = {**notes.left_out, "notes written after the next admission began": int(late.sum())}
    return {stay: NOTE_BREAK.join(found) for stay, found in by_stay.items()}, counts
