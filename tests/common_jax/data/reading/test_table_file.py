import csv
import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.reading.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_LINE_CHARACTERS
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import frame_table, read_table, table_chunks
from common_jax.errors import InputError

FRAME = pd.DataFrame(
    {"id": ["007", "08", "9"], "note": ['é, "b"\nc\\', "NA", "None"], "dose": ["3", "", "0.1"]}
)
TYPED = FRAME.assign(dose=[3.0, None, 0.1]).set_axis([5, 2, 9])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda p: FRAME.to_csv(p, index=False)),
        ("t.CSV", lambda p: FRAME.to_csv(p, index=False, sep=";", lineterminator="\r\n")),
        ("t.csv", lambda p: FRAME.to_csv(p, index=False, encoding="utf-8-sig", quoting=1)),
        ("t.tsv.gz", lambda p: FRAME.to_csv(p, index=False, sep="\t")),
        ("t.json", lambda p: TYPED.to_json(p, orient="records")),
        ("t.jsonl.gz", lambda p: TYPED.to_json(p, orient="records", lines=True)),
        ("t.csv", lambda p: FRAME.to_csv(p)),
        ("t.csv", lambda p: FRAME.to_csv(p, index=False, compression="gzip")),
        ("t.csv", lambda p: FRAME.to_csv(p, index=False, encoding="cp1252")),
        ("t.txt", lambda p: FRAME.to_csv(p, index=False, encoding="utf-16", sep="\t")),
        ("t.csv", lambda p: FRAME.to_csv(p, index=False, encoding="utf-16-be")),
        ("t.json", lambda p: TYPED.to_json(p)),
        ("t.json", lambda p: TYPED.to_json(p, orient="records", lines=True)),
        ("t.xlsx", lambda p: TYPED.to_excel(p, index=False)),
        ("t.xlsx", lambda p: TYPED.to_excel(p, index=False, startrow=3, startcol=2)),
        ("t.parquet", lambda p: TYPED.astype({"dose": np.float32}).to_parquet(p)),
    ],
)
def test_every_format_gives_the_same_text(tmp_path, name, write):
    write(tmp_path / name)
    assert read_table(tmp_path / name).cells.to_dict("list") == FRAME.to_dict("list")


@given(st.lists(st.text('ab,;"\t\n\\é '), min_size=1, max_size=5))
def test_any_text_survives_a_csv_file(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    assert read_table(path).column("text").tolist() == [text.strip() for text in texts]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options)).without_blank_rows().cells.to_dict("list")

    return read


@pytest.mark.parametrize(
    "content",
    [
        'Visits in May\n\nid,a,b\n1,"x, y",\n2,z,w\n',
        'Visits,,\n,,\nid,a,b\n1,"x, y",\n,,\n2,z,w\n,,\n',
        'Visits\nExported:,today\nBy:,ward 4\n\nid,a,b\n1,"x, y",\n2,z,w\n',
        "sep=;\r\nid;a;b\r\n1;x, y;\r\n\r\n2;z;w",
        "Visits, May\nid;a;b\n1;x, y;\n2;z;w\n",
        'id, a, b\r1, "x, y",\r2, z, w\r',
        'id,a,b\n1,"x, y",,\n2,z,w,\n',
        'id,a,,b\n1,"x, y",,\nid,a,,b\n2,z,,w\n',
    ],
)
def test_an_untidy_file_reads_as_the_clean_one(read, content):
    assert read(content) == {"id": ["1", "2"], "a": ["x, y", "z"], "b": ["", "w"]}


def test_options_settle_what_the_file_does_not(read):
    content = "x y\na b\nNA None\n"
    assert read(content, header_row=2, separator=" ", missing="NA") == {"a": [""], "b": ["None"]}


def test_an_option_that_the_format_lacks_is_named(read, caplog):
    assert read("a\n1\n", sheet="May", encoding="utf-8") == {"a": ["1"]}
    [warning] = caplog.messages
    assert "data.sheet has no effect on a .csv file" in warning


