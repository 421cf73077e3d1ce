import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.sources import read_cohort, read_records, stream_records
from common_jax.data.source_options import stored_options
from common_jax.errors import InputError

ROLES = {"label": "died", "id": "id", "group": "patient", "subgroups": "ward", "exclude": "ward"}
ROWS = 120


@pytest.fixture
def write(tmp_path):
    def write(name="t.csv", **changes):
        columns = {
            "id": [f"{n:04}" for n in range(ROWS)],
            "patient": [f"p{n // 2}" for n in range(ROWS)],
            "ward": ["a"],
            "history": ["asthma", "None", ""],
            "exam": ["clear"],
            "died": ["0", "1"],
        } | changes
        frame = pd.DataFrame({k: np.resize(v, ROWS) for k, v in columns.items() if v is not None})
        if name.endswith("parquet"):
            frame.to_parquet(tmp_path / name)
        else:
            frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def test_columns_without_a_role_are_the_components(write):
    cohort = read_cohort("table", write(), **ROLES, split=None, components=[])
    assert list(cohort.texts) == ["history", "exam"]
    assert cohort.ids[:2].tolist() == ["0000", "0001"]
    assert cohort.texts["history"][:3].tolist() == ["asthma", "None", ""]
    assert list(cohort.subgroups) == ["ward"]
    assert (cohort.split[::2] == cohort.split[1::2]).all()


def test_the_parts_add_up_to_the_cohort(write):
    cohort = read_cohort("table", write(exam=[f"{n:04}" for n in range(ROWS)]), **ROLES)
    parts = [cohort.part(name) for name in ("train", "validation", "test")]
    assert sum(map(len, parts)) == ROWS
    for part in parts:
        assert part.texts["exam"].to_dict() == dict(enumerate(part.ids))


@pytest.mark.parametrize("components", ["Exam, history", ["exam", "history"]])
def test_components_are_a_list_or_a_string(write, components):
    cohort = read_cohort("table", write(), **ROLES, components=components)
    assert list(cohort.texts) == ["exam", "history"]


