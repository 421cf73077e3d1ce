"""Synthetic repeat admissions, as a data frame or as MIMIC-III's tables."""

import dataclasses
import datetime
import random
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common_jax.data.admissions.tidy import Admissions
from common_jax.data.icd.cms_tables import describe
from common_jax.data.synthetic.dependencies import TRIGGERS, Stay, draw_stays
from common_jax.data.synthetic.notes import fill
from common_jax.data.synthetic.tables import check_patients, write_tables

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
