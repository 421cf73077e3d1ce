"""What a message may say of a cell. Errors end up in logs too, so this holds for them all.

A message names a place. It quotes only what can be no patient's own, or what many patients share.
"""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from common_jax.privacy import FEWEST_PATIENTS

# A word for a missing value, with any marks around or within it, or marks alone.
NO_VALUE = re.compile(
    r"\\N|\W*+(?:n\W*+a|nan|nat|nil|null|none|unk|unknown|missing|undefined|blank|refused|pending"
    r"|not (?:applicable|available|detected|done|known|measured|recorded))?\W*",
    re.IGNORECASE,
)
_IMPERSONAL = re.compile(
    r"yes|no|true|false|train|validation|test|-?inf|-?[0-9]|-9{2,5}|9{3,5}"
    r"|#(?:DIV/0|NAME|NULL|NUM|REF|SPILL|VALUE)[!?]",
    re.IGNORECASE,
)
_DATE = r"\d{1,4}([./-]) ?\d\d?\1 ?\d{1,4}|\d\d?\W?[A-Za-z]{3,9}\W?\d{4}"
_SHAPES = {
    "a date": re.compile(rf"(?:{_DATE})(?:[ T:,]+\d[\d:.]*\s?[\w+:-]{{0,6}})?"),
    "a whole number": re.compile(r"[+-]?\d+"),
    "a number": re.compile(r"[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?"),
}
_OF_A_RECORD = re.compile(rf"\d{{4}}|{_DATE}|^[\d.,+-]+$|^#.*\s|@")
_LONGEST, _MOST_VALUES, _MOST_NAMES = 40, 8, 50
# One patient's visits may fill many rows, but not so many and also most of a cohort.
_FEWEST_ROWS = 10 * FEWEST_PATIENTS


@dataclasses.dataclass(frozen=True)
class Places:
    """The name of an index that holds places in a file. Any other index may hold patients' ids."""

    path: str
    unit: str


def quoted(text: str, shared: Collection[str] = ()) -> str:
    """Returns the cell in quotes if it is `shared`, or can be nobody's own as "NA" can; else ""."""
    is_impersonal = len(text) <= _LONGEST and (
        NO_VALUE.fullmatch(text) or _IMPERSONAL.fullmatch(text)
    )
    return repr(str(text[:_LONGEST])) if is_impersonal or text in shared else ""


def described(text: str) -> str:
    """Returns the cell in quotes if it is impersonal, or else its shape, such as "a date"."""
    if said := quoted(text) if text else "empty":
        return said
    for shape, pattern in _SHAPES.items():
        if len(text) <= _LONGEST and pattern.fullmatch(text):
            return shape
    return f"text of {len(text):,} character{'s' * (len(text) > 1)}"


def are_shared(holders: Any, rows: int | None = None) -> Any:
    """Whether enough patients hold a value. Give `rows` if `holders` counts rows, among so many."""
    return holders >= FEWEST_PATIENTS if rows is None else holders >= max(_FEWEST_ROWS, rows / 2)


def shared_values(values: Iterable[str], patients: Iterable[object] | None = None) -> set[str]:
    """Returns the values that may be quoted, given each row's patient if that is known."""
    cells = pd.Series(list(values), dtype=object)
    if patients is None:
        enough = are_shared(cells.value_counts(), len(cells))
    else:
        enough = are_shared(pd.Series(np.array(list(patients), object)).groupby(cells).nunique())
    return set(enough.index[enough])


def listed_values(values: Iterable[str], shared: Collection[str] = ()) -> str:
    """Quotes the first few distinct values that are `shared` or impersonal, and counts the rest."""
    distinct = list(dict.fromkeys(values))
    shown = list(filter(None, (quoted(text, shared) for text in distinct)))[:_MOST_VALUES]
    if not (others := len(distinct) - len(shown)):
        return ", ".join(shown)
    counted = f"{others:,} unquoted value{'s' * (others > 1)}"
    return f"{', '.join(shown)} and {counted}" if shown else counted


def listed_columns(names: Sequence[str], are_names: bool = True) -> str:
    """Lists a header in a clause, unless it may be the first record of a file that has none."""
    if not are_names or any(_OF_A_RECORD.search(str(name)) for name in names):
        return (
            f"Its {len(names):,} column names are not shown, since they may be a record's cells or "
            "a title: check that it has a header, and set data.header_row if that is further down"
        )
    shown = (repr(x) if len(x) <= _LONGEST else described(x) for x in map(str, names[:_MOST_NAMES]))
    return f"Its columns are {', '.join(shown)}{', ...' * (len(names) > _MOST_NAMES)}"
