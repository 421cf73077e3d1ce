"""ICU stays of the PhysioNet 2012 challenge as questions and answers, with three outcomes.

Each stay is a file, in an archive or a folder.
"""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from common_jax.data.cohorts.cohort import Cohort, Records, check_ids, strings
from common_jax.data.cohorts.datasets.icu_questions import QUESTIONS
from common_jax.data.cohorts.labels import read_flags
from common_jax.data.cohorts.table import RecordSource, outcome_kind, read_quantities
from common_jax.data.columns.notation import pointed_column
from common_jax.data.disk_groups import grouped_on_disk
from common_jax.data.funnel import Funnel
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import CHUNK_ROWS, Table, read_table
from common_jax.data.reading.text_formats import encoding_of, unreadable
from common_jax.errors import InputError

_YEAR = 365
_LABELLED_BY = {
    "classes": "death in hospital",
    "regression": "the logarithm of the days in hospital",
    "survival": "the days to a recorded death. All others are taken to have lived for a year",
}
_NAMES = {"classes": "death in hospital", "regression": "log days in hospital", "survival": "death"}

_HEADER = "time,parameter,value"
_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")
_STAY_NAME = re.compile(r"\d+\.txt", re.IGNORECASE)
_USUAL_OTHERS = (".", "Outcomes")
_UNKNOWN = -1
_LINE_FORM = "Write a time, a parameter and a number, as in 07:30,HR,82; -1 means unknown."

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class IcuSource(RecordSource):
    """Each parameter's last known value. Rounding lets more stays share an answer's tokens."""

    rounded: bool = True
    outcome: str | None = None
    usual_ids = "RecordID", "id"

    def cohort(self, path: Path) -> Cohort:
        outcome = outcome_kind(self.outcome)
        labels = _read_outcomes(path, self, outcome)
        stays = dict(_stream_stays(path))
        if unlabelled := [stay_id for stay_id in stays if stay_id not in labels]:
            raise InputError(
                f"{path}: no Outcomes file lists {len(unlabelled):,} of its {len(stays):,} stays. "
                "Add the Outcomes file of every set in the folder."
            )
        funnel = Funnel(path)
        funnel.count("stays with an outcome", len(labels))
        funnel.count("with a file of measurements", len(stays))
        if outcome != "classes":
            stays = {name: stay for name, stay in stays.items() if np.isfinite(labels[name]).all()}
            funnel.count("whose outcome is possible", len(stays))
        ids, texts = strings(stays), self._answers(stays, list(QUESTIONS))
        return Cohort.ungrouped(
            ids=ids,
            texts=texts,
            labels=np.array([labels[stay_id] for stay_id in stays]),
            classes=("survived", "died") if outcome == "classes" else (),
            outcome=outcome,
            outcome_name=_NAMES[outcome],
            time_unit="days" if outcome == "survival" else "",
            subgroups=pd.DataFrame({"sex": texts["Gender"], "unit": texts["ICUType"]}),
            counts=funnel.counts,
            description=(
                "The first 48 hours of ICU stays, from the PhysioNet/Computing in Cardiology "
                f"Challenge 2012 (ODC-By 1.0), labelled by {_LABELLED_BY[outcome]}."
            ),
            prompts={name: question.text for name, question in QUESTIONS.items()},
        )

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        if unknown := [name for name in components if name not in QUESTIONS]:
            raise InputError(
                f"The model's component {unknown[0]!r} is no parameter of the 2012 challenge. "
                "Read the file with the source that the model was trained on."
            )
        if not _holds_stays(path):
            yield from super().records(path, components)
            return
        stream = _stream_stays(path)
        while stays := dict(itertools.islice(stream, CHUNK_ROWS)):
            yield Records(strings(stays), self._answers(stays, components))

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        if table.has("Parameter", "Value"):
            raise InputError(
                f"{table.path} has a row a measurement, but not in the challenge's form. Save it "
                "with commas, and with only the columns Time,Parameter,Value in that order."
            )
        return pd.DataFrame({name: self._table_answers(table, name) for name in components})

    def _answers(self, stays: dict[str, dict[str, float]], names: Sequence[str]) -> pd.DataFrame:
        columns = {}
        for name in names:
            values = [stay.get(name) for stay in stays.values()]
            answers = {value: self._answer(name, value) for value in set(values)}
            columns[name] = [answers[value] for value in values]
        return pd.DataFrame(columns, dtype=str)

    def _answer(self, name: str, value: float | None) -> str:
        return "" if value is None else QUESTIONS[name].answer(value, self.rounded)

    def _table_answers(self, table: Table, name: str) -> pd.Series:
        """Accepts raw numbers and finished answers alike, and words both as in training."""
        column, words = pointed_column(table, name), QUESTIONS[name].words
        answers = {"": "", "na": "", "nan": ""} | {word: word for word in (words or {}).values()}
        cells = column.str.lower()
        for cell in set(cells) - set(answers):
            value = float(pd.to_numeric(cell, errors="coerce"))
            if value == _UNKNOWN:
                answers[cell] = ""
            elif value in words if words else math.isfinite(value):
                answers[cell] = self._answer(name, value)
        expected = f"one of {dict(words)}" if words else "a number, such as 7.4"
        table.refuse(column, ~cells.isin(list(answers)), f"Write {expected}, or leave it empty.")
        return cells.map(answers).astype(str).reset_index(drop=True)


