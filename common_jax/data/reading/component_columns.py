"""Columns as a model reads them, from a file or a data frame."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from common_jax.data.reading.cells import SPREADSHEET_ERROR, component_text
from common_jax.data.reading.quoting import listed_values
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.times import read_times

# The key in `DataFrame.attrs` of texts that a source has prepared. It holds the options of
# `NOTATION` that their file was read with, which are for the model's columns to apply.
PREPARED = "prepared_with"
NOTATION = ("decimal", "date_order")

_NUMBER = r"[+-]?(?:[0-9]+(?:[.,][0-9]*)*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_HALF_DAY = r" ?[AaPp]\.?[Mm]\.?"
_CLOCK = (
    r"(?:(?:,? +|T)[0-9]{1,2}"
    rf"(?::[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?(?:{_HALF_DAY})?|{_HALF_DAY}))?"
)
_ZONE = r"(?: ?(?:Z|UTC|GMT|[+-][0-9]{2}:?[0-9]{2}))?"
_DAY = (
    r"(?:[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{4}|[0-9]{4}[./][0-9]{1,2}[./][0-9]{1,2}"
    r"|[0-9]{1,2}[ -][A-Za-z]{3,9}[ -][0-9]{4}|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})"
)


def component_columns(table: Table, names: Iterable[str]) -> pd.DataFrame:
    """Returns the columns under the names asked for, with rows numbered from zero."""
    # A spreadsheet or pandas turns the marker 999 into 999.0, and back.
    markers = [component_text(word) for word in table.options.missing_words]
    if table.options.decimal == "comma":
        markers += [word.replace(".", ",") if "." in word else f"{word},0" for word in markers]
    columns = {}
    for name in names:
        column = _with_iso_dates(table, table.typed_column(name))
        columns[name] = column.mask(column.isin(markers), "")
    return pd.DataFrame(columns, index=table.cells.index, dtype=object).reset_index(drop=True)


def warn_of_odd_cells(table: Table, column: pd.Series) -> None:
    """Names a spreadsheet's errors, and the words in a column of numbers."""
    column = column.astype(str)
    errors = column.str.fullmatch(SPREADSHEET_ERROR)
    _name_cells(table, column, errors, "a spreadsheet's error")
    numbers = column.str.fullmatch(_NUMBER)
    others = ~numbers & ~errors & column.ne("")
    # By distinct values, since a marker may fill most of a column.
    if numbers.any() and column[numbers].nunique() >= column[others].nunique():
        _name_cells(table, column, others & ~column.str.contains("[0-9]"), "text among its numbers")


def _name_cells(table: Table, column: pd.Series, found: pd.Series, kind: str) -> None:
    listed = listed_values(column[found].value_counts().index)
    remark = (
        f"holds {kind} in {found.sum():,} of {len(column):,} cells, read as typed: {listed}. "
        "If they mean that a value is missing, list them in data.missing, or empty them."
    )
    table.warn(column, found, remark, kind)


def _with_iso_dates(table: Table, column: pd.Series) -> pd.Series:
    """With `date_order`, a date in any column is written as 2024-01-31."""
    if not (order := table.options.date_order):
        return column
    found = column.astype(str).str.fullmatch(_DAY + _CLOCK + _ZONE)
    if not found.any():
        return column
    parts = column[found].astype(str).str.extract(f"^({_DAY}{_CLOCK})({_ZONE})$")
    moments = Table(table.path, parts[0].to_frame(column.name), table.unit)
    milliseconds = np.round(read_times(moments, column.name, order) * 86_400_000).astype("M8[ms]")
    column = column.copy()
    column[found] = [component_text(moment) for moment in milliseconds] + parts[1]
    return column
