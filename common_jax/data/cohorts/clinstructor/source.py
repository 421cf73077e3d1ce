"""The folder of answers that `experiments.structure` writes, and the cohort that it holds."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.data.cohorts.clinstructor.questions import (
    DEFAULT_QUESTIONS,
    ROLE_COLUMNS,
    SUBGROUP_PREFIX,
)
from common_jax.data.cohorts.cohort import Cohort, Records, strings
from common_jax.data.cohorts.datasets.mimic import MimicSource
from common_jax.data.cohorts.table import RecordSource, TableSource
from common_jax.data.source_options import is_synthetic
from common_jax.errors import InputError
from common_jax.files import read_json
from common_jax.reporting.spreadsheet import guarded, unguarded

FORMAT_VERSION = 1
ANSWERS = "answers.csv"
QUESTIONS = "questions.csv"
FAILURES = "failures.csv"
MANIFEST = "structure.json"

logger = logging.getLogger(__name__)


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{folder / MANIFEST} has format version {version}, and this calm-jax reads "
            f"{FORMAT_VERSION}. Upgrade calm-jax, or run experiments.structure into a new folder."
        )
    return manifest


@dataclasses.dataclass(frozen=True)
class AnswerSource(RecordSource):
    """Reads that command's folder. Given the synthetic cohort's, it finds answers by pattern."""

    def cohort(self, path: Path) -> Cohort:
        folder = path.parent if path.name == ANSWERS else path
        if is_synthetic(folder) and not (folder / MANIFEST).exists():
            return _synthetic_cohort(folder)
        manifest = _finished_manifest(folder)
        if "cohort" not in manifest:
            raise InputError(
                f"{folder} has no labels to train on. Run experiments.structure with --label."
            )
        origin, questions = manifest["cohort"], manifest["questions"]
        roles: dict[str, Any] = {role: role for role in ROLE_COLUMNS} | {
            "positive": guarded(origin["classes"][1]) if len(origin["classes"]) == 2 else None,
            "subgroups": [SUBGROUP_PREFIX + name for name in origin["subgroups"]],
            "components": list(questions),
        }
        cohort = TableSource(**dataclasses.asdict(self) | roles).cohort(folder / ANSWERS)
        counts = tuple((step, left) for step, left in origin["counts"])
        if failed := counts[-2][1] - counts[-1][1]:
            logger.warning(
                "%d notes got no answers and are left out: %s", failed, folder / FAILURES
            )
        return dataclasses.replace(
            cohort,
            ids=strings(map(unguarded, cohort.ids)),
            texts=cohort.texts.map(unguarded),
            classes=tuple(map(unguarded, cohort.classes)),
            groups=strings(map(unguarded, cohort.groups)),
            subgroups=cohort.subgroups.set_axis(origin["subgroups"], axis=1).map(unguarded),
            counts=counts + cohort.counts[-1:] * (len(cohort) != counts[-1][1]),
            description=f"{origin['description']} The language model {manifest['model']} "
            f"answered {len(questions)} questions from each note.",
            synthetic=origin["synthetic"],
            prompts=questions,
        )

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        if path.is_dir():
            _finished_manifest(path)
            path = path / ANSWERS
        for records in super().records(path, components):
            yield Records(strings(map(unguarded, records.ids)), records.texts.map(unguarded))


def _finished_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists() or "questions" not in (manifest := read_manifest(folder)):
        raise InputError(
            f"{folder} is not a folder that experiments.structure has finished. Run that on your "
            "notes, and give its --workdir. For any other table, use calm_table.py."
        )
    return manifest


def _synthetic_cohort(folder: Path) -> Cohort:
    notes = MimicSource().cohort(folder)
    return dataclasses.replace(
        notes,
        texts=_synthetic_answers(notes.texts),
        description=f"{notes.description} Patterns, not a language model, answered the default "
        "questions.",
        prompts=dict(DEFAULT_QUESTIONS),
    )


# These answer the default questions for the synthetic cohort, with no language model. They know
# that cohort's few phrases, and are of no use on real notes.
_WHOLE = r"(.+)"
_PATTERNS = {
    "Age": ("present illness", r"(\d+) year old"),
    "Sex": ("present illness", r"year old (woman|man)"),
    "Admission reason": ("chief complaint", _WHOLE),
    "Transfer source": ("present illness", r"Came from (clinic)"),
    "Blood pressure": ("physical exam", r"BP (\d+/\d+)"),
    "Heart rate": ("physical exam", r"HR (\d+)"),
    "Oxygen need": ("medications on admission", r"(Home oxygen)"),
    "Respiratory support": ("present illness", r"(intubated|oxygen)"),
    "Intubation reason": ("present illness", r"(\w[a-z ]+), was intubated"),
    "Appearance": ("physical exam", r"Gen: ([^,]+),"),
    "Mental status": ("physical exam", r"(alert|drowsy|obtunded|comatose)"),
    "Lung exam": ("physical exam", r"Lungs: (.+) Ext:"),
    "Edema": ("physical exam", r"(trace edema)"),
    "Chronic conditions": ("medical history", _WHOLE),
    "Cardiovascular disease": ("medical history", r"(Atrial fibrillation|angina|heart disease)"),
    "Hypertension": ("medical history", r"(hypertension)"),
    "Coronary disease": ("medical history", r"(Stable angina)"),
    "Lung disease": ("medical history", r"(asthma|COPD)"),
    "Diabetes": ("medical history", r"(Type 2) diabetes"),
    "Cancer": ("medical history", r"(Metastatic \w+ cancer)"),
    "Gastrointestinal bleeding": ("chief complaint", r"((?:GI|rectal|variceal) bleeding)"),
    "Medications": ("medications on admission", _WHOLE),
    "Blood thinners": ("medications on admission", r"(warfarin|apixaban)"),
    "Immunosuppressants": ("medications on admission", r"(Chemotherapy)"),
    "Drug allergies": ("allergies", _WHOLE),
    "Substance use": ("social history", r"\. ([^.]+)\.$"),
    "Living situation": ("social history", r"(independent|lives [a-z ]+|in a nursing home)"),
    "Employment": ("social history", r"(works full time|Retired)"),
    "Family history": ("family history", _WHOLE),
}


def _synthetic_answers(sections: pd.DataFrame) -> pd.DataFrame:
    """A column a default question, from a column an admission section. Many stay empty."""
    answers = pd.DataFrame("", index=sections.index, columns=list(DEFAULT_QUESTIONS), dtype=str)
    for name, (section, pattern) in _PATTERNS.items():
        answers[name] = sections[section].str.extract(pattern, re.I, expand=False).fillna("")
    return answers
