"""The four systems of codes, and admissions in several columns and files."""

import pandas as pd
import pytest

from common_jax.data.admissions.sources import patient_blocks, read_admissions
from common_jax.data.admissions.table import AdmissionTable
from common_jax.data.icd.code_systems import CodeRule, read_descriptions
from common_jax.errors import InputError


def read(cell, system):
    row = {"patient_id": "a", "time": 1, "codes": cell, "note": ""}
    return AdmissionTable(code_system=system).from_frame([row])


@pytest.mark.parametrize(
    ("system", "cell", "codes"),
    [
        ("icd10", "I50.9; e11.9, E86.0", ("I509", "E119", "E860")),
        ("icd10", "E860", ("E860",)),
        ("icd10", "584.9 401.1", ("N179", "ICD9:4011")),
        ("category", "428.0 428.22 E888.9 V58.61", ("428", "E888", "V58")),
        ("category", "I50.9 I50.22 E11.9", ("I50", "E11")),
        ("as_written", "44054006 38341003", ("44054006", "38341003")),
        (
            "as_written",
            "metformin; Insulin_glargine;1/2.0|N/A",
            ("metformin", "Insulin_glargine", "1/2.0"),
        ),
    ],
)
def test_codes_are_read_in_the_chosen_system(system, cell, codes):
    assert read(cell, system).table["codes"].tolist() == [codes]


def test_each_system_describes_groups_and_spells_its_own_codes():
    ten, written = read("E86.0", "icd10"), CodeRule(system="as_written")
    assert (ten.describe("E860"), ten.category("E860")) == ("Dehydration", "E86")
    assert ten.code_rule.spell("E860") == "E86.0"
    assert ten.describe("ICD9:4011") == "Benign essential hypertension"
    assert [CodeRule().category(code) for code in ("4280", "E8889", "I481")] == [
        "428",
        "E888",
        "I48",
    ]
    assert [f("4280") for f in (written.describe, written.category, written.spell)] == [
        *("Code 4280", "4280", "4280")
    ]


def test_a_name_with_a_space_is_refused_as_one_code_or_two():
    with pytest.raises(InputError, match="one code or several"):
        read("insulin glargine", "as_written")


def test_own_descriptions_come_first_and_gaps_in_them_are_named(tmp_path, caplog):
    (path := tmp_path / "names.csv").write_text("code,description\n007,Aspirin\n")
    rule = CodeRule(system="as_written", descriptions=read_descriptions(path, "as_written"))
    assert read("007 008", "as_written").read_by(rule).describe("007") == "Aspirin"
    assert "lacks 1 of 2 codes: 1 unquoted value" in caplog.text
    assert read_descriptions({"i50.9": "HF"}, "icd10") == {"I509": "HF"}
    path.write_text("code,description\n1,a\n1,b\n")
    with pytest.raises(InputError, match=r"line 3.*another description"):
        read_descriptions(path, "as_written")


def test_a_folder_with_several_columns_of_codes_reads_as_one_table(tmp_path):
    rows = pd.DataFrame(
        {"patient_id": list("abab"), "time": [1, 1, 2, 2], "main": "486", "other": "428.0"}
    )
    rows[:2].to_csv(tmp_path / "1.csv", index=False)
    rows[2:].to_parquet(tmp_path / "2.parquet")
    (tmp_path / "README.md").write_text("Not a table.")
    table = read_admissions("table", tmp_path, codes="main, other").table
    assert table["patient_id"].tolist() == list("aabb") and set(table["codes"]) == {("486", "4280")}
    blocks = patient_blocks("table", tmp_path, 1, codes="main,other")
    assert [block.patients.tolist() for block in blocks] == [["a"], ["b"]]
    rows.assign(time="2024-01-31").to_csv(tmp_path / "3.csv", index=False)
    with pytest.raises(InputError, match=r"3\.csv has dates.*1\.csv has numbers"):
        read_admissions("table", tmp_path, codes="main")
