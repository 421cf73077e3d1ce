"""Columns as a model reads them, with numbers and dates respelt as the options say."""

import datetime
import re
from collections.abc import Iterable

import pandas as pd

from common_jax.data.reading.cells import SPREADSHEET_ERROR, component_text
from common_jax.data.reading.table_file import Table
from common_jax.data.reading.times import read_times
from common_jax.errors import InputError

# The key in `DataFrame.attrs` of texts to which the options have been applied. They must not be
# applied again: with decimal=comma, 1,234 reads as 1.234, and that as 1234.
OPTIONS_APPLIED = "options_applied"

_NUMBER = r"[+-]?(?:[0-9]+(?:[.,][0-9]*)*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
# A number may have a bound before it, and an exponent or a per cent sign after it.
_BEFORE, _AFTER = "(?:[<>≤≥]=? ?)?[+-]?", "(?:[eE][+-]?[0-9]+| ?%)?"
_GROUP = "[. '\u2009\u202f][0-9]{3}"
_DECIMAL_COMMA = f"{_BEFORE}(?:[0-9]*|[0-9]{{1,3}}(?:{_GROUP})+),[0-9]+{_AFTER}"
_DECIMAL_POINT = rf"{_BEFORE}[0-9]*\.[0-9]+{_AFTER}"
_THOUSANDS = f"{_BEFORE}[1-9][0-9]{{0,2}}(?:{_GROUP})+(?: ?%)?"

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
_SHORT_YEAR = r"[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{2}" + _CLOCK
# Excel counts days from 1900. A column's name or range may tell those from counts or costs.
_SERIAL_DAYS_1980_TO_2040 = (29221, 51136)
_SERIAL_DAY = r"[0-9]{5}(?:\.[0-9]+)?"
_DATE_NAME = re.compile(r"(?:date(?:time)?|(?<![a-z])dob)(?![a-z])", re.IGNORECASE)


def component_columns(table: Table, names: Iterable[str]) -> pd.DataFrame:
    """Returns the columns under the names asked for, with rows numbered from zero."""
    # A spreadsheet or pandas turns the marker 999 into 999.0, and back.
    markers = [component_text(word) for word in table.options.missing_words]
    columns = {}
    for name in names:
        column = _with_iso_dates(table, with_points(table, name))
        column = column.map(component_text).astype(str)
        columns[name] = column.mask(column.isin(markers), "")
        warn_of_odd_cells(table, columns[name])
    return pd.DataFrame(columns, index=table.cells.index, dtype=str).reset_index(drop=True)


def warn_of_odd_cells(table: Table, column: pd.Series) -> None:
    """Names a spreadsheet's errors, and the words and signs in a column of numbers."""
    errors = column.str.fullmatch(SPREADSHEET_ERROR)
    _name_cells(table, column, errors, "a spreadsheet's error")
    numbers = column.str.fullmatch(_NUMBER)
    others = ~numbers & ~errors & column.ne("")
    # By distinct values, since a marker may fill most of a column.
    if numbers.any() and column[numbers].nunique() >= column[others].nunique():
        _name_cells(table, column, others & ~column.str.contains("[0-9]"), "text among its numbers")


def _name_cells(table: Table, column: pd.Series, found: pd.Series, kind: str) -> None:
    if found.any():
        counts = column[found].value_counts()
        listed = ", ".join(f"{text[:40]!r} ({count:,})" for text, count in counts[:5].items())
        remark = (
            f"holds {kind} in {found.sum():,} of {len(column):,} cells, read as typed: {listed}. "
            "If they mean that a value is missing, list them in data.missing, or empty them."
        )
        table.warn(column, found, remark, kind)


