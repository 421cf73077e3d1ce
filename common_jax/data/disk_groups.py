"""Groups a stream by key on disk, so that it need not fit in memory."""

import contextlib
import itertools
import json
import operator
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from common_jax.errors import InputError

_Key = TypeVar("_Key", str, int)


def grouped_on_disk(
    pairs: Iterable[tuple[_Key, Any]], origin: object
) -> Iterator[tuple[_Key, list[Any]]]:
    """Yields each key, in sorted order, with its values in the order in which they came.

    All of `pairs` is read before the first group. Values pass through JSON.
    """
    try:
        # With no name, SQLite uses a private temporary file that not even a crash leaves behind.
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE pairs (key, value)")
            encoded = ((key, json.dumps(value)) for key, value in pairs)
            database.executemany("INSERT INTO pairs VALUES (?, ?)", encoded)
            # Sorting an index moves only the keys, and so needs no second copy of the values.
            database.execute("CREATE INDEX keys ON pairs (key)")
            ordered = database.execute("SELECT key, value FROM pairs ORDER BY key, rowid")
            for key, group in itertools.groupby(ordered, operator.itemgetter(0)):
                yield key, [json.loads(value) for _, value in group]
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot sort {origin} on disk: {error}. Set TMPDIR to a folder with room for a copy "
            "of it."
        ) from error
