"""Streams the records of a table that is to be scored."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import UInt64

from common_jax.data.cohorts.cohort import Records, strings
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

logger = logging.getLogger(__name__)


def table_records(
    chunks: Iterable[Table],
    texts_of: Callable[[Table], pd.DataFrame],
    id_name: str | None,
    usual_ids: Sequence[str],
) -> Iterator[Records]:
    """Pairs each chunk's texts with the id column, named or usual, or else with numbers from 1.

    A blank row is a record without text only in a table of nothing but components.
    """
    id_names = [id_name] if id_name else usual_ids
    seen = np.zeros(0, np.uint64)
    count = empty = blank = 0
    for table in chunks:
        path, texts = table.path, texts_of(table)
        name = next((name for name in id_names if table.has(name) and name not in texts), None)
        if name or len(table.cells.columns) > len(texts.columns):
            kept = table.cells.ne("").any(axis=1).to_numpy()
            blank += int((~kept).sum())
            table = dataclasses.replace(table, cells=table.cells[kept])
            texts = texts[kept].reset_index(drop=True)
        if not len(table):
            continue
        if name:
            seen = _with_new_ids(seen, table, name)
        elif not count:
            logger.warning("%s has no id column %r, so ids are row numbers", path, id_names[0])
        ids = table.ids(name) if name else range(count + 1, count + len(table) + 1)
        count += len(table)
        empty += texts.eq("").all(axis=1).sum()
        yield Records(strings(ids), texts)
    if not count:
        raise InputError(f"{path} has no records. Add a row a record under the header.")
    if blank:
        logger.info("%s: skipped %d blank rows", path, blank)
    if empty:
        logger.warning("%s: %d of %d records have no text at all", path, empty, count)


def joined(pieces: Iterable[Records]) -> Records:
    """Returns all the records of a stream at once."""
    pieces = list(pieces)
    texts = pd.concat([piece.texts for piece in pieces], ignore_index=True)
    return Records(np.concatenate([piece.ids for piece in pieces]), texts)


def in_pieces(records: Records, rows: int) -> Iterator[Records]:
    """Streams records that had to be read at once."""
    for first in range(0, len(records), rows):
        texts = records.texts.iloc[first : first + rows].reset_index(drop=True)
        yield Records(records.ids[first : first + rows], texts)


def _with_new_ids(
    seen: UInt64[np.ndarray, "earlier"], table: Table, name: str
) -> UInt64[np.ndarray, "all"]:
    """Refuses a repeated id. Sorted hashes remember the earlier ones, at 8 bytes each."""
    ids = table.ids(name)
    hashes = pd.util.hash_array(ids.to_numpy(dtype=object))
    earlier = np.searchsorted(seen, hashes, "left") < np.searchsorted(seen, hashes, "right")
    cure = "That id occurs more than once. Give each record an id of its own."
    table.refuse(ids, ids.duplicated() | earlier, cure)
    hashes.sort()
    return np.insert(seen, np.searchsorted(seen, hashes), hashes)
