"""One patient's name, birth date, id and values are planted in faulty input. No message has them.

She has six visits, so counting rows would take her cells for common ones.
"""

import json
import logging
import re
import traceback
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from calm_jax import CalmClassifier
from common_jax.data.admissions.sources import read_admissions
from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.data.notes.section_table import split_notes
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError
from common_jax.stored_model import read_model
from experiments.calm.run import run
from experiments.calm.stored import predict
from experiments.command_line.model_flags import Request
from experiments.configs import calm_table

NAME, BORN, MRN, VALUE = "Quillon", "17/03/1953", "8841207", "4,817"
PLANTED = re.compile(r"quillon|1953|88412|4[,.]817", re.IGNORECASE)
HERS = slice(12, 17)  # Lines 14 to 19 of a file.
RANDOM = np.random.default_rng(0)
VISITS = pd.DataFrame(
    {
        "visit": [f"{MRN}{n}" for n in range(180)],
        "patient": [MRN if n // 6 == 2 else f"p{n // 6}" for n in range(180)],
        "weight": [f"{n} kg" for n in RANDOM.integers(50, 99, 180)],
        "cells": RANDOM.integers(100, 999, 180),
        "seen": pd.date_range("2015", periods=180).strftime("%m/%d/%Y"),
        "note": [f"HPI: Day {n}.\nPlan: Rest." for n in range(180)],
        "died": RANDOM.integers(2, size=180),
    }
).astype(str)
ROLES = {"label": "died", "id": "visit", "group": "patient"}


def planted(table=VISITS, **cells):
    table = table.copy()
    for name, value in cells.items():
        table.loc[HERS, name] = value
    return table


@pytest.fixture
def check(caplog, tmp_path):
    """Runs a call, whose log or error must have the `expected` words and nothing planted."""

    def check(call, expected):
        with caplog.at_level(logging.INFO), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                call()
                said = []
            except InputError as error:
                said = [x for x in traceback.format_exception(error) if not x.startswith("  ")]
        text = "\n".join([*caplog.messages, *said, *(str(each.message) for each in warned)])
        caplog.clear()
        assert re.search(expected, text), text
        assert not PLANTED.search(text.replace(str(tmp_path.parent), "")), text

    return check


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", f"{NAME},{BORN},1\nAda,01/02/1990,0\n", "check that it has a header"),
        ("t.csv", f"{NAME},east,yes\nAda,east,no\nBo,west,yes\n", "check that it has a header"),
        ("t.csv", f"{NAME},a cough\nAda,a fall\n", "check that it has a header"),
        ("t.csv", f"{NAME},{NAME},1\nAda,Ada,0\n", "columns 1 and 2"),
        ("t.csv", f"# For {NAME}, {BORN}\nage,fell\n1,0\n2,1\n", "took line 2"),
        ("t.csv", f"For,{NAME}\nage,fell\n1,0\n2,1\n3,1\n", "line 2 has words"),
        ("t.csv", f"age,,fell\n1,{NAME},0\n", "line 2: column 2 has no name"),
        ("t.csv", f'age,note\n1,"{NAME}" fell\n', "line 2"),
        ("t.csv", f"age,note\n1,a\n2,b\n3,{NAME},{BORN}\n", "line 4"),
        ("t.json", f'[{{"a": 1}}, {{"a": {NAME}, "b": "{BORN}"}}]', "record 2: not valid JSON"),
        ("t.json", f'[{{"a": "{NAME}" "é{BORN}ééééééééééééééé"}}]', "record 1: not valid JSON"),
        ("t.json", f'[{{"{NAME}": 1, "{NAME}": 2}}]', "record 1.*key 2"),
        ("t.json", json.dumps({MRN: [1], "8841208": [2]}), "no column 'died'"),
        ("t.jsonl", f'{{"a": {NAME}}}', "line 1, column 7"),
        *(
            (f"t.{x}", f"{NAME} {BORN} " * 20, "Cannot read")
            for x in ("xlsx", "parquet", "dta", "xpt")
        ),
    ],
    ids=range(18),
)
def test_a_damaged_file_is_not_quoted(check, tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    check(lambda: read_cohort("table", tmp_path / name, label="died"), expected)


def test_a_librarys_words_about_a_cell_are_not_passed_on(check, tmp_path):
    book = openpyxl.Workbook()
    for row in (["born", "age"], [int(MRN), 61], [1, 70]):
        book.active.append(row)
    book.active["A2"].number_format = "yyyy-mm-dd"
    book.save(tmp_path / "t.xlsx")
    check(lambda: read_table(tmp_path / "t.xlsx").column("died"), "no column")
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "u.xlsx", "w") as new,
    ):
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(MRN.encode(), NAME.encode()))
    check(lambda: read_table(tmp_path / "u.xlsx"), "as a workbook")
    pd.DataFrame({"a": [b"\xff" + NAME.encode()]}).to_parquet(tmp_path / "t.parquet")
    check(lambda: read_table(tmp_path / "t.parquet"), "row 1: .* not UTF-8")


def train(folder, table, **options):
    table.to_csv(folder / "t.csv", index=False)
    config = calm_table.get_config(str(folder / "t.csv"))
    config.data.update(ROLES | options)
    config.model.update(bags=1, channels="numbers,words")
    config.report.update(rivals="none", records=0)
    run(config, folder / "run")
    return folder / "run" / "model"


