import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.reading import text_formats
from common_jax.data.reading.json_rows import json_rows
from common_jax.data.reading.read_options import ReadOptions
from common_jax.errors import InputError

TEXTS = st.text(max_size=5) | st.sampled_from(['NaN, "Infinity"', "\\ud83d", "\\"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a]."), inner, max_size=3),
    max_leaves=5,
)


def rows(folder, text):
    (folder / "t.json").write_text(text)
    return [row for _, row in json_rows(folder / "t.json", ReadOptions())]


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from([None, 1]), st.integers(1, 9))
def test_values_are_the_json_modules_wherever_the_text_is_cut(
    tmp_path_factory, values, indent, size
):
    text = json.dumps([{"a": value} for value in values], indent=indent)
    with mock.patch.object(text_formats, "_BLOCK_BYTES", size):
        _, *found = rows(tmp_path_factory.mktemp("json"), text)
    assert json.dumps([value for [value] in found]) == json.dumps(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n {"a": oops}]', "record 2: not valid JSON.*invalid char"),
        ('[{"a": 1}, {"a": 2}\n {"a": 3}]', "record 3: not valid JSON"),
        ('[{"a": 1}, {"a": "open', "record 2: not valid JSON"),
        ('[{"a": "\\ud83d pain"}]', "half of a character"),
        ('[{"a": ' + "[" * 5000 + "]" * 5000 + "}]", "limit of 200 levels"),
    ],
    ids=["word", "comma", "quote", "surrogate", "depth"],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rows(tmp_path, text)
