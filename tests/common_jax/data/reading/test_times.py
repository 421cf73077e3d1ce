import numpy as np
import pandas as pd
import pytest

from common_jax.data.reading.table_file import frame_table
from common_jax.data.reading.times import evident_order, order_examples, read_times
from common_jax.errors import InputError


def times(values, *options):
    return read_times(frame_table(pd.DataFrame({"time": values})), "Time", *options)


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["2204-02-01", "2204-02-13 12:00"], None),
        (["2204/2/1", "2204/2/13 12:00:00"], None),
        (["01/02/2204", "13.02.2204 12:00"], None),
        (["2/1/2204", "2/13/2204 12:00 PM"], None),
        (["1 Feb 2204", "February 13, 2204 12:00"], "mdy"),
        (["2204-02-01T00:00Z", "2204-02-13T17:30+05:30"], "dmy"),
        (pd.to_datetime(["2204-02-01 00:00", "2204-02-13 12:00"]), None),
    ],
)
def test_each_spelling_gives_the_same_days(values, order):
    first = np.datetime64("2204-02-01").astype(int)
    assert times(values, order).tolist() == [first, first + 12.5]


def test_day_and_month_are_never_guessed():
    values = ["01/02/2024", "02/01/2024"]
    with pytest.raises(InputError, match=r"row 0: 'time' is a date.*date_order"):
        times(values, None, False)
    assert (np.diff(times(values, "dmy")), np.diff(times(values, "mdy"))) == (-30, 30)


@pytest.mark.parametrize(
    ("values", "order", "message"),
    [
        (["13/01/2024", "01/13/2024"], None, "in one order"),
        (["01/01/2024", "01/13/2024"], "dmy", "read as dmy"),
        (["2024-01-01", "2024-13-01"], None, "Write every time"),
        (["2024-01-01", "3 March"], None, "Write every time"),
        (["2024-01-01T10:00Z", "2024-01-01"], None, "time zone"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_row(values, order, message):
    with pytest.raises(InputError, match=f"row 1.*{message}"):
        times(values, order)


def test_unreadable_times_can_be_left_for_the_caller_to_count():
    np.testing.assert_array_equal(times(["10", "9", "?", ""], None, False), [10, 9, np.nan, np.nan])
    np.testing.assert_array_equal(times(["1970-01-02", "7"], None, False), [1, np.nan])


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["28112031", "03022032"], None),
        (["28112031", "03022032"], "dmy"),
        ([28112031, 3022032], None),
        (["11282031", "02032032"], None),
        (["281120310000", "030220320000"], None),
        (["281131", "030232"], "dmy"),
        (["203111280000", "20320203"], None),
        (["31-11-28", "32-02-03"], "ymd"),
        (["31-Nov-28", "32-Feb-03"], "ymd"),
        (["28NOV2031:00:00:00", "03FEB2032:00:00:00.000"], None),
        (["28nov31:00:00", "3FEB2032"], None),
    ],
)
def test_dates_without_the_usual_marks_are_dates(values, order):
    days = np.array(["2031-11-28", "2032-02-03"], "datetime64[D]").astype(int)
    assert times(values, order).tolist() == days.tolist()


@pytest.mark.parametrize(
    "values", [["10.2020", "02.2021"], [10.2020, 2.2021], ["10/2020", "2/2021"]]
)
def test_a_month_before_its_year_is_a_date(values):
    days = np.array(["2020-10-01", "2021-02-01"], "datetime64[D]").astype(int)
    assert times(values).tolist() == days.tolist()


@pytest.mark.parametrize(
    "values",
    [
        ["21-11-28", "22-02-03"],
        ["21/11/28", "22/02/03"],
        ["01022024", "02012024"],
        ["281121", "030222"],
    ],
)
def test_a_doubtful_order_names_the_option(values):
    with pytest.raises(InputError, match="date_order"):
        times(values)


def test_a_likely_order_is_kept_with_a_warning(caplog):
    times(["14/03/21", "27/05/22"])
    assert "date_order" in caplog.text


@pytest.mark.parametrize("values", [["11.21", "02.22"], ["2021.9", "2021.10"], ["28.01", "03.02"]])
def test_dotted_dates_are_not_put_in_order_as_numbers(values):
    with pytest.raises(InputError, match="If they are dates, write them as 2024-01"):
        times(values)


def test_fractions_that_could_be_months_stay_numbers():
    assert times([1.55, 2.25]).tolist() == [1.55, 2.25]


def test_a_spreadsheets_days_among_dates_are_dates():
    days = np.array(["2024-01-31", "2024-02-01", "2024-03-01"], "datetime64[D]").astype(int)
    assert times(["45322", "45323", "2024-03-01"]).tolist() == days.tolist()


@pytest.mark.parametrize(
    "values",
    [[20311128, 20320203], [203111, 203202], [1.5, 12.2023, 30], [2278392, 12522, 1012001]],
)
def test_numbers_that_sort_rightly_stay_numbers(values, caplog):
    assert times(values).tolist() == values
    assert not caplog.text


def test_a_few_examples_show_the_order_of_a_whole_column():
    table = frame_table(pd.DataFrame({"time": ["01022024"] * 99 + ["25022024"]}))
    examples = order_examples(table.column("time"))
    assert (len(examples), evident_order(table, examples)) == (2, "dmy")
