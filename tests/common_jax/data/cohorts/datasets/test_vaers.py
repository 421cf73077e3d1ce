import gzip

import pandas as pd
import pytest

from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.errors import InputError

HEADER = "VAERS_ID,DIED,HOSPITAL,AGE_YRS,SEX,HISTORY,OTHER_MEDS,CUR_ILL,ALLERGIES,PRIOR_VAX\n"


@pytest.fixture
def folder(tmp_path):
    rows = [f"{n:07},{'NY'[n % 2]},Y,1.75,F,Sjögren,NA,NA,None,NA\n" for n in range(100)]
    content = gzip.compress((HEADER + "".join(rows)).encode("latin-1"))
    (tmp_path / "vaers_2021_patients.csv.gz").write_bytes(content)
    return tmp_path


def test_reports_become_seven_components_without_the_leaking_columns(folder):
    cohort = read_cohort("vaers", folder)
    assert (cohort.ids[1], cohort.classes[cohort.labels[1]]) == ("0000001", "died")
    assert cohort.texts.iloc[0].tolist() == ["Sjögren", "", "", "None", "", "1", "female"]
    assert set(cohort.prompts) == set(cohort.texts)


def test_records_are_prepared_as_in_training_from_the_raw_file_or_a_table(folder):
    texts = read_cohort("vaers", folder).texts
    texts.to_csv(folder / "own.csv", index=False)
    for path in (folder, folder / "own.csv"):
        pd.testing.assert_frame_equal(read_records("vaers", path, list(texts)).texts, texts)


def test_a_copy_saved_by_a_spreadsheet_keeps_its_split(folder):
    frame = pd.read_csv(folder / "vaers_2021_patients.csv.gz", encoding="latin-1", na_filter=False)
    copy = folder / "copy.csv"
    copy.write_text(frame.to_csv(index=False) + ",,,,,,,,,\n", encoding="utf-8")
    assert read_cohort("vaers", copy).fingerprint() == read_cohort("vaers", folder).fingerprint()
    copy.write_text(frame.to_csv(index=False) + "Total,,,,,,,,,\n", encoding="utf-8")
    assert read_cohort("vaers", copy).fingerprint() == read_cohort("vaers", folder).fingerprint()


def test_a_table_to_score_may_name_its_id_column(tmp_path):
    (tmp_path / "own.csv").write_text("case,SEX\nA7,M\n")
    assert read_records("vaers", tmp_path / "own.csv", ["SEX"], id="case").ids.tolist() == ["A7"]


def test_an_unreadable_age_names_its_line(tmp_path):
    (tmp_path / "own.csv").write_text("AGE_YRS\n40\nforty\n")
    with pytest.raises(InputError, match="line 3: 'AGE_YRS' is text"):
        read_records("vaers", tmp_path / "own.csv", ["AGE_YRS"])


def test_the_real_reports_have_their_known_counts(real_data):
    cohort = read_cohort("vaers", real_data / "vaers2021")
    parts = [cohort.part(name) for name in ("train", "validation", "test")]
    assert [(len(p), p.labels.sum()) for p in parts] == [(20488, 1183), (2853, 147), (5662, 339)]
    # Of the 3,774 cells of CUR_ILL that are not NA, one holds only a no-break space.
    assert cohort.texts.ne("").sum().tolist()[:5] == [14144, 14192, 3773, 9947, 1239]
