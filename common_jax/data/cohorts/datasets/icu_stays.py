"""Reads the PhysioNet 2012 challenge's files, one a stay, from archives or folders."""

import collections
import functools
import logging
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from common_jax.data.cohorts.datasets.icu_questions import QUESTIONS
from common_jax.data.disk_groups import grouped_on_disk
from common_jax.data.reading.text_formats import encoding_of
from common_jax.errors import InputError

_HEADER = "time,parameter,value"
_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")
_STAY_NAME = re.compile(r"\d+\.txt", re.IGNORECASE)
_USUAL_OTHERS = (".", "Outcomes")
_UNKNOWN = -1
_LINE_FORM = "Write a time, a parameter and a number, as in 07:30,HR,82; -1 means unknown."

logger = logging.getLogger(__name__)


def holds_stays(path: Path) -> bool:
    """Tells the challenge's own forms (a folder, an archive, one stay's file) from a table."""
    if path.is_dir() or path.name.lower().endswith(_ARCHIVES):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _is_header(file.readline(100).decode("utf-8-sig", "replace").split("\r")[0])


def stream_stays(path: Path) -> Iterator[tuple[str, dict[str, float]]]:
    """Yields each `RecordID`, in sorted order, with the last known value of each parameter."""
    skipped: collections.Counter[str] = collections.Counter()

    def parsed() -> Iterator[tuple[str, tuple[str, dict[str, float]]]]:
        for name, content in _stay_files(path, skipped):
            stay_id, values = _parse_stay(
                content.decode(encoding_of(content, Path(name))).lstrip("\ufeff"), name, skipped
            )
            yield stay_id, (name, values)

    found = False
    for stay_id, ((_, values), *copies) in grouped_on_disk(parsed(), path):
        # A folder may hold both an archive and its unpacked files.
        for name, copy in copies:
            if copy != values:
                raise InputError(f"{name}: another file has the RecordID {stay_id}. Remove one.")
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
        raise InputError(f"Cannot read {path}: {error}. Check the path and the file.") from None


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
            raise InputError(f"{name}, line {number}: cannot read {line[:60]!r}. {cure}") from None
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
