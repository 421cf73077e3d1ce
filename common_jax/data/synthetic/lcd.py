"""Writes the synthetic cohort in the LCD benchmark's files."""

import datetime
import random
import re
from pathlib import Path

from common_jax.data.cohorts.datasets.lcd import FILE_NAMES, METADATA
from common_jax.data.source_options import SYNTHETIC_MARKER
from common_jax.data.splits import hash_split
from common_jax.data.synthetic.notes import admission_texts, discharge_summary
from common_jax.data.synthetic.tables import check_patients
from common_jax.data.synthetic.truth import draw_case
from common_jax.errors import InputError
from common_jax.files import write_json

_STAY = (datetime.datetime(2150, 1, 1), datetime.datetime(2150, 1, 9))


def write_synthetic_lcd(folder: str | Path, patients: int, seed: int) -> None:
    """Writes a note a patient. All leave hospital alive, so no section tells the outcome."""
    folder, rng = Path(folder), random.Random(seed)
    check_patients(patients)
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose an empty folder for the synthetic cohort.")
    records: dict[str, list[dict[str, object]]] = {split: [] for split in FILE_NAMES}
    for patient, split in enumerate(hash_split(range(1, patients + 1)), 1):
        (case, dies), sex = draw_case(rng), rng.choice("FM")
        texts = admission_texts(case, rng.randint(40, 82), sex, rng)
        summary = discharge_summary(texts, False, _STAY, rng)
        text = _as_in_benchmark(f"Name: ___\nDate of Birth: ___      Sex: {sex}\n{summary}")
        records[split].append({"id": patient, "text": text, "out_hospital_mortality_30": int(dies)})
    write_json(folder / SYNTHETIC_MARKER, {"about": "Generated data. No real patients."})
    write_json(folder / METADATA, {str(n): {"subject_id": n} for n in range(1, patients + 1)})
    for split, name in FILE_NAMES.items():
        write_json(folder / name, {"data": records[split]})


def _as_in_benchmark(note: str) -> str:
    """The benchmark marks line breaks, drops the blanks for names, and collapses white space."""
    return " ".join(re.sub("_{2,}", "", note).replace("\n", " <cr> ").split())
