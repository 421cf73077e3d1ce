from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from common_jax.training.identity import differences, run_identity

TABLE = pd.DataFrame({"a": ["x", "yz"], "codes": [("1", "2"), ()]})


def test_a_setting_that_one_run_lacks_has_the_value_that_stands_in_for_it():
    old, same, other = (run_identity(x) for x in ({}, {"bags": 1}, {"bags": 4}))
    assert differences(old, same, {"bags": 1}) == differences(same, old, {"bags": 1}) == []
    assert differences(old, other, {"bags": 1}) == ["bags (it was 1, and is now 4)"]


def test_the_same_values_in_other_containers_are_the_same_run():
    first = run_identity({"n": np.int64(2), "t": ("q",), "f": Path("a")}, TABLE, np.arange(2))
    moved = TABLE.astype(object).set_axis([7, 3])
    assert first == run_identity({"n": 2, "t": ["q"], "f": "a"}, moved, pd.Series([0, 1]))


def test_an_objects_address_plays_no_part():
    first, second = object(), object()
    assert run_identity({"extractor": first}) == run_identity({"extractor": second})


@pytest.mark.parametrize(
    "other",
    [
        TABLE.assign(a=["xy", "z"]),
        TABLE.assign(codes=[("1",), ("2",)]),
        TABLE.rename(columns={"a": "b"}),
        TABLE[::-1],
        TABLE[:1],
    ],
)
def test_any_change_in_the_data_is_another_run(other):
    [difference] = differences(run_identity({}, TABLE), run_identity({}, other))
    assert difference.startswith("data set")


def test_every_row_of_a_table_inside_another_value_counts():
    first = pd.DataFrame({"a": range(200)})
    assert run_identity({}, [first]) != run_identity({}, [first.replace(100, -1)])


def test_a_prompt_counts_whatever_its_column_is_called():
    first, second = (run_identity({"prompts": {"attention": text}}) for text in ("Alert?", "Ill?"))
    assert len(differences(first, second)) == 1
