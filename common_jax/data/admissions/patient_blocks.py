"""Admissions in blocks of whole patients, so that a file of any length fits in memory."""

import contextlib
import dataclasses
import itertools
import json
import math
import operator
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.data.admissions.sources import history_reader, read_histories
from common_jax.data.admissions.table import AdmissionTable
from common_jax.data.admissions.tidy import Admissions
from common_jax.data.cohorts.cohort import Funnel
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.table_file import Table, table_chunks
from common_jax.errors import InputError

BLOCK_ROWS = 4096


def patient_blocks(
    source: str, path: Path, rows: int = BLOCK_ROWS, **options: Any
) -> Iterator[Admissions]:
    """What `read_histories` gives, in order of patient id, about `rows` admissions at a time.

    A table file is sorted on disk. The tables of a folder are joined in memory first.
    """
    reader = history_reader(source, path, **options) if path.is_file() else None
    if not isinstance(reader, AdmissionTable):
        admissions = read_histories(source, path, **options)
        patients = admissions.table["patient_id"]
        blocks = patients.index.to_series().groupby(patients).transform("first") // rows
        yield from (admissions.where(blocks == block) for block in blocks.unique())
        return
    try:
        for table in _by_patient(table_chunks(path, reader), reader.patient, rows, path):
            yield reader.from_table(table, f"The admissions in {path.name}.")
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot sort {path} by patient on disk: {error}. Set TMPDIR to a folder with room "
            "for a copy of it."
        ) from error


def _by_patient(chunks: Iterable[Table], column: str, rows: int, path: Path) -> Iterator[Table]:
    # With no name, SQLite uses a private temporary file that not even a crash leaves behind.
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE rows (patient TEXT, place INTEGER, cells TEXT)")
        total, columns = 0, dict[str, None]()
        for chunk in chunks:
            table = chunk.without_blank_rows()
            patients = table.filled(column).map(component_text)
            cells = map(json.dumps, table.cells.to_dict("records"))
            database.executemany(
                "INSERT INTO rows VALUES (?, ?, ?)",
                zip(patients, table.cells.index.tolist(), cells, strict=True),
            )
            total += len(table)
            columns |= dict.fromkeys(table.cells)
        if not total:
            Funnel(path).count("rows", 0, "Add a row an admission under the header.")

        # Equal blocks: a short last one might have too few dates to tell day from month.
        size = math.ceil(total / math.ceil(total / rows))
        ordered = database.execute("SELECT * FROM rows ORDER BY patient, place")
        block: dict[int, dict[str, str]] = {}
        for _, admissions in itertools.groupby(ordered, operator.itemgetter(0)):
            block |= {place: json.loads(cells) for _, place, cells in admissions}
            if len(block) == total or size <= len(block) <= total - size // 2:
                frame = pd.DataFrame(list(block.values()), list(block), list(columns), dtype=str)
                yield dataclasses.replace(table, cells=frame.fillna("").sort_index())
                total, block = total - len(block), {}