def test_another_script_must_name_its_encoding(read, caplog):
    content = "id,a\n1,кашель\n".encode("cp1251")
    read(content)
    assert "name that in data.encoding" in caplog.text
    assert read(content, encoding="cp1251")["a"] == ["кашель"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("padding", [2**16 - 8, 2**16 - 7, 2**16 - 6, 2**17])
def test_the_first_accent_may_come_anywhere(read, encoding, padding):
    text = "a" * padding + "é€"
    assert read(f"n,a\n1,{text}\n".encode(encoding))["a"] == [text]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_several_sheets_with_data_need_a_choice(tmp_path):
    path = tmp_path / "t.xlsx"
    workbook(path, Cover=[["Visits"]], May=[["a"], [1]])
    assert read_table(path).column("a").tolist() == ["1"]
    workbook(path, May=[["a"], [1]], June=[["a"], [2]])
    with pytest.raises(InputError, match=r"data\.sheet to one of Sheet, May, June"):
        read_table(path)
    assert read_table(path, ReadOptions(sheet="june")).column("a").tolist() == ["2"]


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = workbook(tmp_path / "t.xlsx", S=[["a", "b", "c"], [7, 250, 3.14159]])
    for cell, form in zip(book["S"][2], ["000", "0.00", "0.00"], strict=True):
        cell.number_format = form
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").cells.iloc[0].tolist() == ["007", "250.00", "3.14159"]


def test_a_formula_without_a_result_is_refused(tmp_path):
    workbook(tmp_path / "t.xlsx", S=[["a", "b"], [1, "=A2"]])
    with pytest.raises(InputError, match="cell B2"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", lambda: "a,b\n1," + "x" * (MAX_CELL_CHARACTERS + 1), "line 2.*10,000,000"),
        ("t.jsonl", lambda: f'{{"a": "{"x" * (MAX_CELL_CHARACTERS + 1)}"}}', "line 1.*10,000,000"),
        ("t.csv", lambda: "x" * (MAX_LINE_CHARACTERS + 1), "50,000,000"),
        ("t.csv", lambda: ",".join(map(str, range(MAX_COLUMNS + 1))), "limit is 10,000"),
    ],
)
def test_input_beyond_a_limit_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content(), name)


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet"])
def test_ten_times_the_rows_stream_in_the_same_memory(tmp_path, suffix):
    def peak(rows):
        frame, path = pd.DataFrame({"id": range(rows), "a": "x" * 2000}), tmp_path / f"t.{suffix}"
        {
            "csv": lambda: frame.to_csv(path, index=False),
            "json": lambda: frame.to_json(path, orient="table", index=False),
            "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
            "parquet": lambda: frame.to_parquet(path),
        }[suffix]()
        tracemalloc.start()
        try:
            assert sum(len(chunk) for chunk in table_chunks(path, rows=100)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(6000) < 1.5 * peak(600)


def test_a_very_long_cell_is_read_whole(tmp_path):
    (tmp_path / "t.csv").write_text("id,text\n1," + "a" * 300_000)
    assert len(read_table(tmp_path / "t.csv").column("text").iloc[0]) == 300_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b'a,b\n1,"x\ny"\n2,3,4\n', "line 4: 3 cells"),
        ("t.csv", b"a,b\n1\n", "line 2: 1 cells"),
        ("t.csv", b'a,b\n1,"open\n2,3\n', "line 2.*Close each quoted cell"),
        ("t.csv", b"a,a\n1,2\n", "columns 1 and 2 have the same name"),
        ("t.csv", b",a\nx,2\n", "column 1 has no name"),
        ("t.csv", b"a,b,c\n1,x,\n2,x,\n3,x, y,\n", "line 4: 4 cells"),
        ("t.csv", b"a,b\n1,\x81\n", "not UTF-8, UTF-16 or Windows-1252"),
        ("t.jsonl", b'{"a": "\\ud83d"}', "line 1.*half of a character"),
        ("t.xlsx", b"a,b", "as a workbook"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "Cannot read"),
        ("t.jsonl", b'{"a": 1}\n{"a":\n', "line 2"),
        ("t.json", b'[{"a": 1, "a": 2}]', "key 2 of an object repeats"),
        ("t.json", b"\n", "is empty"),
        ("t.json", b"[1]", "record 1"),
        ("t.json", b'[{"a": 1},\n {"a": 2}', "record 3: not valid JSON"),
        ("t.json", b'[{"a": 1}]\n[{"a": 2}]', "record 2.*Extra data"),
        ("t.json", b'{"data": [{"a": 1}], "data": []}', "key 2 of an object repeats"),
        ("t.json", b'{"a": 1}', "must hold a list"),
        ("t.jsonl", b'{"a": 1} {"a": 2}', "line 1.*Extra data"),
        ("t.parquet", b"a,b", "as Parquet"),
        ("t.doc", b"a,b", "known format"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as raised:
        read_table(tmp_path / name)
    assert name in str(raised.value)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_keys_match_regardless_of_case_unless_a_record_has_both(read, name):
    content = '{"heart_rate": 61, "k": 1, "K": 2}\n{"Heart Rate": 94, "K": 3}'
    assert read(content, name) == {"heart_rate": ["61", "94"], "k": ["1", ""], "K": ["2", "3"]}


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('id,ward,age\n1,east,81\n2,",35\n3,",47\n4,west,52\n', "3 to 4"),
        ('id\tnote\tage\n1\t"tired\t81\n2\tfall\t35\n3\tcut of 2"\t47\n', "2 to 4"),
        ('id;note\r\n1;"tired\r\n\r\n2;cut of 2"\r\n', "2 to 4"),
    ],
)
def test_rows_that_a_stray_quote_swallows_are_refused(read, content, lines):
    with pytest.raises(InputError, match=f"lines {lines}: a quoted cell seems to hold whole rows"):
        read(content)


