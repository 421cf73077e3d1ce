"""The text of one cell, from any file or data frame, and how the names of columns match."""

import collections
import datetime
import decimal
import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from common_jax.data.reading.limits import (
    CELL_TOO_LONG,
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    WidthCheck,
    check_columns,
)
from common_jax.data.reading.quoting import listed_columns
from common_jax.errors import InputError

if TYPE_CHECKING:
    import pyarrow

# In any language: #REF!, #NAME?, #WERT!, #N/A, LibreOffice's Err:502, or a narrow column's ###.
SPREADSHEET_ERROR = r"#[^\s#!?]{2,14}[!?]|#(?:N/[ABD]|NV|YOK|Н/Д)|Err:5[0-9]{2}|#{3,}"  # noqa: RUF001
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")

_BARE_POINT = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,14})\.|\.[0-9]{0,14}[1-9])")
_FLOAT = re.compile(r"-?[0-9]{1,17}(?:\.[0-9]{1,21})?(?:e[+-][0-9]{2,3})?")
_SCIENTIFIC = re.compile(r"-?[0-9](?:\.[0-9]{1,14})?E[+-][0-9]{2}")
_FULL_WIDTH = re.compile("[\uff0d\uff0e\uff10-\uff19]+")
_FEW_ROWS = 64
_BOOLEANS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}


class NumberText(str):
    """The text of a value that came as a number, whose point is known to be a decimal mark."""

    __slots__ = ()


_NUMBERS = (int, float, np.number, decimal.Decimal, NumberText)


def cell_text(value: Any) -> str:
    """Returns `value` as text, which stays as it was typed.

    Missing values give "". Text is stripped, with plain spaces and "\\n" for line breaks.
    Whole numbers have no decimal point: one missing value turns a column of integers into floats,
    and that must not change the other rows' text.
    """
    if isinstance(value, str):
        return _plain(value)
    if isinstance(value, bytes):
        try:
            return cell_text(value.decode())
        except UnicodeDecodeError:
            raise InputError("A cell holds bytes that are not UTF-8. Store it as text.") from None
    if isinstance(value, Mapping):
        return json.dumps(dict(value), ensure_ascii=False, default=cell_text) if value else ""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(filter(None, map(cell_text, value)))
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating | decimal.Decimal):
        number = value if isinstance(value, np.floating) else float(value)
        # Adding zero turns -0.0 into 0.0.
        return np.format_float_positional(number + 0, trim="-")
    if isinstance(value, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return str(pd.Timedelta(value) if isinstance(value, np.timedelta64) else value)


def component_text(value: Any) -> str:
    """Returns what the language model reads for `value`, the same from every file format.

    Text that is exactly how Python writes a float, such as "3.0", a spreadsheet's "1.25E+01", and
    "36." or ".5" read as those numbers do, and "TRUE" as the boolean. Any other spelling, such as
    "007" or "250.00", may be a code and stays.
    """
    text = cell_text(value)
    if text and isinstance(value, _NUMBERS) and not isinstance(value, bool | np.timedelta64):
        return NumberText(text)
    if _FULL_WIDTH.fullmatch(text):
        text = unicodedata.normalize("NFKC", text)
    as_python_writes = _FLOAT.fullmatch(text) and repr(float(text)) == text
    if as_python_writes or _BARE_POINT.fullmatch(text) or _SCIENTIFIC.fullmatch(text):
        number = cell_text(float(text))
        return text if number == text else NumberText(number)
    return _BOOLEANS.get(text) or unicodedata.normalize("NFC", text)


def column_cells(column: pd.Series) -> Iterable[Any]:
    """Returns the values in their own precision. Iterating shows float32's 36.6 as 36.599998."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        values = [*column_cells(dtype.categories.to_series()), None]  # A missing one has code -1.
        return [values[code] for code in column.cat.codes]
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow

        return arrow_cells(pyarrow.array(column))
    return column.sparse.to_dense().array if isinstance(dtype, pd.SparseDtype) else column.array


def table_cells(table: pd.DataFrame) -> Iterable[Iterable[Any]]:
    """Returns each column's `column_cells`. For a few rows, pandas makes all the objects faster."""
    exact = np.dtype(np.float64), np.dtype(np.int64), np.dtype(bool), np.dtype(object)
    kinds = set(table.dtypes.tolist())
    if len(table) < _FEW_ROWS and all(isinstance(x, pd.StringDtype) or x in exact for x in kinds):
        return table.to_numpy(object).T
    return (column_cells(column) for _, column in table.items())


def arrow_cells(column: "pyarrow.Array | pyarrow.ChunkedArray") -> Iterable[Any]:
    """Returns the values in their own precision, as `column_cells` does."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pyarrow.types.is_floating(getattr(column.type, "value_type", column.type)):
        return column.to_numpy(zero_copy_only=False)
    return column.to_pylist()


def _plain(text: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(f"Too much text: {CELL_TOO_LONG}.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"A cell holds half of a character, {text[error.start]!a}. Remove it."
            ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()


def matching_columns(header: Iterable[str], name: str) -> list[str]:
    """Returns `name` itself, or else the columns that differ from it only in case and spacing."""
    header, key = list(header), _key(name)
    return [name] if name in header else [column for column in header if _key(column) == key]


def find_column(header: Sequence[str], name: str, origin: object) -> str:
    """Returns the one column of `header` that `name` refers to."""
    matches = matching_columns(header, name)
    if len(matches) > 1:
        raise InputError(f"{origin}: {name!r} could mean any of {matches}. Rename all but one.")
    if not matches:
        raise no_column(origin, name, listed_columns(header))
    return matches[0]


def no_column(origin: object, name: str, listed: str) -> InputError:
    return InputError(
        f"{origin} has no column {name!r}. {listed}. Correct the name or add the column."
    )


class KeyColumns:
    """Gathers records' keys into columns. `Age` and `age` are one, unless some record has both."""

    def __init__(self) -> None:
        self.keys: dict[Any, str] = {}
        self._apart: set[str] = set()

    def add(self, record: Mapping[Any, Any]) -> None:
        forms = {key: _key(str(key)) for key in record}
        self.keys.update(forms)
        if len(set(forms.values())) < len(forms):
            counts = collections.Counter(forms.values())
            self._apart.update(form for form, count in counts.items() if count > 1)

    def columns(self) -> dict[Any, Any]:
        """Returns each key's column, which has the spelling that came first."""
        first: dict[str, Any] = {}
        return {
            key: key if form in self._apart else first.setdefault(form, key)
            for key, form in self.keys.items()
        }


def records_frame(
    records: Sequence[Mapping[Any, Any]], check: WidthCheck = check_columns
) -> pd.DataFrame:
    """Returns a list of dicts as a data frame of their very values, with keys as `KeyColumns`.

    `check` sees the width as it grows, before a table of that size is made.
    """
    keys, known = KeyColumns(), 0
    for record in records:
        keys.add(record)
        if len(keys.keys) > known:
            known = len(keys.keys)
            check(len(set(keys.keys.values())), "X")
    columns = keys.columns()
    rows = [{columns[key]: value for key, value in record.items()} for record in records]
    return pd.DataFrame(rows, dtype=object)


@functools.lru_cache(maxsize=2 * MAX_COLUMNS)
def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
