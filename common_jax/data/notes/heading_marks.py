"""Finds where the headings of a note stand, whether it has line breaks, tags or neither."""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from common_jax.data.notes.heading_patterns import OTHER
from common_jax.data.notes.headings import LONGEST_HEADING, Headings

LINE_MARK = "<cr>"  # How the LCD benchmark writes a line break.

_REACH = LONGEST_HEADING + 50
_DECORATION = " \t\xa0=*#_-"
_TAG_OR_COLON = re.compile(r"<(?P<tag>[A-Z][A-Z /_-]{1,60})>:?|:")
# Where line breaks became commas, a heading that had a line to itself stands between two.
_OR_BETWEEN_COMMAS = re.compile(
    rf"{_TAG_OR_COLON.pattern}|(?:^|,)(?P<bare>[A-Z][A-Z /&-]{{4,60}})(?=,\S)"
)
_QUALIFIER = re.compile(r"(?:\([^()]{0,40}\)|\[\*\*[^\]]*\]|# ?[0-9])$")
_PHRASE = re.compile(r"[\w \t/&'-]*")
_WORD = re.compile(r"[^\W\d_][\w/&'-]*")
_LAST_WORD = re.compile(r"\b([^\W\d_]+) $")
_AFTER_COLON = re.compile(r"\*\*|[ \t]*,|")
_DISCHARGE_EXAM = re.compile(
    r"\b(?:discharge (?:physical )?exam(?:ination)?|(?:physical )?exam (?:on|at) discharge)$", re.I
)


class Mark(NamedTuple):
    """A heading at `note[start:stop]`. `name` is its section, or None if it is unknown."""

    start: int
    stop: int
    words: str
    name: str | None


def find_marks(note: str, headings: Headings) -> Iterator[Mark]:
    """Yields the known headings, and what looks like a heading but is unknown, in order."""
    # A stand-in of the same length keeps every position.
    note = note.replace(LINE_MARK, "\n".rjust(len(LINE_MARK)))
    note = note.replace("\r", "\n")
    run_together = "\n" not in note.strip()
    stop = -1
    for text in note.split("\n"):
        offset, stop = stop + 1, stop + 1 + len(text)
        if ":" in text or "<" in text or (run_together and "," in text):
            for mark in _marks_in_line(text, headings, run_together):
                yield Mark(mark.start + offset, mark.stop + offset, mark.words, mark.name)
        elif 0 < len(text) <= _REACH and not (text[0].islower() or text[-1] in ".,"):
            words, qualifier = _unqualified(text.lstrip(_DECORATION), headings)
            # Without a colon, one short or lower-case word on a line is likelier wrapped prose.
            if len(words) > 4 and not words[0].islower() and (name := headings.section_of(words)):
                yield Mark(offset, stop, words, _qualified(name, qualifier, headings))


def _marks_in_line(line: str, headings: Headings, run_together: bool) -> Iterator[Mark]:
    position = 0
    for end in (_OR_BETWEEN_COMMAS if run_together else _TAG_OR_COLON).finditer(line):
        if end.lastgroup == "bare":
            if name := headings.section_of(end["bare"]):
                yield Mark(max(end.start(), position), end.end() + 1, end["bare"], name)
                position = end.end() + 1
            continue
        if end["tag"]:
            # A tag is a heading for certain, so even an unknown one ends the section before it.
            if not (name := headings.section_of(end["tag"])):
                yield Mark(*end.span(), end["tag"], None)
            yield Mark(*end.span(), end["tag"], name or OTHER)
            position = end.end()
            continue
        first = max(position, end.start() - _REACH)
        lead, qualifier = _unqualified(line[first : end.start()], headings)
        position = end.end()
        start, name = _heading_in(lead, first == 0, headings, run_together)
        if words := lead[start:].lstrip(_DECORATION):
            start -= lead[:start].endswith(",")
            if name and (after := _AFTER_COLON.match(line, position)):
                position, name = after.end(), _qualified(name, qualifier, headings)
            yield Mark(first + start, position, words, name)


def _heading_in(
    lead: str, opens_line: bool, headings: Headings, run_together: bool
) -> tuple[int, str | None]:
    """Returns where a heading starts in the text before a colon, and its section if known."""
    if opens_line and (name := headings.section_of(lead.lstrip(_DECORATION))):
        return 0, name
    backwards = _PHRASE.match(lead[::-1])
    phrase_start = len(lead) - (backwards.end() if backwards else 0)
    unknown_start = len(lead)
    for word in _WORD.finditer(lead, phrase_start):
        before, words = lead[: word.start()], lead[word.start() :]
        if words[0].islower():
            continue
        name = headings.section_of(words)
        if name and _starts_heading(before, words, run_together):
            return word.start(), name
        opens = before.rstrip().endswith((",", ".")) or (
            opens_line and not before.strip(_DECORATION)
        )
        if opens and len(words.split()) <= 6:
            unknown_start = word.start()
    # An exam at discharge gives the outcome away, so it counts wherever and however it stands.
    if exam := _DISCHARGE_EXAM.search(lead):
        return exam.start(), headings.section_of(exam[0])
    return unknown_start, None


def _starts_heading(before: str, words: str, run_together: bool) -> bool:
    """Whether known `words` within a line are a heading, not prose or the end of a longer one."""
    if before.endswith(("   ", "\t")):
        return True
    if not run_together:
        return words.isupper() and len(words) > 4 and before.rstrip().endswith((",", ".", ";"))
    previous = _LAST_WORD.search(before)
    if not previous or previous[1][0].islower() or " " in words:
        return True
    # A word of the same case belongs to the heading, unless it is all that follows a colon.
    return previous[1].isupper() != words.isupper() or before[: previous.start()].isspace()


def _unqualified(text: str, headings: Headings) -> tuple[str, str]:
    """Splits "Exam (day 2)" into the words and what qualifies them."""
    text = text.rstrip(" \t\xa0=*")
    if (
        text.endswith((")", "]", *string.digits))
        and (found := _QUALIFIER.search(text))
        and not headings.section_of(text)
    ):
        return text[: found.start()].rstrip(), found[0]
    return text, ""


def _qualified(name: str, qualifier: str, headings: Headings) -> str:
    return headings.at_discharge if "discharge" in qualifier.lower() else name
