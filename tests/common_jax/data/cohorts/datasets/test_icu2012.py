import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.cohorts.datasets import icu2012
from common_jax.data.cohorts.datasets.icu_questions import QUESTIONS
from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.errors import InputError

STAY = """Time,Parameter,Value
00:00,RecordID,{}
00:00,Gender,1
00:00,Height,-1
00:00,Weight,81.6
10:00,HR,126
09:00,HR,70
11:00,Weight,-1
12:00,,1.9
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set-a").mkdir()
    for n in range(100):
        (tmp_path / "set-a" / f"{n}.txt").write_text(STAY.format(n))
    outcomes = "".join(f"{n},{n % 2}\n" for n in range(100))
    (tmp_path / "Outcomes-a.txt").write_text("RecordID,In-hospital_death\n" + outcomes)
    return tmp_path


def test_each_answer_is_the_last_known_value(folder):
    cohort = read_cohort("icu2012", folder)
    answers = {name: text for name, text in cohort.texts.iloc[0].items() if text}
    assert answers == {"Gender": "male", "Weight": "80", "HR": "130"}
    assert cohort.labels.tolist() == [int(n) % 2 for n in cohort.ids]
    assert [cohort.prompts[name][-1] for name in cohort.texts] == ["?"] * 41
    assert read_cohort("icu2012", folder, rounded=False).texts["Weight"][0] == "81.6"


@pytest.mark.parametrize("form", ["gztar", "zip"])
def test_archives_folders_and_tables_give_the_same_records(folder, form):
    texts = read_cohort("icu2012", folder).texts
    archive = shutil.make_archive(folder / "set-a", form, folder, "set-a")
    texts.to_csv(folder / "answers.csv", index=False)
    for path in (archive, folder, folder / "set-a", folder / "answers.csv"):
        pd.testing.assert_frame_equal(read_records("icu2012", path, list(texts)).texts, texts)


def test_a_table_of_raw_numbers_is_worded_as_in_training(tmp_path):
    (tmp_path / "t.csv").write_text("RecordID,Gender,pH\n7,0,7.333\n8,-1,\n")
    records = read_records("icu2012", tmp_path / "t.csv", ["pH", "Gender"])
    assert records.ids.tolist() == ["7", "8"]
    assert records.texts.to_numpy().tolist() == [["7.35", "female"], ["", ""]]


def test_a_table_of_raw_numbers_may_have_decimal_commas(tmp_path):
    (tmp_path / "t.csv").write_text("RecordID;pH\n7;7,333\n")
    records = read_records("icu2012", tmp_path / "t.csv", ["pH"], decimal="comma")
    assert records.texts["pH"][0] == "7.35"


def test_stays_are_scored_in_pieces_and_other_files_are_counted(folder, monkeypatch, caplog):
    monkeypatch.setattr(icu2012, "CHUNK_ROWS", 40)
    (folder / "set-a" / "stay500.csv").write_text(STAY.format(500))
    with caplog.at_level("INFO"):
        pieces = list(icu2012.IcuSource().records(folder, ["HR"]))
    assert list(map(len, pieces)) == [40, 40, 20]
    assert [n for piece in pieces for n in piece.ids] == sorted(map(str, range(100)))
    assert "skipped 1 files or folders" in caplog.text


def test_two_different_stays_with_one_id_are_refused(folder):
    (folder / "set-a" / "500.txt").write_text(STAY.format(5) + "13:00,HR,80")
    with pytest.raises(InputError, match=r"500\.txt has the same RecordID as .*5\.txt"):
        read_records("icu2012", folder, ["HR"])


@pytest.mark.parametrize(
    ("name", "value", "answer"),
    [("pH", 7.27, "7.25"), ("Temp", 38.35, "38.5"), ("BUN", 43, "45"), ("BUN", 112, "100")],
)
def test_rounding_is_by_step_and_coarser_in_a_long_tail(name, value, answer):
    assert QUESTIONS[name].answer(value, rounded=True) == answer


@given(st.floats(0, 1e4))
def test_rounding_is_close_and_stable(value):
    for question in (question for question in QUESTIONS.values() if not question.words):
        answer = question.answer(value, rounded=True)
        assert abs(float(answer) - value) <= 0.51 * max(question.step, question.skewed * value)
        assert question.answer(float(answer), rounded=True) == answer
        assert float(question.answer(value, rounded=False)) == value


@pytest.mark.parametrize("line", ["13:00,HR,fast", "13:00,Pulse,80", "13:00,ICUType,9", "HR,80"])
def test_a_bad_measurement_names_its_file_and_line(folder, line):
    (folder / "set-a" / "5.txt").write_text(STAY.format(5) + line)
    with pytest.raises(InputError, match=r"5\.txt, line 10"):
        read_cohort("icu2012", folder)


def test_a_stay_without_an_outcome_is_refused(folder):
    (folder / "set-a" / "500.txt").write_text(STAY.format(500))
    with pytest.raises(InputError, match="no Outcomes file lists 1 of its 101 stays"):
        read_cohort("icu2012", folder)


def test_the_real_stays_have_their_known_counts(real_data):
    cohort = read_cohort("icu2012", real_data / "physionet2012")
    parts = [cohort.part(name) for name in ("train", "validation", "test")]
    assert [(len(p), p.labels.sum()) for p in parts] == [(7335, 1026), (920, 156), (1945, 279)]
    assert cohort.texts.ne("").sum(axis=1).mean() == pytest.approx(30.2, abs=0.05)
