import openpyxl
import pytest

from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError

TABLE = "sbp\tward\tfell\n120\teast\t0\n95\twest\t1\n143\teast\t0\n"
CELLS = {"sbp": ["120", "95", "143"], "ward": ["east", "west", "east"], "fell": ["0", "1", "0"]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.txt").write_text(content)
        return read_table(tmp_path / "t.txt", ReadOptions(**options)).cells.to_dict("list")

    return read


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(
    "comments",
    [
        "#Systolic pressure\tWard\tFell in the night\n#NUMBER\tSTRING\tBOOLEAN\n",
        "#Pressure\tWard\tFell\n#1\t1\t1\n",
        "#\tWard at admission\t1 if so\n",
        "# Falls audit\n\n# wards\tall\n",
        "# one\ttwo\tthree\tfour\tfive\n",
        '# Source\t"Falls" register\n',
        "Falls audit\n#mmHg\tname\tflag\n",
        "#mmHg\tname\tflag\nFalls audit\n",
        "# a remark, with; several| marks, in it\n" * 120,
    ],
    ids=range(9),
)
def test_comments_above_the_header_are_skipped(read, caplog, comments, separator):
    assert read((comments + TABLE).replace("\t", separator)) == CELLS
    assert f"took line {len(comments.splitlines()) + 1} as the header" in caplog.text


def test_comments_above_a_table_of_words_are_skipped(read):
    content = "#Arm,Result\narm,result\n" + "drug,well\nplacebo,ill\n" * 2
    assert read(content) == {"arm": ["drug", "placebo"] * 2, "result": ["well", "ill"] * 2}


def test_comments_in_a_workbook_are_skipped(tmp_path):
    book = openpyxl.Workbook()
    for line in ("#mmHg\tname\tflag\n" + TABLE).splitlines():
        book.active.append(line.split("\t"))
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").cells.to_dict("list") == CELLS


@pytest.mark.parametrize("above", ["", "## made by the lab\n", "# May, ward 4\n"])
@pytest.mark.parametrize(
    ("name", "ids", "values"),
    [
        ("#", ["1", "2", "3"], ["4.1", "0.9", "2.2"]),
        ("#", ["1", "2", "3"], ["haemolysed", "0.9", "2.2"]),
        ("#id", ["ab", "cd", "ef"], ["cough", "a fall", "fever"]),
        ("#ID", ["#1", "#2", "3"], ["4.1", "0.9", "2.2"]),
        ("#id", ["#1", "#2", "#3"], ["4.1", "0.9", "2.2"]),
    ],
)
def test_a_header_may_start_with_the_sign(read, above, name, ids, values):
    rows = zip([name, *ids], ["result", *values], strict=True)
    assert read(above + "\n".join(map(",".join, rows))) == {name: ids, "result": values}


def test_the_only_row_that_can_name_the_records_is_the_header(read):
    content = "##format=4.2\n#chrom;dose\nchr1;1,5\nchr2;2,5\n"
    assert read(content) == {"#chrom": ["chr1", "chr2"], "dose": ["1,5", "2,5"]}


@pytest.mark.parametrize(
    ("content", "row", "names"),
    [
        ("#Name,Complaint\nname,complaint\nAda,cough\nBo,a fall\n", 2, ["name", "complaint"]),
        ("#sbp,fell\n#mmHg,flag\n120,0\n95,1\n", 1, ["#sbp", "fell"]),
        ("#Bed,Cost,Cost\nbed,2019,2020\n1,30,40\n", 2, ["bed", "2019", "2020"]),
    ],
)
def test_an_ambiguous_file_must_name_its_header(read, content, row, names):
    with pytest.raises(InputError, match=r"line 1 starts with #.*data\.header_row"):
        read(content)
    assert list(read(content, header_row=row)) == names


@pytest.mark.parametrize(
    "content",
    [
        *(TABLE.replace("\n", f"\n{x}\n", 1) for x in ("mmHg\t\tflag", "(mm Hg)\t-\t", "%\t\t-")),
        TABLE + "Total\t\t1\n\t\t\n",
        TABLE + "\nGrand total:\tall\t1\n",
    ],
    ids=range(5),
)
def test_a_row_of_units_or_of_totals_is_skipped(read, caplog, content):
    assert read(content) == CELLS
    assert not caplog.text


def test_a_second_row_of_names_is_refused(read):
    with pytest.raises(InputError, match="line 2 has words where the rows below have numbers"):
        read(TABLE.replace("\n", "\nPressure\tWard\tFell in the night\n", 1))


@pytest.mark.parametrize(
    "rows",
    [
        ["total,61", "partial,70", "total,55"],
        ["partial,70", "total,"],
        ["1,61", "Total,70", "3,55"],
        ["NA,not done", "1,70", "2,55", "3,40"],
        ["lost,lost", "1,70", "2,55", "3,40"],
    ],
)
def test_a_record_is_not_taken_for_totals_or_units(read, rows):
    assert read("\n".join(["a,b", *rows]))["a"] == [row.split(",")[0] for row in rows]


def test_a_missing_column_lists_the_others_only_if_they_are_names(tmp_path):
    for header, listed in (("Name,Ward,Age\n", True), ("", False)):
        (tmp_path / "t.csv").write_text(header + "Ada,east,52\nBo,east,61\nCy,west,70\n")
        with pytest.raises(InputError, match="no column 'fell'") as raised:
            read_table(tmp_path / "t.csv").column("fell")
        assert ("'Name', 'Ward', 'Age'" in str(raised.value)) == listed
        assert "Ada" not in str(raised.value)
