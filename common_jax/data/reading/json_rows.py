"""The rows of a JSON or JSON Lines file."""

import collections
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from common_jax.data.limits import check_columns
from common_jax.data.reading.header import Rows
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.text_file import text_blocks, text_lines
from common_jax.errors import InputError


def json_rows(path: Path, options: ReadOptions) -> Rows:
    """Reads one document: a list of objects, alone or under "data", or an object of columns."""
    text = "".join(text_blocks(path, options.encoding))
    first_line, _, rest = text.strip().partition("\n")
    if first_line[:1] + first_line.rstrip()[-1:] + rest.lstrip()[:1] == "{}{":
        return json_lines_rows(path, options)
    records = _records(_parse(text, path, 1), path)
    return _from_objects(lambda: enumerate(records, 1), path, "record")


def json_lines_rows(path: Path, options: ReadOptions) -> Rows:
    """Streams an object a line. It reads the file twice, since any line may bring a new key."""

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(text_lines(path, options.encoding), 1):
            if line.strip():
                yield number, _parse(line.strip(), path, number)

    return _from_objects(records, path, "line")


def _records(document: Any, path: Path) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and document:
        if isinstance(document.get("data"), list):
            return document["data"]
        columns = list(document.values())
        # pandas writes each column as an object whose keys are the rows' numbers.
        if all(isinstance(c, dict) and list(c) == list(columns[0]) for c in columns):
            columns = [list(c.values()) if all(map(str.isdecimal, c)) else c for c in columns]
        if all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
            return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    raise InputError(f'{path} must hold a list of objects, alone or under the key "data".')


def _parse(text: str, path: Path, first_line: int) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"an object has the key {key!r} twice")
        return record

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). A .json file holds one list, and a .jsonl file an object a line."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, from line {first_line}: {error}. Correct the file.") from None


def _from_objects(records: Callable[[], Iterable[tuple[int, Any]]], path: Path, unit: str) -> Rows:
    keys: dict[str, None] = {}
    for place, record in records():
        if not isinstance(record, dict):
            raise InputError(f'{path}, {unit} {place}: expected an object, as in {{"id": 1}}.')
        keys.update(dict.fromkeys(record))
        check_columns(len(keys), path)
    if not keys:
        raise InputError(f"{path} is empty. It needs an object a record.")
    yield 0, list(keys)
    for place, record in records():
        yield place, [record.get(key) for key in keys]
