"""Reads a table's column of classes or of events."""

import logging
import re

import numpy as np
import pandas as pd
from jaxtyping import Int

from common_jax.data.columns.events import Causes, EventCodes, UnclearEvents
from common_jax.data.columns.flags import may_mark_censoring, outcome_name, read_flag
from common_jax.data.reading.cells import (
    MISSING_WORDS,
    SPREADSHEET_ERROR,
    cell_text,
    component_text,
)
from common_jax.data.reading.quoting import listed_values, shared_values
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

_FEW_VALUES = 8

logger = logging.getLogger(__name__)


def read_labels(
    table: Table, name: str, positive: object = None, group: str | None = None
) -> tuple[Int[np.ndarray, " records"], tuple[str, ...]]:
    """Returns each row's class number, and the classes. Of two, the second is the positive one."""
    column = table.filled(name)
    keys = column.map(_key)
    table.refuse(
        column,
        keys.isin(MISSING_WORDS) | column.str.fullmatch(SPREADSHEET_ERROR),
        "That marks a missing label. Fill it in or remove the row; if it is a class, rename it.",
    )
    if keys.map(read_flag).notna().all():
        keys = keys.map(_yes_or_no)
    spellings = column.map(_spelling).groupby(keys).first().to_dict()
    order = sorted(spellings, key=lambda key: key.zfill(20) if key.isdecimal() else key)

    where = f"{table.path}: the column {column.name!r}"
    found = listed_cells(table, keys.map(spellings), group)
    wanted = _key(cell_text(positive))
    if wanted and (len(order) > 2 or ("," in wanted and wanted not in order)):
        chosen = {wanted} if wanted in order else {_key(label) for label in wanted.split(",")}
        if not chosen < set(order):
            raise InputError(
                f"{where} has the labels {found}. List some of them, but not all, in data.positive."
            )
        sides = [[key for key in order if (key in chosen) == side] for side in (False, True)]
        classes = tuple(" or ".join(spellings[key] for key in side) for side in sides)
        return keys.isin(chosen).to_numpy(dtype=np.int64), classes
    if wanted:
        wanted = wanted if wanted in order else _yes_or_no(wanted)
        if wanted not in order:
            raise InputError(
                f"{where} never says {positive!r}. Set data.positive to one of {found}."
            )
        order.sort(key=lambda key: key == wanted)
    elif len(order) == 2 and order != ["0", "1"]:
        raise InputError(
            f"{where} has the labels {found}. Name the one to predict in data.positive."
        )
    numbers = keys.map({key: number for number, key in enumerate(order)})
    return numbers.to_numpy(dtype=np.int64), tuple(spellings[key] for key in order)


def listed_cells(table: Table, cells: pd.Series, group: str | None) -> str:
    """A column's values, for a message. Without patients, only a column of few is quoted."""
    counts = cells.value_counts()
    patients = table.column(group) if group else cells.index
    shared = shared_values(cells, patients) if group or len(counts) <= _FEW_VALUES else ()
    return listed_values(sorted(counts.index), shared)


def read_flags(table: Table, name: str) -> Int[np.ndarray, " records"]:
    """Returns 0 or 1 for each row of a column that must say no or yes."""
    column = table.column(name)
    flags = column.map(lambda cell: read_flag(_key(cell))).astype(float)
    table.refuse(column, flags.isna(), "Write 0 or 1. Or remove the row.")
    return flags.to_numpy(dtype=np.int64)


def read_events(
    table: Table, name: str, positive: object, causes: Causes | None, group: str | None
) -> tuple[Int[np.ndarray, " records"], tuple[int | str, ...], str]:
    """Returns each row's event, with 0 for censoring; the causes; and the outcome's name."""
    column, where = table.filled(name), f"{table.path}: the column {name!r}"
    if positive and causes:
        raise InputError("Set data.positive for one kind of event, or data.causes, but not both.")
    if positive:
        events, classes = read_labels(table, name, positive, group)
        others = EventCodes().numbers(column[events == 0])
        if others.any() and not others.all():
            logger.warning(
                f"{where} has other events than those of data.positive, and they count as "
                "censoring. If they can prevent this one, its risks are too high. To model them as "
                "competing causes, unset data.positive."
            )
        return events, (1,), outcome_name(name, classes[1])
    if not causes and may_mark_censoring(name, column.map(_key)):
        raise InputError(
            f"{table.path}: under a name such as {name!r}, 1 often marks the censored "
            "records, which have no event. Say which value is the event: data.positive=0 if 1 "
            "is censored, or data.positive=1 if 1 is the event. For a stored model, --positive."
        )
    try:
        codes = EventCodes.listed(causes) if causes else EventCodes.found(column)
    except UnclearEvents as doubt:
        first = "" if doubt.rare is None else f" See {table.unit} {column.index[doubt.rare]}."
        raise InputError(
            f"{where} {doubt}. It holds {listed_cells(table, column, group)}.{first} Name the "
            "event in data.positive, as in data.positive=2, and all else is censoring. Or list "
            "competing events in data.causes, as in data.causes=1,2."
        ) from None
    events = codes.numbers(column)
    cure = (
        f"That is neither censoring nor one of the causes {list(codes.causes)}. List it in "
        "data.causes, as VALUE=NAME or VALUE=censored. For a stored model, --causes."
    )
    table.refuse(column, pd.Series(events < 0, column.index), cure)
    if len(codes.causes) > 1:
        logger.info(f"The events {list(codes.causes)} compete, and each gets a model.")
        return events, tuple(codes.causes), name
    return events, tuple(codes.causes), outcome_name(name, codes.causes[0])


def _spelling(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(label.split()))


def _key(label: str) -> str:
    return component_text(_spelling(label)).casefold()


def _yes_or_no(key: str) -> str:
    return {0: "0", 1: "1"}.get(read_flag(key), key)  # type: ignore[call-overload]
