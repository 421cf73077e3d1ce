"""Finds and streams MIMIC's notes, and joins each admission's in time order."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from common_jax.data.admissions.tidy import NOTE_BREAK
from common_jax.data.cohort_cache import cached_frame
from common_jax.data.funnel import Funnel
from common_jax.data.mimic_tables import (
    DISCHARGE_SUMMARY,
    find_table,
    note_events,
    stream_columns,
    whole_number,
)
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import frame_table
from common_jax.data.reading.times import readable_times
from common_jax.errors import InputError

_Note = tuple[str, str, str]  # Its admission, time and text.


@dataclasses.dataclass(frozen=True)
class Notes:
    """A stream of notes. The counts of those left out are whole once it has been read."""

    description: str
    kept: Iterable[_Note] = ()
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def find_notes(folder: Path, fourth: bool, named: str | None) -> list[Path]:
    """The table of notes, if there is one, and then BHC's file if the texts are to be its own.

    `named` is the user's file or folder, whose texts come before any beside the other tables.
    """
    chosen = Path(named).expanduser() if named else None
    if chosen and not chosen.exists():
        raise InputError(f"data.notes is {chosen}, which does not exist. Check the path.")
    root = folder.resolve().parent if folder.name == "hosp" else folder
    own = [chosen, chosen / "note"] if chosen else []
    others = [*(path.parent for path in own[:1]), folder, root, root / "note"]

    def find(name: str, places: list[Path]) -> Path | None:
        if chosen and chosen.is_file() and chosen.name.lower().startswith(f"{name.lower()}.csv"):
            return chosen
        return next(filter(None, (find_table(p, name) for p in places if p.is_dir())), None)

    name = "discharge" if fourth else "NOTEEVENTS"
    bhc = find("mimic-iv-bhc", own or others) if fourth else None
    if chosen and not (bhc or find(name, own)):
        raise InputError(
            f"data.notes is {chosen}. Name MIMIC-III's NOTEEVENTS.csv, MIMIC-IV's discharge.csv "
            "or mimic-iv-bhc.csv, whichever goes with the tables, or the folder that holds it."
        )
    table = find(name, own + others)
    if bhc and not table:
        raise InputError(
            f"Found no discharge.csv(.gz) beside {bhc}. It says which admission a note belongs "
            "to: put it there."
        )
    return [path for path in (table, bhc) if path]


def read_note_events(
    path: Path, categories: str | Sequence[str], wanted: set[str], options: ReadOptions
) -> Notes:
    """MIMIC-III's notes of the `wanted` admissions; by default all but discharge summaries."""
    names = categories.split(",") if isinstance(categories, str) else categories
    chosen = {name.strip().lower() for name in names} - {""}
    left_out: collections.Counter[str] = collections.Counter()

    def kept() -> Iterator[_Note]:
        present = set()
        events = note_events(path, ("CHARTDATE", "CHARTTIME", "TEXT"), options)
        for stay, category, is_error, (date, time, text) in events:
            present.add(category)
            if (category not in chosen) if chosen else (category == DISCHARGE_SUMMARY):
                left_out["notes of a category that is not read"] += 1
            elif is_error:
                left_out["notes marked as errors"] += 1
            elif not stay:
                left_out["notes with no admission"] += 1
            elif stay in wanted and text:
                yield stay, time or date, text
        if present and (absent := chosen - present):
            raise InputError(
                f"{path} has no note of the category {min(absent)!r}. Choose data.note_categories "
                f"from {', '.join(sorted(present))}."
            )

    listed = f"notes of the categories {', '.join(sorted(chosen))}"
    return Notes(listed if chosen else "all notes but discharge summaries", kept(), left_out)


def read_discharge_notes(
    path: Path, bhc: Path | None, wanted: set[str], options: ReadOptions
) -> Notes:
    """MIMIC-IV's discharge notes, or with `bhc` only their texts in that file."""
    left_out: collections.Counter[str] = collections.Counter()

    def notes() -> Iterator[_Note]:
        rows = stream_columns(path, ("note_id", "hadm_id", "charttime", "text"), options)
        if not bhc:
            yield from ((whole_number(stay), time, text) for _, (_, stay, time, text) in rows)
            return
        places = {note: (whole_number(stay), time) for _, (note, stay, time, _) in rows}
        for _, (note, text) in stream_columns(bhc, ("note_id", "input"), options):
            if note in places:
                yield *places[note], text
            else:
                left_out["BHC notes that the discharge table does not list"] += 1

    kept = ((stay, time, text) for stay, time, text in notes() if stay in wanted and text)
    return Notes("the notes of MIMIC-IV-Ext-BHC" if bhc else "discharge notes", kept, left_out)


def cached_notes(notes: Notes, files: Sequence[Path], settings: object) -> Notes:
    """`notes`, whose stream is read only if the same files and settings have no entry yet."""

    def build() -> pd.DataFrame:
        frame = pd.DataFrame(list(notes.kept), columns=["stay", "time", "text"], dtype=str)
        frame.attrs = {"left_out": dict(notes.left_out)}
        return frame

    frame = cached_frame("admission-notes", files, settings, Funnel(files[0]), build)
    left_out = collections.Counter(frame.attrs["left_out"])
    return Notes(notes.description, frame.itertuples(False, None), left_out)


def join_notes(
    notes: Notes, next_times: pd.Series, date_order: str | None
) -> tuple[dict[str, str], dict[str, int]]:
    """Each admission's text, and the counts of notes left out.

    Admissions can overlap. A note written after the patient's next admission began may describe
    that admission, which is the one to predict, so it is left out.
    """
    if not (kept := list(notes.kept)):
        return {}, dict(notes.left_out)
    stays, written, texts = zip(*kept, strict=True)
    table = frame_table(pd.DataFrame({"time": written}), "the notes")
    times = readable_times(table, "time", date_order).reset_index(drop=True)
    late = times > next_times.reindex(stays).reset_index(drop=True)
    by_stay: dict[str, dict[str, None]] = {}
    for index in times[~late].sort_values(kind="stable").index:
        by_stay.setdefault(stays[index], {})[texts[index]] = None
    counts = {**notes.left_out, "notes written after the next admission began": int(late.sum())}
    return {stay: NOTE_BREAK.join(found) for stay, found in by_stay.items()}, counts
