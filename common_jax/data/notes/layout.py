"""Finds a note's headings, by their words and by where they stand, and cuts the note at them.

"Surgery" after a blank line is a heading, and among the entries of a medical history it is one more
entry. Where that stays in doubt, the words are marked as telling, and so are kept.
"""

import dataclasses
import functools
import re
import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from common_jax.data.notes.heading_patterns import AFTER_ADMISSION, ENTRY, NEVER_A_HEADING, OTHER
from common_jax.data.notes.headings import GENERAL, LONGEST_HEADING, Headings, Wording, heading_key

LINE_MARK = "<cr>"  # How the LCD benchmark writes a line break.
PREAMBLE = "preamble"
REACH = LONGEST_HEADING + 50
DECORATION = " \t\xa0=*#_-"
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
_LINE_MARK = re.compile(rf" ?{LINE_MARK} ?")
_NARRATIVES = ("present illness", "hospital course")
_ASIDE = re.compile(r"exam|pe|labs|results|imaging|studies|meds|medications|disposition|follow.?up")

# A list's bullet or number, after any decoration.
MARKER = re.compile(
    r"[\s#*=_]*?(?:(?P<bullet>[-*\u2022\u2013+>](?=\s)|[-\u2022](?=\w))"
    r"|(?P<number>\(?\d{1,2}(?:\.\d{1,2})*[.)](?!\d)|\d{1,2}(?:\.\d{1,2})+(?=\s)"
    r"|\(?(?:[IVX]{1,4}|[A-Za-z])[.)](?=\s)))\s*"
)
DECORATED = re.compile(r"\s*(?:#+ |[*=_-]{2})")

# The fields at the top of a MIMIC note share lines, with one space between them in some exports.
_FIELD = r"(?i:name|unit no|admission date|discharge date|date of birth|dob|age|sex|gender|service)"
_FORM_LINE = re.compile(rf"\s*{_FIELD}:")
_GAP_BEFORE_FIELD = re.compile(rf" (?={_FIELD}:)")
_SHORT_BETWEEN_COMMAS = re.compile(r"(?:^|(?<=\.),)(HPI|PMH|ROS|EXAM|MEDS|PLAN),(?=\S)")
_PLAIN_REST = re.compile(r" *[^\W_]")
_ENTRY = re.compile(ENTRY)
_NEVER_A_HEADING = re.compile(NEVER_A_HEADING)
_OF_OTHERS = ("family history", "social history")
_LISTS = ("medical history", "medications", "allergies", *_OF_OTHERS)
_OF_DISEASES = ("medical history", "family history", "diagnosis", "assessment")
_OF_ENTRIES = (*_OF_DISEASES, "plan")
_THE_PATIENTS_OWN = re.compile(r"past|medical|surg|^p[ms]|^mhx|present|hp[ic]|problem|subjective")


class Mark(NamedTuple):
    """A heading at `note[start:stop]`. `name` is its section, or None if it is unknown."""

    start: int
    stop: int
    words: str
    name: str | None
    telling: bool = False


@dataclasses.dataclass(frozen=True)
class Section:
    """A stretch of a note. The headings and bodies of a note's sections add up to the note.

    A `telling` heading says more than the section's name does, as "Smoking history" does.
    """

    name: str
    heading: str
    body: str
    telling: bool = False

    @property
    def text(self) -> str:
        """The body, with real line breaks in place of marks for them."""
        return (_LINE_MARK.sub("\n", self.body) if LINE_MARK in self.body else self.body).strip()


def cut_at(note: str, marks: Iterable[Mark]) -> list[Section]:
    """Returns the `PREAMBLE`, and the section that each known mark opens."""
    known = [mark for mark in marks if mark.name]
    last_start = {mark.name: mark.start for mark in known if not _is_aside(mark)}
    opened = [Mark(0, 0, "", PREAMBLE)]
    for mark in known:
        # "Labs:" within the story of an illness is not the section of results that comes later.
        comes_later = last_start.get(mark.name, 0) > mark.start
        if not (opened[-1].name in _NARRATIVES and comes_later and _is_aside(mark)):
            opened.append(mark)
    ends = [*(mark.start for mark in opened[1:]), len(note)]
    return [
        Section(str(mark.name), note[mark.start : mark.stop], note[mark.stop : end], mark.telling)
        for mark, end in zip(opened, ends, strict=True)
    ]


