"""Streams the text of a file, gzipped or not, in any encoding that spreadsheets save."""

import codecs
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from common_jax.data.limits import CELL_TOO_LONG, MAX_LINE_CHARACTERS
from common_jax.errors import InputError

_BLOCK_BYTES = 2**16
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Western words do not have four accented letters in a row; misread Cyrillic or Chinese does.
_OTHER_SCRIPT = re.compile("[\xc0-\xff]{4}")

logger = logging.getLogger(__name__)


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields the file's text in pieces, without a byte-order mark.

    Without `encoding`, a mark names it. Failing that it is UTF-8, unless the first byte beyond
    ASCII cannot be, which makes it Windows-1252.
    """
    blocks = _byte_blocks(path)
    first = next(blocks, b"")
    encoding = encoding or _evident_encoding(first)
    decoder = _decoder(encoding or "utf-8")
    undecided, guessed, line = encoding is None, False, 1
    for number, block in enumerate(itertools.chain([first], blocks, [b""])):
        try:
            if undecided and not block.isascii():
                block += next(blocks, b"")  # The character may straddle two blocks.
                undecided, guessed = False, not _opens_as_utf8(block)
                if guessed:
                    encoding, decoder = "Windows-1252", _decoder("cp1252")
                    logger.warning(
                        "%s is not UTF-8, so it is read as Windows-1252. If it is in another "
                        "encoding, name that in data.encoding.",
                        path,
                    )
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise _wrong_encoding(path, line, encoding) from None
        if guessed and (found := _OTHER_SCRIPT.search(text)):
            raise _wrong_encoding(path, line + text.count("\n", 0, found.start()), encoding)
        line += text.count("\n")
        yield text if number else text.lstrip("\ufeff")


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


def _byte_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while block := stream.read(_BLOCK_BYTES):
                yield block
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the path and the file.") from None


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    return {0: "utf-16-be", 1: "utf-16-le"}.get(head.find(0, 0, 2))


def _opens_as_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError as error:
        return not block[: error.start].isascii()
    return True


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"data.encoding={encoding} is unknown. Try utf-16 or cp1252.") from None
    return codecs.getincrementaldecoder(encoding)()


def _wrong_encoding(path: Path, line: int, encoding: str | None) -> InputError:
    return InputError(
        f"{path}, line {line}: this is not {encoding or 'UTF-8'} text. Save the file as UTF-8, or "
        "name its encoding in data.encoding, such as latin-1, cp1251 or shift-jis."
    )
