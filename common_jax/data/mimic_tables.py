"""Finds and streams MIMIC's tables, plain or gzipped, with names in either case."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from common_jax.data.reading.cells import find_column
from common_jax.data.reading.quoting import described
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import delimited_rows
from common_jax.errors import InputError

DISCHARGE_SUMMARY = "discharge summary"

_IS_ERROR = {"1": True, "true": True} | dict.fromkeys(("", "0", "false", "na", "null"), False)

logger = logging.getLogger(__name__)


def find_table(folder: Path, name: str) -> Path | None:
    """Returns the table's file. The plain one is chosen over the gzipped, as it reads faster."""
    files = {path.name.lower(): path for path in sorted(folder.iterdir())}
    return files.get(f"{name.lower()}.csv") or files.get(f"{name.lower()}.csv.gz")


def require_table(folder: Path, name: str, cure: str) -> Path:
    path = find_table(folder, name)
    if path is None:
        raise InputError(f"{folder} has no {name}.csv or {name}.csv.gz. {cure}")
    return path


def stream_columns(
    path: Path, names: Sequence[str], options: ReadOptions
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number and its cells in the columns `names`.

    It spares a table of gigabytes the data frames that `table_chunks` would make of it.
    """
    logger.info("Reading %s", path)
    rows, missing = delimited_rows(path, options), options.missing_words
    header = next(rows)[1]
    places = [header.index(find_column(header, name, path)) for name in names]
    for line, row in rows:
        cells = [row[place].strip() for place in places]
        yield line, ["" if cell in missing else cell for cell in cells] if missing else cells


def note_events(
    path: Path, names: Sequence[str], options: ReadOptions
) -> Iterator[tuple[str, str, bool, list[str]]]:
    """Yields each MIMIC-III note's admission, lower-case category, `ISERROR`, and other `names`."""
    columns = ("HADM_ID", "CATEGORY", "ISERROR", *names)
    for line, (admission, category, mark, *cells) in stream_columns(path, columns, options):
        if (is_error := _IS_ERROR.get(whole_number(mark).lower())) is None:
            said = described(mark)
            raise InputError(f"{path}, line {line}: ISERROR is {said}. Write 1 or nothing.")
        yield whole_number(admission), category.lower(), is_error, cells


def whole_number(cell: str) -> str:
    """Undoes the ".0" that pandas adds when it saves an id column with missing values."""
    return cell.removesuffix(".0")
