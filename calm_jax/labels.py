"""Checks the outcomes and weights that an estimator is given: classes, quantities or times."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from common_jax.data.columns.flags import read_flag
from common_jax.data.columns.kinds import read_numbers
from common_jax.data.columns.numbers import LARGEST
from common_jax.data.reading.cells import column_cells, component_text
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

Weights = Float[np.ndarray, "records"]

_STORABLE = (str, int, float, np.bool_, np.integer, np.floating)
_MANY_CLASSES = 20
_USE_CLASSIFIER = "For classes, use CalmClassifier."
_SURVIVAL = "y must give each record an event (0 or 1) and a time"


def find_classes(labels: ArrayLike, records: int) -> Shaped[np.ndarray, "classes"]:
    """The training labels' distinct values, sorted."""
    _refuse_survival(labels, records)
    given = _label_list(labels, records, "training")
    if len({isinstance(label, str) for label in given}) > 1:
        raise InputError("The training labels mix text and numbers. Use one kind.")
    array = np.ravel(labels)
    if array.dtype.kind in "mM" or not all(isinstance(label, _STORABLE) for label in given):
        raise InputError(
            f"The training labels are values such as {array[0]!r}, which a saved model cannot "
            "hold. Give text, whole numbers or booleans, as y.astype(str) does."
        )
    is_text = all(isinstance(label, str) for label in given)
    classes = np.unique(array if is_text or array.dtype != object else np.asarray(given))
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        raise InputError(
            "The training labels are fractions, and a classifier needs classes, such as 0 and 1. "
            "To predict a quantity, use CalmRegressor."
        )
    counts = pd.Series(given).value_counts()
    if not is_text and len(counts) > _MANY_CLASSES and counts.min() == 1:
        raise InputError(
            f"The training labels are {len(counts):,} numbers, some of which occur once. To "
            "predict a quantity, use CalmRegressor. If they are classes, give them as text."
        )
    return classes


def class_indices(
    labels: ArrayLike, records: int, classes: tuple[Any, ...], where: str
) -> Int[np.ndarray, "records"]:
    """Each label's place among `classes`. `where` names the labels in an error."""
    given = _label_list(labels, records, where)
    places = {name: place for place, name in enumerate(classes)}
    if unknown := [label for label in given if label not in places]:
        raise InputError(
            f"The {where} label {unknown[0]!r} is not among the training classes {list(places)}."
        )
    return np.array([places[label] for label in given], np.int64)


def read_quantities(labels: ArrayLike, records: int, where: str) -> Float[np.ndarray, "records"]:
    """A regressor's labels."""
    _refuse_survival(labels, records)
    found = _numbers(_label_list(labels, records, where), f"{where} label", _USE_CLASSIFIER)
    if (size := np.abs(found).max(initial=0)) and not 1 / LARGEST < size < LARGEST:
        raise InputError(f"The {where} labels have the size {size:.0e}. Give them in another unit.")
    return found


def read_survival(labels: Any, records: int, where: str) -> Float[np.ndarray, "records 2"]:
    """Events and times: a structured array as in scikit-survival, two columns, or a pair."""
    columns = _two_columns(labels, records)
    if columns is None:
        raise InputError(f"{_SURVIVAL}: a structured array, two columns, or a pair of arrays.")
    first, second = (_label_list(column, records, where) for column in columns)
    if _events(first).hasnans and not _events(second).hasnans:  # Only one can be the event.
        first, second = second, first
    if (events := _events(first)).hasnans:
        odd = int(events.isna().argmax())
        raise InputError(
            f"The {where} event of record {odd} is {first[odd]!r}. {_SURVIVAL}. If events have "
            "another code, compare with that, as in status == 2."
        )
    times = _numbers(second, f"{where} time", f"{_SURVIVAL}.")
    if (negative := np.flatnonzero(times < 0)).size:
        raise InputError(
            f"The {where} time of record {negative[0]} is negative: {times[negative[0]]:g}. Count "
            "times from the start of follow-up, or remove the record."
        )
    return np.c_[events, times]


def read_weights(weights: ArrayLike | None, records: int, where: str) -> Weights | None:
    """Weights as they were given. None means that all are 1."""
    if weights is None:
        return None
    if np.shape(weights) != (records,):
        raise InputError(f"Give a weight for each of the {records} {where} records.")
    found = _numbers(np.asarray(weights, object).tolist(), f"{where} weight", "Give 0 or more.")
    if (negative := np.flatnonzero(found < 0)).size:
        raise InputError(f"The {where} weight of record {negative[0]} is negative. Give 0 or more.")
    if not found.any():
        raise InputError(f"All {where} weights are zero, so no record counts. Give some above 0.")
    return None if (found == 1).all() else found


def _numbers(given: list[Any], what: str, cure: str) -> Float[np.ndarray, "records"]:
    """Text and durations are read as a component's cells would be."""
    if not {type(x) for x in given} <= {int, float, bool}:
        cells = [component_text(int(x) if isinstance(x, bool | np.bool_) else x) for x in given]
        table = Table(f"The {what}s", pd.DataFrame({what: cells}, dtype=object), "record")
        return read_numbers(table, what, f"That is not a finite number. {cure}")
    found = np.array(given, float)
    if (odd := np.flatnonzero(~np.isfinite(found))).size:
        raise InputError(
            f"The {what} of record {odd[0]} is {given[odd[0]]!r}, not a finite number. {cure}"
        )
    return found


def _events(given: list[Any]) -> pd.Series:
    """1 or 0, and NaN for a value that says neither."""
    codes, distinct = pd.factorize(np.array(given, object))
    flags = [read_flag(component_text(value), events=True) for value in distinct]
    return pd.Series(np.array(flags, float)[codes])


def _two_columns(labels: Any, records: int) -> tuple[Any, ...] | None:
    if isinstance(labels, np.ndarray) and labels.dtype.names:
        labels = pd.DataFrame(labels)
    if isinstance(labels, pd.DataFrame):
        labels = labels[["event", "time"]] if set(labels) == {"event", "time"} else labels
        return tuple(column for _, column in labels.items()) if labels.shape[1] == 2 else None
    cells = labels if isinstance(labels, np.ndarray) else np.asarray(labels, object)
    if isinstance(labels, tuple) and cells.shape == (2, records):
        return labels
    return tuple(cells.T) if cells.shape[1:] == (2,) else None


def _refuse_survival(labels: Any, records: int) -> None:
    if _two_columns(labels, records) is not None:
        raise InputError("The labels have two columns. For events and times, use CalmSurvival.")


def _label_list(labels: ArrayLike, records: int, where: str) -> list[Any]:
    # As objects, since NumPy would turn a NaN among texts into the class "nan".
    given = np.asarray(labels, dtype=object)
    if given.shape == (records, 1):
        labels = labels.iloc[:, 0] if isinstance(labels, pd.DataFrame) else np.ravel(labels)
        given = given[:, 0]
    if given.ndim == 1 and getattr(getattr(labels, "dtype", None), "kind", "") in ("m", "M"):
        given = np.array(list(column_cells(pd.Series(labels))), object)  # NumPy's are nanoseconds.
    if given.shape != (records,):
        raise InputError(
            f"The {where} labels have shape {given.shape}, but there are {records} records."
        )
    if (absent := np.flatnonzero(pd.isna(given))).size:
        raise InputError(f"The {where} label of record {absent[0]} is missing. Fill or remove it.")
    return given.tolist()
