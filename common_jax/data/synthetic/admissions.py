"""Synthetic repeat admissions and their true model, as a data frame or as MIMIC-III's tables.

Every planted pair is drawn independently of the others and at the same rates. So pairing one's
source with another's target gives a decoy whose two ends are exactly as frequent.
"""

import dataclasses
import datetime
import random
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common_jax.data.admissions.tidy import Admissions
from common_jax.data.icd.cms_tables import describe
from common_jax.data.synthetic.notes import fill
from common_jax.data.synthetic.tables import check_patients, write_tables

# A finding in the note, and the code that it triggers in the same admission.
TRIGGERS = {
    "Black tarry stools": "5789",
    "Rusty sputum": "486",
    "Burning on passing water": "5990",
    "Swollen ankles": "4280",
    "Irregular pulse": "42731",
    "Hot painful big toe": "2749",
    "Yellow eyes": "5715",
    "Loud snoring": "32723",
    "Cold intolerance": "2449",
    "Pale skin": "2859",
    "Spreading redness over one shin": "6826",
    "Tongue biting": "78039",
}
# A code, and the code that follows it in the next admission.
PROGRESSIONS = {
    "4019": "431",
    "25000": "7854",
    "3051": "496",
    "73300": "8054",
    "2720": "41401",
    "53081": "5070",
    "57420": "5770",
    "27801": "71536",
    "60001": "591",
    "3320": "E8889",
    "4241": "7802",
    "27651": "5849",
}
_CHRONIC = (
    "311 30000 49390 412 V5861 V4581 V1582 4439 7140 3659 33829 56210 V103 V1046 34590 07054 "
    "29680 340 6961 5559"
)
_ACUTE = (
    "2762 2761 2768 2767 2875 51881 0389 99591 5119 5180 4589 78552 2930 00845 56400 78791 7907 "
    "2851 79092 42789 41071 5601 5609 70703 2639 78060 78650 7840 7804 1120 4660 4619 5409 5921 "
    "45340 41519 4359 7242 920 2753"
)
CHRONIC_CODES, ACUTE_CODES = tuple(_CHRONIC.split()), tuple(_ACUTE.split())

_SOURCE_RATE, _EFFECT_RATE, _SPONTANEOUS_RATE = 0.2, 0.85, 0.02
_LASTING_FINDING = 0.6  # The chance that a finding is as it was in the last admission.
_CHRONIC_RATE, _RECORDED_RATE = 0.12, 0.8

_STAYS = {1: 5, 2: 40, 3: 30, 4: 15, 5: 10}  # Admissions, and the percentage of patients.
_WITHOUT_NOTE, _WITHOUT_CODES = 0.03, 0.01
_COMPLAINTS = (
    "{Mild|Worsening} {headache|fatigue|nausea|dizziness|back pain}",
    "{Poor|Normal} appetite",
    "{Sleeps badly|Sleeps well}",
    "{Came from clinic|Brought in by family|Came by ambulance}",
    "{No recent travel|No sick contacts}",
)
_OTHER_SECTIONS = (
    "Physical Exam:\n{Alert|Drowsy|Anxious}. Lungs {clear|with scattered wheezes}.\n\n"
    "Medications on Admission:\n{Aspirin 81|Sertraline 50|Famotidine 20|Acetaminophen 500} mg.\n\n"
    "Social History:\n{Lives alone|Lives with family|Retired}."
)


@dataclasses.dataclass(frozen=True)
class Stay:
    """The findings that trigger codes, and all the codes, of one admission."""

    findings: list[str]
    codes: list[str]


def planted_pairs() -> pd.DataFrame:
    """The planted pairs and their decoys: `kind`, `source`, `target` and `planted`.

    A source is a proposition, as the rule-based extractor gives it, or a code.
    """
    rows = [
        (kind, source, target, pairs[source] == target)
        for kind, pairs in (("proposition-code", TRIGGERS), ("code-later code", PROGRESSIONS))
        for source in pairs
        for target in pairs.values()
    ]
    return pd.DataFrame(rows, columns=["kind", "source", "target", "planted"])


