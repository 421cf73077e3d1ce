"""Streams the rows of a CSV or TSV file, and refuses one whose rows do not line up."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from common_jax.data.limits import CELL_TOO_LONG, MAX_CELL_CHARACTERS
from common_jax.data.reading.header import SAMPLE_ROWS, Grid, under_header, usual_width
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.text_file import text_lines
from common_jax.errors import InputError

_SAMPLE_CHARACTERS = 2**18
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def delimited_rows(path: Path, options: ReadOptions | None = None) -> Grid:
    """Yields each row, the header first, with the line on which it starts."""
    options = options or ReadOptions()
    return under_header(_grid(path, options), path, "line", options.header_row)


def _grid(path: Path, options: ReadOptions) -> Grid:
    # The csv module's default of 131,072 characters is below the longest clinical notes.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = text_lines(path, options.encoding)
    head = list(_sample(lines))
    if head and ("\0" in head[0] or head[0].startswith("PK\x03\x04")):
        raise InputError(
            f"{path} is not text. If it is a workbook, end its name in .xlsx; if it is an archive, "
            "unpack it; otherwise name its encoding in data.encoding."
        )
    if hint := _EXCEL_HINT.fullmatch(head[0] if head else ""):
        head[0] = "\n"
    separator = _given(options.separator) or (hint[1] if hint else _likeliest(head, path))
    reader = _reader(itertools.chain(head, lines), separator)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        problem = (
            f"{CELL_TOO_LONG}, unless a quote is left open" if "limit" in str(error) else error
        )
        raise InputError(
            f"{path}, line {line}: {problem}. Close each quoted cell right before a {separator!r} "
            'or a line end, and write a quote inside one as "".'
        ) from None


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != " ")


def _sample(lines: Iterator[str]) -> Iterator[str]:
    characters = 0
    for line in lines:
        yield line
        if (characters := characters + len(line)) > _SAMPLE_CHARACTERS:
            return


def _given(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise InputError(
            f"data.separator is {separator!r}. Write one character, such as ;, or tab."
        )
    return separator


def _likeliest(head: list[str], path: Path) -> str:
    """Returns the separator that gives the most rows of one length, and then the most columns."""

    def merit(separator: str) -> tuple[int, int]:
        rows = []
        with contextlib.suppress(csv.Error):
            for row in itertools.islice(filter(None, _reader(head, separator)), SAMPLE_ROWS):
                rows.append(row)
        width = usual_width(rows)
        # One odd row is more likely a stray semicolon in a single column of text.
        agreeing = sum(len(row) == width for row in rows)
        return (agreeing, width) if width > 1 and (agreeing > 1 or len(rows[0]) > 1) else (0, 0)

    return max("\t,;|" if ".tsv" in path.name.lower() else ",\t;|", key=merit)