FLAT = VISITS.drop(columns="note")


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (planted(FLAT, weight=f"70 {NAME}"), {}, "line 14: 'weight'.*an unknown unit.*'kg'"),
        (planted(FLAT, seen=BORN), {}, "'seen' is a date.*one order"),
        (planted(FLAT, seen=BORN), {"date_order": "mdy"}, "line 14: 'seen' is a date"),
        (planted(FLAT, cells=[VALUE, *["7.4", "7,4"] * 2, "7.4"])[:90], {}, "line 14: 'cells'"),
        (planted(FLAT, died=NAME), {}, "class of line 14"),
        (planted(FLAT, died=NAME), {"positive": "2"}, "'0', '1' and 1 unquoted"),
        (planted(FLAT, died=BORN), {"outcome": "regression"}, "line 14: 'died' is a date"),
        (planted(FLAT, visit=MRN), {}, "more than once"),
        (planted(FLAT, patient="8.84120E+11"), {}, "line 14: 'patient'.*rounded"),
        (planted(FLAT.assign(part="train"), part=NAME), {"split": "part"}, "line 14: 'part'"),
        (
            planted(FLAT.assign(part="train"), part=["train", "test"] * 3),
            {"split": "part"},
            "patient of line 14",
        ),
        (FLAT, {"where": "patient=nobody"}, "That column holds 30 unquoted"),
        (FLAT, {"where": "visit=none", "group": None}, "That column holds 180 unquoted"),
    ],
    ids=range(13),
)
def test_a_run_names_lines(check, tmp_path, table, options, expected):
    check(lambda: train(tmp_path, table, **options), expected)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), FLAT)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (planted(FLAT, weight=f"70 {NAME}"), "line 14: 'weight'.*lines 14, 15"),
        (planted(FLAT, seen=BORN), "line 14: 'seen' is a date.*training's order"),
        (planted(FLAT, cells=NAME), "records have a value that is new"),
        (planted(FLAT, visit=MRN), "line 15: 'visit' is a whole number.*more than once"),
        (FLAT.set_axis(FLAT.iloc[12], axis=1), "check that it has a header"),
    ],
    ids=range(5),
)
def test_predict_names_lines(check, stored, tmp_path, table, expected):
    table.to_csv(tmp_path / "new.csv", index=False)
    request = Request(read_model(stored), tmp_path / "new.csv", {}, {})
    check(lambda: predict(request, tmp_path / "risks.csv", chunk_rows=10), expected)


def test_python_names_positions_and_not_the_index(check, stored):
    model = CalmClassifier.load(stored)
    X = planted(FLAT, weight=f"70 {NAME}").set_index("visit")
    check(lambda: model.predict_proba(X), "X, record 12: 'weight'.*records 12, 13")
    assert not PLANTED.search(" ".join(model.check(X)["problem"]))
    check(lambda: model.predict_proba(X.set_axis(X.iloc[12], axis=1)), "lacks the column")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (NAME, "row 12: 'cells' holds text among its numbers in 6"),
        (f"#{NAME}!", "row 12: 'cells' holds a spreadsheet's error"),
        (BORN, "record 12: 'cells' has digits but is no number"),
        ("4.817", "record 12: 'cells'.*marking thousands"),
        (f"500 {NAME}", "cells"),
    ],
)
def test_a_fit_neither_logs_nor_stores_a_rare_cell(check, tmp_path, cell, expected):
    X = planted(cells=cell).set_index("visit")[["cells"]]
    model = CalmClassifier(channels=("numbers", "words"), bags=1)
    check(lambda: model.fit(X, VISITS["died"].to_numpy()), expected)
    assert not PLANTED.search(json.dumps(model.model_.columns.stored()))


def test_a_heading_is_named_only_if_several_patients_share_it(check, tmp_path):
    table = planted(note=f"HPI: Fell.\n{NAME} Voss: 70 years.\nPlan: Rest.")
    table.loc[30:59, "note"] = "HPI: Fell.\nWard Round: quiet.\nPlan: Rest."
    table.to_csv(path := tmp_path / "t.csv", index=False)
    expected = r"ward round \(30\), text of 12 characters in note 13 \(6\)"
    check(lambda: read_cohort("table", path, **ROLES, text="note"), expected)
    assert not PLANTED.search(str(split_notes(table["note"], "general")[1]))


STAYS = FLAT[["patient", "seen"]].set_axis(["patient_id", "time"], axis=1).assign(codes="486 XYZ")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (planted(STAYS, codes=f"486 {NAME}"), "kept as written: 'XYZ' and 1 unquoted.*line 2"),
        (planted(STAYS, codes=f"Mrs {NAME} fell"), "line 14: 'codes'.*words among"),
        (planted(STAYS, time=NAME), "line 14: 'time' is text of 7"),
        (planted(STAYS, time=BORN), "'time' is a date.*one order"),
        (planted(STAYS.assign(icd_version="9"), icd_version=BORN), "line 14: 'icd_version'"),
        (STAYS.set_axis([MRN, BORN, NAME], axis=1), "check that it has a header"),
    ],
    ids=range(6),
)
def test_admissions_name_lines(check, tmp_path, table, expected):
    table.to_csv(tmp_path / "t.csv", index=False)
    check(lambda: read_admissions("table", tmp_path / "t.csv"), expected)


def test_files_that_split_a_patient_name_the_line(check, tmp_path):
    STAYS[:15].assign(part="train").to_csv(tmp_path / "a.csv", index=False)
    STAYS[15:].assign(part="test").to_csv(tmp_path / "b.csv", index=False)
    check(lambda: read_admissions("table", tmp_path, split="part"), r"b\.csv, line 2: an earlier")


def test_an_icu_stay_names_its_line(check, tmp_path):
    (tmp_path / "1.txt").write_text(f"Time,Parameter,Value\n00:00,Age,{NAME}\n")
    check(lambda: read_records("icu2012", tmp_path, ["Age"]), r"1\.txt, line 2")
