"""Sentences of clinical text, whose lines may be wrapped prose or the items of a list."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from common_jax.data.notes.negation import ABBREVIATION
from thcm_jax.propositions.clauses import DOUBT, NEW_STATEMENT, OTHER_PERSON, is_verdict
from thcm_jax.propositions.terms import stand_alone

_STOP = re.compile(r"(?<![.!?])[.!?]++[\"')]?\s+")
_HIDDEN = re.compile(r"\[\*\*[^\]]{0,200}\*\*\]|_{3,}")
# In "- fever, + cough" the dash is a negation.
_BULLET = re.compile(r"(?!-.*[,;] ?\+)(?:[-*•#>]+|\(?\d{1,2}[.)])\s+|[*•#]+")
_LABEL = re.compile(r"[A-Z][\w/ ]{0,30}:(?!\d)")
_UNFINISHED = re.compile(
    r"(?i)(?:,|\b(?:a|an|the|and|or|nor|of|for|to|with|in|on|any|no|not|denies|denied|without))$"
)
# Some exports write a comma for each line break.
_COMMA_FOR_BREAK = re.compile(r"(?<=\.),\s*(?=[A-Z]|\d+\.\s)|(?<=:),\s*(?=\d+\.\s)")
# Notes wrap at 60 to 80 columns, so a much shorter line was ended on purpose.
_WRAPPED_LENGTH = 50

_NEVER_LAST = re.compile(r"(?i)\b(?:dr|mrs?|ms|pt|vs|approx|st|e\.g|i\.e|[bcehks])$")
_ABBREVIATION = re.compile(rf"(?i)\b(?:(?:[a-z]\.)+[a-z]|[dfhprst]x|{ABBREVIATION})$")
_SHORT_WORD = re.compile(r"(?i)\b[a-z]{2,5}$")
_ACRONYM = re.compile(r"[A-Z][a-z]?[A-Z]")
_GOES_ON = re.compile(r"(?i)(?:of|or|nor|and|for|to|with|in)\b")
_SPEAKS = re.compile(r"(?i)\b(?:says|said|states|stated|reports|notes|noticed|denies|brought)\b")
_RELATIVE_OF = {
    "he": re.compile(r"(?i)(?:\w+ ){0,2}?\w*(?:father|dad|brother|son|uncle|husband)\b"),
    "she": re.compile(r"(?i)(?:\w+ ){0,2}?\w*(?:mother|mom|sister|daughter|aunt|wife)\b"),
}
_LOOK_AROUND = 200  # characters


class Line(NamedTuple):
    """A paragraph or an item of a list, on one line. A blank line has no text."""

    text: str
    bulleted: bool


def line_sentences(line: str) -> Iterator[str]:
    """Cuts at the full stops that surely end a sentence. A question keeps its mark."""
    start = 0
    for stop in _STOP.finditer(line):
        before = line[start : min(stop.start(), start + _LOOK_AROUND)]
        last = line[max(start, stop.start() - 12) : stop.start()]
        after = _STOP.split(line[stop.end() : stop.end() + _LOOK_AROUND], maxsplit=1)[0]
        if _ends_sentence(before, last, after):
            if sentence := line[start : stop.start()].strip():
                yield sentence + "?" if "?" in stop[0] else sentence
            start = stop.end()
    if sentence := line[start:].rstrip(".! ").strip():
        yield sentence


def _ends_sentence(before: str, last: str, after: str) -> bool:
    """Judges a stop by its sentence's first words, its `last` ones, and the words `after` it."""
    if not before or _NEVER_LAST.search(last) or is_verdict(after):
        return False
    pronoun = _RELATIVE_OF.get(after.partition(" ")[0].lower())
    if pronoun and pronoun.match(before) and not _SPEAKS.search(before):
        return False
    if NEW_STATEMENT.match(after) or _LABEL.match(after):
        return not (after[0].islower() and before[0].isupper() and _ABBREVIATION.search(last))
    if _ABBREVIATION.search(last):
        return False
    if after[:1].islower():
        # Any word may be an abbreviation, and only a writer who uses no capitals gives no sign.
        return not (before[0].isupper() or _GOES_ON.match(after) or _is_open(before))
    if _ACRONYM.match(after) and (short := _SHORT_WORD.search(last)) and _is_open(before):
        # An acronym has its capitals anywhere, as in "Denies tob. EtOH or drugs".
        return stand_alone([short[0]])
    return True


def _is_open(text: str) -> bool:
    """Whether words that follow could belong to a negation, a doubt or another person."""
    return bool(DOUBT.search(text) or OTHER_PERSON.search(text))


def _continues(previous: str, line: str) -> bool:
    if _is_wrapped(previous, line):
        return True
    if previous.endswith(":") or _LABEL.match(line) or ":" in previous:
        return False
    if previous.endswith("."):
        return bool(_ABBREVIATION.search(previous[-12:-1])) or is_verdict(line)
    is_prose = previous[0].isupper() or "," in previous
    goes_on = line[0].islower() and (_GOES_ON.match(line) or (is_prose and _is_open(previous)))
    return bool(goes_on) or is_verdict(line)


def _is_wrapped(previous: str, line: str) -> bool:
    """Whether the line before is long, or breaks off at a word that cannot end it."""
    if previous.endswith(":") or _LABEL.match(line):
        return False
    if ":" in previous and previous.lower().endswith((" no", " denies", " denied")):
        # "Tobacco: denies" is complete, whatever follows.
        return not previous.rpartition(" ")[0].endswith(":")
    return len(previous) >= _WRAPPED_LENGTH or bool(_UNFINISHED.search(previous[-10:]))


def split_lines(text: str) -> Iterator[Line]:
    """The paragraphs and list items, without bullets or de-identification marks."""
    text = _COMMA_FOR_BREAK.sub("\n", _HIDDEN.sub(" ", text)).replace(":,", ": ")
    parts: list[str] = []
    previous, bulleted = "", False
    for raw in text.splitlines():
        line = " ".join(raw.split())
        bullet = _BULLET.match(line)
        if not (line and previous and not bullet and _continues(previous, line)):
            yield Line(" ".join(parts), bulleted)
            parts, bulleted = [], bool(bullet)
        parts.append(line[bullet.end() :] if bullet else line)
        previous = line
    yield Line(" ".join(parts), bulleted)
