"""The English cues that deny a finding, and how far each reaches.

THCM-CAL's rules for propositions are built from the public lists, and its stored models read notes
by those rules, so a change to one needs a sentence in `common_jax/migrate.py`. A CALM model stores
`CUES` itself.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from common_jax.data.notes.heading_patterns import any_word

NEGATION = any_word("no not nil never neither without w/o")
# A list that follows one of these is denied to its end.
DENYING_VERB = r"(?:den(?:y|ies|ied|ying)|neg(?:ative|\.)? for|free of)"
CONTRAST = any_word("but however although whereas")
SUBJECT = any_word(r"he she they pt\.? (?:the\s)?patient there")
AFFIRMING_VERB = any_word(r"reports endorses admits complains c/o states")
ABBREVIATION = any_word("""
    abd abdom abn abnl adm ant art assoc bil bilat card cerv chr diff dis dz elev epig esp evid
    ext extr fam gen hep hist incl inf intracran lat lt mat mod musc neg neuro obstr occ pat
    periph pos poss post prev prob psych pulm resp rt sev sig signif surg susp sxs symp vag vasc
    wt [lr]
""")

_MINUS = r"[-\u2013\u2212]"
_CONTRACTED = r"\w++(?<=n)['\u2019]t"
_AUXILIARY = any_word("is are was were has have had does did will")
# These end a denial wherever they stand.
_TURN = any_word(rf"""
    {CONTRAST} {AFFIRMING_VERB} {NEGATION} den(?:y|ies|ied) though except apart aside besides
    other\sthan despite because due\sto secondary\sto which who while until so then now presents
    presented dx positive\sfor
""")
# These show that what follows a comma or an "and" is a statement, and no entry of a list.
_STATEMENT = any_word(rf"""
    {SUBJECT} {_AUXILIARY} i we it a an the with only just still also yes present positive noted
    seen normal(?:ly)? stable intact well shows? showed
""")
# A word that is no label, or what may stand within a finding.
_PIECE = (
    rf"(?:(?=\w++\. (?-i:[a-z])){ABBREVIATION}\.|\d+(?:[.,]\d+)+|\w++(?:['\u2019]\w+)?(?!:)"
    r"|[/&%<>=\"]|(?<=\w)-(?=\w)|\([^()\n]{2,40}\))"
)
# A line that ends with one of these was wrapped.
_GAP = r"(?:[ \t]*+|(?:(?<=\bor)|(?<=\bof)|(?<=\bany)) ?\r?\n)"
_CLAUSE = rf"(?:{_GAP}(?!{_TURN}\b|and (?:{_STATEMENT}|\w{{3,}}ed)\b){_PIECE}){{1,15}}+"
_ENTRY = rf"(?: *+(?!(?:{_TURN}|{_STATEMENT}|and|n?or)\b){_PIECE}){{1,5}}+"
_COMMA = r",(?: ?\r?\n)?"
_LIST_ENDS = rf"(?= *(?:[,.;)\r\n]|$|{CONTRAST}\b))"
_ENTRY_ENDS = r"(?= *(?:[,.;)|\r\n]|$|\w+:))"
_LONG_LIST = rf"(?=,[^,.;\n]{{1,60}}(?:,| and )(?![^.;\n]{{0,200}}?\b{NEGATION}\b))"
_CHANGE = any_word(r"""
    changes? improvement relief increase decrease reduction worsening progression resolution
    response
""")
_REACH = "|".join(
    [
        # "Non-tender" and "negative troponin" reach one word.
        r"(?(prefix)[- ]\w+|(?!))",
        # "No change in the mass" denies the change, and not the mass.
        rf"(?: \w+){{0,2}}? {_CHANGE}(?= (?:in|of|to|from|with)\b)",
        # "No distress, tachycardia" may affirm the second. A list shows itself by a closing "or",
        # by its verb, or by three entries, unless the cue is itself within a list.
        rf"{_CLAUSE}(?:(?:{_COMMA}{_ENTRY})*+(?:{_COMMA})? *(?:and/or|n?or)\b{_CLAUSE}"
        rf"|(?(verb)|(?(opens){_LONG_LIST}|(?!)))"
        rf"(?:(?:,? and|{_COMMA}){_ENTRY}(?:{_LIST_ENDS}|(?= and )))+)*",
    ]
)

# Each holds a cue and denies nothing.
_FALSE = any_word(rf"""
    not\s(?:only|just|necessarily|sure|certain|clear) no\s(?:doubt|\w+\sthan) whether\sor\snot
    with\s(?:and|or)\swithout (?:gram|triple|coag(?:ulase)?|false|culture)[\s-]neg(?:ative)?
    (?:cannot|not|{_CONTRACTED}|to|be)(?:\s(?:yet|be|been|\w+ly)){{0,3}}\s(?:ruled?\sout|excluded?)
