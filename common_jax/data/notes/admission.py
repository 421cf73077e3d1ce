"""Keeps what was learnt after admission out of the admission sections.

A leaked outcome is worse than a lost line, so an unknown heading ends the section above it, unless
it reads as a part of that section: "Lungs:" in an exam, or "In the ED:" in the present illness.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from common_jax.data.notes.heading_patterns import AFTER_ADMISSION, HOSPITAL_COURSE, any_word
from common_jax.data.notes.headings import ADMISSION, GENERAL, heading_key
from common_jax.data.notes.layout import (
    DECORATED,
    DECORATION,
    MARKER,
    PREAMBLE,
    REACH,
    Section,
    with_line_breaks,
)

UNKNOWN = "under unknown headings"

_CHANGE_IN_HOSPITAL = ("physical exam", "medications on admission")
_PROSE_SECTIONS = ("chief complaint", "present illness", "physical exam")
_FROM_ADMISSION = re.compile(r"(?i)admi(?:ssion|t)|home|outpatient|initial|presentation")
_LONGEST_LABEL = 8  # words

# In the files of van Aken et al., each of these opens a line that holds its whole section.
_PREPARED = {
    "CHIEF COMPLAINT": "chief complaint",
    "PRESENT ILLNESS": "present illness",
    "MEDICAL HISTORY": "medical history",
    "MEDICATION ON ADMISSION": "medications on admission",
    "ALLERGIES": "allergies",
    "PHYSICAL EXAM": "physical exam",
    "FAMILY HISTORY": "family history",
    "SOCIAL HISTORY": "social history",
}

# These end a section wherever they stand, and with any punctuation.
_STAY = (
    rf"(?:{HOSPITAL_COURSE}|discharge (?:physical )?exam(?:ination)?"
    r"|(?:exam(?:ination)?|condition|status) (?:on|at|upon) discharge)"
)
_STAY_WORDS = ("course", "summary", "stay", "discharge")  # Quicker to look for than the pattern.
_RUN_IN_STAY = re.compile(
    rf"(?:^|(?<=[.,;]))[ \t#*=_-]*(?=[A-Z])(?i:{_STAY})(?=[ \t*=_]*(?:[-\u2013\u2014.(]|[A-Z]|$))"
    rf"|^[ \t]*{_STAY}(?= ?[-\u2013\u2014])",
    re.M,
)
# In a history these words may tell of an earlier stay, but not in an exam.
_EXAM_GOES_ON = re.compile(
    r"(?im)(?:^|(?<=[.;]))[ \t]*(?:on|at|upon|by) "
    r"(?:the )?(?:(?:time|day) of )?(?:discharge|death)\b"
)
_NAMES_THE_STAY = re.compile(
    rf"\b(?:{_STAY}|hosp\.? course|bhc|course (?:since|after)|d/?c (?:exam|pe|vitals|labs|meds)"
    r"|(?:hospital|inpatient|interval|interim|[a-z]{0,2}icu) (?:history|hx))\b"
)
_ANOTHER_STAY = re.compile(r"\b(?:osh|outside|prior|previous|past|recent|pre-?hospital)\b")
# The general headings of these sections are never a part of an admission section.
_OF_THE_WORKUP = ("diagnosis", "procedure", "anesthesia and operative data", "assessment", "plan")
_OF_THE_STAY = re.compile(rf"\b{any_word('course discharge outcome disposition dispo stay')}\b")
_LATER = re.compile(
    r"\b(?:hd|pod|day) ?#? ?\d|\b"
    + any_word(r"""
        hospitali[sz]ation inpatient [a-z]{0,2}icu ccu wards? floor post-?op\w* subsequent\w* later
        after\w* during since final last terminal end-of-life death dying died expir\w+ deceased
        autopsy post-?mortem prognosis comfort palliative hospice cmo code meeting addendum updates?
        progress events? issues management discharged goc goals treatment
    """)
    + r"\b"
)
_EARLIER = re.compile(
    r"\b(?:(?:on|at|upon) admission|time course"
    r"|last (?:tetanus|colonoscopy|menstrual|meal|dose|drink|use|seen|known)|"
    + any_word(r"""
        ed er emergency osh outside prior previous past before pre-?hospital ems arrival history hx
        vaginal nipple urethral penile ocular eye ear nasal wound
    """)
    + r")\b"
)
# What leads into a list in the middle of a story, as "His vitals were:" does.
_PROSE = re.compile(
    rf"^{any_word('he she they his her their pt patient per of')} |[,.;] | "
    + any_word(r"""
        is are was were has had for of with to on showed shows showing revealed reveals following
        follows includes? included including
        (?<!treatment\s)given received notable demonstrated reports? states
    """)
    + "$"
)
_JOINING = any_word(r"""
    and or of the in on at to for by other additional general current recent prior previous past
    pertinent relevant initial admission admit status right left upper lower bilateral \w \d+
