"""Streams the rows of a Stata file, and of a SAS transport file."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.data.reading.cells import column_cells
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.text_formats import (
    Malformed,
    Rows,
    encoding_of,
    unreadable,
    wrong_encoding,
)
from common_jax.errors import InputError

_CHUNK_ROWS = 1024
_CARD_BYTES = 80  # A transport file is made of such cards, and spaces fill the last.
_MEMBER = b"HEADER RECORD*******MEMBER  HEADER RECORD!!!!!!!"
_SAS_ZERO = 2.0**-260  # What pandas makes of 0.


def stata_rows(path: Path, options: ReadOptions) -> Rows:
    """Yields the names, then each row, with a value's label in its place if it has one."""
    with (
        _refusing(path, "a Stata file", "Save it again"),
        # pandas' own labelling refuses two values with one label, such as "Unknown".
        pd.read_stata(path, chunksize=_CHUNK_ROWS, convert_categoricals=False) as reader,
    ):

        def labelled(frame: pd.DataFrame) -> Iterator[Iterable[Any]]:
            # Asked for before the first chunk, the labels make pandas skip the long strings.
            tables = reader.value_labels()
            for (_, column), name in zip(frame.items(), reader._lbllist, strict=True):
                cells, labels = column_cells(column), tables.get(name)
                yield [labels.get(cell, cell) for cell in cells] if labels else cells

        names = list(reader.variable_labels())
        _check_stata_ending(path)
        rows = _numbered(names, map(labelled, reader))
        # Only files from before Stata 14 leave their encoding unsaid.
        yield from _decoded(rows, path, options) if reader._encoding == "latin-1" else rows


def _check_stata_ending(path: Path) -> None:
    """The labels come last, and pandas reads a file that is cut there without them."""
    with path.open("rb") as file:
        if file.read(11) == b"<stata_dta>":
            file.seek(-64, os.SEEK_END)
            if b"</stata_dta>" not in file.read():
                raise Malformed("it is cut short")


def sas_transport_rows(path: Path, options: ReadOptions) -> Rows:
    """Yields the names, then each row, with a date for a number that has a date's format."""
    from pandas.io.sas.sas_constants import sas_date_formats, sas_datetime_formats

    units = dict.fromkeys(sas_date_formats, "D") | dict.fromkeys(sas_datetime_formats, "s")
    units |= {"IS8601DA": "D", "IS8601DT": "s"}
    cure = "Save one table with the XPORT engine, in version 5 of the format"
    with (
        _refusing(path, "a SAS transport file", cure),
        pd.read_sas(path, format="xport", encoding="latin-1", chunksize=_CHUNK_ROWS) as reader,
    ):

        def typed(frame: pd.DataFrame) -> Iterator[Iterable[Any]]:
            for (_, column), field in zip(frame.items(), reader.fields, strict=True):
                if field["ntype"] == "numeric":
                    column = column.mask(column.abs() == _SAS_ZERO, 0)
                    if unit := units.get(field["nform"].decode().upper()):
                        column = pd.to_datetime(column, unit=unit, origin="1960-01-01")
                        column = column.dt.round("ms")
                yield column_cells(column)

        reader.nobs = _count_rows(path, reader.record_start, reader.record_length)
        yield from _decoded(_numbered(reader.columns, map(typed, reader)), path, options)


def _count_rows(path: Path, start: int, row_bytes: int) -> int:
    """pandas takes empty text near the end for padding, and a second table for more rows."""
    size, card = 0, b""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(2**12 * _CARD_BYTES):
            if _MEMBER in block:
                raise Malformed("it holds several tables")
            size, card = size + len(block), block[1 - _CARD_BYTES :]
    padding = len(card) - len(card.rstrip(b" "))
    count = -((padding - size) // row_bytes)
    if size % _CARD_BYTES or count * row_bytes > size:
        raise Malformed("it is cut short")
    return count


def _numbered(names: list[str], chunks: Iterable[Iterable[Iterable[Any]]]) -> Rows:
    rows = itertools.chain.from_iterable(zip(*columns, strict=True) for columns in chunks)
    return enumerate(itertools.chain([names], rows))


def _decoded(rows: Rows, path: Path, options: ReadOptions) -> Rows:
    """Decodes text that pandas read as Latin-1, which keeps each byte as one character."""
    encoding = options.encoding
    for place, row in rows:
        cells = list(row)
        for number, cell in enumerate(row):
            if isinstance(cell, str) and not cell.isascii():
                content = cell.encode("latin-1")
                encoding = encoding or encoding_of(content, path)
                try:
                    cells[number] = content.decode(encoding)
                except (UnicodeError, LookupError):
                    raise wrong_encoding(f"{path}, row {place}", encoding) from None
        yield place, cells


@contextlib.contextmanager
def _refusing(path: Path, kind: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pandas passes on whatever unpacking a damaged file raises
        raise unreadable(path, kind, error, f"{cure}, or as CSV") from None