def _read_outcomes(folder: Path, options: ReadOptions, outcome: str) -> dict[str, Any]:
    paths = sorted(folder.glob("Outcomes*.txt"))
    tables = [read_table(path, options).without_blank_rows() for path in paths]
    if not tables:
        raise InputError(
            f"{folder} is not a folder with Outcomes-a.txt. Give the folder that holds the "
            "challenge's Outcomes files and its sets of stays."
        )
    ids = np.concatenate([strings(table.filled("RecordID")) for table in tables])
    check_ids(ids, folder / "Outcomes*.txt")
    labels = np.concatenate([_labels(table, outcome) for table in tables])
    return dict(zip(ids.tolist(), labels.tolist(), strict=True))


def _labels(table: Table, outcome: str) -> np.ndarray:
    """NaN where the file's value is impossible. A survival of -1 means no recorded death."""
    if outcome == "classes":
        return read_flags(table, "In-hospital_death")
    days = read_quantities(table, "Length_of_stay" if outcome == "regression" else "Survival")
    if outcome == "regression":
        return np.log(np.where(days > 0, days, np.nan))
    died = (days >= 0) & (days <= _YEAR)
    return np.c_[died, np.where(died, days, np.where(days < -1, np.nan, _YEAR))]


def _holds_stays(path: Path) -> bool:
    """Tells the challenge's own forms (a folder, an archive, one stay's file) from a table."""
    if path.is_dir() or path.name.lower().endswith(_ARCHIVES):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _is_header(file.readline(100).decode("utf-8-sig", "replace").split("\r")[0])


def _stream_stays(path: Path) -> Iterator[tuple[str, dict[str, float]]]:
    """Yields each `RecordID`, in sorted order, with the last known value of each parameter."""
    skipped: collections.Counter[str] = collections.Counter()

    def parsed() -> Iterator[tuple[str, tuple[str, dict[str, float]]]]:
        for name, content in _stay_files(path, skipped):
            stay_id, values = _parse_stay(
                content.decode(encoding_of(content, Path(name))).lstrip("\ufeff"), name, skipped
            )
            yield stay_id, (name, values)

    found = False
    for stay_id, ((first, values), *copies) in grouped_on_disk(parsed(), path):
        # A folder may hold both an archive and its unpacked files.
        for name, copy in copies:
            if copy != values:
                raise InputError(f"{name} has the same RecordID as {first}. Remove one.")
            skipped["second copies of a stay"] += 1
        found = True
        yield stay_id, values
    for reason, count in skipped.items():
        logger.info("%s: skipped %s %s", path, f"{count:,}", reason)
    if not found:
        raise InputError(
            f"{path} holds no ICU stays. Give the folder with set-a.tar.gz or set-a/, one such "
            "archive, or files named like 132539.txt."
        )


