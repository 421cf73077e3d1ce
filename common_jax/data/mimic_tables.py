"""Finds and streams MIMIC's tables, plain or gzipped, with names in either case."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from common_jax.data.reading.columns import find_column
from common_jax.data.reading.delimited import delimited_rows
from common_jax.data.reading.read_options import ReadOptions
from common_jax.errors import InputError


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
    path: Path, names: Sequence[str], options: ReadOptions | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number and its cells in the columns `names`."""
    rows = delimited_rows(path, options)
    header = next(rows)[1]
    places = [header.index(find_column(header, name, path)) for name in names]
    for line, row in rows:
        yield line, [row[place].strip() for place in places]


def whole_number(cell: str) -> str:
    """Undoes the ".0" that pandas adds when it saves an id column with missing values."""
    return cell.removesuffix(".0")
