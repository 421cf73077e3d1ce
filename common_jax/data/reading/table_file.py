"""The one table reader: any supported file, or a data frame, as cells of text."""

import dataclasses
import decimal
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from common_jax.data.reading.binary_formats import parquet_rows, workbook_grid
from common_jax.data.reading.cells import (
    SPREADSHEET_ERROR,
    NumberText,
    cell_text,
    column_cells,
    component_text,
    find_column,
    matching_columns,
    no_column,
)
from common_jax.data.reading.header import are_names, under_header
from common_jax.data.reading.json_rows import json_lines_rows, json_rows, keyed_json_rows
from common_jax.data.reading.limits import WidthCheck, check_columns, within_memory
from common_jax.data.reading.quoting import NO_VALUE, Places, described, listed_columns
from common_jax.data.reading.read_options import FILE_OPTIONS, ReadOptions
from common_jax.data.reading.statistics_formats import sas_transport_rows, stata_rows
from common_jax.data.reading.text_formats import SAMPLE_ROWS, Grid, Rows, delimited_grid
from common_jax.errors import InputError

CHUNK_ROWS = 2048
_CHUNK_CHARACTERS = 2**24
_FRACTIONAL = (float, np.floating, decimal.Decimal, NumberText)
_MISSING_ID_CODE = re.compile(r"-([0-9])\1*")
_WITH_EXPONENT = re.compile(r"([1-9])[.,]?([0-9]*)([eE])\+?0?([0-9]{2})")
# The digits that a spreadsheet keeps, and from what length on: in a CSV file, and in a workbook.
_ROUNDINGS = ((6, 12), (15, 16))

logger = logging.getLogger(__name__)


def delimited_rows(path: Path, options: ReadOptions | None = None) -> Grid:
    """Yields each row of a CSV or TSV file, the header first, with the line on which it starts."""
    options = options or ReadOptions()
    return under_header(delimited_grid(path, options), path, "line", options.header_row)


def _workbook_rows(path: Path, options: ReadOptions, _: WidthCheck) -> Grid:
    grid = workbook_grid(path, options.sheet)
    return under_header(grid, path, "row", options.header_row, ragged=True)


class _Format(NamedTuple):
    # JSON has no header, so it checks its width as it meets new keys.
    read: Callable[[Path, ReadOptions, WidthCheck], Rows]
    unit: str  # In which it counts places.
    options: tuple[str, ...]  # Those of `FILE_OPTIONS` that apply to it.


