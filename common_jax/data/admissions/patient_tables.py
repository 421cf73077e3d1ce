"""A table's rows in blocks of whole patients, so that a file of any length fits in memory."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import pandas as pd

from common_jax.data.disk_groups import grouped_on_disk
from common_jax.data.reading.table_file import Table


def patient_tables(chunks: Iterator[Table], column: str, rows: int) -> Iterator[Table]:
    """Regroups `chunks` by the ids in `column`, in their order, into tables of about `rows` rows.

    All chunks are read before the first table. A file without rows gives one empty table.
    """
    first, left = next(chunks), 0

    def entries() -> Iterator[tuple[str, Any]]:
        nonlocal left
        for chunk in itertools.chain([first], chunks):
            table = chunk.without_blank_rows()
            left += len(table)
            placed = zip(table.cells.index.tolist(), table.cells.to_numpy().tolist(), strict=True)
            yield from zip(table.ids(column), placed, strict=True)

    def table_of(block: dict[int, list[str]]) -> Table:
        cells = pd.DataFrame(list(block.values()), list(block), first.cells.columns, dtype=str)
        return dataclasses.replace(first, cells=cells.sort_index())

    block: dict[int, list[str]] = {}
    for _, admissions in grouped_on_disk(entries(), first.path):
        # A last block of a few rows could be all unreadable, which is an error.
        if len(block) >= rows and left > rows // 2:
            yield table_of(block)
            block = {}
        block.update(admissions)
        left -= len(admissions)
    yield table_of(block)
