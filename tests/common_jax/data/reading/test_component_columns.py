import pandas as pd
import pytest

from common_jax.data.columns.notation import pointed_column
from common_jax.data.reading.component_columns import component_columns, warn_of_odd_cells
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import frame_table, read_table
from common_jax.errors import InputError


def texts(cells, **options):
    table = frame_table(pd.DataFrame({"a": cells}), options=ReadOptions(**options))
    column = component_columns(table, ["a"])["a"]
    warn_of_odd_cells(table, column)
    return pointed_column(table.of(column), "a").tolist()


def test_a_decimal_comma_holds_for_the_whole_column(caplog):
    cells = {
        "3.400": "3400",
        "3.400,5": "3400.5",
        "1.200.000": "1200000",
        "27 300": "27300",
        "1,234": "1.234",
        "<0,5": "<0.5",
        ",5": "0.5",
        "1,25E+01": "12.5",
        "8": "8",
    }
    assert texts(list(cells), decimal="comma") == list(cells.values())
    assert not caplog.text


def test_a_column_of_decimal_points_keeps_them():
    assert texts(["7.351", "7.4"], decimal="comma") == ["7.351", "7.4"]


def test_a_point_that_nothing_explains_is_never_read_silently(caplog):
    assert texts(["3.400"], decimal="comma") == ["3400"]
    assert "read as marking thousands" in caplog.text
    with pytest.raises(InputError, match=r"row 0.*decimals or thousands"):
        texts(["7.351", "7.4", "7,2"], decimal="comma")


@pytest.mark.parametrize("suffix", ["xlsx", "json", "parquet"])
def test_the_point_of_a_stored_number_is_a_decimal_mark(tmp_path, suffix):
    frame, path = pd.DataFrame({"a": [1.015], "b": ["1.015"]}), tmp_path / f"t.{suffix}"
    {"xlsx": frame.to_excel, "json": frame.to_json, "parquet": frame.to_parquet}[suffix](path)
    table = read_table(path, ReadOptions(decimal="comma"))
    assert [pointed_column(table, name).item() for name in "ab"] == ["1.015", "1015"]


def test_a_date_order_holds_for_every_time_of_day():
    cells = {
        "03/04/2025": "2025-04-03",
        "3/4/2025 9:15 pm": "2025-04-03 21:15:00",
        "3/4/2025, 9 a.m.": "2025-04-03 09:00:00",
        "03/04/2025 09:15:00.000": "2025-04-03 09:15:00",
        "03.04.2025 09:15 +02:00": "2025-04-03 09:15:00 +02:00",
        "03/04/2025 noon": "03/04/2025 noon",
    }
    assert texts(list(cells), date_order="dmy") == list(cells.values())


def test_a_missing_number_matches_however_it_is_spelt():
    assert texts(["999", "999.0", 999.0, "99"], missing="999") == ["", "", "", "99"]
    assert texts(["-999,0", "-99,5"], missing="-999", decimal="comma") == ["", "-99.5"]


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["4", "#DIV/0!", "#DIV/0!"], "error in 2 of 3 cells, read as typed: '#DIV/0!'"),
        (["cough", "#WERT!", "#N/A"], "error in 2 of 3 cells"),
        (["80", "??", "??", "??", "95"], "numbers in 3 of 5 cells, read as typed: '??'"),
        (["7.1", "-", "6.8", "not done"], "'-', 'not done'"),
    ],
)
def test_odd_cells_are_named_and_kept(caplog, cells, named):
    assert texts(cells) == cells
    [warning] = caplog.messages
    assert named in warning


def test_prose_codes_and_listed_markers_are_not_odd(caplog):
    texts(["#NOF", "fall", "3", "??"])
    texts(["4280", "486", "V4581"])
    texts(["80", "??", "#REF!"], missing="??,#REF!")
    assert not caplog.text
