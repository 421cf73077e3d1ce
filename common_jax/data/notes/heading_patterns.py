"""The built-in headings: for each section, a pattern for its whole heading in lower case.

Where two patterns of a set match, the earlier one wins.
"""

OTHER = "other"
AFTER_ADMISSION = "after admission"

_ON_ADMISSION = r"(?:on|at|upon|prior to) (?:admission|presentation|arrival|transfer)"
_AT_DISCHARGE = r"(?:on|at|upon|prior to) (?:the )?(?:(?:time|day) of )?(?:discharge|d/c|death)"
_EXAM = r"(?:physical(?: exam(?:ination)?)?|exam(?:ination)?|pe)"
_MEDICATIONS = r"(?:medications?|meds)"
_DIAGNOSIS = r"(?:diagnos[ie]s|dx)"
_STATE = rf"(?:{_EXAM}|vitals?(?: signs)?|vs|labs|condition|status|weight)"
_STATE_AT_DISCHARGE = (
    rf"(?:{_STATE} )?{_AT_DISCHARGE}(?: {_STATE})?|(?:day of )?discharge"
    rf"|(?:discharge|d/c|death|final) {_STATE}"
)
_RESULTS = (
    r"(?:pertinent |admission )?(?:results|labs|laboratory(?: data| studies| values)?)"
    r"(?: on admission)?|imaging|studies"
)
_COVER = r"(?:admission|discharge) date|date of birth"
_CLOSING = r"addendum|completed by|dictated by"

ADMISSION_PATTERNS = {
    "chief complaint": r"(?:chief|presenting) complaints?|cc|reason for admission",
    "present illness": r"(?:history of (?:the )?)?present(?:ing)? illness|hpi",
    "medical history": r"(?:past )?(?:medical(?: and|/) ?)?(?:medical|surgical) history|p[ms]hx?",
    "medications on admission": (
        rf"(?:(?:pre-?)?admission |home |outpatient )?{_MEDICATIONS}(?: {_ON_ADMISSION}| at home)?"
    ),
    "allergies": r"(?:drug )?allerg(?:y|ies)",
    "physical exam": rf"(?:admission |initial )?{_EXAM}(?: {_ON_ADMISSION})?",
    "family history": r"family (?:medical )?(?:history|hx)|fhx?",
    "social history": r"social (?:history|hx)|shx?",
}

_STAY = {
    "major procedures": r"major surgical or invasive procedures?",
    "hospital course": (
        r"(?:(?:brief |concise )?summary of |brief )?(?:hospital|[a-z]{0,2}icu|ccu) course"
        r"(?: by [a-z]+)?"
    ),
    "discharge medications": (
        rf"(?:discharge|d/c|death|final) {_MEDICATIONS}|{_MEDICATIONS} {_AT_DISCHARGE}"
        rf"|{_AT_DISCHARGE} {_MEDICATIONS}"
    ),
    "discharge disposition": r"(?:(?:discharge|d/c|final) )?disposition",
    "facility": r"facility",
    "discharge diagnosis": rf"(?:discharge|d/c|death|final) {_DIAGNOSIS}",
    "discharge condition": _STATE_AT_DISCHARGE,
    "discharge instructions": r"(?:discharge|d/c|final) instructions",
    "followup instructions": r"follow[ -]?up(?: instructions| plans?)?",
}

# These end an admission section, and their text is left out.
NOT_ADMISSION_PATTERNS = {
    OTHER: (
        rf"{_COVER}|service|attending|review of systems|ros|{_RESULTS}|impression"
        r"|assessment(?: and plan)?"
    ),
    AFTER_ADMISSION: "|".join([*_STAY.values(), _CLOSING]),
}

DISCHARGE_PATTERNS = {
    "sex": r"sex|gender",
    "service": r"service",
    "attending": r"attending(?: physician)?",
    **ADMISSION_PATTERNS,
    "pertinent results": _RESULTS,
    **_STAY,
    OTHER: rf"{_COVER}|{_CLOSING}",
}