def test_the_fingerprint_follows_content_and_not_format(write):
    def fingerprint(path):
        return read_cohort("table", path, **ROLES).fingerprint()

    assert fingerprint(write()) == fingerprint(write("u.parquet", died=[0.0, 1.0]))
    assert fingerprint(write()) != fingerprint(write(exam=["coarse"]))


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["no", "Yes"], None),
        (["FALSE", "TRUE", "0", "1.0"], None),
        (["well", "Dead", "Well", "dead"], "dead"),
        (["1", "0"], 0),
        (["yes", "no"], "no"),
    ],
)
def test_the_positive_class_is_the_second(write, labels, positive):
    cohort = read_cohort("table", write(died=labels), **ROLES, positive=positive)
    assert cohort.labels.tolist() == [0, 1] * (ROWS // 2)


def test_numbered_classes_are_in_numeric_order(write):
    cohort = read_cohort("table", write(died=["10", "2.0", "1"]), **ROLES)
    assert cohort.classes == ("1", "2", "10")
    assert cohort.labels[:3].tolist() == [2, 1, 0]


def test_a_given_split_is_kept(write):
    path = write(fold=np.repeat(["Train", "val", "test"], 40))
    cohort = read_cohort("table", path, **ROLES, split="fold")
    assert cohort.split[::40].tolist() == ["train", "validation", "test"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"died": None}, {}, "no column 'died'"),
        ({}, {"label": None}, r"data\.label"),
        ({"died": ["1"]}, {}, "single class"),
        ({"died": ["0", "1", ""]}, {}, "line 4: 'died' is empty"),
        ({"died": ["0", "1", "NA"]}, {}, "line 4.*missing label"),
        ({"died": ["1", "2"]}, {}, r"data\.positive"),
        ({}, {"positive": "dead"}, "never says 'dead'"),
        ({"id": ["1", "2"]}, {}, "more than once"),
        ({}, {"components": "died"}, "gives the answer away"),
        ({"history": [""], "exam": [""]}, {}, "every component is empty"),
        ({"s": ["train", "test"]}, {"split": "s"}, "patient of line 2 is in test and train"),
        ({"s": ["train"]}, {"split": "s"}, "in the validation split"),
        ({"s": ["later"]}, {"split": "s"}, "line 2: 's' is text"),
        ({"died": ["0"] * 119 + ["1"]}, {}, "class whose only record is line 121"),
        ({}, {"lable": "died"}, r"no option data\.lable"),
    ],
)
def test_an_unusable_table_is_refused_with_the_cause(write, changes, options, message):
    with pytest.raises(InputError, match=message):
        read_cohort("table", write(**changes), **ROLES | options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        read_cohort("table", tmp_path / "absent.csv", **ROLES)


def test_records_need_no_label_and_match_columns_by_name(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("EXAM,extra, History\nclear,x,asthma\n,x,NA\n")
    records = read_records("table", path, ["history", "exam"], **ROLES, components=None)
    assert records.ids.tolist() == ["1", "2"]
    assert records.texts.to_dict("list") == {"history": ["asthma", "NA"], "exam": ["clear", ""]}
    with pytest.raises(InputError, match="no column 'labs'"):
        read_records("table", path, ["labs"])


def test_numbers_read_the_same_from_csv_and_parquet(write):
    changes = {"exam": [3.0, 0.5, np.nan], "patient": np.arange(ROWS) // 2 * 1.0}
    text, typed = (
        read_cohort("table", write(n, **changes), **ROLES) for n in ("t.csv", "t.parquet")
    )
    assert text.texts["exam"][:3].tolist() == ["3", "0.5", ""]
    assert text.fingerprint() == typed.fingerprint()


def test_blank_rows_change_no_row_number(write):
    path = write()
    clean = read_cohort("table", path, label="died")
    path.write_text(path.read_text().replace("\n0004", "\n,,,,,\n\n0004"))
    assert read_cohort("table", path, label="died").fingerprint() == clean.fingerprint()
    assert read_records("table", path, ["exam"], id="none").ids.tolist() == clean.ids.tolist()


def test_a_blank_row_of_nothing_but_components_is_a_record(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nx,y\n,\nz,\n")
    assert read_records("table", tmp_path / "t.csv", ["a", "b"]).texts["a"].tolist() == [
        "x",
        "",
        "z",
    ]


def test_a_column_of_notes_is_split_alike_in_training_and_scoring(write, tmp_path):
    headings = tmp_path / "headings.json"
    headings.write_text('{"story": ["HPI"], "Plan": []}')
    options = ROLES | {"text": "History", "sections": str(headings), "encoding": "latin-1"}
    cohort = read_cohort("table", write(history=["Seen.\nHPI: é\nPLAN: rest", ""]), **options)
    assert cohort.texts.iloc[0, 1:].to_dict() == {"Plan": "rest", "other": "Seen.", "exam": "clear"}
    stored = stored_options(options)
    headings.unlink()
    records = read_records("table", tmp_path / "t.csv", list(cohort.texts), **stored)
    assert records.texts["story"][0] == "é"
    pd.testing.assert_frame_equal(records.texts.iloc[:, 1:], cohort.texts.iloc[:, 1:])


def test_a_stream_gives_the_records_in_order_and_finds_a_late_repeat(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("id,a\n" + "".join(f"{n},t{n}\n" for n in range(5000)))
    pieces = list(stream_records("table", path, ["a"], chunk_rows=700))
    assert max(map(len, pieces)) == 700
    pairs = [pair for piece in pieces for pair in zip(piece.ids, piece.texts["a"], strict=True)]
    assert pairs == [(str(n), f"t{n}") for n in range(5000)]
    path.write_text(path.read_text() + "17,again\n")
    with pytest.raises(InputError, match=r"line 5002: 'id' is a whole number.*more than once"):
        read_records("table", path, ["a"])


def test_too_many_components_are_refused(write):
    with pytest.raises(InputError, match="1,002 components, and the limit is 1,000"):
        read_cohort("table", write(**{f"c{n}": ["x"] for n in range(1000)}), **ROLES)


def test_a_leak_is_logged_and_kept_with_the_cohort(write, caplog):
    cohort = read_cohort("table", write(exam=["home", "morgue"]), **ROLES)
    assert "'exam' gives the label away" in cohort.warnings[-1]
    assert cohort.warnings[-1] in caplog.text


def test_the_options_for_local_numbers_and_dates_rewrite_a_cohort(write):
    path = write(
        history=["1.200,5", "3,0", "n.a."], exam=["01/02/2024 08:30", "3 Feb 2024", "never"]
    )
    assert read_cohort("table", path, **ROLES).texts["history"][1] == "3,0"
    texts = read_cohort("table", path, **ROLES, decimal="comma", date_order="dmy").texts
    assert texts[:3].to_dict("list") == {
        "history": ["1200.5", "3", "n.a."],
        "exam": ["2024-02-01 08:30:00", "2024-02-03", "never"],
    }


@pytest.mark.parametrize(
    ("options", "components"),
    [
        ({"exclude": None}, ["ward", "history", "exam"]),
        ({"exclude": "Exam, history"}, ["ward"]),
        ({"exclude": None, "components": "exam"}, ["exam"]),
    ],
)
def test_a_subgroup_is_a_component_too_unless_it_is_left_out(write, options, components):
    cohort = read_cohort("table", write(), **ROLES | options)
    assert (list(cohort.texts), list(cohort.subgroups)) == (components, ["ward"])


def test_a_column_cannot_be_both_chosen_and_left_out(write):
    with pytest.raises(InputError, match=r"'ward' is in data\.exclude, and also"):
        read_cohort("table", write(), **ROLES, components="ward,exam")


@pytest.mark.parametrize(("labels", "positive"), [("012", "1"), (["home", "icu", "ward"], "ICU")])
def test_one_class_of_three_is_predicted_against_the_rest(write, labels, positive):
    cohort = read_cohort("table", write(died=list(labels)), **ROLES, positive=positive)
    assert cohort.labels[:3].tolist() == [0, 1, 0]
    assert cohort.classes == (f"{labels[0]} or {labels[2]}", labels[1])


def test_a_class_of_one_record_names_the_way_to_merge_it(write):
    with pytest.raises(InputError, match=r"only record.*data\.positive"):
        read_cohort("table", write(died=[*"01" * 59, "0", "2"]), **ROLES)


@pytest.mark.parametrize(
    ("days", "options"),
    [
        (["2,249", "73"], {"decimal": "point"}),
        (["2,249", "73"], {}),
        (["2.249", "73"], {"decimal": "comma"}),
        (["2 249 days", "73 days"], {}),
    ],
)
def test_times_and_quantities_are_read_as_components_are(write, days, options):
    path = write(days=days)
    times = read_cohort("table", path, **ROLES, time="days", **options).labels[:2, 1]
    regression = ROLES | {"label": "days", "outcome": "regression"} | options
    assert times.tolist() == read_cohort("table", path, **regression).labels[:2].tolist()
    assert times.tolist() == [2249, 73]


def test_events_coded_1_and_2_need_the_positive_one_named(write):
    path = write(died=["1", "2"], days=["5", "9", "30"])
    with pytest.raises(InputError, match=r"data\.positive"):
        read_cohort("table", path, **ROLES, time="days")
    assert read_cohort("table", path, **ROLES, time="days", positive="2").labels[
        :2, 0
    ].tolist() == [0, 1]


def test_the_warnings_of_reading_are_kept_with_the_cohort(write, caplog):
    path = write(history=["1,5", "2,5", "??"], exam=["é", "#REF!", "clear"])
    path.write_bytes(path.read_text().encode("cp1252"))
    warnings = read_cohort("table", path, **ROLES).warnings
    assert list(warnings) == caplog.messages
    for named in ("Windows-1252", "'??'", "'#REF!'"):
        assert any(named in warning for warning in warnings)


def test_several_classes_may_be_predicted_together(write):
    path = write(died=["1", "4", "2.0", "3"])
    cohort = read_cohort("table", path, **ROLES, positive="1, 2")
    assert (cohort.classes, cohort.labels[:4].tolist()) == (("3 or 4", "1 or 2"), [1, 0, 1, 0])
    for wrong in ("1,5", "1,2,3,4", "1"):
        with pytest.raises(InputError, match=r"data\.positive"):
            read_cohort("table", path, **ROLES, positive=wrong)


def test_a_spreadsheets_error_is_no_class(write):
    with pytest.raises(InputError, match="missing label"):
        read_cohort("table", write(died=["0", "1", "#VALUE!"]), **ROLES)


def test_a_row_of_totals_is_no_record(write):
    expected = read_cohort("table", path := write(), **ROLES).fingerprint()
    path.write_text(path.read_text() + "Total,all,,,,60\n")
    assert read_cohort("table", path, **ROLES).fingerprint() == expected
