"""The built-in headings: for each section, a pattern for its whole heading in lower case.

Where two patterns of a set match, the earlier one wins, and the `VARIANT_` patterns come first.
Stored models split notes by these, so a change needs a sentence in `common_jax/migrate.py`.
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
        r"|assessment|plan|a[/&]p|recommendations?|code status"
        r"|(?:assessment|impression)(?: and | & | ?/ ?)(?:plan|recommendations?)"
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


def any_word(words: str) -> str:
    """A pattern for any one of the patterns that white space separates in `words`."""
    return f"(?:{'|'.join(words.split())})"


_HISTORY = r"(?:history|hx|h/o)"
_LIST = r"(?: list)?"
_CURRENT = r"(?:(?:current|present|active|chronic|ongoing|known|other|significant|pertinent) )?"
HOSPITAL_COURSE = (
    r"(?:(?:brief|concise|detailed) )?(?:(?:summary|overview|details?) of (?:the )?)?(?:brief )?"
    r"(?:(?:(?:in-?)?hospital|hospitali[sz]ation|inpatient|[a-z]{0,2}icu|ccu|ward|floor) course"
    r"|hospital (?:stay|summary)|(?:course|summary) (?:in|of|during|on|while in) (?:the |this )?"
    r"(?:hospital(?: stay)?|hospitali[sz]ation|stay|admission|wards?|[a-z]{0,2}icu))"
)
_VARIANT_HISTORIES = {
    "family history": rf"fam(?:ily|\.)? ?(?:med(?:ical|\.)? )?{_HISTORY}|fmhx?|f/h",
    "social history": rf"(?:psycho)?soc(?:ial|\.)? ?{_HISTORY}|s/h",
    "medical history": (
        rf"(?:past|prior|previous) (?:(?:med|surg)(?:ical|\.)? )?{_HISTORY}|med\.? {_HISTORY}"
        rf"|surg\.? {_HISTORY}|mhx|pmhx?/pshx?|pmhsx|pmshx?|comorbidities"
        rf"|{_CURRENT}(?:medical )?problems? list|(?:current|active|chronic) problems"
        rf"|{_CURRENT}(?:past )?medical (?:problems|conditions)|history of chronic illness(?:es)?"
    ),
    "present illness": (
        r"(?:history|hx)(?: of)?(?: the)? present(?:ing)? (?:illness|complaint|problem)|hpc"
    ),
    "allergies": (
        r"(?:known|medication) allergies|allerg(?:y|ies) list|allergic reactions"
        r"|allergies to (?:medicines|medications)|allergies"
        r"(?: ?/ ?| and | & )(?:adverse (?:drug )?reactions|adrs?|intolerances|reactions)"
    ),
}
_VARIANT_MEDICATIONS = (
    rf"{_CURRENT}(?:home |outpatient )?(?:{_MEDICATIONS}|medicines|med(?= list)){_LIST}"
)
_VARIANT_EXAM = r"phys\.? exam|pex|physical findings"
_VARIANT_COURSE = rf"{HOSPITAL_COURSE}(?:\W.*)?"
_SIGNATURE = r"electronic signature|(?:electronically signed|signed(?: electronically)?) by"

VARIANT_DISCHARGE_PATTERNS = {
    **_VARIANT_HISTORIES,
    "chief complaint": r"c/c|reason for (?:visit|hospitali[sz]ation)",
    "medications on admission": _VARIANT_MEDICATIONS,
    "physical exam": _VARIANT_EXAM,
    "hospital course": _VARIANT_COURSE,
    "discharge medications": rf"discharge {_MEDICATIONS} list",
    "discharge instructions": r"discharge (?:plans?|instructions ?/ ?follow[ -]?up)",
    OTHER: _SIGNATURE,
}
VARIANT_GENERAL_PATTERNS = {
    **_VARIANT_HISTORIES,
    "family history": (
        rf"{_VARIANT_HISTORIES['family history']}|{_WORDS}(?<!medical/)(?:family|familial) {_WORDS}"
        rf"{_HISTORY}|family {_HISTORY} of {_WORDS}\w+|(?:maternal|paternal|parental"
        rf"|(?:mother|father|sibling)(?:'s)?) {_WORDS}{_HISTORY}"
    ),
    "social history": (
        rf"{_VARIANT_HISTORIES['social history']}|{_WORDS}"
        + any_word("""
            social smoking tobacco alcohol etoh substance drinking occupational work employment
            sexual travel marital military legal educational school
        """)
        + rf" (?:use |abuse )?{_HISTORY}|drug (?:use|abuse) {_HISTORY}|social habits"
    ),
    "reason for visit": r"c/c",
    "medications": rf"{_VARIANT_MEDICATIONS}|{_WORDS}{_MEDICATIONS} (?:list|prescribed)",
    "course": _VARIANT_COURSE,
    "examination": r"phys\.? exam|pex",
    "results": r"micro(?:biology)?|echo|mri|(?:lab|laboratory) (?:tests|last values)|diagnostics",
    "assessment": r"reassessment",
    "plan": r"patient education|plan ?/ ?disposition|discharge instructions ?/ ?follow[ -]?up",
    OTHER: _SIGNATURE,
}

# A heading of these words alone names its section, and is left out of the section's text.
NAME_WORDS = any_word(r"""
    a p c d f h o s and of the this for on at in upon to by or prior time day list brief concise
    current active chronic ongoing known other significant pertinent past previous present
    presenting initial final primary principal secondary clinical general patient interval interim
    admission admitting pre post preadmission pre-?op(?:erative)? post-?op(?:erative)? op operative
    (?:pre|post)procedure discharge arrival presentation transfer home outpatient hospital
    hospitali[sz]ation chief complaints? cc reasons? visit consult(?:ation)? referral indications?
    history hx illness(?:es)? hpi hpc subjective objective medical med surgical surg p?[ms]hx? pmhsx
    pmshx? problems? conditions? comorbidities family fam(?:hx)? fm?hx? (?:psycho)?social soc(?:hx)?
    personal medications? medicines meds drug allerg(?:y|ies|ic) adverse reactions adrs? review
    systems? symptoms ros physical phys exam(?:ination)? pex? vitals? signs diagnos[ie]s dx
    diagnostic findings? interpretations? procedures? operations? surgery performed done title name
    major invasive description details? techniques? narrative note report summary course results?
    data labs? laborator(?:y|ies) values tests? study studies imaging impressions?
    (?:re)?assessments? conclusions? discussion decision making plans? recommendations? care
    treatment management instructions follow up followup disposition facility service attending
    physician sex gender
""")
# With these it is still surely a heading, but it says what its text is about.
FIELD_WORDS = any_word(r"""
    an(?:a)?esthe(?:sia|tic) sedation complications? estimated blood loss specimens? removed drains?
    iv fluids received tourniquet urine output type used x rays? radiology pathology e[ck]g
    differential identifying goals education immunizations habits intolerances date birth death
    status weight vs code completed dictated signed electronic(?:ally)? signature mental emergency
    department room ed er [a-z]{0,2}icu ccu inpatient ward floor stay during while overview
    detailed issues? last prescribed
""")
# Headings that are also entries of a history or of a plan.
ENTRY = r"(?:.* )?" + any_word(r"""
        pe surgery operations? allerg(?:y|ies) reactions medications? meds an(?:a)?esthesia sedation
        complications? loss drains? implants? fluids labs? imaging x-rays? e[ck]g echo mri study
        pathology radiology immunizations treatment management follow-?up up education discharge
    """)
NEVER_A_HEADING = r"^(?:no|not|denies|s/p|status post|h/o|he|she)\b|\b(?:with|without|had|has)\b"
