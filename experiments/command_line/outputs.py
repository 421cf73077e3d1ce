"""Keeps a command from writing over its input, or over a file that it did not make.

A command knows its own earlier output by how the file begins. That needs no list of what was
written, so it also holds for the outputs of earlier releases and for those that were moved.
"""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from common_jax.errors import InputError

# Given a file's opening text, whether the command wrote that file.
Recogniser = Callable[[str], object]

_OPENING_BYTES = 2**22  # The header of a table of contributions names up to 21,000 terms.


def begins(pattern: str) -> Recogniser:
    """Recognises a file that starts with this regular expression."""
    return re.compile(pattern).match


def csv_header(opening: str) -> list[str]:
    """The column names of a file that starts with `opening`; none if it is not CSV."""
    try:
        return next(csv.reader(io.StringIO(opening, newline="")), [])
    except csv.Error:
        return []


OUR_PAGE = begins(
    r"(?s)<!DOCTYPE html>.{0,200}\"Content-Security-Policy\" content=\"default-src 'none'"
)
OUR_METRICS = begins(r'\{\s*"test": \{')  # of a model that had no validation records


def check_output(path: Path, ours: Recogniser, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses an `--output` that is an input, or that holds what this command did not write."""
    refuse_inputs([path], inputs, "--output")
    if _has_content(path) and not ours(_opening(path)):
        raise foreign_file(path, "--output")


def check_folder(folder: Path, outputs: Mapping[str, Recogniser], *inputs: str | Path) -> None:
    """Refuses a `--workdir` in which one of these names is an input, another file or a link."""
    refuse_inputs([folder / name for name in outputs], inputs, "--workdir")
    for name, ours in outputs.items():
        path = folder / name
        leads_away = Path(os.path.realpath(path)) != Path(os.path.realpath(folder), name)
        if _has_content(path) and (leads_away or not ours(_opening(path))):
            raise foreign_file(path, "--workdir")


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[str | Path], flag: str) -> None:
    """Refuses an output that is one of the inputs under any name: a link, or another path."""
    places = [Path(each).expanduser() for each in inputs if each]
    for output in filter(os.path.exists, outputs):
        for place in filter(os.path.exists, places):
            if output.samefile(place):
                raise InputError(
                    f"Writing {output} would overwrite the input, {place}. Choose another {flag}."
                )


def check_suffix(path: Path, kind: str, *suffixes: str) -> None:
    """Refuses an `--output` whose name promises another format than the `kind` that is written."""
    if path.suffix.lower() not in (*suffixes, ""):
        raise InputError(
            f"--output is {path}, but this command writes {kind}. Give a name that ends in "
            f"{suffixes[0]}."
        )


def foreign_file(path: Path, flag: str) -> InputError:
    return InputError(
        f"{path} would be overwritten, and is not an earlier output of this command. Choose "
        f"another {flag}, or move that file."
    )


def _has_content(path: Path) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    try:
        return path.is_file() and path.stat().st_size > 0
    except OSError:  # Writing there fails too, and says why.
        return False


def _opening(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_OPENING_BYTES).decode(errors="replace")
    except OSError:
        return ""