""")
_BODY = r"""
    gen(?:eral)? appearance constitutional vitals? signs? temp\w* tmax pulses? heart rate rhythm
    blood pressure resp\w* o2 oxygen sats? saturation weight height pain heent head face facial
    scalp eyes? pupils? fund\w+ vis\w+ ears? hearing nose nasal mouth oral oropharynx throat neck
    thyroid lymph\w* nodes? chest thorax breasts? lungs? pulm\w* card\w+ vasc\w+ carotids? bruits?
    murmurs? radial femoral pedal peripheral abd\w* gastro\w+ liver rect\w+ genit\w+ pelvi[cs]
    groin renal urinary back spine extrem\w* limbs? arms? legs? hands? foot feet hips? knees?
    shoulders? joints? musculo\w+ edema varicosities skin derm\w* integument\w* wounds? incisions?
    neuro\w* mental orientation language speech memory recall attention cognition cranial nerves?
    motor strength tone sens\w+ reflex\w* toes coord\w* cerebellar gait station psych\w* mood
    affect behaviou?r thought insight judge?ment endocrine hemat\w+ lines? tubes? drains? access
    vent\w* settings exam\w* physical findings inspection palpation percussion auscultation system
    vagin\w+ urethr\w+ testic\w+ urine range motion [ivx]+-[ivx]+
    systems survey primary secondary airway breathing circulation
    vs cv cvs cor cns? ent gi gu msk ext le ue dtrs? mse? mmse gcs
"""
_TESTS = r"""
    labs? laboratory results imaging studies e[ck]g cxr ct mri echo x-rays? radiographs? data tests?
"""
_STORY = r"""
    ed er emergency department room osh outside hospital ems field scene triage arrival
    presentation clinic course pre-?hospital onset location duration quality severity timing
    context character radiation associated modifying aggravating alleviating relieving factors
    ros symptoms? source informant records? time consults? interventions? meds medications? note
    denies endorses positives? negatives? reports
"""
_DISEASES = r"""
    diseases? disorders? syndrome failure cancer tumou?r infections? illness(?:es)? conditions?
    problems? chronic acute medical surgical surger(?:y|ies) operations? risk factors? diabetes
    hypertension coronary artery atrial fibrillation kidney stroke onc\w* obstetric\w* gyn\w*
    childhood immuni[sz]ations? vaccin\w+ screening health maintenance hospitali[sz]ations
    \w+(?:itis|osis|emia|oma|pathy|ectomy|plasty|otomy)
"""
_PARTS = {
    "chief complaint": _STORY,
    "present illness": _STORY + _BODY + _TESTS,
    "medical history": _DISEASES + _BODY + _TESTS,
    "medications on admission": r"""
        meds medications? list home scheduled prn as needed daily over counter over-the-counter otc
        supplements? vitamins? herbals? inhalers? inhaled drops topical oral prescriptions?
        prescribed morning evening bedtime drips infusions? transfer osh
    """,
    "allergies": r"drugs? foods? medications? environmental seasonal latex contrast reactions? "
    r"intolerances? adverse allerg\w+",
    "physical exam": _BODY + _TESTS + " ed er arrival presentation",
    "family history": _DISEASES
    + r"""
        (?:grand)?(?:mother|father|parent)s? mom dad brothers? sisters? siblings? sons? daughters?
        child(?:ren)? aunts? uncles? cousins? maternal paternal side relatives? cause age death
    """,
    "social history": r"""
        tobacco smok\w+ cigarettes alcohol etoh drugs? illicits? recreational substances? use abuse
        habits caffeine diet exercise activit(?:y|ies) occupation\w* employment work education
        school marital married children family lives living situation arrangements? home housing
        residence supports? sexual travel pets hobbies religion functional baseline adls? iadls?
        mobility contacts? exposures? military legal language safety race
    """,
}
_PART_WORD = {name: re.compile(any_word(words)) for name, words in _PARTS.items()}
_JOINING_WORD = re.compile(_JOINING)
_LABEL = re.compile(rf"([^:\n]{{1,{REACH}}}):(?!\d\d)")
_WORD_OF_PROSE = re.compile(r" [a-z]{4}")
_AFTER_STOP = re.compile(r"(?<=[.,;])[ ,]*(?=[A-Z][^:.,;]{1,60}:)")


class _Label(NamedTuple):
    """Words at `body[start:stop]` that may be a heading."""

    start: int
    stop: int
    words: str
    colon: bool
    following: str  # the rest of its line
    apart: bool  # It is decorated, or follows a blank line.
    marker: str | None  # "bullet" or "number"


def prepared_sections(note: str) -> list[Section] | None:
    """The sections of a note that van Aken's pipeline has already cut, or None for any other."""
    if not note.startswith("CHIEF COMPLAINT:"):
        return None
    lines = [line.partition(":") for line in re.findall(r"[^\r\n]+\s*", note)]
    found = [heading for heading, _, _ in lines]
    if "PRESENT ILLNESS" not in found or found != [each for each in _PREPARED if each in found]:
        return None
    sections = (Section(_PREPARED[words], words + colon, body) for words, colon, body in lines)
    return [Section(PREAMBLE, "", ""), *sections]


