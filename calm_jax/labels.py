"""Checks the outcomes and weights that an estimator is given: classes, quantities or times."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from common_jax.data.columns.events import (
    MOST_CAUSES,
    Causes,
    EventCodes,
    UnclearEvents,
    are_flags,
)
from common_jax.data.columns.flags import may_mark_censoring
from common_jax.data.columns.kinds import read_numbers
from common_jax.data.columns.numbers import LARGEST
from common_jax.data.columns.time_units import shown_unit, unit_ratio
from common_jax.data.columns.wild_values import WILD_VALUE, wild_values
from common_jax.data.reading.cells import column_cells, component_text
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_PATIENTS

logger = logging.getLogger(__name__)

Weights = Float[np.ndarray, "records"]

_STORABLE = (str, int, float, np.bool_, np.integer, np.floating)
_MANY_CLASSES, _NAMED_RECORDS = 20, 5
# In the structured arrays of scikit-survival, these names mark the events.
_EVENT_FIELDS = ("cens", "censor")
_USE_CLASSIFIER = "For classes, use CalmClassifier."
_SURVIVAL = "y must give each record an event (0 or 1, or its cause) and a time"


def find_classes(labels: ArrayLike, records: int) -> Shaped[np.ndarray, "classes"]:
    """The training labels' distinct values, sorted."""
    _refuse_survival(labels, records)
    given = _label_list(labels, records, "training")
    if len({isinstance(label, str) for label in given}) > 1:
        raise InputError("The training labels mix text and numbers. Use one kind.")
    array = np.ravel(labels)
    if array.dtype.kind in "mM" or not all(isinstance(label, _STORABLE) for label in given):
        odd = next((label for label in array if not isinstance(label, _STORABLE)), array[0])
        raise InputError(
            f"The training labels have the type {type(odd).__name__}, which a saved model cannot "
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
    if unknown := [record for record, label in enumerate(given) if label not in places]:
        raise InputError(
            f"The {where} label{_quoted(given, unknown[0])} is not among the training classes "
            f"{list(places)}. See the label{_column(labels)} of record {unknown[0]}."
        )
    return np.array([places[label] for label in given], np.int64)


def read_quantities(labels: ArrayLike, records: int, where: str) -> Float[np.ndarray, "records"]:
    """A regressor's labels. It warns of wild ones, which no fit learns from."""
    _refuse_survival(labels, records)
    what = f"{where} label"
    found = _numbers(_label_list(labels, records, where), what, _USE_CLASSIFIER, labels)
    if (wild := np.flatnonzero(wild_values(found))).size:
        places = ", ".join(map(str, wild[:_NAMED_RECORDS]))
        places += f" and {wild.size - _NAMED_RECORDS:,} more" * (wild.size > _NAMED_RECORDS)
        logger.warning(
            f"The {what}{_column(labels)} of record{'s' * (wild.size > 1)} {places} is "
            f"{WILD_VALUE}. No fit learns from such a record. Correct or remove it; if it is true, "
            "predict the logarithm."
        )
    if (size := np.abs(found).max(initial=0)) and not 1 / LARGEST < size < LARGEST:
        raise InputError(f"The {where} labels have the size {size:.0e}. Give them in another unit.")
    return found


def describe_survival(
    labels: Any, records: int, causes: Causes | None
) -> tuple[EventCodes, str, str]:
    """How the training events are coded, their column's name, and the unit that the times show."""
    (events, times), (cells, ends) = _events_and_times(labels, records, "training")
    try:
        codes = EventCodes.found(cells) if causes is None else EventCodes.listed(causes)
    except UnclearEvents as doubt:
        rare = (
            "" if doubt.rare is None else f" See the event{_column(events)} of record {doubt.rare}."
        )
        raise InputError(
            f"{_SURVIVAL}, but the column of events {doubt}.{rare} For one kind of event, compare "
            "with its value, as in status == 2 (in a config, data.positive=2). For competing ones, "
            "list their values, as in causes=[1, 2]."
        ) from None
    return codes, column_name(events), _unit_of(times, ends)


def read_survival(
    labels: Any, records: int, where: str, codes: EventCodes, unit: str
) -> Float[np.ndarray, "records 2"]:
    """Events and times: a structured array as in scikit-survival, two columns, or a pair.

    Times that show another unit are converted to this one.
    """
    columns, (first, second) = _events_and_times(labels, records, where)
    if not codes.values:
        _refuse_censoring(labels, columns[0], first)
    if len(codes.causes) > 1 and all(isinstance(event, bool | np.bool_) for event in first):
        raise InputError(
            f"The {where} events are True and False, but the model has the causes "
            f"{list(codes.causes)}. Give each event's cause. If True is any of them, use "
            "model.any_event()."
        )
    if (events := codes.numbers(first)).min(initial=0) < 0:
        odd = int(events.argmin())
        raise InputError(
            f"The {where} event{_quoted(first, odd)}{_column(columns[0])} of record {odd} cannot "
            f"be read. An event is 0 for a censored record, or one of {list(codes.causes)}. If "
            "events have another code, compare with that, as in status == 2."
        )
    times = _numbers(second, f"{where} time", f"{_SURVIVAL}.", columns[1])
    if (negative := np.flatnonzero(times < 0)).size:
        raise InputError(
            f"The {where} time{_quoted(second, negative[0])}{_column(columns[1])} of record "
            f"{negative[0]} is negative. Count times from the start of follow-up, or remove it."
        )
    if (ratio := unit_ratio(shown := _unit_of(columns[1], second), unit)) != 1:
        logger.info(f"The {where} times are in {shown}, and are converted to {unit}.")
    return np.c_[events, ratio * times]


def column_name(values: Any) -> str:
    """The name of the column which these values are, or ""."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    return name if isinstance(name := getattr(values, "name", None), str) else ""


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


def _numbers(
    given: list[Any], what: str, cure: str, column: Any = None
) -> Float[np.ndarray, "records"]:
    """Text and durations are read as a component's cells would be."""
    if not {type(x) for x in given} <= {int, float, bool}:
        cells = [component_text(int(x) if isinstance(x, bool | np.bool_) else x) for x in given]
        frame = pd.DataFrame({what: cells}, dtype=object)
        table = Table(f"The {what}s{_column(column)}", frame, "record")
        return read_numbers(table, what, f"That is not a finite number. {cure}")
    found = np.array(given, float)
    if (odd := np.flatnonzero(~np.isfinite(found))).size:
        raise InputError(
            f"The {what}{_column(column)} of record {odd[0]} is not a finite number. {cure}"
        )
    return found


def _column(values: Any) -> str:
    """Words that name the column which these values are, if it has a name."""
    return f" in {name!r}" if (name := column_name(values)) else ""


def _quoted(given: list[Any], place: int) -> str:
    """A record's value, for a message, unless it is so rare that it could point to a patient."""
    return f" {given[place]!r}" if given.count(given[place]) >= FEWEST_PATIENTS else ""


def _refuse_censoring(labels: Any, column: Any, given: list[Any]) -> None:
    """Such a column is never turned round, since `CNSR == 0` has the name CNSR too."""
    name = getattr(column, "name", "")
    if isinstance(labels, np.ndarray) and name in _EVENT_FIELDS and column.dtype == bool:
        return
    if may_mark_censoring(name, map(component_text, given)):
        raise InputError(
            f"The column {name!r} is given as the event, but under such a name 1 often marks the "
            "censored records, which have none. Say which is meant by naming the column 'event': "
            f"y = ((table[{name!r}] == 0).rename('event'), time) if 0 is an event, or == 1 if 1 is."
        )


def _events_and_times(
    labels: Any, records: int, where: str
) -> tuple[tuple[Any, ...], tuple[list[Any], list[Any]]]:
    """The two columns and their cells, in the other order if only the second can be the event."""
    if (columns := _two_columns(labels, records)) is None:
        raise InputError(f"{_SURVIVAL}: a structured array, two columns, or a pair of arrays.")
    first, second = (_label_list(column, records, where) for column in columns)
    fewer = len(set(second)) <= MOST_CAUSES + 1 < len(set(first))
    if column_name(columns[1]) != "time" and not are_flags(first) and (fewer or are_flags(second)):
        return columns[::-1], (second, first)
    return columns, (first, second)


def _unit_of(column: Any, given: list[Any]) -> str:
    cells = (component_text(x) for x in given if not isinstance(x, int | float))
    return shown_unit(column_name(column), cells)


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
    given, what = np.asarray(labels, dtype=object), f"{where} label{_column(labels)}"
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
        raise InputError(f"The {what} of record {absent[0]} is missing. Fill or remove it.")
    return given.tolist()
