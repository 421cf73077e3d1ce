"""Sentences of clinical text, whose lines may be wrapped prose or the items of a list."""

import re
from collections.abc import Iterator

_HIDDEN = re.compile(r"\[\*\*[^\]]{0,200}\*\*\]|_{3,}")
# In "- fever, + cough" the dash is a negation.
_BULLET = re.compile(r"(?!-.*[,;] ?\+)(?:[-*•#>]+|\(?\d{1,2}[.)])\s+|[*•#]+")
_LABEL = re.compile(r"[A-Z][\w/ ]{0,30}:(?!\d)")
_UNFINISHED = re.compile(
    r"(?i)(?:,|\b(?:a|an|the|and|or|nor|of|for|to|with|in|on|any|no|not|denies|denied|without))$"
)
_STOP = re.compile(r"(?<![.!?])[.!?]++[\"')]?\s+")
# Some exports write a comma for each line break.
_COMMA_FOR_BREAK = re.compile(r"(?<=\.),\s*(?=[A-Z]|\d+\.\s)|(?<=:),\s*(?=\d+\.\s)")
_ABBREVIATION = re.compile(
    r"(?i)(?:\b(?:dr|mr|mrs|ms|pt|vs|approx|st|neg|[bcehks])|\b(?:[a-z]\.)+[a-z])\.\s+$"
)
# Notes wrap at 60 to 80 columns, so a much shorter line was ended on purpose.
_WRAPPED_LENGTH = 50


def split_sentences(text: str) -> Iterator[str]:
    """The sentences and list items, without de-identification marks. A heading keeps its colon."""
    text = _COMMA_FOR_BREAK.sub("\n", _HIDDEN.sub(" ", text)).replace(":,", ": ")
    for line in _unwrap(text):
        yield from filter(None, map(str.strip, _cut_at_stops(line)))


def _cut_at_stops(line: str) -> Iterator[str]:
    start = 0
    for stop in _STOP.finditer(line):
        if not _ABBREVIATION.search(line, max(start, stop.start() - 12), stop.end()):
            yield line[start : stop.start()]
            start = stop.end()
    yield line[start:].rstrip(".!?")


def _unwrap(text: str) -> Iterator[str]:
    parts: list[str] = []
    previous = ""
    for raw in text.splitlines():
        line = " ".join(raw.split())
        bullet = _BULLET.match(line)
        if not (line and previous and not bullet and _continues(previous, line)):
            yield " ".join(parts)
            parts = []
        parts.append(line[bullet.end() :] if bullet else line)
        previous = line
    yield " ".join(parts)


def _continues(previous: str, line: str) -> bool:
    if previous.endswith(":") or _LABEL.match(line):
        return False
    if ":" in previous and previous.lower().endswith((" no", " denies", " denied")):
        # "Tobacco: denies" is complete, whatever follows.
        return not previous.rpartition(" ")[0].endswith(":")
    return len(previous) >= _WRAPPED_LENGTH or bool(_UNFINISHED.search(previous[-10:]))
