"""Files that are their owner's alone, and are either written whole or left as they were."""

import contextlib
import errno
import io
import json
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from common_jax.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMPORARY_PATTERN = f".{'[0-9a-f]' * 32}.tmp"


@contextlib.contextmanager
def atomic_file(path: str | Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step when the block ends, and is dropped if it fails.

    The folder is created if need be, and a link is followed. Only its owner can read the file,
    unless it replaces one that was shared with a group and closed to everyone else.
    """
    path = Path(path).expanduser()
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp"
    with _writing(path):
        # The rename would put a file in the place of a device or a pipe.
        if path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "It is a folder, a device or a pipe")
        make_folder(target.parent)
        file = io.BufferedWriter(_Draft(temporary, path))
    try:
        with contextlib.suppress(OSError):  # there is no such file, or the disk has no permissions
            earlier = target.stat()
            if not earlier.st_mode & stat.S_IRWXO:
                os.fchown(file.fileno(), -1, earlier.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))
        yield file
        with _writing(path):
            file.flush()
            os.fsync(file.fileno())
            file.close()
            temporary.replace(target)
    finally:
        # Closing flushes, which fails again on a full disk and would hide the first error.
        with contextlib.suppress(InputError, OSError):
            file.close()
        temporary.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    """Creates the folder and its missing parents, each for its owner alone."""
    missing = [level for level in (folder, *folder.parents) if not level.is_dir()]
    for level in reversed(missing):
        level.mkdir(0o700, exist_ok=True)


def close_if_empty(folder: Path) -> None:
    """Makes an empty folder that is about to take outputs its owner's alone."""
    with contextlib.suppress(OSError):  # there is none yet, or it is someone else's
        # The sticky bit marks a folder that is meant for everyone, as /tmp is.
        if not any(folder.iterdir()) and not folder.stat().st_mode & stat.S_ISVTX:
            _close(folder)


def close_tree(folder: Path) -> None:
    """Makes what another library has written in `folder` its owner's alone."""
    for path in (folder, *folder.rglob("*")):
        with contextlib.suppress(OSError):  # the disk has no permissions
            _close(path)


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`, under which a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


def remove_drafts(folder: Path) -> None:
    """Deletes what killed writers left in `folder`. No other process may be writing there."""
    for path in folder.glob(_TEMPORARY_PATTERN):
        path.unlink(missing_ok=True)


def write_bytes(path: str | Path, content: bytes) -> None:
    """Replaces `path` with `content` in one step."""
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: str | Path, text: str) -> None:
    """Writes UTF-8."""
    write_bytes(path, text.encode("utf-8"))


def write_json(path: str | Path, value: Any) -> None:
    """Writes strict JSON. NumPy values are converted; NaN and infinity raise `ValueError`."""
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=plain_value)
    write_text(path, text + "\n")


def read_json(path: str | Path) -> Any:
    """Reads a JSON file, or raises `InputError` saying what is wrong with it."""
    try:
        return json.loads(Path(path).expanduser().read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(
            f"{path} is damaged: it is not JSON in UTF-8 ({error}). Restore it or make it again."
        ) from error


def plain_value(value: object) -> Any:
    """A NumPy value as JSON can hold it: the `default` of `json.dumps`."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}.")


class _Draft(io.FileIO):
    """Names its own write errors, so that other errors in the caller's block stay as they are."""

    def __init__(self, temporary: Path, destination: Path) -> None:
        super().__init__(temporary, "xb", opener=private_opener)
        self._destination = destination

    def write(self, content: Any) -> int:
        with _writing(self._destination):
            return super().write(content)


def _close(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = (
            "Free some space there, or choose another disk."
            if error.errno in _NO_ROOM
            else "Choose a place that you can write a file to."
        )
        raise InputError(f"Cannot write {path}: {error.strerror}. {cure}") from error
