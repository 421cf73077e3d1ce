import json

import pandas as pd
import pytest

from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.data.synthetic.lcd import write_synthetic_lcd
from common_jax.errors import InputError
from experiments.calm.run import read_data
from experiments.configs.defaults import calm_config


def test_lcd_keeps_its_split_and_scores_as_it_trains(tmp_path):
    write_synthetic_lcd(tmp_path, 200, seed=0)
    cohort = read_cohort("lcd", tmp_path)
    written = json.loads((tmp_path / "dev.json").read_text())["data"]
    validation = cohort.part("validation")
    assert validation.labels.tolist() == [row["out_hospital_mortality_30"] for row in written]
    assert "<cr>" in written[0]["text"]
    assert not cohort.texts.stack().str.contains("<cr>").any()
    records = read_records("lcd", tmp_path / "dev.json", list(cohort.texts))
    assert records.ids.tolist() == validation.ids.tolist()
    pd.testing.assert_frame_equal(records.texts, validation.texts)
    (tmp_path / "dev.json").unlink()
    with pytest.raises(InputError, match=r"dev\.json"):
        read_cohort("lcd", tmp_path)


def test_without_a_path_lcd_is_synthetic_and_tells_no_outcome():
    config = calm_config("lcd", "", synthetic_patients=200)
    config.seed = 1
    cohort = read_data(config)
    assert (cohort.synthetic, cohort.texts.shape) == (True, (200, 22))
    assert set(cohort.texts["sex"]) == {"F", "M"}
    assert not [warning for warning in cohort.warnings if "label away" in warning]


def test_mtsamples_joins_the_copies_of_a_note(tmp_path):
    rows = [(n + 500, "Surgery", f"PLAN:, Rest {n}.,ALLERGIES: , None.") for n in range(90)]
    rows += [(n, " Neurology", rows[n][2]) for n in range(0, 90, 2)] + [(999, "Surgery", "")]
    frame = pd.DataFrame(rows, columns=["note_id", "medical_specialty", "transcription"])
    frame.to_csv(tmp_path / "mtsamples.csv.gz", index=False)
    cohort = read_cohort("mtsamples", tmp_path, specialty="neurology", sections="general")
    assert dict(zip(cohort.ids, cohort.labels, strict=True)) == {
        str(n + 500 * (n % 2)): 1 - n % 2 for n in range(90)
    }
    assert cohort.texts.loc[1, ["plan", "allergies"]].tolist() == ["Rest 2.", "None."]
    with pytest.raises(InputError, match="such as 'Surgery', 'Neurology'"):
        read_cohort("mtsamples", tmp_path)


def test_nine_in_ten_real_transcriptions_give_several_sections(real_data):
    cohort = read_cohort("mtsamples", real_data / "mtsamples", sections="brief")
    parts = [cohort.part(name) for name in ("train", "validation", "test")]
    assert [len(part) for part in parts] == [1388, 187, 428]
    assert (parts[0].labels.sum(), parts[2].labels.sum()) == (215, 65)
    assert (cohort.texts.ne("").sum(axis=1) > 1).mean() >= 0.9


def write_lcd(folder, label, patient_of):
    """Files as the benchmark's script writes them, with 20 notes in each."""
    for first, name in zip((0, 20, 40), ("train", "dev", "test"), strict=True):
        rows = [
            {
                "text": f"Date of Birth: Sex: {'FM'[n % 3 > 0]} <cr> <cr> Service: W{n}",
                "id": f"x{n}",
            }
            | {label: n % 2}
            for n in range(first, first + 20)
        ]
        (folder / f"{name}.json").write_text(json.dumps({"data": rows}))
    metadata = {f"x{n}": {"subject_id": patient_of(n), "hadm_id": n} for n in range(60)}
    (folder / "metadata.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("days", [30, 60, 90])
def test_lcd_reads_the_sex_the_patient_and_each_of_its_labels(tmp_path, days):
    write_lcd(tmp_path, f"out_hospital_mortality_{days}", lambda n: 500 + n // 4)
    cohort = read_cohort("lcd", tmp_path)
    assert cohort.texts["sex"].tolist() == ["F", "M", "M"] * 20
    assert cohort.groups.tolist() == [str(500 + n // 4) for n in range(60)]
    assert cohort.labels.tolist() == [0, 1] * 30
    assert f"within {days} days" in cohort.description
    with pytest.raises(InputError, match="Choose from out_hospital_mortality_30"):
        read_cohort("lcd", tmp_path, label="died")


def test_lcd_keeps_every_test_note_and_no_earlier_split_has_its_patient(tmp_path):
    shared = {59: 0, 58: 21, 22: 1}  # test with train, test with validation, validation with train
    write_lcd(tmp_path, "out_hospital_mortality_30", lambda n: shared.get(n, n))
    cohort, kept = read_cohort("lcd", tmp_path), [n for n in range(60) if n not in (0, 1, 21)]
    assert cohort.ids.tolist() == [f"x{n}" for n in kept]
    assert cohort.labels.tolist() == [n % 2 for n in kept]
    assert cohort.texts["sex"].tolist() == ["FMM"[n % 3] for n in kept]
    assert cohort.counts[-1] == ("not of a patient in a later split", 57)


def test_lcd_says_what_is_wrong_with_its_patients(tmp_path, caplog):
    write_lcd(tmp_path, "out_hospital_mortality_30", lambda n: n)
    (tmp_path / "metadata.json").write_text("{}")
    with pytest.raises(InputError, match="no subject_id for note 1 of 60"):
        read_cohort("lcd", tmp_path)
    (tmp_path / "metadata.json").unlink()
    assert len(set(read_cohort("lcd", tmp_path).groups)) == 60
    assert "intervals may be too narrow" in caplog.text
