"""Columns as a model reads them, with numbers and dates respelt as the options say."""

import datetime
import logging
import re
from collections.abc import Iterable

import pandas as pd

from common_jax.data.reading.cells import component_text
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.times import read_times
from common_jax.errors import InputError

_DECIMAL_COMMA = r"-?(?:[0-9]+|[0-9]{1,3}(?:[. ][0-9]{3})+),[0-9]+"
_CLOCK = r"(?: [0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[AP]M)?)?"
_DATE = (
    r"(?:[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{4}|[0-9]{4}[./][0-9]{1,2}[./][0-9]{1,2}"
    r"|[0-9]{1,2}[ -][A-Za-z]{3,9}[ -][0-9]{4}|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})" + _CLOCK
)
_SHORT_YEAR = r"[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{2}" + _CLOCK
# Excel counts days from 1900. Only a column's name can tell such a number from a count or a cost.
_SERIAL_DAY = r"[0-9]{5}(?:\.[0-9]+)?"
_DATE_NAME = re.compile(r"(?:date(?:time)?|(?<![a-z])dob)(?![a-z])", re.IGNORECASE)

logger = logging.getLogger(__name__)


def component_columns(table: Table, names: Iterable[str]) -> pd.DataFrame:
    """Returns the columns under the names asked for, with rows numbered from zero."""
    columns = {
        name: _with_iso_dates(table, with_points(table, name)).map(component_text) for name in names
    }
    return pd.DataFrame(columns, index=table.cells.index, dtype=str).reset_index(drop=True)


def with_points(table: Table, name: str) -> pd.Series:
    """Returns a column with 1.5 for 1,5, if the options say that its commas are decimal marks."""
    if table.options.decimal not in (None, "comma", "point"):
        raise InputError(f"data.decimal is {table.options.decimal!r}. Write comma or point.")
    column = table.column(name)
    found = column.str.fullmatch(_DECIMAL_COMMA)
    if table.options.decimal is None:
        cure = "If the comma is a decimal mark, set data.decimal=comma; if not, data.decimal=point."
        _warn(table, column, found, cure)
    if table.options.decimal != "comma":
        return column
    return column.mask(found, column.str.replace("[. ]", "", regex=True).str.replace(",", "."))


def _with_iso_dates(table: Table, column: pd.Series) -> pd.Series:
    cure = "If they are dates, write the year with four digits: the century cannot be known."
    _warn(table, column, column.str.fullmatch(_SHORT_YEAR), cure)
    if _DATE_NAME.search(str(column.name)):
        cure = "If they are a spreadsheet's day numbers, format the cells as dates and save again."
        _warn(table, column, column.str.fullmatch(_SERIAL_DAY), cure)
    found, order = column.str.fullmatch(_DATE), table.options.date_order
    if not order:
        _warn(table, column, found, "To read dates as 2024-01-31, set data.date_order: dmy or mdy.")
    if not (order and found.any()):
        return column
    days = read_times(Table(table.path, column[found].to_frame(), table.unit), column.name, order)
    start = datetime.datetime(1970, 1, 1)
    column = column.copy()
    column[found] = [component_text(start + datetime.timedelta(0, round(d * 86_400))) for d in days]
    return column


def _warn(table: Table, column: pd.Series, found: pd.Series, cure: str) -> None:
    """Warns once a file. A rare match is likelier a stray in a column of prose."""
    if found.sum() > column.ne("").sum() / 20 and (column.name, cure) not in table.warned:
        table.warned.add((column.name, cure))
        logger.warning(
            f"{table.path}, {table.unit} {column.index[found][0]}: {column.name!r} holds values "
            f"such as {column[found].iloc[0]!r}, which are read as typed. {cure}"
        )