_DELIMITED = _Format(
    lambda path, options, _: delimited_rows(path, options),
    "line",
    ("encoding", "separator", "header_row"),
)
_JSON_LINES = _Format(json_lines_rows, "line", ("encoding",))
_FORMATS = {
    ".csv": _DELIMITED,
    ".tsv": _DELIMITED,
    ".txt": _DELIMITED,
    ".json": _Format(json_rows, "record", ("encoding",)),
    ".jsonl": _JSON_LINES,
    ".ndjson": _JSON_LINES,
    ".parquet": _Format(lambda path, *_: parquet_rows(path), "row", ()),
    ".xlsx": _Format(_workbook_rows, "row", ("sheet", "header_row")),
    ".dta": _Format(lambda path, options, _: stata_rows(path, options), "row", ("encoding",)),
    ".xpt": _Format(
        lambda path, options, _: sas_transport_rows(path, options), "row", ("encoding",)
    ),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A file's cells as text. The index of `cells` is each row's place, counted in `unit`s."""

    path: Path | str
    cells: pd.DataFrame
    unit: str
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    # Shared by the chunks of a file, so that each warning is given once.
    warned: set[object] = dataclasses.field(default_factory=set)
    # The place and column of each stored float whose text misleads: the point of 1.015 cannot mark
    # thousands, and the last digits of a very large one mean nothing.
    floats: frozenset[tuple[int, str]] = frozenset()

    @classmethod
    def of_texts(cls, texts: pd.DataFrame, options: ReadOptions) -> "Table":
        """Messages count the rows from zero, unless the index is one of `places`."""
        if isinstance(places := texts.index.name, Places):
            return cls(places.path, texts, places.unit, options)
        return cls("X", texts.reset_index(drop=True), "record", options)

    @property
    def places(self) -> pd.Index:
        """The index, with a name that tells the file and the unit."""
        return self.cells.index.rename(Places(str(self.path), self.unit))

    @property
    def listed_columns(self) -> str:
        """A clause for a message, which lists the columns if their names are surely no cells."""
        header, rows = list(self.cells), self.cells[:SAMPLE_ROWS].to_numpy().tolist()
        return listed_columns(header, are_names(header, rows))

    def __len__(self) -> int:
        return len(self.cells)

    def has(self, *names: str) -> bool:
        return all(matching_columns(self.cells.columns, name) for name in names)

    def column(self, name: str) -> pd.Series:
        if not self.has(name):
            raise no_column(self.path, name, self.listed_columns)
        return self.cells[find_column(list(self.cells), name, self.path)]

    def typed_column(self, name: str) -> pd.Series:
        """Returns a column as a model reads it, in which a stored number is still known as one."""
        column = self.column(name)
        stored = {place for place, own in self.floats if own == column.name}
        texts = [
            component_text(NumberText(text) if place in stored else text)
            for place, text in zip(column.index, column.tolist(), strict=True)
        ]
        return pd.Series(texts, column.index, object, column.name)

    def of(self, column: pd.Series) -> "Table":
        """Returns a table of one column, whose messages name the same places."""
        return dataclasses.replace(self, cells=column.to_frame())

    def without_blank_rows(self) -> "Table":
        """Drops the rows of bare separators that spreadsheets leave."""
        blank = self.cells.eq("").all(axis=1)
        if blank.any():
            logger.info("%s: skipped %d blank rows", self.path, blank.sum())
        return dataclasses.replace(self, cells=self.cells[~blank])

    def filled(self, name: str) -> pd.Series:
        """Returns a column that may have no empty cell."""
        column = self.column(name)
        self.refuse(column, column == "", "Fill it in or remove the row.")
        return column

    def ids(self, name: str) -> pd.Series:
        """Returns a filled column of ids, in which 17 and 17.0 are the same.

        It refuses ids under which different patients or records would be pooled.
        """
        column = self.filled(name)
        self.refuse(
            column,
            column.map(NO_VALUE.fullmatch).notna() | column.str.fullmatch(SPREADSHEET_ERROR),
            "That marks a missing id, and would pool different patients. Fill it in or remove the "
            "row; if it is a real id, rename it.",
        )
        self.refuse(
            column,
            _rounded_ids(column),
            "A spreadsheet has rounded that id, which would pool different patients. Export the "
            "ids again from their source, as text.",
        )
        stored = [(place, column.name) in self.floats for place in column.index]
        self.refuse(
            column,
            column.str.isdecimal() & np.array(stored, bool),
            "It is stored as a float, which has too few digits to tell such ids apart. Read or "
            "store the ids as text, as read_csv(..., dtype=str) does.",
        )
        ids = column.map(component_text).astype(str)
        negative = ids.str.startswith("-")
        if ids[negative].nunique() == 1 < negative.sum() < len(ids):
            self.refuse(
                ids,
                ids.str.fullmatch(_MISSING_ID_CODE),
                "As the only negative id, that marks a missing one, and would pool different "
                "patients. Fill it in or remove the row; if it is a real id, rename it.",
            )
        return ids

    def warn(self, column: pd.Series, found: pd.Series, remark: str, kind: str = "") -> None:
        """Warns of the first `found` cell, once a file for each column and `kind` of remark."""
        if found.any() and (key := (column.name, kind or remark)) not in self.warned:
            self.warned.add(key)
            first = found.to_numpy().argmax()
            place = f"{self.path}, {self.unit} {column.index[first]}"
            logger.warning(f"{place}: {column.name!r} {remark}")

    def refuse(self, column: pd.Series, bad: pd.Series, cure: str) -> None:
        """Raises an `InputError` that names the place of the first `bad` cell, if there is one."""
        if bad.any():
            first = bad.to_numpy().argmax()
            others = f" ({bad.sum():,} such rows in all)" if bad.sum() > 1 else ""
            raise InputError(
                f"{self.path}, {self.unit} {column.index[first]}: {column.name!r} is "
                f"{described(column.iloc[first])}{others}. {cure}"
            )

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        """Returns the columns under the names asked for, with rows numbered from zero."""
        columns = {name: self.column(name) for name in names}
        return pd.DataFrame(columns, index=self.cells.index).reset_index(drop=True)


def _rounded_ids(ids: pd.Series) -> pd.Series:
    """Marks ids such as 1.23457E+11, and long ones that all end in zeros."""

    def lost_digits(text: str) -> bool:
        # 12E45 is likelier letters and digits.
        if text.isalnum() or not (found := _WITH_EXPONENT.fullmatch(text)):
            return False
        _, decimals, letter, exponent = found.groups()
        # R writes the exact id 1200000 as 1.2e+06, and a spreadsheet saves 1e+05 as 1.00E+05.
        exact = len(decimals) < 4 if letter == "e" else not decimals.strip("0")
        return len(decimals) < int(exponent) and not (exact and int(exponent) < 11)

    for kept, length in _ROUNDINGS:
        long = ids.str.fullmatch(rf"[1-9][0-9]{{{length - 1},}}(?:\.0)?")
        ends = [text.removesuffix(".0")[kept:] for text in ids[long].unique()]
        # A few zeros may be chance.
        if len(ends) > 1 and len(zeros := "".join(ends)) >= 6 and not zeros.strip("0"):
            return long
    return ids.map(lost_digits).astype(bool)


def read_table(
    path: str | Path, options: ReadOptions | None = None, check: WidthCheck = check_columns
) -> Table:
    """Reads a table in the format that its suffix names. `check` sees its width before its rows."""
    with within_memory(path):
        return _joined(list(table_chunks(path, options, check=check)))


def read_keyed_table(path: Path, key_name: str, options: ReadOptions) -> Table:
    """Reads a JSON object whose values are the records. Their keys are the column `key_name`."""
    with within_memory(path):
        rows = keyed_json_rows(path, key_name, options)
        return _joined(list(_chunks(rows, path, "record", CHUNK_ROWS, options, check_columns)))


def table_chunks(
    path: str | Path,
    options: ReadOptions | None = None,
    rows: int = CHUNK_ROWS,
    check: WidthCheck = check_columns,
) -> Iterator[Table]:
    """Reads a table in one or more pieces of `rows` rows, or fewer where the cells are long."""
    path, options = Path(path), options or ReadOptions()
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a table file.")
    if (suffix := _suffix(path)) not in _FORMATS:
        raise InputError(
            f"{path}: the name does not end in a known format. Save the table as one of "
            f"{', '.join(_FORMATS)}; the text formats may add .gz."
        )
    read, unit, applying = _FORMATS[suffix]
    for name in FILE_OPTIONS:
        if name not in applying and getattr(options, name) is not None:
            logger.warning("%s: data.%s has no effect on a %s file.", path, name, suffix)
    return _chunks(read(path, options, check), path, unit, rows, options, check)


def table_files(folder: Path) -> list[Path]:
    """A folder's tables, by name. Hidden files and Excel's lock files are none."""
    files = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$")))
    return [path for path in files if path.is_file() and _suffix(path) in _FORMATS]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def frame_table(frame: pd.DataFrame, name: str = "X", options: ReadOptions | None = None) -> Table:
    """Returns a data frame as a table, whose errors count its rows from zero."""
    columns = [column_cells(column) for _, column in frame.items()]
    rows = itertools.chain([(0, tuple(frame.columns))], enumerate(zip(*columns, strict=True)))
    chunks = _chunks(rows, name, "row", CHUNK_ROWS, options or ReadOptions(), check_columns)
    return _joined(list(chunks))


def _joined(chunks: list[Table]) -> Table:
    cells = pd.concat([chunk.cells for chunk in chunks])
    floats = frozenset().union(*(chunk.floats for chunk in chunks))
    return dataclasses.replace(chunks[0], cells=cells, floats=floats)


def _chunks(
    rows: Rows, path: Path | str, unit: str, size: int, options: ReadOptions, check: WidthCheck
) -> Iterator[Table]:
    header = [cell_text(name) for name in next(rows)[1]]
    check_columns(len(header), path)
    names = pd.Index(filter(None, header))
    check(len(names), path)
    if names.has_duplicates:
        twice = names[names.duplicated()][0]
        first, second, *_ = (n for n, name in enumerate(header, 1) if name == twice)
        raise InputError(
            f"{path}: the columns {first} and {second} have the same name. Rename or remove one. "
            "If the first row is a record, add a header above it."
        )
    markers = list(options.missing_words)
    converters = {n: own for n, name in enumerate(header) if (own := options.converter(name))}
    warned: set[object] = set()
    floats: set[tuple[int, str]] = set()

    def table(chunk: dict[int, list[str]]) -> Table:
        cells = pd.DataFrame(list(chunk.values()), index=list(chunk), columns=header, dtype=str)
        cells = _named_columns(cells, path, unit)
        cells = cells.replace(markers, "") if markers else cells
        return Table(path, cells, unit, options, warned, frozenset(floats))

    chunk: dict[int, list[str]] = {}
    characters = 0
    for place, row in rows:
        if len(chunk) >= size or characters > _CHUNK_CHARACTERS:
            yield table(chunk)
            chunk, characters = {}, 0
            floats.clear()
        try:
            if converters:
                row = [converters[n](x) if n in converters else x for n, x in enumerate(row)]
            chunk[place] = [cell_text(value) for value in row]
        except InputError as error:
            raise InputError(f"{path}, {unit} {place}: {error}") from None
        characters += sum(map(len, chunk[place]))
        floats.update(
            (place, name)
            for name, value, text in zip(header, row, chunk[place], strict=True)
            if (text[-4:-3] == "." and isinstance(value, _FRACTIONAL))
            or (len(text) > 7 and isinstance(value, float | np.floating) and np.spacing(value) > 1)
        )
    yield table(chunk)


def _named_columns(cells: pd.DataFrame, path: Path | str, unit: str) -> pd.DataFrame:
    """Drops the nameless columns that are empty, or that hold the row numbers of pandas or R."""
    for number, name in enumerate(cells.columns):
        if name:
            continue
        column = cells.iloc[:, number]
        content = column[~column.str.fullmatch("" if number else "[0-9]*")]
        if len(content):
            raise InputError(
                f"{path}, {unit} {content.index[0]}: column {number + 1} has no name, but holds "
                f"{described(content.iloc[0])}. Name the column or remove it. If the header is "
                "in another row, set data.header_row."
            )
    return cells.loc[:, cells.columns != ""]