_WORDS = r"(?:[\w/&-]+ ){0,4}"
_OPERATION = r"(?:procedures?|operations?|surgery)"
_OF = r"(?:of|for|during) (?:the |this )?"
GENERAL_PATTERNS = {
    "reason for visit": (
        rf"{ADMISSION_PATTERNS['chief complaint']}|reasons? {_OF}{_WORDS}\w+|presenting problems?"
        rf"|{_WORDS}indications?(?: (?:{_OF}|and ){_WORDS}\w+)?"
    ),
    "present illness": (
        r"(?:brief |clinical |interval |current |interim )?(?:history|hx)|subjective|hpi|clinical"
        rf"|(?:brief )?history (?:of|and) {_WORDS}\w+|present(?:ing)? illness|identifying data"
        r"|identification|presentation"
    ),
    "family history": rf"family(?:/| and | ){_WORDS}(?:history|hx)|fhx?(?:/shx?)?",
    "social history": (
        rf"(?:psycho)?(?:social|personal) {_WORDS}(?:history|hx)|shx?(?:/fhx?)?|habits"
    ),
    "medications": rf"{_WORDS}{_MEDICATIONS}(?: (?:on|at|upon|prior to|history) ?{_WORDS}\w*)?",
    "allergies": rf"{_WORDS}allerg(?:y|ies)(?: to \w+)?",
    "medical history": rf"{_WORDS}(?:history|hx)|p[ms]hx?|immunizations|problem list",
    "review of systems": r"review of (?:systems?|symptoms)|systems? review|ros",
    "course": (
        rf"{_WORDS}course(?: in (?:the )?\w+)?|{_STAY['hospital course']}|{_STATE_AT_DISCHARGE}"
        r"|condition"
    ),
    "examination": rf"{_WORDS}{_EXAM}(?: {_ON_ADMISSION})?|objective|vitals|vital signs",
    "diagnosis": rf"{_WORDS}{_DIAGNOSIS}(?: (?:on|at) \w+)?",
    "findings": rf"{_WORDS}(?:findings?|interpretations?)(?: and \w+)?",
    "procedure in detail": (
        rf"(?:description|details?|technique|summary|narrative) {_OF}{_WORDS}\w+"
        rf"|{_WORDS}(?:in details?|techniques?|description|narrative)"
        rf"|(?:{_OPERATION}|operative|delivery) (?:details?|note|report|summary)"
    ),
    "procedure": (
        rf"{_WORDS}{_OPERATION}(?: (?:performed|done|planned))?|(?:study|test|exam) performed"
        r"|title|study|protocol"
    ),
    "anesthesia and operative data": (
        rf"{_WORDS}(?:an(?:a)?esthe(?:sia|tic)(?: used| type)?|sedation|complications?|blood loss"
        r"|specimens?(?: removed)?|drains?|fluids(?: received)?|tourniquet time|urine output)"
        r"|ebl|implants?|counts|hemostasis"
    ),
    "results": (
        rf"{_WORDS}(?:results?|labs?|laborator(?:y|ies)(?: \w+)?|data|studies|imaging|x-rays?)"
        r"|radiology|pathology|e[ck]g|comparison"
    ),
    "assessment": (
        rf"{_WORDS}(?:impressions?|assessments?|conclusions?|summary|discussion)"
        r"(?:(?: and | & | ?/ ?)\w+)?|a[/&]p|medical decision making"
    ),
    "plan": (
        rf"{_WORDS}(?:plans?|recommendations?|disposition|instructions|follow[ -]?up|goals)"
        r"|treatment|management|plan of care"
    ),
    OTHER: rf"{_COVER}|{_CLOSING}",
}

# The general sections in four groups: a few hundred notes cannot train nineteen heads.
BRIEF_GROUPS = {
    "problem and plan": ("reason for visit", "diagnosis", "assessment", "plan"),
    "narrative": (
        "present illness",
        "course",
        "procedure",
        "procedure in detail",
        "findings",
        "results",
    ),
    "background": (
        "medical history",
        "family history",
        "social history",
        "medications",
        "allergies",
        "review of systems",
        "examination",
        "anesthesia and operative data",
    ),
    OTHER: (OTHER,),
}