def _is_aside(mark: Mark) -> bool:
    return bool(_ASIDE.fullmatch(heading_key(mark.words)))


def _marks_in_line(line: str, headings: Headings, run_together: bool) -> Iterator[Mark]:
    """Yields the tags and the words before colons. `run_together` says that it is the only line."""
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
        first = max(position, end.start() - REACH)
        lead, qualifier = _unqualified(line[first : end.start()], headings)
        position = end.end()
        start, name = _heading_in(lead, first == 0, headings, run_together)
        if words := lead[start:].lstrip(DECORATION):
            start -= lead[:start].endswith(",")
            if name and (after := _AFTER_COLON.match(line, position)):
                position, name = after.end(), _qualified(name, qualifier, headings)
            yield Mark(first + start, position, words, name)


def _heading_in(
    lead: str, opens_line: bool, headings: Headings, run_together: bool
) -> tuple[int, str | None]:
    """Returns where a heading starts in the text before a colon, and its section if known."""
    if opens_line and (name := headings.section_of(lead.lstrip(DECORATION))):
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
            opens_line and not before.strip(DECORATION)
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
    """The section of a heading that `qualifier` follows, as in "Exam (discharge)"."""
    return headings.at_discharge if "discharge" in qualifier.lower() else name


class _Placed(NamedTuple):
    """A mark, and how it stands in the note."""

    mark: Mark
    colon: bool = True  # or a tag
    alone: bool = False  # Nothing follows it on its line.
    apart: bool = False  # It is decorated, or follows a blank line.
    marker: str | None = None  # "bullet" or "number"


def with_line_breaks(text: str) -> str:
    """Writes every kind of line break as a newline, and keeps every position."""
    text = text.replace(LINE_MARK, "\n".rjust(len(LINE_MARK)))
    return text.replace("\r\n", " \n").replace("\r", "\n")


def find_marks(note: str, headings: Headings) -> Iterator[Mark]:
    """Yields the headings, and what looks like a heading but is unknown, in order."""
    note = with_line_breaks(note)
    lined = "\n" in note.strip()
    above: _Placed | None = None
    for placed in _in_lines(note, headings) if lined else _in_one_line(note, headings):
        mark = placed.mark
        if not mark.name:
            yield mark
            continue
        written = note[mark.start : mark.stop]
        wording = headings.wording_of(mark.words)
        if _opens(placed, above, wording, written):
            crowded = above and not (placed.colon or placed.apart) and _topic(above) in _OF_ENTRIES
            in_doubt = bool(crowded) and _is_entry(mark)
            qualifier = re.search(r"[(\[]", written.partition(mark.words)[2])
            yield mark._replace(telling=wording != Wording.NAME or in_doubt or bool(qualifier))
            above = placed


def _in_lines(note: str, headings: Headings) -> Iterator[_Placed]:
    stop, blank = -1, True
    for line in note.split("\n"):
        start, stop = stop + 1, stop + 1 + len(line)
        colon = ":" in line or "<" in line
        # Without a colon, a line in lower case is likelier wrapped prose.
        if not (colon or blank) and line.lstrip()[:1].islower():
            continue
        after_blank, blank = blank, not line.strip().strip(DECORATION)
        if blank or not (colon or (len(line.strip()) <= REACH and line.rstrip()[-1] not in ".,")):
            continue
        # What follows a line's last colon plays little part, and the rest recurs in most notes.
        rest = _PLAIN_REST.match(line, line.rfind(":") + 1) if colon and "<" not in line else None
        for placed in _in_line(line[: rest.end()] if rest else line, after_blank, headings):
            mark = placed.mark
            moved = Mark(start + mark.start, start + mark.stop, mark.words, mark.name)
            yield _Placed(moved, placed.colon, placed.alone, placed.apart, placed.marker)


