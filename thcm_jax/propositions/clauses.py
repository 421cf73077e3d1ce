"""Cuts a sentence into findings, only where each keeps its negation, its subject and its noun.

No list of cues is complete, so the rules look for reasons to cut, and else leave the clause whole:
a new statement begins, or every entry of a list is a known term.
"""

import functools
import re

from common_jax.data.notes.heading_patterns import any_word
from common_jax.data.notes.negation import AFFIRMING_VERB, CONTRAST, DENYING_VERB, NEGATION, SUBJECT
from thcm_jax.propositions.terms import QUALIFIER, RELATIVE, SUBSTANCE, stand_alone

LABEL = re.compile(r"([A-Za-z][\w/' -]{0,40}):\s+(?=\S)")
DOUBT = re.compile(
    r"(?i)(?<![\w/])"
    + any_word(rf"""
        {NEGATION} non den(?:y|ies|ied|ying|ials?) neg(?:atives?)? -ve
        free\sof absen(?:t|ce) lack(?:s|ing)? rule[ds]?\sout r/o excluded possibl[ey] probabl[ey]
        suspect(?:ed)? question concern(?:ing)?\sfor suspicious\sfor unlikely cannot if risks?\sof
    """)
    + r"\b|n['\u2019]t\b|\([-\u2013\u2212]\)"
)
OTHER_PERSON = re.compile(rf"(?i)\b{RELATIVE}\b")
NEW_STATEMENT = re.compile(
    r"(?i)(?:and |also )?"
    + any_word(rf"""
        {SUBJECT} {AFFIRMING_VERB} has had does\s(?:have|report|endorse|admit) notes
        positives?(?:\sfor|(?=:)) no denies denied negative\sfor
    """)
    + r":? (?=\S)|\(?\+\)? ?(?=[a-z])|\(-\) ?(?=[a-z])"
)

_OUTSIDE_BRACKETS = r"(?![^()]{0,200}\))"
_COMMA = r",(?!\d{3}\b)"
_CONTRAST = rf"[,;]? {CONTRAST}\b,?"
_JOINT = re.compile(rf"(?i)((?:{_CONTRAST}|;|{_COMMA}){_OUTSIDE_BRACKETS} ?)")
_LIST_JOINT = re.compile(
    rf"(?i)((?:,? (?:and/or|and|or|nor) |(?:;|{_COMMA}) ?){_OUTSIDE_BRACKETS})"
)
_INTRODUCTION = re.compile(
    r"(?i)(?:on|in|at|after|before|during|upon|per|when|given|since|as|regarding|although|while)\b"
    r"|(?:otherwise|however|overall|also|then|next|now|today|yesterday|\w+ly)$"
)
_VERB = re.compile(r"(?i)\w (?:is|are|was|were|has|have|had|shows?|showed|revealed) \w")
# These govern all the rest of their sentence.
_GOVERNS = re.compile(
    rf"(?i)\b(?:{RELATIVE}|if|unless|whether|should|return|call|watch|risks?|allerg\w+)\b"
)
_NAMES_PERSON = re.compile(rf"(?i)(?:(?:the|his|her|a|one) )?(?:patient|pt|{RELATIVE}):? \w")
_REFERS_BACK = re.compile(
    r"(?i)\b(?:it|them|these|those|both|either|neither|none|such|same|above|which|ruled out"
    r"|excluded|unlikely|no longer|th(?:is|at)(?! (?:morning|time|week|he|she|the)\b)"
    r"|no (?:\w+ )?(?:evidence|signs?|history|hx)(?! (?:of|for)\b))\b"
)
_VERDICT_WORD = re.compile(
    any_word(r"""
        yes no not non?e nil never neg negative positive absent present den(?:y|ies|ied) ruled out
        excluded unlikely doubtful resolved normal unknown unremarkable seen found noted reported
        reports confirmed identified detected evidence said says states he she they pt patient the
        this that it these all both any of is are was were has had have been later since now by per
    """)
)
_OPENS_LIST = re.compile(
    rf"(?i)(?<![\w/])(?:(?P<negation>(?P<verb>{DENYING_VERB})|no|without|w/o)(?: any)?"
    r"(?: (?:known |further |recent )?(?:history|hx\.?|evidence|signs?|symptoms) of)?"
    r"|(?P<allergy>allerg(?:ic|y|ies) to)|(?:history|hx\.?) of|(?:significant|notable) for):? "
)
_LEADING_CONJUNCTION = re.compile(r"(?i)^(?:and|also|but|however),? ")


