import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from common_jax.data import mimic_tables
from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.data.synthetic import (
    NOISE_SECTION,
    PLANTED_SECTIONS,
    TRUTH_FILE,
    write_synthetic_mimic,
)
from common_jax.errors import InputError
from experiments.benchmarks.large_notes import write_large_notes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_synthetic_mimic(folder, patients=1200, seed=0)
    return folder


@pytest.fixture(scope="module")
def cohort(folder):
    return read_cohort("mimic", folder)


@pytest.fixture(scope="module")
def truth(folder):
    return pd.read_csv(folder / TRUTH_FILE, dtype={"HADM_ID": str}).set_index("HADM_ID")


def test_the_filters_remove_exactly_the_planted_flaws(cohort, truth):
    assert truth["excluded"].nunique() == 4
    assert set(cohort.ids) == set(truth.index[truth["excluded"].isna()])
    assert cohort.labels.tolist() == truth["died"][cohort.ids].tolist()
    assert cohort.counts[-1][1] == len(cohort)


def test_nothing_from_after_admission_is_left(cohort):
    later = "(?i)expired|no pulse|walking unaided|comfort measures|wrong chart|unchanged|WBC|scopy"
    assert not cohort.texts.stack().str.contains(later).any()


def test_the_synthetic_cohort_says_what_it_is(cohort):
    assert cohort.synthetic
    assert "no real patient" in cohort.description


def test_the_truth_is_as_documented(cohort, truth):
    truth = truth.loc[cohort.ids]
    assert 0.15 < cohort.labels.mean() < 0.25
    assert 0.86 < roc_auc_score(cohort.labels, truth["additive_logit"]) < 0.92
    effects = truth[[f"effect:{name}" for name in PLANTED_SECTIONS]]
    assert effects.corrwith(truth["interaction"]).abs().max() < 0.1
    terms = truth[["additive_logit", "interaction"]]
    assert LogisticRegression().fit(terms, cohort.labels).coef_[0] == pytest.approx(1, abs=0.25)


def test_a_linear_model_learns_every_section_but_the_noise(cohort):
    blocks = [TfidfVectorizer().fit_transform(cohort.texts[n]).toarray() for n in cohort.texts]
    words, train = np.hstack(blocks), cohort.split == "train"
    model = LogisticRegression().fit(words[train], cohort.labels[train])
    assert roc_auc_score(cohort.labels[~train], model.decision_function(words[~train])) > 0.78
    weights = np.split(model.coef_[0], np.cumsum([block.shape[1] for block in blocks])[:-1])
    spread = [(block @ weight).std() for block, weight in zip(blocks, weights, strict=True)]
    assert cohort.texts.columns[np.argmin(spread)] == NOISE_SECTION


def test_the_seed_decides_the_files(tmp_path):
    notes = []
    for seed in (1, 2, 1):
        write_synthetic_mimic(tmp_path, patients=10, seed=seed)
        notes.append((tmp_path / "NOTEEVENTS.csv").read_bytes())
    assert notes[0] == notes[2] != notes[1]


@pytest.mark.parametrize("generated_before", [False, True])
def test_the_generator_overwrites_only_its_own_tables(tmp_path, generated_before):
    if generated_before:
        write_synthetic_mimic(tmp_path, patients=5, seed=0)
    (tmp_path / "ADMISSIONS.csv").write_text("precious")
    with pytest.raises(InputError, match="did not write"):
        write_synthetic_mimic(tmp_path, patients=5, seed=0)
    assert (tmp_path / "ADMISSIONS.csv").read_text() == "precious"


def test_gzipped_tables_in_lower_case_read_the_same(folder, cohort, tmp_path):
    for name in ("NOTEEVENTS", "ADMISSIONS"):
        table = pd.read_csv(folder / f"{name}.csv").rename(columns=str.lower)
        table[::-1].to_csv(tmp_path / f"{name.lower()}.csv.gz", index=False)
    other = read_cohort("mimic", tmp_path)
    assert other.fingerprint() == cohort.fingerprint()
    assert not other.synthetic