def draw_stays(count: int, rng: random.Random) -> list[Stay]:
    """One patient's admissions, in order."""

    def chance(probability: float) -> bool:
        return rng.random() < probability

    def effects(pairs: dict[str, str], causes: list[str]) -> list[str]:
        rates = {t: _EFFECT_RATE if s in causes else _SPONTANEOUS_RATE for s, t in pairs.items()}
        return [target for target, rate in rates.items() if chance(rate)]

    chronic = [code for code in CHRONIC_CODES if chance(_CHRONIC_RATE)]
    findings = [finding for finding in TRIGGERS if chance(_SOURCE_RATE)]
    codes: list[str] = []
    stays = []
    for _ in range(count):
        findings = [
            finding
            for finding in TRIGGERS
            if (finding in findings if chance(_LASTING_FINDING) else chance(_SOURCE_RATE))
        ]
        codes = [
            *effects(TRIGGERS, findings),
            *effects(PROGRESSIONS, codes),
            *(code for code in PROGRESSIONS if chance(_SOURCE_RATE)),
            *(code for code in chronic if chance(_RECORDED_RATE)),
            *(code for rank, code in enumerate(ACUTE_CODES) if chance(0.5 / (rank + 3))),
        ]
        # A node's place must say nothing about its part.
        rng.shuffle(codes)
        stays.append(Stay(findings, codes))
    return stays


def synthetic_admissions(patients: int, seed: int) -> pd.DataFrame:
    """One to five admissions a patient, a few of them without a note or without codes."""
    check_patients(patients)
    rng, rows = random.Random(seed), []
    for patient in range(1, patients + 1):
        time = datetime.datetime(2100, 1, 1) + datetime.timedelta(minutes=rng.randrange(50_000_000))
        [count] = rng.choices(list(_STAYS), list(_STAYS.values()))
        for stay in draw_stays(count, rng):
            note = "" if rng.random() < _WITHOUT_NOTE else _note(stay, rng)
            codes = [] if rng.random() < _WITHOUT_CODES else stay.codes
            rows.append((str(patient), time, codes, note))
            time += datetime.timedelta(days=rng.randint(20, 600))
    return pd.DataFrame(rows, columns=["patient_id", "time", "codes", "note"])


def write_synthetic_admissions(folder: str | Path, patients: int, seed: int) -> None:
    """Writes `synthetic_admissions` as ADMISSIONS, DIAGNOSES_ICD and NOTEEVENTS.

    Each admission also gets a discharge summary that names its diagnoses, as real ones do.
    """
    admissions = synthetic_admissions(patients, seed)
    rng = random.Random(seed)
    # As in MIMIC, the order of admission ids says nothing about time.
    ids = rng.sample(range(100_001, 100_001 + len(admissions)), len(admissions))
    names = ("ADMISSIONS.csv", "DIAGNOSES_ICD.csv", "NOTEEVENTS.csv")
    stays, diagnoses, notes = tables = tuple(list[dict[str, Any]]() for _ in names)
    for stay, (patient, time, codes, note) in zip(ids, admissions.to_numpy(), strict=True):
        keys, end = {"SUBJECT_ID": patient, "HADM_ID": stay}, time + datetime.timedelta(days=5)
        stays.append(keys | {"ADMITTIME": time, "DISCHTIME": end, "ADMISSION_TYPE": "EMERGENCY"})
        diagnoses += [keys | {"SEQ_NUM": n, "ICD9_CODE": code} for n, code in enumerate(codes, 1)]
        summary = "\n".join(["Discharge Diagnosis:", *map(describe, codes)])
        notes.append(
            keys | {"CHARTDATE": end.date(), "CATEGORY": "Discharge summary", "TEXT": summary}
        )
        if note:
            charted = {"CHARTDATE": time.date(), "CHARTTIME": time}
            notes.append(keys | charted | {"CATEGORY": "Physician ", "TEXT": note})
    for rows in tables:
        rng.shuffle(rows)
    write_tables(Path(folder), dict(zip(names, tables, strict=True)), patients, seed)


def shuffled_admissions(admissions: Admissions, seed: int) -> Admissions:
    """The control: within each split, notes and code sets are dealt to admissions at random.

    Every frequency is kept, and every planted dependency is broken. Empty cells stay in place.
    """
    rng, table = np.random.default_rng(seed), admissions.table.copy()
    for name in ("codes", "note"):
        values = table[name].to_numpy(dtype=object, copy=True)
        filled = table[name].map(len) > 0
        for split in sorted(table["split"].unique()):
            rows = np.flatnonzero(filled & (table["split"] == split))
            values[rows] = values[rng.permutation(rows)]
        table[name] = pd.Series(values, dtype=table[name].dtype)
    return dataclasses.replace(admissions, table=table)


def _note(stay: Stay, rng: random.Random) -> str:
    """A finding that is denied triggers nothing."""
    absent = [finding for finding in TRIGGERS if finding not in stay.findings]
    denied = [
        finding.lower() for finding in rng.sample(absent, min(len(absent), rng.randint(0, 2)))
    ]
    sentences = [*stay.findings, *(fill(text, rng) for text in rng.sample(_COMPLAINTS, 3))]
    sentences += [f"Denies {' or '.join(denied)}"] if denied else []
    rng.shuffle(sentences)
    return f"History of Present Illness:\n{'. '.join(sentences)}.\n\n{fill(_OTHER_SECTIONS, rng)}"
