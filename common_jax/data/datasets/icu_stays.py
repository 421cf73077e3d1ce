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

from common_jax.data.datasets.icu_questions import QUESTIONS
from common_jax.errors import InputError

_HEADER = "time,parameter,value"
_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")
_UNKNOWN = -1
_LINE_FORM = "Write a time, a parameter and a number, as in 07:30,HR,82; -1 means unknown."

_log = logging.getLogger(__name__)


def holds_stays(path: Path) -> bool:
    """Tells the challenge's own forms (a folder, an archive, one stay's file) from a table."""
    if path.is_dir() or path.name.lower().endswith(_ARCHIVES):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _is_header(file.readline(100).decode("utf-8-sig", "replace").split("\r")[0])


def read_stays(path: Path) -> dict[str, dict[str, float]]:
    """Returns the last known value of each parameter, by `RecordID`, in the order of the ids."""
    stays: dict[str, dict[str, float]] = {}
    skipped: collections.Counter[str] = collections.Counter()
    for name, content in _stay_files(path):
        stay_id, values = _parse_stay(content.decode("utf-8-sig", "replace"), name, skipped)
        # A folder may hold both an archive and its unpacked files.
        if stay_id in stays:
            if stays[stay_id] != values:
                raise InputError(f"{name}: another file has the RecordID {stay_id}. Remove one.")
            skipped["second copies of a stay"] += 1
        stays[stay_id] = values
    for reason, count in skipped.items():
        _log.info("%s: skipped %s %s", path, f"{count:,}", reason)
    if not stays:
        raise InputError(
            f"{path} holds no ICU stays. Give the folder with set-a.tar.gz or set-a/, one such "
            "archive, or files named like 132539.txt."
        )
    return dict(sorted(stays.items()))


def _is_header(line: str) -> bool:
    return re.sub(r'[\s"]', "", line).lower() == _HEADER


def _is_stay(name: str) -> bool:
    return bool(re.fullmatch(r"\d+\.txt", PurePosixPath(name).name))


def _stay_files(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if path.is_dir():
            for child in sorted(path.iterdir()):
                has_files = child.is_dir() or child.name.endswith(_ARCHIVES)
                if _is_stay(child.name) or (child.name.startswith("set-") and has_files):
                    yield from _stay_files(child)
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                for name in filter(_is_stay, zipped.namelist()):
                    yield f"{path}/{name}", zipped.read(name)
        elif path.name.lower().endswith(_ARCHIVES):
            with tarfile.open(path) as archive:
                for member in archive:
                    if _is_stay(member.name) and (file := archive.extractfile(member)):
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
