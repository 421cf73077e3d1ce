import numpy as np
import pandas as pd
import pytest

from common_jax.data.reading.table_file import frame_table
from common_jax.data.reading.times import read_times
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
    with pytest.raises(InputError, match=r"row 0: 'time' is '01/02/2024'.*date_order"):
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