def with_points(table: Table, name: str) -> pd.Series:
    """Returns a column with 1250.5 for 1.250,5, if the options make commas decimal marks."""
    if table.options.decimal not in (None, "comma", "point"):
        raise InputError(f"data.decimal is {table.options.decimal!r}. Write comma or point.")
    column = table.column(name)
    found = column.str.fullmatch(_DECIMAL_COMMA)
    if table.options.decimal is None:
        cure = "If the comma is a decimal mark, set data.decimal=comma; if not, data.decimal=point."
        _warn(table, column, found, cure)
        grouped = _as_text(table, column) & column.str.fullmatch(_THOUSANDS)
        if not (column.str.fullmatch(_DECIMAL_POINT) & ~grouped).any():
            cure = "If they are thousands, set data.decimal=comma; if not, data.decimal=point."
            _warn(table, column, grouped, cure)
    if table.options.decimal != "comma":
        return column
    found |= _thousands(table, column, found)
    plain = column.str.replace("[. '\u2009\u202f]", "", regex=True).str.replace(",", ".")
    return column.mask(found, plain)


def _thousands(table: Table, column: pd.Series, commas: pd.Series) -> pd.Series:
    """Marks whole numbers such as 12.400, unless the column's decimal mark is plainly the point."""
    as_text = _as_text(table, column)
    grouped = as_text & column.str.fullmatch(_THOUSANDS)
    pointed = as_text & column.str.fullmatch(_DECIMAL_POINT)
    doubtful, points = grouped & pointed, pointed & ~grouped
    # An earlier chunk of the file may have shown the column's decimal mark.
    marks = table.decimal_marks.setdefault(str(column.name), {})
    for mark, found in ((",", commas), (".", points)):
        if found.any():
            marks.setdefault(mark, column[found].iloc[0])
    if len(marks) > 1:
        cure = (
            f"The column has both {marks[',']!r} and {marks['.']!r}, so this point could mark "
            "decimals or thousands. Use one decimal mark in it."
        )
        table.refuse(column, doubtful, cure)
    if "." in marks:
        return grouped & ~doubtful
    if doubtful.any() and not marks:
        remark = (
            f"holds values such as {column[doubtful].iloc[0]!r}, whose point is read as marking "
            "thousands, since data.decimal=comma. If it marks decimals, write a comma instead."
        )
        table.warn(column, doubtful, remark, "thousands")
    return grouped


def _as_text(table: Table, column: pd.Series) -> pd.Series:
    """Marks the cells that were stored as text, and not as numbers."""
    marks = [(place, column.name) not in table.floats for place in column.index]
    return pd.Series(marks, column.index, bool)


def _with_iso_dates(table: Table, column: pd.Series) -> pd.Series:
    cure = "If they are dates, write the year with four digits: the century cannot be known."
    _warn(table, column, column.str.fullmatch(_SHORT_YEAR), cure)
    _warn_of_day_numbers(table, column)
    found, order = column.str.fullmatch(_DAY + _CLOCK + _ZONE), table.options.date_order
    if not order:
        _warn(table, column, found, "To read dates as 2024-01-31, set data.date_order: dmy or mdy.")
        return column
    cure = "To read them as dates, write each as a date alone, or with a time such as 14:30."
    _warn(table, column, column.str.fullmatch(_DAY + "[^0-9].{0,20}") & ~found, cure)
    if not found.any():
        return column
    parts = column[found].str.extract(f"^({_DAY}{_CLOCK})({_ZONE})$")
    moments = Table(table.path, parts[0].to_frame(column.name), table.unit)
    days = read_times(moments, column.name, order)
    start = datetime.datetime(1970, 1, 1)
    column = column.copy()
    column[found] = [
        component_text(start + datetime.timedelta(milliseconds=round(day * 86_400_000))) + zone
        for day, zone in zip(days, parts[1], strict=True)
    ]
    return column


def _warn_of_day_numbers(table: Table, column: pd.Series) -> None:
    found = column.str.fullmatch(_SERIAL_DAY)
    days = column[found].astype(float)
    recent = days.between(*_SERIAL_DAYS_1980_TO_2040).sum() == column.ne("").sum()
    if _DATE_NAME.search(str(column.name)) or (recent and days.nunique() >= 10):
        cure = "If they are a spreadsheet's day numbers, format the cells as dates and save again."
        _warn(table, column, found, cure)


def _warn(table: Table, column: pd.Series, found: pd.Series, cure: str) -> None:
    """A rare match is likelier a stray in a column of prose, and gets no warning."""
    if found.sum() > column.ne("").sum() / 20:
        remark = f"holds values such as {column[found].iloc[0]!r}, which are read as typed. {cure}"
        table.warn(column, found, remark, cure)
