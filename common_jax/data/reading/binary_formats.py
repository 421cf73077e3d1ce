"""The rows of an Excel workbook's sheet, and of a Parquet file."""

import contextlib
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from common_jax.data.reading.cells import NumberText, arrow_cells, cell_text, matching_columns
from common_jax.data.reading.limits import CELL_TOO_LONG, MAX_LINE_CHARACTERS
from common_jax.data.reading.text_formats import SAMPLE_ROWS, Grid, Rows, unreadable
from common_jax.errors import InputError

_PADDED = re.compile(r"(0+)(?:\.(0+))?")
_PARTS_WITH_CELLS = re.compile(r"worksheets/[^/]+\.xml|sharedStrings\.xml")
_CELL_BOUNDARY = re.compile(rb"[/:](?:c|si)>|[<:]row[ >]")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)["']""")


def workbook_grid(path: Path, wanted: str | None) -> Grid:
    """Streams the sheet named `wanted`, or else the only one that holds a table."""
    try:
        merged = _merged_ranges(path)
        with _opened(path, results=False) as book:
            sheet = book[_sheet_name(book, wanted, path)]
            yield from _unmerged(_shown_rows(sheet, path), merged.get(sheet._worksheet_path, ()))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise unreadable(
            path, "a workbook", error, "Save it as .xlsx, without a password"
        ) from None


def _shown_rows(sheet: Any, path: Path) -> Grid:
    # Only a sheet with formulas starts this second pass.
    results = enumerate(_results(path, sheet.title), 1)
    for number, row in enumerate(_sheet_rows(sheet), 1):
        if any(cell.data_type == "f" for cell in row):
            computed = next(cells for place, cells in results if place == number)
            _check_computed(row, computed, path)
            row = computed
        cells = [_shown(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def _merged_ranges(path: Path) -> dict[str, set[str]]:
    """Returns each sheet's merged ranges, and refuses a cell that is too long to load.

    When it streams, openpyxl reports no ranges, and it builds a cell whole before we see it.
    """
    ranges: dict[str, set[str]] = {}
    with zipfile.ZipFile(path) as archive:
        for name in filter(_PARTS_WITH_CELLS.search, archive.namelist()):
            ranges[name], tail, length = set(), b"", 0
            with archive.open(name) as part:
                while block := part.read(2**20):
                    ranges[name].update(map(bytes.decode, _MERGED.findall(tail + block)))
                    tail = block[-100:]
                    length = 0 if _CELL_BOUNDARY.search(block) else length + len(block)
                    if length > MAX_LINE_CHARACTERS:
                        raise InputError(f"{path}: {CELL_TOO_LONG}.")
    return ranges


def _unmerged(grid: Grid, ranges: Iterable[str]) -> Grid:
    """Repeats a merged cell in the rows and columns that it spans, if they have other cells."""
    from openpyxl.worksheet.cell_range import CellRange

    starts: dict[int, list[Any]] = {}
    for span in map(CellRange, sorted(ranges)):
        starts.setdefault(span.min_row, []).append(span)
    above: dict[int, tuple[int, str]] = {}  # For a column, a merged cell's last row and its text.
    in_use: set[int] = set()
    for number, cells in grid:
        own = {column for column, text in enumerate(cells) if text}
        for span in starts.pop(number, ()):
            if (first := span.min_col - 1) in own:
                # A title has a row to itself, and a column that only widens another has no name.
                beside = in_use.intersection(range(first, span.max_col)) if len(own) > 1 else ()
                above |= dict.fromkeys({first, *beside}, (span.max_row, cells[first]))
        for column, (last, text) in above.items():
            if cells and number <= last:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = cells[column] or text
        in_use |= own
        yield number, cells


@contextlib.contextmanager
def _opened(path: Path, results: bool) -> Iterator[Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They concern styles, which are not read.
        book = openpyxl.load_workbook(path, read_only=True, data_only=results, keep_links=False)
    with contextlib.closing(book):
        yield book


def _results(path: Path, name: str) -> Iterator[Any]:
    with _opened(path, results=True) as book:
        yield from _sheet_rows(book[name])


def _sheet_rows(sheet: Any) -> Iterator[Any]:
    # Some programs state a size that is too small, and openpyxl would stop there.
    sheet.reset_dimensions()
    rows = iter(sheet.iter_rows())
    while True:
        with warnings.catch_warnings(action="ignore"):  # They quote a number that is no date.
            row = next(rows, None)
        if row is None:
            return
        yield row


def _sheet_name(book: Any, wanted: str | None, path: Path) -> str:
    def has_rows(sheet: Any, width: int) -> bool:
        rows = itertools.islice(_sheet_rows(sheet), SAMPLE_ROWS)
        return sum(sum(cell.value is not None for cell in row) >= width for row in rows) > 1

    names = [sheet.title for sheet in book.worksheets]
    if wanted is not None:
        found = matching_columns(names, str(wanted))
        problem = f"has no sheet {wanted!r}"
    else:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        # One column beside a wider table is a page of remarks.
        choices = ([s.title for s in visible if has_rows(s, width)] for width in (2, 1))
        found = next(filter(None, choices), names[:1])
        problem = "has data on several sheets"
    if len(found) != 1:
        raise InputError(f"{path} {problem}. Set data.sheet to one of {', '.join(names)}.")
    return found[0]


def _check_computed(row: Any, computed: Any, path: Path) -> None:
    for cell, result in zip(row, computed, strict=True):
        # A formula whose result is "" has the type "str".
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise InputError(
                f"{path}, cell {cell.coordinate}: the formula has no stored result. Open and save "
                "the workbook in a spreadsheet, or store the cell as text."
            )


def _shown(cell: Any) -> str:
    """Returns a cell's text, with the zeros that its format adds to a code such as 007."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if type(value) in (int, float) and (padded := _PADDED.fullmatch(cell.number_format)):
        text = f"{value:0{len(padded[0])}.{len(padded[2] or '')}f}"
        if float(text) == value:
            return NumberText(text)
    if type(value) in (int, float):
        return NumberText(cell_text(value))
    return unescape(value) if isinstance(value, str) else cell_text(value)


def parquet_rows(path: Path) -> Rows:
    """Streams the file a few hundred rows at a time."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            # pandas stores an unnamed index as a column, which must not become a component.
            kept = [n for n, name in enumerate(names) if not name.startswith("__index_level_")]
            yield 0, [names[n] for n in kept]
            _check_cell_sizes(file.metadata, path)
            place = 1
            for batch in file.iter_batches(256, use_threads=False):
                columns = map(arrow_cells, batch.select(kept).columns)
                yield from enumerate(zip(*columns, strict=True), place)
                place += len(batch)
    except MemoryError:
        raise
    except (OSError, UnicodeError, OverflowError, pyarrow.ArrowException) as error:
        raise unreadable(path, "Parquet", error, "Write it again") from None


def _check_cell_sizes(metadata: Any, path: Path) -> None:
    """Refuses cells that are too long to load, by the sizes that the file states."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if column.total_uncompressed_size > MAX_LINE_CHARACTERS * max(group.num_rows, 1):
                raise InputError(f"{path}, column {column.path_in_schema!r}: {CELL_TOO_LONG}.")
