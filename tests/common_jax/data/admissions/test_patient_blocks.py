import numpy as np
import pandas as pd
import pytest

from common_jax.data.admissions.sources import patient_blocks
from common_jax.errors import InputError
from tests.histories import read_histories


def shuffled_table(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient_id": [f"{number:04d}" for number in rng.integers(rows // 3, size=rows)],
            "time": rng.permutation(rows),
            "codes": rng.choice(["038.9 428.0", "486", ""], rows),
            "note": rng.choice(["Fever,\nand cough.", "NA", ""], rows),
        }
    )


def check_blocks(blocks, whole, most):
    assert len(blocks) > 2
    assert max(map(len, blocks)) <= most
    assert sum(len(block.patients) for block in blocks) == len(whole.patients)
    joined = pd.concat([block.table for block in blocks], ignore_index=True)
    pd.testing.assert_frame_equal(joined, whole.table)


def test_a_shuffled_file_comes_in_small_blocks_of_whole_patients(tmp_path):
    path = tmp_path / "admissions.csv"
    shuffled_table(2500).rename(columns={"patient_id": "MRN"}).to_csv(path, index=False)
    blocks = list(patient_blocks("table", path, 700, patient="mrn", split="fold"))
    check_blocks(blocks, read_histories("table", path, patient="mrn"), 720)


def test_a_folder_comes_in_blocks_too(real_data):
    folder = real_data / "mimic-iv-demo"
    check_blocks(list(patient_blocks("mimic", folder, 60)), read_histories("mimic", folder), 80)


def test_the_whole_file_shows_whether_the_day_comes_first(tmp_path):
    path = tmp_path / "admissions.csv"
    rows = "patient_id,time,codes\na,01/02/2024,486\na,02/01/2024,431\nb,13/02/2024,486\n"
    path.write_text(rows)
    first, _ = patient_blocks("table", path, 1)
    assert first.table["codes"].tolist() == [("431",), ("486",)]
    path.write_text(rows + "c,02/13/2024,486\n")
    with pytest.raises(InputError, match=r"line 5: 'time' is a date.*in one order"):
        next(patient_blocks("table", path, 1))


def test_an_error_names_the_line_of_the_file(tmp_path):
    table = shuffled_table(30).assign(note="", icd_version="9")
    table.loc[25, "icd_version"] = "11"
    table.to_csv(tmp_path / "admissions.csv", index=False)
    with pytest.raises(InputError, match="line 27"):
        list(patient_blocks("table", tmp_path / "admissions.csv", 10))


def test_a_file_with_only_a_header_is_refused(tmp_path):
    (tmp_path / "admissions.csv").write_text("patient_id,time,codes,note\n")
    with pytest.raises(InputError, match=r"admissions\.csv"):
        list(patient_blocks("table", tmp_path / "admissions.csv"))
