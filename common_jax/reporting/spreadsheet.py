"""CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from common_jax.files import write_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?")


def write_csv(path: str | Path, frame: pd.DataFrame) -> None:
    """Writes `csv_text(frame)` atomically."""
    write_text(path, csv_text(frame))


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Returns `frame` as CSV, without its index and with every digit of its floats.

    A cell or header that a spreadsheet would run as a formula gets a leading apostrophe. Numbers
    get none, even when held as text, as an id such as "-12" is.
    """
    cells = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if is_float_dtype(column):
            # The shortest digits of a float32 would be read back as a slightly different double.
            cells.isetitem(position, column.astype("float64"))
        elif not is_numeric_dtype(column):
            cells.isetitem(position, pd.array([guarded(cell) for cell in column], dtype=object))
    cells.columns = pd.Index([guarded(header) for header in frame.columns])
    # With CRLF as the line end, every Python version quotes a cell that holds either character.
    return cells.to_csv(index=False, header=header, lineterminator="\r\n")


def guarded(cell: object) -> object:
    """A cell as `csv_text` writes it."""
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    # A spreadsheet may trim spaces before it looks for a formula.
    return f"'{cell}" if cell.lstrip(" \n").startswith(_FORMULA_STARTS) else cell


def unguarded(cell: str) -> str:
    """Without the apostrophe that `guarded` puts before a text such as "+2 edema"."""
    return cell[1:] if cell[:1] == "'" and guarded(cell[1:]) == cell else cell