@functools.lru_cache(maxsize=2**12)
def _in_line(line: str, after_blank: bool, headings: Headings) -> list[_Placed]:
    marker = MARKER.match(line)
    if marker and heading_key(line.strip().partition(":")[0]) in headings.listed:
        marker = None
    kind = marker.lastgroup if marker else None
    apart = after_blank or bool(DECORATED.match(line))
    skipped = marker.end() if marker else 0
    line = line[skipped:]
    if ":" not in line and "<" not in line:
        words, qualifier = _unqualified(line.lstrip(DECORATION), headings)
        if not (name := headings.section_of(words)):
            return []
        mark = Mark(0, skipped + len(line.rstrip()), words, _qualified(name, qualifier, headings))
        return [_Placed(mark, colon=False, alone=True, apart=apart, marker=kind)]
    if _FORM_LINE.match(line):
        line = _GAP_BEFORE_FIELD.sub("\t", line)
    found = []
    for mark in _marks_in_line(line, headings, run_together=False):
        moved = mark._replace(start=mark.start and skipped + mark.start, stop=skipped + mark.stop)
        placed = _Placed(moved, alone=not line[mark.stop :].strip(DECORATION))
        found.append(placed if mark.start else placed._replace(apart=apart, marker=kind))
    return found


def _in_one_line(note: str, headings: Headings) -> Iterator[_Placed]:
    marks = list(_marks_in_line(note, headings, run_together=True))
    for short in _SHORT_BETWEEN_COMMAS.finditer(note):
        if name := headings.section_of(short[1]):
            marks.append(Mark(*short.span(), short[1], name))
    position = 0
    for mark in sorted(marks, key=lambda mark: mark.start):
        yield _Placed(mark._replace(start=max(mark.start, position)))
        if mark.name:
            position = mark.stop


def _opens(placed: _Placed, above: _Placed | None, wording: Wording, written: str) -> bool:
    """Whether known words open a section, given the heading `above` them."""
    mark = placed.mark
    key = heading_key(mark.words)
    if written.startswith("<") or (placed.colon and mark.name == AFTER_ADMISSION):
        return True
    if above and _topic(above) in _OF_OTHERS and key.endswith(("history", "hx")):
        # "Cancer history:" goes on with a family's history.
        is_own = _topic(placed) in ("medical history", "present illness")
        if is_own and not _THE_PATIENTS_OWN.search(key):
            return False
    if wording == Wording.LOOSE:
        return not _NEVER_A_HEADING.search(key) and _loose_opens(placed, above)
    if above is None or (placed.colon and "discharge" in written.lower()):
        return True
    if placed.marker and placed.marker != above.marker:
        # Numbered headings may follow a title, but entries of a plan are numbered too.
        return placed.marker == "number" and (placed.apart or not _is_entry(mark))
    if placed.colon or not _is_entry(mark):
        return True
    if key == "pe" and _topic(above) in _OF_DISEASES:
        # It is also a pulmonary embolism.
        return placed.apart and not above.colon
    if mark.name == above.mark.name:
        return False
    return placed.apart or mark.words.isupper() or _alike(placed, above)


def _loose_opens(placed: _Placed, above: _Placed | None) -> bool:
    """A phrase that only ends like a heading, such as "Knee surgery", must also stand like one."""
    words = placed.mark.words
    if above is None:
        return placed.colon or words.isupper()
    topic = _topic(above)
    if topic in _OF_OTHERS and words.lower().startswith(("history of", "hx of")):
        return False
    if placed.marker and placed.marker != above.marker:
        return False
    if not placed.colon:
        capitals = words.isupper() or words.istitle()
        return placed.apart and capitals and _alike(placed, above) and topic not in _LISTS
    if placed.alone:
        return True
    if topic in _LISTS:
        return _alike(placed, above) and (words.isupper() or placed.apart)
    return placed.apart or words.isupper() or _alike(placed, above)


def _alike(one: _Placed, other: _Placed) -> bool:
    """Whether two headings are written in one style. "HPI" is in capitals in every style."""
    same_case = one.mark.words.isupper() == other.mark.words.isupper() or (
        len(other.mark.words) <= 4 and _topic(other) not in _LISTS
    )
    return same_case and (one.colon, one.alone) == (other.colon, other.alone)


def _topic(placed: _Placed) -> str | None:
    return GENERAL.section_of(placed.mark.words)


def _is_entry(mark: Mark) -> bool:
    return bool(_ENTRY.fullmatch(heading_key(mark.words)))
