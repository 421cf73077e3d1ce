"""Writes the synthetic cohort as MIMIC-III's tables, with the flaws that the real ones have."""

import csv
import datetime
import hashlib
import json
import random
from pathlib import Path
from typing import Any

from common_jax.data.notes.headings import ADMISSION_SECTIONS
from common_jax.data.source_options import SYNTHETIC_MARKER
from common_jax.data.synthetic import phrases
from common_jax.data.synthetic.notes import admission_texts, discharge_summary, fill
from common_jax.data.synthetic.truth import draw_case
from common_jax.errors import InputError

TRUTH_FILE = "TRUTH.csv"

_COLUMNS = {
    "PATIENTS.csv": "ROW_ID,SUBJECT_ID,GENDER,DOB,DOD,DOD_HOSP,DOD_SSN,EXPIRE_FLAG",
    "ADMISSIONS.csv": (
        "ROW_ID,SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME,ADMISSION_TYPE,"
        "ADMISSION_LOCATION,DISCHARGE_LOCATION,INSURANCE,LANGUAGE,RELIGION,MARITAL_STATUS,"
        "ETHNICITY,EDREGTIME,EDOUTTIME,DIAGNOSIS,HOSPITAL_EXPIRE_FLAG,HAS_CHARTEVENTS_DATA"
    ),
    "NOTEEVENTS.csv": (
        "ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,DESCRIPTION,CGID,"
        "ISERROR,TEXT"
    ),
    "DIAGNOSES_ICD.csv": "ROW_ID,SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE",
    TRUTH_FILE: "SUBJECT_ID,HADM_ID,excluded,died,logit,additive_logit,interaction,"
    + ",".join(f"effect:{name}" for name in ADMISSION_SECTIONS),
}
_MOST_STAYS = 4
_SUMMARY = "Discharge summary"

_Row = dict[str, Any]


def write_synthetic_mimic(folder: str | Path, patients: int, seed: int) -> None:
    """Writes NOTEEVENTS, ADMISSIONS and PATIENTS, and the true logit of each admission."""
    check_patients(patients)
    hospital = _Hospital(patients, seed)
    for patient in range(1, patients + 1):
        hospital.add_patient(patient)
    hospital.rng.shuffle(hospital.rows["NOTEEVENTS.csv"])
    write_tables(Path(folder), hospital.rows, patients, seed)


def check_patients(patients: int) -> None:
    if patients < 1:
        raise InputError(f"Cannot generate {patients} patients. Ask for one or more.")


