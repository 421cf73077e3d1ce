import collections
import shutil

import numpy as np
import pandas as pd
import pytest

from common_jax.data.admissions.sources import patient_blocks, read_admissions
from tests.histories import read_histories


@pytest.fixture
def stays(real_data):
    path = real_data / "diabetes130" / "diabetic_data.csv.gz"
    return pd.read_csv(path, dtype=str, keep_default_na=False, nrows=50)


def notes_of(stays, folder, real_data):
    shutil.copy(real_data / "diabetes130" / "IDs_mapping.csv", folder)
    stays.to_csv(folder / "diabetic_data.csv", index=False)
    found = read_histories("diabetes130", folder / "diabetic_data.csv")
    return found.table.set_index("time")["note"]


def test_a_note_says_what_the_stays_columns_hold(stays, tmp_path, real_data):
    lines = notes_of(stays, tmp_path, real_data)[500364].splitlines()
    said = {"Aged 30 to 39 years.", "Emergency admission.", "No inpatient stays in the past year."}
    said |= {"16 to 20 medications given.", "Insulin dose increased.", "Discharged to home."}
    assert said <= set(lines)
    assert not any("?" in line or "Metformin" in line for line in lines)


def test_a_note_reads_neither_the_diagnoses_nor_the_future(stays, tmp_path, real_data):
    before = notes_of(stays, tmp_path, real_data)
    changed = stays.assign(readmitted="<30", diag_1="428", diag_2="?", diag_3="V45")
    pd.testing.assert_series_equal(notes_of(changed, tmp_path, real_data), before)


def test_stays_come_in_blocks_with_the_same_notes(stays, tmp_path, real_data):
    whole = notes_of(stays, tmp_path, real_data)
    blocks = [block.table["note"].tolist() for block in patient_blocks("diabetes130", tmp_path, 25)]
    assert blocks == [whole[:25].tolist(), whole[25:].tolist()]


@pytest.mark.slow
def test_the_task_has_its_published_counts_and_baseline(real_data):
    cohort = read_admissions("diabetes130", real_data / "diabetes130")
    sizes = [len(cohort.part(name).patients) for name in ("train", "validation", "test")]
    assert sizes == [10_074, 1_444, 2_777]
    assert (cohort.table["patient_id"].value_counts() > 2).sum() == 5_393
    assert cohort.table["codes"].explode().nunique() == 777
    counts = collections.Counter(cohort.part("train").targets().explode())
    frequent = {code for code, _ in counts.most_common(10)}
    recalls = [len(frequent & set(c)) / len(c) for c in cohort.part("test").targets()]
    assert np.mean(recalls) == pytest.approx(0.3585, abs=5e-5)
