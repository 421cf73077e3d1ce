"""Streams the rows of a JSON or JSON Lines file."""

import decimal
import itertools
import json
import math
import re
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from common_jax.data.reading.cells import KeyColumns, cell_text
from common_jax.data.reading.limits import (
    CELL_TOO_LONG,
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    WidthCheck,
    check_columns,
)
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.text_formats import Malformed, Rows, text_blocks, text_lines
from common_jax.errors import InputError

_Event: TypeAlias = tuple[str, Any]

_FORMS = "A .json file holds one list, and a .jsonl file an object a line."
_DEPTHS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_MAX_DEPTH = 200
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_WHOLE_TOKENS = re.compile(rf'(?:[^",]*+(?:,|{_STRING}))*+', re.DOTALL)
_STRING_OR_CONSTANT = re.compile(f"{_STRING}|NaN|Infinity", re.DOTALL)
_NONSTANDARD = re.compile(r"NaN|Infinity|\\u[dD]")
# Python writes these two, which JSON lacks. They pass through ijson as numbers that nobody writes.
_CONSTANTS = {"NaN": "0E+9999", "Infinity": "1E+9999"}
# After the cause, the parser quotes the text around the fault.
_PARSER_CAUSE = re.compile(r"""(?:b["'])?((?:lexical|parse) error: (?:[\w ,()/-]|'.')+)""")
_LONGEST_STRING = len(r"\u00e9") * MAX_CELL_CHARACTERS


class _Object(dict[str, Any]):
    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        for key, value in pairs:
            self[key] = value

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            raise Malformed(f"key {len(self) + 1} of an object repeats an earlier one")
        super().__setitem__(key, value)


def json_rows(path: Path, options: ReadOptions, check: WidthCheck = check_columns) -> Rows:
    """Streams a list of objects, alone or under "data". An object of columns is read whole."""
    return _from_objects(lambda: _numbered(_document_records, path, options), path, "record", check)


def keyed_json_rows(path: Path, key_name: str, options: ReadOptions) -> Rows:
    """Streams an object whose values are the records, with their keys as the column `key_name`."""

    def keyed(events: Iterator[_Event], path: Path) -> Iterator[Any]:
        if next(events)[0] != "start_map":
            raise InputError(f'{path} must hold an object of records, as in {{"17": {{...}}}}.')
        for _, key in iter(events.__next__, ("end_map", None)):
            record = _value(next(events), events)
            yield {**record, key_name: key} if isinstance(record, dict) else record
        if next(events, None):
            raise Malformed("Extra data")

    return _from_objects(lambda: _numbered(keyed, path, options), path, "record", check_columns)


def _numbered(
    records: Callable[[Iterator[_Event], Path], Iterator[Any]], path: Path, options: ReadOptions
) -> Iterator[tuple[int, Any]]:
    """Yields what `records` finds among the file's events, numbered from 1."""
    import ijson

    pieces = _standard_json(text_blocks(path, options.encoding), path)
    file = types.SimpleNamespace(read=lambda size: next(pieces, b"") if size else b"")
    number = 0
    try:
        for record in records(ijson.basic_parse(file, multiple_values=True), path):
            number += 1
            yield number, record
    except InputError:
        raise
    except OverflowError as error:
        raise InputError(f"{path}, record {number + 1}: {error}.") from None
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        cause = _PARSER_CAUSE.match(str(error))
        problem = error if isinstance(error, Malformed) else cause[1] if cause else "a bad value"
        raise InputError(
            f"{path}, record {number + 1}: not valid JSON ({problem}). {_FORMS}"
        ) from None


