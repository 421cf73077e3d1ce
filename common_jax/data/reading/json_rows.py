"""The rows of a JSON or JSON Lines file."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from common_jax.data.limits import check_columns
from common_jax.data.reading.header import Rows
from common_jax.data.reading.json_stream import JsonStream
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.text_file import text_blocks, text_lines
from common_jax.errors import InputError


def json_rows(path: Path, options: ReadOptions) -> Rows:
    """Streams a list of objects, alone or under "data". An object of columns is read whole."""

    def records() -> Iterator[tuple[int, Any]]:
        stream = JsonStream(text_blocks(path, options.encoding), path)
        yield from enumerate(_document_records(stream, path), 1)
        stream.finish()

    return _from_objects(records, path, "record")


def json_lines_rows(path: Path, options: ReadOptions) -> Rows:
    """Streams an object a line."""

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(text_lines(path, options.encoding), 1):
            if line.strip():
                stream = JsonStream([line.strip()], path, number)
                yield number, stream.value()
                stream.finish()

    return _from_objects(records, path, "line")


def _document_records(stream: JsonStream, path: Path) -> Iterator[Any]:
    if (opening := stream.peek()) != "{":
        yield from stream.items() if opening else ()
        return
    members, streamed = {}, False
    for key in stream.keys():  # noqa: SIM118
        if key == "data" and stream.peek() == "[":
            yield from stream.items()
            streamed = True
        else:
            members[key] = stream.value()
    if streamed:
        return
    if stream.peek() == "{":  # JSON Lines under the suffix .json
        yield members
        while stream.peek():
            yield stream.value()
    else:
        yield from _column_records(members, path)


def _column_records(document: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    columns = list(document.values())
    # pandas writes each column as an object whose keys are the rows' numbers.
    if all(isinstance(c, dict) and list(c) == list(columns[0]) for c in columns):
        columns = [list(c.values()) if all(map(str.isdecimal, c)) else c for c in columns]
    if not all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        raise InputError(f'{path} must hold a list of objects, alone or under the key "data".')
    return (dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True))


def _from_objects(records: Callable[[], Iterable[tuple[int, Any]]], path: Path, unit: str) -> Rows:
    """Reads the records twice, since any of them may bring a new key."""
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