def _is_header(line: str) -> bool:
    return re.sub(r'[\s"]', "", line).lower() == _HEADER


def _stay_files(path: Path, skipped: collections.Counter[str]) -> Iterator[tuple[str, bytes]]:
    def is_stay(entry: str) -> bool:
        name = PurePosixPath(entry).name
        if not (fits := _STAY_NAME.fullmatch(name)) and not name.startswith(_USUAL_OTHERS):
            skipped["files or folders that are not named like 132539.txt or set-a"] += 1
        return bool(fits)

    try:
        if path.is_dir():
            for child in sorted(path.iterdir()):
                has_files = child.is_dir() or child.name.endswith(_ARCHIVES)
                if (child.name.startswith("set-") and has_files) or is_stay(child.name):
                    yield from _stay_files(child, skipped)
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                for entry in zipped.infolist():
                    if not entry.is_dir() and is_stay(entry.filename):
                        yield f"{path}/{entry.filename}", zipped.read(entry)
        elif path.name.lower().endswith(_ARCHIVES):
            with tarfile.open(path) as archive:
                for member in archive:
                    named = not member.isdir() and is_stay(member.name)
                    if named and (file := archive.extractfile(member)):
                        yield f"{path}/{member.name}", file.read()
        else:
            yield str(path), path.read_bytes()
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, "stays", error, "Check the path and the file") from None


def _parse_stay(
    text: str, name: str, skipped: collections.Counter[str]
) -> tuple[str, dict[str, float]]:
    header, *lines = text.replace('"', "").splitlines() or [""]
    if not _is_header(header):
        raise InputError(f"{name}, line 1: expected Time,Parameter,Value. Add that header.")
    ids = []
    values: dict[str, float] = {}
    times: dict[str, int] = {}
    for number, line in enumerate(lines, 2):
        time, _, rest = line.partition(",")
        try:
            minutes, (parameter, value) = _minutes(time), _measurement(rest)
        except ValueError as error:
            if not line.strip(", \t"):
                continue
            cure = error if isinstance(error, InputError) else _LINE_FORM
            raise InputError(f"{name}, line {number}: cannot read it. {cure}") from None
        if not parameter:
            skipped["measurements that name no parameter"] += 1
        elif value == _UNKNOWN:
            skipped["values marked unknown"] += 1
        elif parameter == "RecordID":
            ids.append(rest.partition(",")[2].strip())
        elif minutes >= times.get(parameter, 0):
            times[parameter], values[parameter] = minutes, value
    if len(set(ids)) != 1:
        raise InputError(
            f"{name} has {len(ids)} RecordIDs. Give each stay a file of its own, with one line "
            "such as 00:00,RecordID,132539."
        )
    return ids[0], values


# Millions of lines share a few thousand times and measurements.
@functools.lru_cache(maxsize=2**12)
def _minutes(time: str) -> int:
    hours, minutes = time.split(":")
    return 60 * int(hours) + int(minutes)


@functools.lru_cache(maxsize=2**16)
def _measurement(text: str) -> tuple[str, float]:
    parameter, written = text.split(",")
    parameter, value = parameter.strip(), float(written)
    if not math.isfinite(value):
        raise ValueError(written)
    if parameter in QUESTIONS:
        words = QUESTIONS[parameter].words
        if words is not None and value not in (*words, _UNKNOWN):
            raise InputError(f"Write one of {list(words)}, or -1 if the value is unknown.")
    elif parameter not in ("", "RecordID"):
        raise InputError(f"The parameters are RecordID, {', '.join(QUESTIONS)}.")
    return parameter, value
