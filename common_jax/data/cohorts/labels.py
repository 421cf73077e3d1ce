"""Turns a column of labels into class numbers."""

import re

import numpy as np
from jaxtyping import Int

from common_jax.data.reading.cells import cell_text, component_text
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

_NO = ("0", "no", "n", "false", "f", "negative", "neg")
_YES = ("1", "yes", "y", "true", "t", "positive", "pos")
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")


def read_labels(
    table: Table, name: str, positive: object = None
) -> tuple[Int[np.ndarray, " records"], tuple[str, ...]]:
    """Returns each row's class number, and the classes. Of two, the second is the positive one."""
    column = table.filled(name)
    keys = column.map(_key)
    table.refuse(
        column,
        keys.isin(_MISSING),
        "That marks a missing label. Fill it in or remove the row; if it is a class, rename it.",
    )
    if keys.isin(_NO + _YES).all():
        keys = keys.map(_yes_or_no)
    spellings = column.map(_spelling).groupby(keys).first().to_dict()
    order = sorted(spellings, key=lambda key: key.zfill(20) if key.isdecimal() else key)

    where = f"{table.path}: the column {column.name!r}"
    found = ", ".join(repr(spellings[key][:40]) for key in order[:8])
    if wanted := _key(cell_text(positive)):
        wanted = wanted if wanted in order else _yes_or_no(wanted)
        if len(order) > 2:
            raise InputError(
                f"{where} has {len(order):,} classes ({found}), and data.positive applies to two. "
                "Unset it, or merge classes."
            )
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


def read_flags(table: Table, name: str) -> Int[np.ndarray, " records"]:
    """Returns 0 or 1 for each row of a column that must say no or yes."""
    column = table.column(name)
    keys = column.map(_key)
    table.refuse(column, ~keys.isin(_NO + _YES), "Write 0 or 1, or remove the row.")
    return keys.isin(_YES).to_numpy(dtype=np.int64)


def _spelling(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(label.split()))


def _key(label: str) -> str:
    return component_text(_spelling(label)).casefold()


def _yes_or_no(key: str) -> str:
    return "1" if key in _YES else "0" if key in _NO else key
