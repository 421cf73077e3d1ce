import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.reporting.spreadsheet import unguarded, write_csv


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "table.csv"

    def rows(frame):
        write_csv(path, frame)
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))

    return rows


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "- aspirin"]
)
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_formula_in_a_cell_or_header_stays_text(written, text, dtype):
    frame = pd.DataFrame({text: [text]}, dtype=dtype)
    assert written(frame) == [[f"'{text}"], [f"'{text}"]]
    assert unguarded(f"'{text}") == text
    assert frame[text].tolist() == [text]


def test_an_apostrophe_that_guards_nothing_is_part_of_the_text():
    assert [unguarded(cell) for cell in ("'tis", "'-12", "")] == ["'tis", "'-12", ""]


def test_numbers_stay_numbers(written):
    frame = pd.DataFrame({"a": [-1, 2], "b": [-1e-9, np.nan], "c": [-3, None], "d": ["-12", "007"]})
    frame["c"] = frame["c"].astype("Int64")
    assert written(frame)[1:] == [["-1", "-1e-09", "-3", "-12"], ["2", "", "", "007"]]


@given(st.floats(allow_nan=False), st.floats(allow_nan=False, width=32))
def test_floats_come_back_exactly(written, double, single):
    _, row = written(pd.DataFrame({"double": [double], "single": np.float32([single])}))
    assert [float(cell) for cell in row] == [double, single]


@given(st.text(alphabet='é=,"\r\n x'))
def test_other_text_comes_back_in_its_one_cell(written, text):
    assert written(pd.DataFrame({"id": [f"a{text}"], "n": [1]})) == [["id", "n"], [f"a{text}", "1"]]
