"""The clinical words by which the rules know that a list is safe to cut.

They are few on purpose: a list with any other word stays whole. Stored models read notes by these,
so a change needs a sentence in `common_jax/migrate.py`.
"""

import re
from collections.abc import Sequence

from common_jax.data.notes.heading_patterns import any_word

# Each names a finding, wherever it stands in a list.
_WHOLE = any_word(r"""
    fevers? chills rigors sweats night\ssweats fatigue malaise lethargy nausea vomiting emesis
    diarrho?ea constipation heartburn reflux melena hematochezia hematemesis hemoptysis epistaxis
    cough wheez(?:e|es|ing) rales rhonchi crackles stridor sputum rhinorrhea shortness\sof\sbreath
    palpitations syncope presyncope dizziness vertigo lightheadedness diaphoresis claudication
    headaches? migraines? seizures? epilepsy confusion tremors? insomnia tinnitus diplopia jaundice
    loss\sof\sconsciousness weight\s(?:loss|gain) sore\sthroat anorexia dysphagia odynophagia
    incontinence murmurs? rubs? gallops? clubbing cyanosis guarding rebound ascites \w+megaly
    pneumonia pneumothorax asthma emphysema bronchitis tuberculosis hepatitis pancreatitis sepsis
    diabetes(?:\smellitus)? (?:hyper|hypo)(?:tension|thyroidism|xia)
    high\s(?:blood\spressure|cholesterol)
    obesity gout angina strokes? dementia delirium depression anxiety schizophrenia cirrhosis
    osteoarthritis osteoporosis glaucoma cataracts? psoriasis eczema lupus sleep\sapnea hemorrhoids
    (?:tachy|brady)cardia arrhythmias? \w+(?:emia|pnea|uria|penia) myalgias? arthralgias?
    htn hld dm2? t[12]dm n?iddm cad chf copd ckd esrd aki gerd osa bph cva tia n?stemi mi dvt pe
    afib a-fib pvd uti hiv sob cp doe pnd loc jvd brbpr n/v cabg ptsd ibs
""")
# These are found at a site, which may be that of an earlier entry: "leg pain or swelling".
_LOCAL = any_word(r"""
    pains? aches? pressure discomfort tightness tenderness swelling o?edema erythema redness
    numbness tingling weakness stiffness itching rash(?:es)? lesions? ulcers? mass(?:es)? bleeding
    bleeds? hemorrhage discharge effusions? fractures? dislocations? trauma injury infections?
    cancer stones? hernias? disease disorder syndrome failure insufficiency fibrillation flutter
    infarction attack embol(?:ism|us) aneurysm regurgitation obstruction congestion distension
    infiltrates? consolidation replacement repair surgery transplant bypass
""")
_BY_ENDING = r"\w{2,}(?:itis|osis|iasis|oma|opathy|ectomy|oplasty|otomy|ostomy)"
_SITE = any_word(r"""
    head neck back chest abd\.? abdominal flank pelvic epigastric hip knee leg calf ankle foot arm
    hand wrist shoulder joint muscle skin eye ear nasal sinus breast lung heart kidney liver bowel
    colon prostate bladder thyroid brain ovarian cervical lumbar spinal rectal vaginal urinary tract
    gi gastrointestinal peptic renal hepatic pulmonary pleural pericardial respiratory cardiac
    coronary artery myocardial atrial aortic mitral valve congestive vascular peripheral venous
    vein deep extremity lower upper inguinal hiatal gastroesophageal obstructive rheumatoid
    degenerative bipolar seizure reflux diabetic
""")
_QUALIFIER = any_word(r"""
    acute chronic mild moderate severe morbid stable benign essential recurrent paroxysmal left
    right bilateral metastatic end[\s-]stage s/p status\spost
    (?:un|well[\s-])?controlled (?:type|stage)\s(?:\d|i{1,3}|iv)
""")
_SUBSTANCE = any_word(r"""
    \w+(?:cillin|mycin|cycline|floxacin|statin|olol|pril|sartan|dipine|azole|azepam|codone|semide)s?
    \w+thiazide aspirin warfarin coumadin heparin plavix lasix insulin metformin prednisone digoxin
    albuterol levothyroxine ibuprofen nsaids acetaminophen tylenol codeine morphine demerol sulfa
    bactrim keflex cephalosporins latex iodine contrast tape shellfish peanuts? nuts eggs pollen
""")
_NUMBER = r"\d[\d.,/]*%?"
_DOSE = (
    rf"[a-z]+ {_NUMBER} ?(?:mg|mcg|g|units)"
    r"(?: (?:daily|nightly|prn|p\.?o\.?|q\.?d\.?|[btq]\.?i\.?d\.?))*"
)
_MEASURE = any_word(r"""
    t temp\.? temperature bp blood\spressure hr pulse heart\srate rr respirations respiratory\srate
    spo2 weight height wbc hgb hemoglobin hct hematocrit plt platelets na sodium k potassium
    chloride bicarbonate bun cr creatinine glucose calcium lactate inr ast alt albumin troponin
""")

_FINDING = re.compile(
    rf"(?P<before>(?:{_QUALIFIER} )*)(?P<site>(?:{_SITE} )*)"
    rf"(?:{_WHOLE}|(?P<local>{_LOCAL})|(?P<ending>{_BY_ENDING}))"
    rf"(?P<after>(?:,? {_QUALIFIER}| \({_QUALIFIER}(?:, {_QUALIFIER})*\))*)",
    re.I,
)
_DRUG_OR_VALUE = re.compile(rf"{_SUBSTANCE}|{_DOSE}|{_MEASURE} (?:of )?{_NUMBER}", re.I)
_LONGEST_TERM = 100  # characters

QUALIFIER = re.compile(_QUALIFIER, re.I)
SUBSTANCE = re.compile(_SUBSTANCE, re.I)
RELATIVE = any_word(r"""
    (?:great-?)?(?:grand|step-?)?(?:mother|father|parent|son|daughter|child)s? mom mum dad children
    (?:brother|sister|sibling|aunt|uncle|cousin|niece|nephew|relative|twin)s? grand[mp]a wife
    husband spouse partner (?:boy|girl)?friend roommate family familial maternal paternal fm?hx?
""")


def stand_alone(entries: Sequence[str], negated: bool = False) -> bool:
    """Whether every entry of a list is a known term that borrows no word from another."""
    sited = False
    for entry in entries:
        if len(entry) > _LONGEST_TERM:
            return False
        if _DRUG_OR_VALUE.fullmatch(entry):
            continue
        if not (found := _FINDING.fullmatch(entry)):
            return False
        # "No severe nausea or vomiting" does not say that there is no vomiting.
        if negated and (found["before"] or found["after"]):
            return False
        if sited and not found["site"] and (found["local"] or (negated and found["ending"])):
            return False
        sited |= bool(found["site"])
    return True
