"""Finds admission sections that state the patient's own death."""

import re
import string
from collections.abc import Mapping

from common_jax.data.notes.heading_patterns import any_word

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LOOK_BACK = 1000  # characters
_STOP = re.compile(r"(?<!\bmr)(?<!\bms)(?<!\bmrs)[.;!?] ")
_CLOCK = r"(?:at|@) (?:approximately |about |around )?[\d\[_]"
# A thing can be the subject of these, as a prescription or a battery is.
_OF_THINGS_TOO = ("expired", "died", "dead")
_DEATH = re.compile(
    r"\b(?:passed away|died|expired|deceased|dead|succumbed|no longer alive"
    rf"|passed(?= (?:{_CLOCK}|peacefully|comfortably|quietly))"
    r"|pronounced(?= (?:(?:at|on) [\d\[_]|by )|\s*(?:[.;]|$))"
    r"|(?:time|date|cause|declaration|pronouncement|certification) of death|tod(?=:? \d)"
    r"|death(?= (?:was |is )?(?:pronounced|declared|confirmed|certified|occurred|exam|note))"
    r"|(?:declared|confirmed|patient's) (?:brain )?death|post-?mortem exam)"
)
_DEATH_WORDS = (
    "passed",
    "died",
    "expired",
    "dece",
    "dea",
    "succ",
    "alive",
    "prono",
    "tod",
    "mortem",
)
_PERSON = re.compile(
    r"\b(?:(?P<relative>(?:grand|step)?(?:mother|father|parent|son|daughter|child)s?|mom|dad"
    r"|(?:brother|sister|sibling|aunt|uncle|cousin|niece|nephew|friend|partner|relative)s?"
    r"|wife|husband|spouse|children|twin|fiancee?|roommate|dog|cat)"
    r"|(?P<patient>patient|pt)(?!'s)|(?P<pronoun>he|she))\b"
)
_OTHER_PERSON = re.compile(
    rf"\b{any_word('driver passenger neighbou?r (?:boy|girl)friend donor baby fetus co-?worker')}\b"
)
# A relative who attends the death is not its subject.
_BYSTANDER = re.compile(r"\b(?:with|by|to) (?:his|her|the) \w+|\b\w+ (?:was )?at (?:the )?bedside")
_ADJECTIVE = re.compile(r"\b(?:more|most|less|very|quite|not|so) $")
_ABOUT_OTHERS = ("family history", "social history")

_BETWEEN_SUBJECT_AND_VERB = re.compile(
    r"(?:\b"
    + any_word(r"""
        is was were has had have been then later soon thereafter since now already to be found
        declared pronounced confirmed brain \w+ly
    """)
    + r" )*$"
)
_PERSON_OR_NONE = re.compile(
    r"(?:^|[^\w\s]|_|\d|\b(?:and|but|who|he|she|patient|pt|man|woman|n/a|(?:mr|mrs|ms)\.? \w+)) ?$"
)
_NOT_SO = re.compile(
    r"\b(?:not|never|nearly|almost|if|would have|could have|wish\w*|better off|thought|felt like"
    r"|afraid|fear\w*)\b[\w ]{0,20}$"
)
# "Expired insulin", "dead space" and "deceased donor" describe the next word.
_NOT_BEFORE_A_NOUN = re.compile(
    r"\s*(?:$|[^a-z\s-]|- |(?:\w+ly|"
    + any_word("""
        at on in with from of and after before during soon later while despite due prior within
        that this the today yesterday overnight upon by following per when no see
    """)
    + r")\b)"
)


def gives_outcome_away(sections: Mapping[str, str]) -> bool:
    """Whether a section says that the patient died. A relative's death does not count."""
    return any(_states_death(text, name in _ABOUT_OTHERS) for name, text in sections.items())


def _states_death(section: str, about_others: bool) -> bool:
    # Only ASCII letters are lowered, so that both texts have the same positions.
    text = section.translate(_LOWER)
    if not any(word in text for word in _DEATH_WORDS):
        return False
    for match in _DEATH.finditer(text):
        *earlier, before = _STOP.split(text[max(0, match.start() - _LOOK_BACK) : match.start()])
        phrase, after = match[0], section[match.end() : match.end() + 40]
        if _NOT_SO.search(before) or (phrase == "pronounced" and _ADJECTIVE.search(before)):
            continue
        if phrase in ("expired", "deceased", "dead") and not _NOT_BEFORE_A_NOUN.match(after):
            continue
        # A section is one line, so a capital may be all that is left of a line break.
        opens_line = section[match.start() : match.end()].istitle()
        subject = _BETWEEN_SUBJECT_AND_VERB.sub("", _BYSTANDER.sub(",", before))
        if phrase in _OF_THINGS_TOO and not (opens_line or _PERSON_OR_NONE.search(subject)):
            continue
        people = _people(before)
        if not people and earlier and not re.match(f" {_CLOCK}", after):
            people = _people(earlier[-1]) if phrase in ("deceased", "died") else []
        named = [person for person in people if person != "pronoun"]
        if _OTHER_PERSON.search(subject[-20:]):
            continue
        if named[-1] == "patient" if named else not about_others:
            return True
    return False


def _people(text: str) -> list[str | None]:
    return [match.lastgroup for match in _PERSON.finditer(_BYSTANDER.sub("", text))]
