"""Streams a text file, gzipped or not: its lines, or its rows if it is CSV or TSV."""

import codecs
import collections
import contextlib
import csv
import gzip
import io
import itertools
import logging
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from common_jax.data.reading.limits import (
    CELL_TOO_LONG,
    MAX_CELL_CHARACTERS,
    MAX_LINE_CHARACTERS,
)
from common_jax.data.reading.read_options import ReadOptions
from common_jax.errors import InputError

SAMPLE_ROWS = 50

# Each row's place in the file, and its cells. `Rows` start with the header.
Rows: TypeAlias = Iterator[tuple[int, Sequence[Any]]]
Grid: TypeAlias = Iterator[tuple[int, list[str]]]

_BLOCK_BYTES = 2**16
# Judged by its look, UTF-8 such as "café €3" loses to Windows-1252 or UTF-16. So these are judged
# by whether they decode, and UTF-16 without a byte-order mark is offered only for a zero byte.
_NARROW = {"cp_isolation": ["utf_32", "utf_16", "utf_8", "cp1252"], "chunk_size": 1}
_WIDE = {"cp_isolation": ["utf_32", "utf_16_le", "utf_16_be"], "chunk_size": 512}
_SAMPLE_CHARACTERS = 2**18
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)

logger = logging.getLogger(__name__)


class Malformed(ValueError):
    """A fault of a file's form, in our own words."""


def unreadable(path: Path, kind: str, error: Exception, cure: str) -> InputError:
    """A library's own words may quote the file, so only the kind of its error is passed on."""
    problem = error if isinstance(error, Malformed) else getattr(error, "strerror", None)
    problem = problem or f"it is damaged, or in another format ({type(error).__name__})"
    return InputError(f"Cannot read {path} as {kind}: {problem}. {cure}.")


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields the file's text in pieces, without a byte-order mark.

    Without `encoding`, the first block that is not plain ASCII decides it, however late it comes.
    """
    decoder, line = _decoder(encoding or "ascii"), 1
    for number, block in enumerate(itertools.chain(_byte_blocks(path), [b""])):
        if not encoding and (not block.isascii() or (not number and 0 in block[:2])):
            decoder = _decoder(encoding := encoding_of(block, path))
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise wrong_encoding(f"{path}, line {line}", encoding) from None
        line += text.count("\n")
        yield text if number else text.lstrip("\ufeff")


def encoding_of(content: bytes, path: Path) -> str:
    """Returns the encoding of bytes from `path`: one of Unicode's, or else Windows-1252."""
    import charset_normalizer

    search: dict[str, Any] = _WIDE if 0 in content[:2] else _NARROW
    match = charset_normalizer.from_bytes(content, steps=1, threshold=math.inf, **search).best()
    if match is None:
        raise wrong_encoding(path, "UTF-8, UTF-16 or Windows-1252")
    if match.encoding == "cp1252":
        logger.warning(
            "%s is not UTF-8, so it is read as Windows-1252. If it is in another encoding, name "
            "that in data.encoding.",
            path,
        )
    return match.encoding


def _byte_blocks(path: Path) -> Iterator[bytes]:
    """Each block runs on to two ASCII bytes, so that it ends between characters."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while block := bytearray(stream.read(_BLOCK_BYTES)):
                while len(block) < MAX_LINE_CHARACTERS and not block[-2:].isascii():
                    if not (more := stream.read(256)):
                        break
                    block += more
                yield bytes(block)
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, "text", error, "Check the path and the file") from None


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"data.encoding={encoding} is unknown. Try utf-16 or cp1252.") from None
    return codecs.getincrementaldecoder(encoding)()


def wrong_encoding(where: object, encoding: str | None) -> InputError:
    return InputError(
        f"{where}: this is not {encoding} text. Save the file as UTF-8, or "
        "name its encoding in data.encoding, such as latin-1, cp1251 or shift-jis."
    )


def text_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields each line with its own line end."""
    pieces = _whole_lines(text_blocks(path, encoding), path)
    return itertools.chain.from_iterable(io.StringIO(piece, newline="") for piece in pieces)


def _whole_lines(blocks: Iterator[str], path: Path) -> Iterator[str]:
    pending: list[str] = []
    length = 0
    for block in blocks:
        # A last "\r" may be the first half of "\r\n".
        cut = (block.rfind("\n") + 1) or (block.rfind("\r", 0, -1) + 1)
        if cut:
            yield "".join([*pending, block[:cut]])
            pending, length = [], 0
        pending.append(block[cut:])
        length += len(block) - cut
        if length > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters, which is the "
                f"limit. Either its line ends are missing, or {CELL_TOO_LONG}."
            )
    yield "".join(pending)