def without_hindsight(sections: Sequence[Section], lined: bool) -> list[Section]:
    """Moves out of the admission sections all that may be later. `lined` notes have line breaks."""
    result: list[Section] = []
    filled: set[str] = set()
    in_course = may_be_later = False
    for section in sections:
        name = section.name
        if name in ADMISSION.names and not _FROM_ADMISSION.search(section.heading):
            changes = name in _CHANGE_IN_HOSPITAL
            repeated = name in filled
            if (in_course and (changes or repeated)) or (may_be_later and changes and repeated):
                section = dataclasses.replace(section, name=AFTER_ADMISSION)
        for part in _cut_short(section, lined) if section.name in ADMISSION.names else [section]:
            if part.name in ADMISSION.names:
                in_course = False
                if part.text:
                    filled.add(name)
            # The list of procedures comes before the present illness in MIMIC's template.
            in_course |= part.name == AFTER_ADMISSION and "procedure" not in part.heading.lower()
            may_be_later |= in_course or part.name == UNKNOWN
            result.append(part)
    return result


def _cut_short(section: Section, lined: bool) -> list[Section]:
    """The section up to the first heading that is no part of it, and then the rest."""
    body = with_line_breaks(section.body)
    end = None
    lower = body.lower()
    if any(word in lower for word in _STAY_WORDS) and (stay := _RUN_IN_STAY.search(body)):
        end, body = (*stay.span(), AFTER_ADMISSION), body[: stay.start()]
    may_go_on = section.name == "physical exam" and ("discharge" in lower or "death" in lower)
    if may_go_on and (later := _EXAM_GOES_ON.search(body)):
        end, body = (*later.span(), AFTER_ADMISSION), body[: later.start()]
    labelled = False
    for label in _labels(body, lined):
        if name := _section_under(label, section, body, labelled):
            end = label.start, label.stop, name
            break
        labelled |= label.colon
    if end is None:
        return [section]
    start, stop, name = end
    rest = Section(name, section.body[start:stop], section.body[stop:])
    return [dataclasses.replace(section, body=section.body[:start]), rest]


def _labels(body: str, lined: bool) -> Iterator[_Label]:
    """What stands before a colon at the start of a line or a sentence, and short lines."""
    stop, blank = -1, False
    for line in body.split("\n"):
        start, stop = stop + 1, stop + 1 + len(line)
        if ":" not in line and line[:1].islower():
            blank = False
            continue
        text = line.strip(DECORATION)
        after_blank, blank = blank, not text and start > 0
        if not text or (":" not in text and (text[0].islower() or text[-1] in ".,")):
            continue
        apart = after_blank or bool(DECORATED.match(line))
        if ":" not in text and (len(text) > REACH or (not apart and _WORD_OF_PROSE.search(text))):
            continue
        marker = MARKER.match(line)
        first, kind = (marker.end(), marker.lastgroup) if marker else (0, None)
        if ":" not in text:
            words = line[first:].strip(DECORATION)
            yield _Label(start, start + len(line.rstrip()), words, False, "", apart, kind)
            continue
        later = _AFTER_STOP.finditer(line, first + 1, line.rfind(":") + 1)
        places = [first, *map(re.Match.end, later)]
        for place, next_place in itertools.pairwise([*places, len(line)]):
            if found := _LABEL.match(line, place, next_place):
                opens = place == first
                yield _Label(
                    start=start if opens else start + place,
                    stop=start + found.end(),
                    words=found[1].strip(DECORATION + ","),
                    colon=True,
                    following=line[found.end() : found.end() + REACH].strip(DECORATION + ","),
                    apart=apart and opens,
                    # Within a line of a note that has lines, a label is as weak as a list's entry.
                    marker=kind if opens or not lined else "bullet",
                )