def json_lines_rows(path: Path, options: ReadOptions, check: WidthCheck = check_columns) -> Rows:
    """Streams an object a line."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object)

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(text_lines(path, options.encoding), 1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line.strip())
            except (ValueError, RecursionError) as error:
                column = f", column {error.colno}" if hasattr(error, "colno") else ""
                problem = getattr(error, "msg", error)
                raise InputError(
                    f"{path}, line {number}{column}: not valid JSON ({problem}). {_FORMS}"
                ) from None
            yield number, record

    return _from_objects(records, path, "line", check)


def _standard_json(blocks: Iterator[str], path: Path) -> Iterator[bytes]:
    """Yields the text cut between tokens, as UTF-8, in the dialect that ijson reads."""

    def standard(token: re.Match[str]) -> str:
        if token[0] in _CONSTANTS:
            return _CONSTANTS[token[0]]
        try:
            cell_text(json.loads(token[0]))  # ijson would read half of a character as "?".
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return token[0]

    def encoded(text: str) -> bytes:
        if _NONSTANDARD.search(text):
            text = _STRING_OR_CONSTANT.sub(standard, text)
        return text.encode()

    text, unfinished, started = "", 0, False
    for block in blocks:
        text += block
        # Waiting until the text has doubled keeps a long string to linear time.
        if len(text) > min(2 * unfinished, _LONGEST_STRING):
            if cut := _WHOLE_TOKENS.match(text).end():  # type: ignore[union-attr]
                yield encoded(text[:cut])
                text, started = text[cut:], True
            if (unfinished := len(text)) > _LONGEST_STRING:
                raise InputError(f"{path}: {CELL_TOO_LONG}, unless a quote is left open.")
    yield encoded(text) if started or text.strip() else b"[]"


def _document_records(events: Iterator[_Event], path: Path) -> Iterator[Any]:
    opening, _ = next(events)
    if opening == "start_array":
        yield from _items(events)
    elif opening == "start_map":
        members, streamed = _Object(), False
        for _, key in iter(events.__next__, ("end_map", None)):
            first = next(events)
            if key == "data" and first[0] == "start_array":
                members[key], streamed = None, True
                yield from _items(events)
            else:
                members[key] = _value(first, events)
        if not streamed:
            others = (_value(first, events) for first in events)
            if second := list(itertools.islice(others, 1)):  # JSON Lines under the suffix .json
                yield from itertools.chain([members], second, others)
            else:
                yield from _column_records(members, path)
    else:
        raise Malformed("it starts with neither a list nor an object")
    if next(events, None):
        raise Malformed("Extra data")


def _items(events: Iterator[_Event]) -> Iterator[Any]:
    firsts = iter(events.__next__, ("end_array", None))
    return (_value(first, events, most_keys=2 * MAX_COLUMNS) for first in firsts)


def _value(first: _Event, events: Iterator[_Event], most_keys: float = math.inf) -> Any:
    """Returns the value that starts with `first`, as the json module would give it."""
    import ijson

    builder, depth, length = ijson.ObjectBuilder(_Object), 0, 0
    for event, value in itertools.chain([first], events):
        if isinstance(value, decimal.Decimal):
            value = math.nan if str(value) == _CONSTANTS["NaN"] else float(value)
        builder.event(event, value)
        if not (depth := depth + _DEPTHS.get(event, 0)):
            break
        # A cell may be a list, whose items are joined by ", ".
        length = length + len(str(value or "")) + len(", ") if depth > 1 else 0
        if length > MAX_CELL_CHARACTERS:
            raise OverflowError(CELL_TOO_LONG)
        if event == "map_key" and depth == 1 and len(builder.value) > most_keys:
            raise OverflowError(f"it has far more keys than the limit of {MAX_COLUMNS:,} columns")
        if depth > _MAX_DEPTH:
            raise Malformed(f"values are nested beyond the limit of {_MAX_DEPTH} levels")
    return builder.value


def _column_records(document: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    columns = list(document.values())
    # pandas writes each column as an object whose keys are the rows' numbers.
    if all(isinstance(c, dict) and list(c) == list(columns[0]) for c in columns):
        columns = [list(c.values()) if all(map(str.isdecimal, c)) else c for c in columns]
    if not all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        raise InputError(f'{path} must hold a list of objects, alone or under the key "data".')
    return (dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True))


def _from_objects(
    records: Callable[[], Iterable[tuple[int, Any]]], path: Path, unit: str, check: WidthCheck
) -> Rows:
    """Reads the records twice, since any of them may bring a new key."""
    keys = KeyColumns()
    columns: dict[str, str] = {}
    for place, record in records():
        if not isinstance(record, dict):
            raise InputError(f'{path}, {unit} {place}: expected an object, as in {{"id": 1}}.')
        keys.add(record)
        if len(keys.keys) > len(columns):
            columns = keys.columns()
            check(len(set(filter(None, columns.values()))), path)
    columns = keys.columns()
    if not (header := list(dict.fromkeys(columns.values()))):
        raise InputError(f"{path} is empty. It needs an object a record.")
    yield 0, header
    for place, record in records():
        cells = {columns[key]: value for key, value in record.items()}
        yield place, [cells.get(name) for name in header]