""")
_NOT_FOUND = (
    r"(?:ruled out|excluded|absent|denied|not (?:been )?"
    + any_word("seen found identified present detected noted observed appreciated reported")
    + ")"
)
_NEGATIVE = r"(?:neg(?:ative)?|-ve)\b(?!\.? for\b)"
# As in "fever: no", "fever was ruled out", "fever absent", "HIV negative" and "HIV (-)".
_AFTER = "|".join(
    [
        rf" ?(?:[:=?]| {_MINUS}) *(?:no|none|nil|never|denies|{_NOT_FOUND}|{_NEGATIVE})"
        + _ENTRY_ENDS,
        rf" (?:is|was|has(?: been)?|(?P<plural>are|were|have(?: been)?)) (?:\w+ly |also |all )?"
        rf"(?:{_NOT_FOUND}\b(?! (?:for|to)\b)|{_NEGATIVE})",
        rf" {_NOT_FOUND}(?:{_ENTRY_ENDS}|(?= (?:on|by|in|at|and|but|today)\b))",
        rf"(?<!\ba)(?<!\band)(?<!\bwith)(?<!\bha[sd])(?<!\bthe)(?:[ -]|(?=-)){_NEGATIVE}",
        rf"-free\b| ?\({_MINUS}\)(?! ?\w)| ?{_MINUS}(?= *(?:[,;)]|\.(?!\d)|$))",
    ]
)
_BEFORE = (
    rf"(?P<verb>{DENYING_VERB}\b:?)|(?P<prefix>non|neg(?:ative)?)\b"
    rf"|(?:{NEGATION}|nor|cannot|absent|(?:absence|lack) of|ruled out|{_CONTRACTED})\b"
    rf"|\({_MINUS}\)"
)
# Up to four words.
_FINDING = (
    rf"(?:(?!(?:{_TURN}|{_STATEMENT}|and|n?or|for)\b)\w++(?:[-/'\u2019]\w++)*+(?: |\Z)){{1,4}}"
)

CUES: Mapping[str, str] = {
    "cues": (
        rf"(?i)(?:\b|(?=\())(?:(?<=\w)(?P<after>{_AFTER})|(?<![\w/])(?:{_FALSE}\b"
        rf"|(?P<opens>(?<!\w,)(?<!\w, ))?+(?P<before>{_BEFORE})(?P<denied>{_REACH})))"
    ),
    "finding": rf"(?i)(?<![\w/-]){_FINDING}\Z",
    "findings": (
        rf"(?i)(?<![\w/-])(?:(?:(?:(?!{_STATEMENT}\b)\w++ ?){{1,3}}, )*{_FINDING}(?:and|or) )?"
        rf"{_FINDING}\Z"
    ),
}
_LOOK_BACK = 100  # characters


class Denial(NamedTuple):
    """Where a cue starts and stops in a text, and where the words that it denies do."""

    cue: tuple[int, int]
    denied: tuple[int, int]


def denials(text: str, cues: Mapping[str, str]) -> Iterator[Denial]:
    """The denials in a text, in order.

    `cues` has the patterns of `CUES`. The first finds a cue that stands `before` what is `denied`,
    or `after` it. The others find the finding that ends at such a cue, or a `plural` cue's list.
    """
    done = 0
    for match in re.finditer(cues["cues"], text) if cues else ():
        if match["before"]:
            yield Denial(match.span("before"), match.span("denied"))
        elif match["after"]:
            behind = re.compile(cues["findings" if match["plural"] else "finding"])
            if found := behind.search(text, max(done, match.start() - _LOOK_BACK), match.start()):
                yield Denial(match.span(), found.span())
        done = match.end()
