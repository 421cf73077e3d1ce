import datetime
import math
import struct

import numpy as np
import pandas as pd
import pytest

from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError

CSV = """temp,seen,ward,note,died
36.6,2019-03-04,east,Müller's café,0
0,,,,1
,1959-12-31,west,,0
-0.125,2024-02-29,east,,1
"""


def cells(path, **options):
    return read_table(path, ReadOptions(**options)).cells.to_dict("list")


@pytest.fixture
def from_csv(tmp_path):
    (tmp_path / "t.csv").write_text(CSV, encoding="utf-8")
    return cells(tmp_path / "t.csv")


def write_stata(path, version):
    frame = pd.DataFrame(
        {
            "temp": np.array([36.6, 0, np.nan, -0.125], np.float32),
            "seen": pd.to_datetime(["2019-03-04", None, "1959-12-31", "2024-02-29"]),
            "ward": pd.Categorical(["east", None, "west", "east"]),
            "note": ["Müller's café", "", "", ""],
            "died": np.array([0, 1, 0, 1], np.int8),
        }
    )
    long = {"convert_strl": ["note"]} if version > 114 else {}
    frame.to_stata(path, write_index=False, version=version, convert_dates={"seen": "td"}, **long)


def ibm_float(number):
    """A sign, a power of 16 and a fraction of 56 bits; a full stop is a missing value."""
    if not number:
        return (b"." if number is None else b"").ljust(8, b"\0")
    power = math.floor(math.log2(abs(number)) / 4) + 1
    fraction = int(abs(number) * 2 ** (56 - 4 * power))
    return bytes([128 * (number < 0) + 64 + power]) + fraction.to_bytes(7)


def transport(columns, formats=None):
    """One table in the layout of SAS's technical paper TS-140. Text is given as bytes."""

    def cards(content):
        return content + b" " * (-len(content) % 80)

    def header(name, digits="0" * 30):
        return cards(f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits}".encode())

    fields, stored, offset = b"", [], 0
    for number, (name, values) in enumerate(columns.items(), 1):
        is_text = isinstance(values[0], bytes)
        width = max(24, *map(len, values)) if is_text else 8
        stored.append([v.ljust(width) if is_text else ibm_float(v) for v in values])
        names = f"{name:48}{(formats or {}).get(name, ''):8}".encode()
        fields += struct.pack(">4h56s20xl52x", 1 + is_text, 0, width, number, names, offset)
        offset += width
    return b"".join(
        [
            header("LIBRARY"),
            cards(b"SAS     SAS     SASLIB  9.4") + b" " * 80,
            header("MEMBER", "000000000000000001600000000140"),
            header("DSCRPTR"),
            cards(b"SAS     VISITS  SASDATA 9.4") + b" " * 80,
            header("NAMESTR", f"{len(columns):010}" + "0" * 20),
            cards(fields),
            header("OBS"),
            cards(b"".join(b"".join(row) for row in zip(*stored, strict=True))),
        ]
    )


def visits(encoding="utf-8"):
    def day(*date):
        return (datetime.date(*date) - datetime.date(1960, 1, 1)).days

    columns = {
        "temp": [36.6, 0, None, -0.125],
        "seen": [day(2019, 3, 4), None, day(1959, 12, 31), day(2024, 2, 29)],
        "ward": [b"east", b"", b"west", b"east"],
        "note": ["Müller's café".encode(encoding), b"", b"", b""],
        "died": [0, 1, 0, 1],
    }
    return transport(columns, {"seen": "YYMMDD"})


@pytest.mark.parametrize("version", [114, 117, 118])
def test_a_stata_file_reads_as_its_csv_file(tmp_path, from_csv, version):
    write_stata(tmp_path / "t.dta", version)
    assert cells(tmp_path / "t.dta") == from_csv


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_sas_transport_file_reads_as_its_csv_file(tmp_path, from_csv, encoding):
    (tmp_path / "t.XPT").write_bytes(visits(encoding))
    assert cells(tmp_path / "t.XPT") == from_csv


def test_stata_labels_may_repeat_or_cover_only_some_values_in_any_chunk(tmp_path):
    frame = pd.DataFrame({"age": [61] * 2500 + [998, 999], "note": ["a"] * 2501 + ["b"]})
    labels = {"age": {998: "unknown", 999: "unknown"}}
    frame.to_stata(
        tmp_path / "t.dta",
        write_index=False,
        version=118,
        value_labels=labels,
        convert_strl=["note"],
    )
    expected = {"age": ["61"] * 2500 + ["unknown"] * 2, "note": frame["note"].tolist()}
    assert cells(tmp_path / "t.dta") == expected


@pytest.mark.parametrize("count", [*range(1, 6), 2500])
def test_no_sas_row_is_lost_or_made_up_in_the_padding(tmp_path, count):
    (tmp_path / "t.xpt").write_bytes(transport({"n": range(count), "note": [b""] * count}))
    assert cells(tmp_path / "t.xpt")["n"] == [str(n) for n in range(count)]


def test_a_sas_datetime_counts_seconds(tmp_path):
    (tmp_path / "t.xpt").write_bytes(transport({"at": [86400 + 3660]}, {"at": "DATETIME"}))
    assert cells(tmp_path / "t.xpt") == {"at": ["1960-01-02 01:01:00"]}


def test_files_that_do_not_state_their_encoding_take_the_option(tmp_path):
    content = "кашель".encode("cp1251")
    (tmp_path / "t.xpt").write_bytes(transport({"note": [content]}))
    frame = pd.DataFrame({"note": [content.decode("latin-1")]})
    frame.to_stata(tmp_path / "t.dta", write_index=False, version=114)
    for name in ("t.xpt", "t.dta"):
        assert cells(tmp_path / name, encoding="cp1251") == {"note": ["кашель"]}
        with pytest.raises(InputError, match=r"row 1.*data\.encoding"):
            cells(tmp_path / name, encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.dta", b"", "as a Stata file"),
        ("t.dta", CSV.encode(), "as a Stata file"),
        ("t.xpt", CSV.encode(), "as a SAS transport file.*version 5"),
        ("t.xpt", visits()[:-80], "cut short"),
        ("t.xpt", visits() + visits()[240:], "several tables"),
    ],
    ids=["empty", "text as Stata", "text as SAS", "cut", "two tables"],
)
def test_a_damaged_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        read_table(tmp_path / name)


def test_a_stata_file_that_is_cut_among_its_labels_is_refused(tmp_path):
    write_stata(path := tmp_path / "t.dta", 118)
    path.write_bytes(path.read_bytes().partition(b"<value_labels>")[0])
    with pytest.raises(InputError, match="cut short"):
        read_table(path)
