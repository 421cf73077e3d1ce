"""A table's columns that hold no text: quantities, times, weights, and a choice of rows."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float

from common_jax.data.columns.kinds import read_numbers
from common_jax.data.funnel import Funnel
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError


def read_quantities(table: Table, name: str, negative: str = "") -> Float[np.ndarray, " records"]:
    """A column of finite numbers. Given the cure for a `negative` one, it refuses those."""
    column = table.typed_column(name)
    numbers = read_numbers(table.of(column), name, "Write a number, or remove the row.")
    if negative:
        table.refuse(column, pd.Series(numbers < 0), f"That is negative. {negative}")
    return numbers


def read_weights(table: Table, name: str) -> Float[np.ndarray, " records"]:
    weights = read_quantities(table, name, "Give a weight of 0 or more.")
    if not weights.any():
        raise InputError(f"{table.path}: all weights in {name!r} are zero, so no record counts.")
    return weights


def chosen_rows(table: Table, where: str | None, funnel: Funnel) -> Table:
    """The rows in which `where`, as "COLUMN=VALUE" or "COLUMN=A,B", holds; without it, all."""
    if not where:
        return table
    name, equals, values = where.partition("=")
    if not equals:
        raise InputError(f"where is {where!r}. Write it as COLUMN=VALUE, or COLUMN=A,B.")
    cells = table.column(name.strip()).map(component_text)
    kept = cells.isin([component_text(value) for value in (values, *values.split(","))])
    found = ", ".join(map(repr, cells.unique()[:8]))
    funnel.count(f"with {where}", int(kept.sum()), f"That column holds {found}.")
    return dataclasses.replace(table, cells=table.cells[kept])