def test_split_files_decide_the_split(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for name, first in (("train", 1), ("val", 301), ("test", 601)):
        patients = pd.DataFrame({"SUBJECT_ID": range(first, first + 300)})
        patients.to_csv(tmp_path / f"mimic_{name}.csv", index=False)
    cohort = read_cohort("mimic", tmp_path)
    expected = np.array(["train", "validation", "test"])[(cohort.groups.astype(int) - 1) // 300]
    assert (cohort.split == expected).all()
    (tmp_path / "mimic_val.csv").unlink()
    with pytest.raises(InputError, match=r"no mimic_val\.csv"):
        read_cohort("mimic", tmp_path)


def test_van_akens_files_serve_training_and_scoring(tmp_path):
    text = "CHIEF COMPLAINT: \n\nPRESENT ILLNESS: a. REVIEW OF SYSTEMS: b   Labs: c\n\n"
    text += "MEDICATION ON ADMISSION: d\n\nALLERGIES: e"
    for n, name in enumerate(["train", "val", "test"]):
        rows = {"id": [2 * n, 2 * n + 1], "text": text, "hospital_expire_flag": [0, 1]}
        pd.DataFrame(rows).to_csv(tmp_path / f"MP_IN_adm_{name}.csv", index=False)
    test = read_cohort("mimic", tmp_path).part("test")
    story = "a. REVIEW OF SYSTEMS: b Labs: c"
    assert test.texts.iloc[0].tolist() == ["", story, "", "d", "e", "", "", ""]
    records = read_records("mimic", tmp_path / "MP_IN_adm_test.csv", list(test.texts))
    assert records.ids.tolist() == test.ids.tolist() == ["4", "5"]
    pd.testing.assert_frame_equal(records.texts, test.texts)


def test_records_are_prepared_as_in_training(folder, cohort, tmp_path):
    cohort.texts.assign(id=cohort.ids).to_csv(tmp_path / "sections.csv", index=False)
    for path in (folder, tmp_path / "sections.csv"):
        records = read_records("mimic", path, list(cohort.texts))
        texts = records.texts.set_axis(records.ids).loc[cohort.ids].reset_index(drop=True)
        pd.testing.assert_frame_equal(texts, cohort.texts)


def test_each_section_comes_from_the_earliest_report_that_has_it(tmp_path):
    (tmp_path / "NOTEEVENTS.csv").write_text(
        "HADM_ID,CHARTDATE,CATEGORY,DESCRIPTION,ISERROR,TEXT\n"
        '7,2150-01-09,Discharge summary,Report,NA,"HPI: late\nAllergies: late"\n'
        "NA,2150-01-01,Discharge summary,Report,NA,HPI: outpatient\n"
        "7,2150-01-02,Discharge summary,Report,NA,HPI: early\n"
    )
    records = read_records("mimic", tmp_path, ["present illness", "allergies"], missing="NA")
    assert (records.ids.tolist(), records.texts.iloc[0].tolist()) == (["7"], ["early", "late"])


def test_notes_without_headings_are_refused(tmp_path):
    (tmp_path / "notes.csv").write_text("id,text\n1,Came in with a cough.\n")
    with pytest.raises(InputError, match=r"no note .* has an admission section"):
        read_records("mimic", tmp_path / "notes.csv", ["allergies"])


def test_an_empty_cohort_names_the_filter(folder, tmp_path):
    shutil.copy(folder / "NOTEEVENTS.csv", tmp_path)
    admissions = pd.read_csv(folder / "ADMISSIONS.csv").assign(ADMISSION_TYPE="NEWBORN")
    admissions.to_csv(tmp_path / "ADMISSIONS.csv", index=False)
    with pytest.raises(InputError, match="'not newborns' left no records"):
        read_cohort("mimic", tmp_path)


def test_the_real_demo_is_refused_for_having_no_notes(real_data):
    with pytest.raises(InputError, match=r"cohort is empty.*demo has no notes"):
        read_cohort("mimic", real_data / "mimic-iii-demo")


@pytest.mark.parametrize("name", ["NOTEEVENTS.csv", "ADMISSIONS.csv", "PATIENTS.csv"])
def test_the_synthetic_tables_have_the_real_columns(real_data, folder, name):
    real = pd.read_csv(real_data / "mimic-iii-demo" / name, nrows=0).columns.str.upper()
    assert list(pd.read_csv(folder / name, nrows=0)) == list(real)


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setenv("CALM_CACHE", str(tmp_path / "cache"))
    write_large_notes(tmp_path / "notes", 5000)
    return tmp_path / "notes"


def test_a_second_run_reads_the_cache_and_not_the_notes(large, monkeypatch):
    first = read_cohort("mimic", large)
    assert (first.counts[0][1], len(first)) == (5000, 150)
    monkeypatch.delattr(mimic_tables, "stream_columns")
    second = read_cohort("mimic", large)
    assert second.fingerprint() == first.fingerprint()
    assert (second.counts, second.section_report) == (first.counts, first.section_report)
    [entry] = (large.parent / "cache" / "cohorts").iterdir()
    assert entry.stat().st_mode & 0o077 == 0


def test_a_changed_table_or_a_damaged_cache_is_read_anew(large, caplog):
    first = read_cohort("mimic", large)
    [entry] = (large.parent / "cache" / "cohorts").iterdir()
    content = entry.read_bytes()
    middle = len(content) // 2
    entry.write_bytes(content[:middle] + b"!!!!" + content[middle + 4 :])
    assert read_cohort("mimic", large).fingerprint() == first.fingerprint()
    assert "Cannot use the cache" in caplog.text
    admissions = large / "ADMISSIONS.csv"
    admissions.write_text(admissions.read_text().replace("False", "True ", 1))
    assert read_cohort("mimic", large).labels.sum() == first.labels.sum() + 1


def test_the_cache_can_be_refused_or_unwritable(large):
    assert len(read_cohort("mimic", large, cache=False)) == 150
    assert not (large.parent / "cache").exists()
    (large.parent / "cache").write_text("a file")
    assert len(read_cohort("mimic", large)) == 150


def test_notes_that_state_the_death_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("CALM_CACHE", str(tmp_path / "cache"))
    stays = pd.DataFrame({"HADM_ID": range(100), "SUBJECT_ID": range(100)})
    exams = ["Deceased", "Made comfortable and expired at 0500.", *["Warm"] * 98]
    stays.assign(
        CHARTDATE="2150-01-01",
        CATEGORY="Discharge summary",
        DESCRIPTION="Report",
        ISERROR="",
        TEXT=[f"HPI:\nFell.\nPhysical Exam:\n{exam}" for exam in exams],
    ).to_csv(tmp_path / "NOTEEVENTS.csv", index=False)
    stays.assign(ADMISSION_TYPE="URGENT", HOSPITAL_EXPIRE_FLAG=[0, 1] * 50).to_csv(
        tmp_path / "ADMISSIONS.csv", index=False
    )
    assert set(read_cohort("mimic", tmp_path).ids) == set(map(str, range(2, 100)))