def test_a_note_that_only_has_the_commas_of_rows_is_read(read):
    assert read('note,id\n"Tired, weak.\nRest.",7\n')["note"] == ["Tired, weak.\nRest."]


def test_a_note_of_several_lines_gets_no_warning(read, caplog):
    read('id,note,age\n1,"Tired, weak.\nNo fever.\nPlan: rest, fluids.",81\n')
    read('id,note\n1,"Tired.\nPlan: rest, fluids."\n')
    assert not caplog.text


def test_a_merged_cell_belongs_to_each_of_its_rows_and_columns(tmp_path):
    rows = [["Ward round"], ["bed", "sbp", "dbp", "ward"], [1, 120, 80, "east"], [None, 130, 85]]
    book = workbook(tmp_path / "t.xlsx", S=[*rows, [2, "refused"], [3, 110, 70]])
    for cells in ("A1:D1", "A3:A4", "D3:D5", "B5:C5"):
        book["S"].merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    cells = read_table(tmp_path / "t.xlsx").cells
    assert cells["bed"].tolist() == ["1", "1", "2", "3"]
    assert cells["ward"].tolist() == ["east", "east", "east", ""]
    assert cells["dbp"].tolist() == ["80", "85", "refused", "70"]


def test_a_column_that_only_widens_another_stays_empty(tmp_path):
    book = workbook(tmp_path / "t.xlsx", S=[["note", None, "bed"], ["fell", None, 1]])
    for cells in ("A1:B1", "A2:B2"):
        book["S"].merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").cells.to_dict("list") == {"note": ["fell"], "bed": ["1"]}


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["17", "4.10022E+12"], "rounded"),
        (["17", "4,10022E+12"], "rounded"),
        (["17", "4.10022e+12"], "rounded"),
        ([4.10022e12, 4.10023e12], "rounded"),
        (["410022334455667000", "410022334455668000"], "rounded"),
        (["17", "4.10022E12"], "rounded"),
        (["17", "4.10022E+012"], "rounded"),
        ([17.0, 4100223344556670123], "stored as a float"),
        (np.array([17, 41002233], np.float32), "stored as a float"),
        *((["17", marker], "missing id") for marker in ("NA", "NULL", "n/a", "None", "#REF!")),
        *((["17", marker], "missing id") for marker in ("N.A.", "(blank)", "<null>", "\\N", "--")),
    ],
)
def test_ids_that_would_pool_patients_are_refused(ids, cause):
    with pytest.raises(InputError, match=cause):
        frame_table(pd.DataFrame({"mrn": ids})).ids("mrn")


def test_exact_ids_pass():
    ids = ["1e+05", "410022334455667001", "410022334455668000", "12E45", "Nan Li"]
    assert frame_table(pd.DataFrame({"mrn": ids})).ids("mrn").tolist() == ids


def test_a_negative_code_for_a_missing_id_is_refused():
    for ids in ([-4, -4, -5, 41002233.0], [17, -5203, -5203]):
        assert len(frame_table(pd.DataFrame({"mrn": ids})).ids("mrn")) == len(ids)
    with pytest.raises(InputError, match=r"row 1: 'mrn' is '-99'.*pool"):
        frame_table(pd.DataFrame({"mrn": [17, -99, 18, -99]})).ids("mrn")