@functools.lru_cache(maxsize=2**14)
def cut_sentence(sentence: str) -> tuple[str, ...]:
    """The sentence's findings. A label, such as "Lungs:", goes with each that it covers."""
    found, prefix = [], ""
    for statement in _statements(sentence):
        if label := LABEL.match(statement):
            prefix = "" if DOUBT.search(label[1]) else f"{label[1].strip()}: "
            statement = statement[label.end() :] if prefix else statement
        statement = _LEADING_CONJUNCTION.sub("", statement).strip(" ,;:")
        wanted = r"\w" if prefix else r"[^\W\d_].*\w"
        found += [prefix + text for text in _findings(statement) if re.search(wanted, text)]
    return tuple(found)


def is_verdict(text: str) -> bool:
    """Whether it only answers for what came before, as "Ruled out" or "Patient denies" does."""
    words = re.findall(r"\w+", text.lower())
    return bool(words) and all(map(_VERDICT_WORD.fullmatch, words))


def is_list_of_terms(text: str) -> bool:
    return all(stand_alone([entry]) for entry in _entries(text)[0])


def _statements(sentence: str) -> list[str]:
    first, *rest = _JOINT.split(sentence)
    governed = bool(_GOVERNS.search(sentence))
    statements = [[first]]
    for joint, piece in zip(rest[::2], rest[1::2], strict=True):
        if _opens(piece, joint.strip(), statements[-1], governed):
            statements.append([piece])
        else:
            statements[-1] += [joint, piece]
    return ["".join(parts) for parts in statements]


def _opens(piece: str, joint: str, before: list[str], governed: bool) -> bool:
    """Whether `piece` starts a statement that needs nothing from the pieces `before` it."""
    if is_verdict(piece) or _REFERS_BACK.search(piece):
        return False
    if governed:
        is_clause = len(before[-1].split()) > 2 and _NAMES_PERSON.match(before[0])
        return bool(joint != "," and is_clause and _NAMES_PERSON.match(piece))
    if _INTRODUCTION.match(before[0]) and not any(map(NEW_STATEMENT.match, before[1:])):
        return False
    if NEW_STATEMENT.match(piece):
        return True
    if LABEL.match(piece):
        return bool(LABEL.match(before[0])) and not DOUBT.search(before[0].partition(":")[0])
    return joint != "," and bool(_VERB.search(piece) and _VERB.search(before[0]))


def _findings(statement: str) -> list[str]:
    """Cuts a list of known terms. "Denies fever or cough" gives each its "Denies"."""
    cue = _OPENS_LIST.search(statement)
    lead = statement[: cue.end()] if cue else ""
    entries, joints = _entries(statement[len(lead) :])
    alternatives = [joint.endswith("or") for joint in joints]
    if not joints or (cue and ";" in joints):
        return [statement]
    if cue and cue["negation"]:
        # "No distress, tachycardia" may affirm the second. Only a closing "or" rules that out.
        safe = (cue["verb"] or alternatives[-1]) and stand_alone(entries, negated=True)
    elif any(alternatives) or DOUBT.search(lead):
        safe = False
    elif cue and cue["allergy"]:
        safe = all(map(SUBSTANCE.fullmatch, entries))
    else:
        safe = stand_alone(entries)
    return [lead + entry for entry in entries] if safe else [statement]


def _entries(text: str) -> tuple[list[str], list[str]]:
    """A list's entries, and the commas or words between them. "Diabetes, type 2" is one entry."""
    first, *rest = _LIST_JOINT.split(text)
    entries, joints = [first], []
    for joint, entry in zip(rest[::2], rest[1::2], strict=True):
        if QUALIFIER.fullmatch(entry):
            entries[-1] += joint + entry
        else:
            entries.append(entry)
            joints.append(joint.strip())
    return entries, joints