def write_tables(folder: Path, tables: dict[str, list[_Row]], patients: int, seed: int) -> None:
    """Writes generated tables and their marker, over nothing but earlier generated ones."""
    _refuse_foreign_tables(folder)
    marker: _Row = {
        "about": "Generated data. No real patients.",
        "patients": patients,
        "seed": seed,
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The marker comes first, so that tables from an interrupted call never pass for real.
        (folder / SYNTHETIC_MARKER).write_text(json.dumps(marker))
        for name in _COLUMNS.keys() - tables.keys():
            (folder / name).unlink(missing_ok=True)
        for name, rows in tables.items():
            with (folder / name).open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(
                    file, _COLUMNS[name].split(","), extrasaction="ignore", lineterminator="\n"
                )
                writer.writeheader()
                writer.writerows({"ROW_ID": n, **row} for n, row in enumerate(rows, 1))
        marker["sha256"] = {name: _digest(folder / name) for name in tables}
        (folder / SYNTHETIC_MARKER).write_text(json.dumps(marker, indent=2))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Choose another folder.") from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refuse_foreign_tables(folder: Path) -> None:
    try:
        written = json.loads((folder / SYNTHETIC_MARKER).read_text()).get("sha256")
    except (OSError, ValueError):
        written = {}
    for path in sorted(folder.glob("*.[cC][sS][vV]*")):
        interrupted = written is None and path.name in _COLUMNS
        if not interrupted and not (
            path.name in (written or {}) and written[path.name] == _digest(path)
        ):
            raise InputError(
                f"{folder} holds {path.name}, which the generator did not write. Choose an empty "
                "folder for the synthetic cohort."
            )


class _Hospital:
    """Gathers the rows of every table, a patient at a time."""

    def __init__(self, patients: int, seed: int) -> None:
        self.rng = random.Random(seed)
        self.rows: dict[str, list[_Row]] = {
            name: [] for name in ("PATIENTS.csv", "ADMISSIONS.csv", "NOTEEVENTS.csv", TRUTH_FILE)
        }
        # As in MIMIC, the order of admission ids says nothing about time.
        self._ids = list(range(100_001, 100_001 + _MOST_STAYS * patients))
        self.rng.shuffle(self._ids)

    def add_patient(self, patient: int) -> None:
        rng = self.rng
        start = datetime.datetime(2100, 1, 1) + datetime.timedelta(
            minutes=rng.randrange(50_000_000)
        )
        newborn = rng.random() < 0.02
        born = start.date() - datetime.timedelta(days=0 if newborn else rng.randint(14_700, 30_000))
        row: _Row = {"SUBJECT_ID": patient, "GENDER": rng.choice("FM"), "DOB": f"{born} 00:00:00"}
        for _ in range(_MOST_STAYS):
            end = start + datetime.timedelta(minutes=rng.randint(2_000, 25_000))
            age = int((start.date() - born).days / 365.25)
            died = self._add_admission(patient, age, row["GENDER"], (start, end))
            if died or newborn or rng.random() > 0.2:
                break
            start = end + datetime.timedelta(days=rng.randint(20, 600))
        death = f"{end.date()} 00:00:00" if died else ""
        row |= {"DOD": death, "DOD_HOSP": death, "EXPIRE_FLAG": int(died)}
        self.rows["PATIENTS.csv"].append(row)
        if rng.random() < 0.05:
            self._add_note({"SUBJECT_ID": patient}, end, *phrases.OTHER_NOTES[-1])

    def _add_admission(
        self, patient: int, age: int, sex: str, stay: tuple[datetime.datetime, datetime.datetime]
    ) -> bool:
        rng = self.rng
        keys = {"SUBJECT_ID": patient, "HADM_ID": self._ids.pop()}
        case, died = draw_case(rng)
        texts = admission_texts(case, age, sex, rng)
        excluded = rng.choices(["", "no report", "no sections"], [98, 1, 1])[0]
        if age == 0:
            excluded, died = "newborn", False
        elif not any(name in texts for name in ADMISSION_SECTIONS[:3]):
            excluded = "no sections"
        elif died and not excluded and "present illness" in texts and rng.random() < 0.03:
            excluded = "outcome stated"
            texts["present illness"] += " " + fill(phrases.GIVEAWAY, rng)

        report = {"newborn": phrases.NEWBORN, "no sections": phrases.UNSTRUCTURED}.get(excluded)
        report = fill(report, rng) if report else discharge_summary(texts, died, stay, rng)
        if excluded != "no report":
            for _ in range(1 + (rng.random() < 0.02)):
                self._add_note(keys, stay[1], _SUMMARY, "Report", report)
        if excluded == "no report" or rng.random() < 0.08:
            self._add_note(keys, stay[1], _SUMMARY, "Addendum", phrases.ADDENDUM)
        if rng.random() < 0.02:
            self._add_note({**keys, "ISERROR": 1}, stay[0], _SUMMARY, "Report", phrases.WRONG_CHART)
        for note in rng.sample(phrases.OTHER_NOTES, rng.randint(0, 2)):
            self._add_note(keys, stay[0], *note)

        kind = "NEWBORN" if age == 0 else rng.choice(["EMERGENCY"] * 5 + ["URGENT"])
        self.rows["ADMISSIONS.csv"].append(
            {
                **keys,
                "ADMITTIME": stay[0],
                "DISCHTIME": stay[1],
                "DEATHTIME": stay[1] if died else "",
                "ADMISSION_TYPE": kind,
                "ADMISSION_LOCATION": "EMERGENCY ROOM ADMIT",
                "DISCHARGE_LOCATION": "DEAD/EXPIRED" if died else rng.choice(["HOME", "SNF"]),
                "INSURANCE": "Medicare" if age >= 65 else rng.choice(["Private", "Medicaid"]),
                "LANGUAGE": "ENGL",
                "RELIGION": "NOT SPECIFIED",
                "MARITAL_STATUS": rng.choice(["MARRIED", "SINGLE", ""]) if age else "",
                "ETHNICITY": "UNKNOWN/NOT SPECIFIED",
                "DIAGNOSIS": texts.get("chief complaint", "").upper() if age else "NEWBORN",
                "HOSPITAL_EXPIRE_FLAG": int(died),
                "HAS_CHARTEVENTS_DATA": 1,
            }
        )
        terms = {f"effect:{name}": effect for name, effect in case.effects.items()}
        terms |= {"logit": case.logit, "additive_logit": case.additive_logit}
        terms["interaction"] = case.interaction
        rounded = {name: round(value, 6) for name, value in terms.items()}
        self.rows[TRUTH_FILE].append({**keys, "excluded": excluded, "died": int(died), **rounded})
        return died

    def _add_note(
        self, keys: _Row, time: datetime.datetime, category: str, description: str, text: str
    ) -> None:
        row = {**keys, "CHARTDATE": time.date(), "CATEGORY": category, "DESCRIPTION": description}
        if category != _SUMMARY:
            row |= {"CHARTTIME": time, "STORETIME": time, "CGID": self.rng.randint(14_000, 21_000)}
        self.rows["NOTEEVENTS.csv"].append({**row, "TEXT": fill(text, self.rng)})