class _Meaning(NamedTuple):
    """What a label's words say, wherever they stand."""

    words: int  # 0 if they are prose, or too many
    names_stay: bool
    later: str | None  # the section for words that hint at a later time
    part: bool  # They name a part of the section.
    partly: bool  # Some of them do.
    workup: bool
    abbreviation: bool


@functools.lru_cache(maxsize=2**12)
def _meaning(label: str, section: str) -> _Meaning:
    key = heading_key(re.sub(r"\(.*?\)|\[\*\*.*?\]", " ", label))
    words = re.findall(r"[^\W_][\w-]*", key)
    own = [word for word in words if not _JOINING_WORD.fullmatch(word)]
    usual = [bool(_PART_WORD[section].fullmatch(word)) for word in own]
    later = None
    if _OF_THE_STAY.search(key):
        later = AFTER_ADMISSION
    elif _LATER.search(key) and not (section == "family history" and all(usual)):
        later = UNKNOWN
    return _Meaning(
        words=0 if len(words) > _LONGEST_LABEL or _PROSE.search(key) else len(words),
        names_stay=bool(_NAMES_THE_STAY.search(key)) and not _ANOTHER_STAY.search(key),
        later=None if _EARLIER.search(key) else later,
        part=all(usual) or words[-1] in ("history", "hx"),
        partly=any(usual),
        workup=GENERAL.section_of(key) in _OF_THE_WORKUP,
        abbreviation=len(own) <= 2 and all(len(word) <= 4 for word in own),
    )


def _section_under(label: _Label, section: Section, body: str, labelled: bool) -> str | None:
    """Where the text under `label` goes, or None if it stays. `labelled`: others came before."""
    meaning, capitals = _meaning(label.words, section.name), label.words.isupper()
    if meaning.names_stay and (label.colon or capitals or label.words.istitle() or label.apart):
        return AFTER_ADMISSION
    if not meaning.words or (meaning.part and not meaning.later):
        return None
    is_list = section.name not in _PROSE_SECTIONS
    first = not body[: label.start].strip()
    if not label.colon and (first or not _stands_bare(label, section, body)):
        return None
    set_off = label.apart or not label.following
    if meaning.later and (set_off or capitals or not is_list or label.marker != "bullet"):
        return meaning.later
    if meaning.part:
        return None
    if meaning.workup and label.colon and not (label.marker or first):
        return UNKNOWN
    # An abbreviation, or words in lower case, must stand alone after a finished sentence.
    if meaning.abbreviation or not label.words[0].isupper():
        alone = label.colon and not label.following
        if not (alone and (label.apart or body[: label.start].rstrip().endswith("."))):
            return None
    if label.marker and (label.following or is_list):
        return None
    if set_off and not first and label.following[:1].isdigit():
        return None
    if not label.following or (label.apart and not first):
        return None if is_list and label.following and meaning.partly else UNKNOWN
    is_entry = first or meaning.partly or label.following[0].isdigit()
    if is_list:
        is_entry |= meaning.words == 1 or not capitals
    return None if is_entry or (labelled and meaning.words == 1) else UNKNOWN


def _stands_bare(label: _Label, section: Section, body: str) -> bool:
    """Whether a line without a colon is set like a heading, and has text under it."""
    under = body[label.stop : label.stop + REACH].strip()
    if not under or under.partition("\n")[0].isupper() or label.marker:
        return False
    if label.words.isupper():
        is_prose = section.name in _PROSE_SECTIONS
        return label.apart or is_prose or bool(_OF_THE_STAY.search(label.words.lower()))
    decorated = DECORATED.match(body, label.start)
    capitalised = all(word[0].isupper() or len(word) <= 3 for word in label.words.split())
    as_above = ":" not in section.heading and not section.heading.isupper()
    return bool(decorated or (label.apart and capitalised and as_above)) or (
        capitalised and bool(_OF_THE_STAY.search(label.words.lower()))
    )
