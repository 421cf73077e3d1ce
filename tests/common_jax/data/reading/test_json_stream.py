import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.reading.json_stream import JsonStream
from common_jax.errors import InputError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a]"), inner, max_size=3),
    max_leaves=5,
)


def streamed(text, size):
    stream = JsonStream((text[n : n + size] for n in range(0, len(text), size)), "t.json")
    items = list(stream.items())
    stream.finish()
    return items


@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.integers(1, 9))
def test_a_list_reads_the_same_wherever_its_text_is_cut(items, indent, size):
    assert streamed(json.dumps(items, indent=indent), size) == items


@pytest.mark.parametrize("size", [1, 4, 100])
@pytest.mark.parametrize("text", ['[1,\n 2, {"a": x}]', "[1, 22,\n\n  3 4]", '[1, "open', "[1] 2"])
def test_a_fault_is_placed_where_the_json_module_places_it(text, size):
    with pytest.raises(json.JSONDecodeError) as fault:
        json.loads(text)
    with pytest.raises(InputError, match=f"line {fault.value.lineno}, column {fault.value.colno}:"):
        streamed(text, size)