def delimited_grid(path: Path, options: ReadOptions) -> Grid:
    """Yields each row of a CSV or TSV file, with the line on which it starts."""
    # The csv module's default of 131,072 characters is below the longest clinical notes.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = text_lines(path, options.encoding)
    head = list(_sample(lines))
    if head and ("\0" in head[0] or head[0].startswith("PK\x03\x04")):
        raise InputError(
            f"{path} is not text. If it is a workbook, end its name in .xlsx; if it is an archive, "
            "unpack it; otherwise name its encoding in data.encoding."
        )
    if hint := _EXCEL_HINT.fullmatch(head[0] if head else ""):
        head[0] = "\n"
    comments = len(list(itertools.takewhile(lambda line: line[0] in "#\r\n", head)))
    # The last of them may be the header, as may the first if every line starts so.
    last = [line.replace('"', "") for line in head[:comments][-1:]]
    table = last + head[comments:] if head[comments:] else head
    separator = _given(options.separator) or (hint[1] if hint else _likeliest(table, path))
    head[:comments] = (_without_prose_quotes(line, separator) for line in head[:comments])
    reader = _reader(itertools.chain(head, lines), separator)
    line, warned, has_prose = 1, False, False
    try:
        for row in reader:
            if reader.line_num > line and not warned:
                joined = _joined_cells(row, separator)
                has_prose |= joined is None
                said = (
                    f"{path}, lines {line} to {reader.line_num}: a quoted cell seems to hold whole "
                    "rows. If the quote is a ditto or an inch mark, remove it, or put its cell in "
                    'quotes and write it as "".'
                )
                if joined and not has_prose and _repeat_numbers(joined):
                    raise InputError(f"{said} If it is one cell, join its lines.")
                if warned := bool(joined):
                    logger.warning(f"{said} They are read as one record.")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        problem = (
            f"{CELL_TOO_LONG}, unless a quote is left open" if "limit" in str(error) else error
        )
        raise InputError(
            f"{path}, line {line}: {problem}. Close each quoted cell right before a {separator!r} "
            'or a line end, and write a quote inside one as "".'
        ) from None


def _without_prose_quotes(comment: str, separator: str) -> str:
    """Returns the line without its quotes, if they come in pairs and yet enclose no cell."""
    try:
        next(_reader([comment], separator))
    except csv.Error:
        return comment if comment.count('"') % 2 else comment.replace('"', "")
    return comment


def _joined_cells(row: list[str], separator: str) -> list[tuple[str, str]] | None:
    """Pairs the cells around a quoted one with those that its lines hold in the same columns.

    Returns None unless each line would be a row of its own, were the quotes plain text.
    """
    for before, cell in enumerate(row):
        if "\n" not in cell and "\r" not in cell:
            continue
        end, after = "\n" if "\n" in cell else "\r", len(row) - before - 1
        if len(row) == 1 or cell.count(separator, 0, cell.find(end)) != after:
            continue
        last = cell[cell.rfind(end) + 1 :].split(separator)
        # Below a row that starts with a number, a line that starts with a word is prose.
        if len(last) != before + 1 or (before and row[0].isdecimal() and not last[0].isdecimal()):
            continue
        between = filter(str.strip, cell.split(end)[1:-1])
        if all(line.count(separator) == len(row) - 1 for line in between):
            first = cell[: cell.find(end)].split(separator)
            around = row[:before] + row[before + 1 :]
            return list(zip(around, last[:-1] + first[1:], strict=True))
    return None


def _repeat_numbers(pairs: list[tuple[str, str]]) -> bool:
    """Whether some column has a number or an id of one form in both rows, as prose would not."""
    return any("0" in cell_form(a) and cell_form(a) == cell_form(b) for a, b in pairs)


def cell_form(cell: str) -> str:
    """Returns the start of a cell with 0 for each number, which a column's cells often share."""
    return re.sub(r"[-+]?[0-9][0-9.,]*", "0", cell[:100].strip())


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Returns the length of row that accounts for the most cells."""
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: counts[width] * width, default=0)


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != " ")


def _sample(lines: Iterator[str]) -> Iterator[str]:
    characters = 0
    for line in lines:
        yield line
        if (characters := characters + len(line)) > _SAMPLE_CHARACTERS:
            return


def _given(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise InputError(
            f"data.separator is {separator!r}. Write one character, such as ;, or tab."
        )
    return separator


def _likeliest(head: list[str], path: Path) -> str:
    """Returns the separator that gives the most rows of one length, and then the most columns."""

    def merit(separator: str) -> tuple[int, int]:
        rows = []
        with contextlib.suppress(csv.Error):
            for row in itertools.islice(filter(None, _reader(head, separator)), SAMPLE_ROWS):
                rows.append(row)
        width = usual_width(rows)
        # One odd row is more likely a stray semicolon in a single column of text.
        agreeing = sum(len(row) == width for row in rows)
        return (agreeing, width) if width > 1 and (agreeing > 1 or len(rows[0]) > 1) else (0, 0)

    return max("\t,;|" if ".tsv" in path.name.lower() else ",\t;|", key=merit)
