"""Which kind a column is, and what its cells then mean."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.columns import dates, kinds
from common_jax.data.reading.cells import component_text
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table
from common_jax.errors import InputError

NAN = float("nan")
MANY = range(100, 160)


def table(cells, name="a", **options):
    texts = pd.DataFrame({name: [component_text(cell) for cell in cells]}, dtype=object)
    return Table("X", texts, "record", ReadOptions(**options))


def fitted(cells, name="a", **options):
    """As a stored model has it."""
    cells = table(cells, name, **options)
    kind = kinds.infer_kind(cells, name)
    return kind(**json.loads(json.dumps(vars(kind.fit(cells, name)))))


def read(column, cells):
    values = kinds.refuse_unread(table(cells), "a", column)
    return values.numbers[values.codes].tolist()


def as_days(years):
    return [pd.Timestamp(0) + pd.Timedelta(days=round((x - 1970) * 365.2425, 6)) for x in years]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("age", ["61", "70", "", "refused", "45"], "number"),
        ("empty", ["", ""], "constant"),
        ("ventilated", ["yes", ""], "category"),
        ("answer", ["yes", "no", "maybe", "0"], "category"),
        ("band", ["<20", "20-39", "40-59", "60-79", "80+"], "category"),
        ("band", ["<=20", "20-50", ">50"], "category"),
        ("band", ["under 65", "65+"], "category"),
        ("troponin", ["<0.01", "0.02", ">50"], "number"),
        ("history", ["none", "chest pain on the stairs"], "text"),
        ("history", [*(f"pain for {n} days, {n % 7} falls" for n in MANY), "0", "1", "2"], "text"),
        ("dose", [f"{n} {unit}" for n in MANY for unit in ("mg", "ml", "drops", "puffs")], "text"),
        ("pressure", [f"{n}/{n - 40}" for n in MANY], "text"),
        # Words among numbers, however many.
        ("load", [*MANY, *["Not detected"] * 600], "number"),
        ("load", [*MANY, *["NA", ".", "not done"] * 40], "number"),
        ("load", [*MANY, *(f"sample {'x' * n} lost" for n in range(90))], "number"),
        ("load", [*MANY, *["Sample lost, please repeat it as soon as possible"] * 90], "number"),
        ("age", [*MANY, "6 months", "3 days", "2 weeks"], "number"),
        ("history", [f"{n} kg, {word}" for n in MANY for word in ("frail", "well")], "text"),
        # Stages and wards.
        ("stage", ["1C", "2C", "3C"], "category"),
        ("reflex", ["1", "2", "2+", "3"], "category"),
        ("ward", [f"Ward {n}" for n in MANY], "category"),
        ("ward", [f"{n} {side}" for n in MANY for side in ("West", "East")], "text"),
        ("shock", [f"{n}J" for n in MANY], "number"),
        ("stage", ["pT1a", "pT4a", "pT2", "pT3"], "category"),
        ("stage", ["1", "2", "1B", "2B", "3B"], "category"),
        ("stage", ["Grade 1", "Grade 2", "Grade 3"], "category"),
        ("stage", ["1", "1C", "2", "2C"], "category"),
        ("ward", ["2W", "7W", "3D"], "category"),
        ("acidity", [f"pH 7.{n}" for n in MANY], "number"),
        # Codes, and quantities that only look like them.
        (
            "diagnosis",
            ["428", "250.01", "V57", "038", "E888", "414", "401", "276", "008", "011"],
            "category",
        ),
        ("diagnosis", ["I10", "I25.1", "I50.9"], "category"),
        ("area", ["02139", "02140", "02141"], "category"),
        ("ward_id", [1, 2, 25], "category"),
        ("ICD9Code", [428.0, 250.01, 414.01], "category"),
        ("fluid", [1, 2, 25], "number"),
        ("drg_weight", [n / 7 for n in MANY], "number"),
        ("n_icd_codes", MANY, "number"),
        ("zip_median_income", [400 * n for n in MANY], "number"),
        ("income_by_zip", MANY, "number"),
        ("days_since_code", MANY, "number"),
        ("zipcode", MANY, "category"),
        ("age", [f"{n:03}" for n in range(1, 99)], "number"),
        ("age", ["04", "07", "09", *range(10, 90)], "number"),
        ("systolic", ["085", "092", "099", *MANY], "number"),
        # Times.
        ("born", ["1946-08-16", "1966-10-20", "unknown"], "date"),
        ("born", [19460816, 19661020, 19731215], "date"),
        ("seen", pd.date_range("2020", periods=9, freq="7h", tz="UTC"), "date"),
        ("stay", pd.to_timedelta([1, 30, 100], "h"), "duration"),
        ("stay", ["3 days", "12 days"], "duration"),
        ("onset", ["3 days", "2 weeks", "5 hours"], "duration"),
        ("arrival", ["01:30", "14:05", "23:59"], "duration"),
        ("age", ["1 year", "45 years"], "number"),
        ("titre", ["1:20", "1:40"], "number"),
    ],
)
def test_kinds_are_inferred(name, values, kind):
    assert fitted(list(values) * 10, name).kind == kind


@pytest.mark.parametrize(
    ("training", "cells", "numbers"),
    [
        (["38.5 C", "37 C"], ["39C", "39 c.", "39 °C", "39", "", "hot"], [39] * 4 + [NAN] * 2),
        (["1 year", "8 years"], ["2 years", "1 Year", "3 yrs", "90+ years"], [2, 1, 3, 90]),
        (["1,200", "950"], ["12,345.5", "1,20,000", "1e3", "\u22123"], [12345.5, 120000, 1e3, -3]),
        (["36,5", "37"], ["38,25", "1,200", "1.250,5", 7.351], [38.25, 1.2, 1250.5, 7.351]),
        (["36,5", "37.2"], ["7,351", "7.351"], [7.351, 7.351]),
        (["12.400", "950", "8.100"], ["12.400", "950"], [12400, 950]),
        (["$1,200", "$80"], ["$28462", "28462"], [28462, 28462]),
        (["22 kg/m2", "31 kg/m²"], ["25 kg/m2"], [25]),
        (["0.4", "2"], ["<0.01", "> 50", "less than 3", "120/80", "1-2"], [0.01, 50, 3, NAN, NAN]),
        ([1.1, 8.0], ["8.0 mmol/L", "8.0 H", "8.0*", "8.0 (L)", "~8", "8 mmol/L HH"], [8] * 6),
        (["1.1", "9 H", "0.2 L", "4"], ["8.0 mmol/L", "8.0 H"], [8, 8]),
        (["1.1 mmol/L", "2 mmol/L"], ["8.0 mmol/l H", "8.0 L", "8 (mmol/L)"], [8] * 3),
        ([*MANY, "120 mmHg", "130 mm Hg"], ["125 mmHg", "125"], [125, 125]),
        (["5 µg/mL", "6 ug/ml"], ["7 mcg/mL"], [7]),
        (["250 x10^9/L", "21 x10^9/L"], ["90 \xd710⁹/L", "90 10*3/uL", "90 K/uL", "90"], [90] * 4),
        (["250 x10(3)/mcL", "21 10^3/mm^3"], ["90 x10^9 cells/L", "90"], [90, 90]),
        (["22 kg/m^2", "31 kg/m2"], ["25 kg/m²"], [25]),
        (["70 kg", "80 kilos"], ["90 kilograms", "90 kg (estimated)", "90 kg, dressed"], [90] * 3),
        (["1 U/L", "2 U/L"], ["8 IU/L(H)", "8 U/L (ref 0.5-2.2)", "8 (repeat)"], [8] * 3),
        ([*MANY, "95 (venous)", "1 clotted"], ["8 mmol/L", "\u20138"], [8, -8]),
        (["45-year-old", "50 yo", "61 years"], ["90 years or older"], [90]),
        ([*MANY, "6 months", "9 months"], ["45", "6 months", "3 days"], [45, NAN, NAN]),
        (["3.201", "4.125", "-999"], ["3.201"], [3.201]),
        (["2y 3m", "1 y 6 m"], ["1y 12m", "P1Y12M", "1h 12m"], [730.485, 730.485, 0.05]),
        (["12 400", "950"], ["12 400", "1'200", "8\u202f100"], [12400, 1200, 8100]),
        (["1:160", "1:80"], ["1:1280", "<1:40"], [1280, 40]),
        (["1.2x10^5 copies/mL", "40 copies/mL"], ["3 \xd7 10⁴ copies/mL", "2*10^3"], [30000, 2000]),
        (["7/10", "2/10"], ["10/10", "3 out of 10", "4"], [10, 3, 4]),
        (["60 mL/min/1.73m2", "90 mL/min/1.73m2"], [">60 mL/min/1.73 m²"], [60]),
        (
            ["3 days", "12 days"],
            ["36 hours", "2 weeks", "4", "1d 6h", "P2D"],
            [1.5, 14, 4, 1.25, 2],
        ),
        (["01:30", "14:00"], ["6:00 pm", "12:00 AM", "36:00:00"], [0.75, 0, 1.5]),
    ],
)
def test_cells_are_read_in_the_unit_and_the_notation_of_training(training, cells, numbers):
    np.testing.assert_allclose(read(fitted(training), cells), numbers)


@pytest.mark.parametrize(
    ("training", "cell", "named"),
    [
        (["1.1 mmol/L", "2 mmol/L"], "72 mg/dL", "'mg/dl'.*'mmol/l'"),
        (["38.5 C", "37 C"], "102 F", "'f'.*'c'"),
        (["500 mL", "250 mL"], "2 L", "'l'.*'ml'"),
        (["1 year", "8 years"], "6 months", "'month'.*'year'"),
        (["2 hours", "3 weeks"], "5", "no unit"),
        (["2/21/2016", "3/1/2016"], "21/2/2016", "training's order, mdy"),
        (["2016-02-21", "2016-03-01"], "01/02/2016", "day or the month"),
    ],
)
def test_a_cell_that_contradicts_training_is_refused_with_its_rows(training, cell, named):
    with pytest.raises(InputError, match=f"record 1.*{named}.*records 1, 3"):
        read(fitted(training), [training[0], cell, "", cell])


def test_bare_numbers_of_quite_another_size_than_those_with_a_unit_are_refused():
    with pytest.raises(InputError, match=r"record 60.*'g'.*quite another size"):
        fitted([*MANY, "3200 g", "2900 g"])
    assert read(fitted([*MANY, "<1 g"]), ["120 g"]) == [120]


@pytest.mark.parametrize(
    "cells", [["5 Quill"], [f"{n} Quill" for n in MANY[:6]], ["120 Quill/Voss"]]
)
def test_a_word_of_few_records_is_not_stored_as_the_unit(cells):
    for bare in (MANY, [""] * 60 + [3, 4]):
        column = fitted([*bare, *cells])
        assert (column.unit, column.unit_keys) == ("", [])


def test_a_usual_unit_or_one_that_many_records_write_is_stored():
    assert fitted([*MANY, "120 mmol/L"]).unit == "mmol/l"
    assert fitted([f"{n} sachets" for n in MANY] + [""] * 200).unit == "sachet"
    assert read(fitted([f"INR 1.{n}" for n in range(9)]), ["INR 2.5"]) == [2.5]
    with pytest.raises(InputError, match="another unit"):
        fitted([*MANY, *[f"{n} {x}" for n in MANY[:5] for x in ("sachets", "vials")]])


def test_a_stored_century_does_not_tell_a_lone_birth_year():
    assert len({fitted([f"{year}-03-14", ""]).last_year for year in range(1948, 1953)}) == 1


@pytest.mark.parametrize(
    ("values", "code", "is_code"),
    [
        (MANY, 999, True),
        (MANY, -1, True),
        (range(-20, 20), -99, True),
        (range(30), 99, True),
        (range(18, 96), 99, False),
        (range(100, 900, 7), 999, False),
        (range(-20, 20), -1, False),
    ],
)
def test_a_code_for_a_missing_number_is_off_the_curve(caplog, values, code, is_code):
    column = fitted(cells := [*values, code, code])
    np.testing.assert_equal(read(column, [code, values[3]]), [NAN if is_code else code, values[3]])
    kinds.warn_of_unread_numbers(table(cells), "a", column)
    assert not caplog.text
    assert kinds.read_numbers(table(cells), "a", "").tolist() == cells


@pytest.mark.parametrize(
    ("name", "kind"),
    [("AdmitDate", "date"), ("dob", "date"), ("cost_to_date", "number"), ("update", "number")],
)
def test_a_spreadsheets_days_are_dates_under_the_name_of_one(name, kind):
    assert fitted(range(45300, 45330), name).kind == kind
    assert fitted(range(23000, 23030), name).kind == "number"  # As SAS counts them.


def test_a_spreadsheets_day_is_the_same_value_as_its_date():
    for training in (range(45300, 45330), ["2024-01-05", "2024-03-01"], ["2024-01-05", 45330]):
        day, date = read(fitted(training), [45322, "2024-01-31"])
        assert day == pytest.approx(date, abs=1e-6)


def test_two_units_in_training_are_refused():
    cells = [*(f"{n} lb" for n in MANY), *(f"{n / 2} kg" for n in MANY[:40])]
    with pytest.raises(InputError, match=r"'kg'.*'lb'"):
        read(fitted(cells), cells)


@given(st.lists(st.sampled_from(["T", "pT", ""]), min_size=3, max_size=3), st.sampled_from("abW"))
def test_two_different_numbers_never_share_a_level(prefixes, letter):
    labels = [f"{prefix}{n}{letter}" for n, prefix in enumerate(prefixes, 1)]
    for others in ([], MANY):
        values = fitted([*labels, *others]).read(pd.Series(labels))
        assert len(set(values.levels)) == len(labels)


@pytest.mark.parametrize(
    ("cells", "number"),
    [
        ([*(f"1,{n}" for n in MANY), "950", "1,20"], 1100),
        ([*(f"1,{n}" for n in MANY[:5]), *range(600, 990), "1,20"], 1100),
        ([*(f"1,{n}".rstrip("0") for n in MANY)], 1.1),
        ([*(f"1.{n}".rstrip("0") for n in MANY), "1,25"], 1100),
    ],
)
def test_one_slip_does_not_decide_the_decimal_mark(cells, number):
    assert read(fitted(cells), ["1,100"]) == [number]


@pytest.mark.parametrize("cells", [["7,2", "7.4", "7.351"], ["950,5", "870,25", "1,200"]])
def test_a_true_mix_of_marks_is_refused(cells):
    with pytest.raises(InputError, match=r"record 2.*decimals or thousands"):
        fitted(cells)


@pytest.mark.parametrize(
    ("cells", "options", "warning"),
    [
        (["2,249", "1,535"], {}, "comma is read as marking thousands"),
        (["12.400", "950"], {}, "point is read as marking thousands"),
        (["3.400", "3"], {"decimal": "comma"}, "point is read as marking thousands"),
        ([*MANY, "6 g", "50 g"], {}, "bare numbers too"),
        (["2,249", "1,535"], {"decimal": "point"}, ""),
        (["2,249", "950"], {}, ""),
        (["7.351", "7.412"], {}, ""),
    ],
)
def test_a_reading_that_the_cells_do_not_show_gets_a_warning(caplog, cells, options, warning):
    fitted(cells, **options)
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d%b%Y",
        "%d-%b-%y",
        "%Y%m%d",
        "%Y%m%d%H%M%S",
        "%Y年%m月%d日",
        "%d%m%Y",
        "%Y/%m/%d",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates_read_as_pandas_wrote_them(form):
    days = pd.date_range("1931-01-25", "2004-01-01", freq="731D")
    cells = days.strftime(form)
    column = fitted(cells)
    assert as_days(read(column, cells)) == days.tolist()
    assert as_days(read(column, days)) == days.tolist()


@pytest.mark.parametrize("odd", ["99/99/9999", "00/01/2012", "2011-01-24/2011-01-30"])
def test_a_cell_that_is_no_date_shows_no_order(odd):
    column = fitted(["2/21/2016", "3/1/2016", odd])
    assert as_days(read(column, ["3/1/2016"])) == [pd.Timestamp("2016-03-01")]
    assert np.isnan(read(column, [odd])).all()


def test_a_two_digit_year_keeps_its_century_whatever_the_day(monkeypatch):
    column = fitted(["2/21/16", "11/12/16", "3/4/98"])

    class Later(datetime.date):
        today = classmethod(lambda cls: cls(2091, 1, 1))

    monkeypatch.setattr(dates.datetime, "date", Later)
    assert as_days(read(column, ["1/2/16", "1/2/70"])) == [
        *pd.to_datetime(["2016-01-02", "1970-01-02"])
    ]


def test_dates_whose_order_or_century_nothing_shows_are_refused():
    with pytest.raises(InputError, match="date_order"):
        fitted(["01/02/2024", "03/04/2024"])
    assert as_days(
        read(fitted(["01/02/2024", "03/04/2024"], date_order="dmy"), ["05/06/2024"])
    ) == [pd.Timestamp("2024-06-05")]
    with pytest.raises(InputError, match="span a century"):
        fitted([f"1/25/{year:02}" for year in range(100)])


@given(st.timedeltas(datetime.timedelta(-900), datetime.timedelta(900)))
def test_a_typed_duration_reads_as_its_days(span):
    cells = [span, pd.Timedelta(span), np.timedelta64(span)]
    found = read(fitted(pd.to_timedelta([1, 2], "h")), cells)
    assert found == pytest.approx([span / datetime.timedelta(1)] * 3, abs=1e-9)


def test_an_l_after_every_number_is_litres_and_after_a_few_is_a_flag():
    with pytest.raises(InputError, match="'ml'"):
        read(fitted([f"{n} L" for n in MANY]), ["500 mL"])
    assert read(fitted([*MANY, "3 L", "4 L"]), ["5 L", "7 mmol/L"]) == [5, 7]


@given(st.floats(-1e100, 1e100), st.sampled_from([["36,5", "37"], ["1,200", "950"]]))
def test_a_typed_number_is_itself_in_any_column(number, training):
    assert read(fitted(training), [number]) == [number]


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        ([f"{n}/{n - 40}" for n in MANY], "Split it"),
        ([f"{n // 4}+{n % 7}" for n in MANY], "Split it"),
        ([f"{n} ± 3" for n in MANY], "no order"),
        ([*MANY, "6 months"], "digits but is no number, in 1 cells"),
        ([*MANY, "3+4", "2*3", "5~6", "(5)", "1-2"], "digits but is no number, in 5 cells"),
        (["13 Mar 2020", "14 Apr 2020", "3 Okt 2020"], "digits but is no date, in 1 cells"),
    ],
)
def test_numbers_that_have_no_place_on_a_curve_get_a_warning(caplog, cells, warning):
    kinds.warn_of_unread_numbers(table(cells), "a", fitted(cells))
    assert warning in caplog.text
