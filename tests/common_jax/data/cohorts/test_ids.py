import uuid

import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.ids import id_columns

SIZE, RANDOM = 800, np.random.default_rng(0)
PATIENTS = RANDOM.permutation(np.arange(SIZE) // 4)
LABELS = (RANDOM.random(SIZE // 4) < 0.3)[PATIENTS]
SCATTERED = RANDOM.choice(50_000, SIZE // 4, replace=False)


def is_id(name, cells, groups=range(SIZE)):
    texts = pd.DataFrame({name: [str(cell) for cell in cells]})
    return bool(id_columns(texts, LABELS, groups))


@pytest.mark.parametrize(
    "name",
    [
        "patient",
        "Patient ID",
        "subject_id",
        "MRN",
        "USUBJID",
        "hadmId",
        "pt_no",
        "Unnamed: 0",
        "patient_nbr",
        "RecordID",
        "case number",
        "last_name",
    ],
)
def test_an_id_is_known_by_its_name(name):
    assert is_id(name, RANDOM.integers(300, size=SIZE))


IDS = {
    "a running number": 100_000 + np.arange(SIZE),
    "a sample of one, shuffled": RANDOM.permutation(3 * SIZE)[:SIZE],
    "rising with gaps": np.cumsum(RANDOM.integers(1, 5000, SIZE)),
    "patients in order": np.arange(SIZE) // 4,
    "patients in runs": np.repeat(SCATTERED, 4),
    "patients who keep their label": SCATTERED[PATIENTS],
    "long numbers": RANDOM.integers(10**7, 10**8, SIZE),
    "a prefix": [f"P-{number:03}" for number in RANDOM.integers(300, size=SIZE)],
    "uuids": [uuid.UUID(bytes=RANDOM.bytes(16)) for _ in range(SIZE)],
    "some missing": [number if number % 9 else "" for number in range(SIZE)],
}


@pytest.mark.parametrize("what", IDS)
def test_an_id_is_known_by_its_values(what):
    assert is_id("x", IDS[what])


def test_a_measurement_that_a_named_patients_visits_repeat_is_no_id():
    assert not is_id("birth weight", RANDOM.integers(2000, 4500, SIZE // 4)[PATIENTS], PATIENTS)
    assert is_id("x", 500 + PATIENTS, PATIENTS)


MEASURES = {
    "age": np.sort(RANDOM.integers(18, 95, SIZE)),
    "patient_age": RANDOM.integers(18, 95, SIZE),
    "cost": RANDOM.lognormal(9, 1.5, SIZE).astype(int),
    "platelets": RANDOM.integers(150_000, 450_000, SIZE),
    "days": RANDOM.integers(365, size=SIZE),
    "lipid": RANDOM.integers(100, 300, SIZE),
    "PT": RANDOM.normal(13, 2, SIZE).round(1),
    "pH": RANDOM.uniform(7, 7.6, SIZE).round(3),
    "pH with commas": [f"7,{number}" for number in RANDOM.integers(100, 600, SIZE)],
    "weight": [f"{number}kg" for number in RANDOM.integers(100, 200, SIZE)],
    "birth weight": [f"{number}grams" for number in RANDOM.integers(1000, 5000, SIZE)],
    "onset": [f"Day {number}" for number in RANDOM.integers(300, size=SIZE)],
    "visit_number": RANDOM.geometric(0.25, SIZE),
    "admission_type_id": RANDOM.integers(8, size=SIZE),
    "admitted": pd.date_range("2020-01-01", periods=SIZE).strftime("%Y-%m-%d"),
    "seen": pd.date_range("2020-01-01", periods=SIZE).strftime("%d-%b-%Y"),
    "day": pd.date_range("2020-01-01", periods=SIZE).strftime("%Y%m%d"),
    "diagnosis": [
        f"{letter}{RANDOM.integers(10, 30)}" for letter in RANDOM.choice([*"EIJK"], SIZE)
    ],
    "cardiac diagnosis": [f"I{number}" for number in RANDOM.integers(10, 70, SIZE)],
    "patient": [f"a woman of {age} years with a cough" for age in RANDOM.integers(99, size=SIZE)],
    "score that decides": 50 * LABELS + RANDOM.integers(50, size=SIZE),
}


@pytest.mark.parametrize("name", MEASURES)
def test_measurements_dates_codes_and_text_are_no_ids(name):
    assert not is_id(name, MEASURES[name])
