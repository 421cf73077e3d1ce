import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.splits import hash_split, hold_out
from common_jax.errors import InputError


def test_hash_split_follows_known_checksums():
    # The CRC-32s are 3421780262, 3904355907 and 891568578.
    assert hash_split([123456789, "a", "abc"]).tolist() == ["train", "validation", "test"]


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), max_size=30),
    st.floats(0.01, 0.99),
    st.integers(0, 100),
)
def test_hold_out_keeps_groups_whole_and_every_class_on_both_sides(patients, fraction, seed):
    patients = [*patients, [0], [0], [1], [1], [2], [2]]
    labels = np.concatenate(patients)
    groups = np.repeat(np.arange(len(patients)), [len(p) for p in patients])
    held = hold_out(labels, groups, fraction, seed)
    assert set(labels[held]) == set(labels[~held]) == {0, 1, 2}
    assert not set(groups[held]) & set(groups[~held])


def test_hold_out_takes_its_share_of_each_class_and_follows_the_seed():
    labels = np.array(["a"] * 180 + ["b"] * 20)
    held = hold_out(labels, None, 0.1, seed=0)
    assert (held[:180].sum(), held[180:].sum()) == (18, 2)
    assert (held == hold_out(labels, None, 0.1, seed=0)).all()
    assert (held != hold_out(labels, None, 0.1, seed=1)).any()


@pytest.mark.parametrize(
    ("labels", "groups", "fraction", "message"),
    [
        ([0, 0, 1], None, 0.5, "class of record 2 has only one record"),
        ([0, 0, 1, 1], list("abcc"), 0.5, "only one group"),
        ([0, 1, 1, 2, 2, 0], list("aabbcc"), 0.5, "no way"),
        ([0, 1], ["a"], 0.5, "1 groups for 2 labels"),
        ([0, 1], ["a", None], 0.5, "missing"),
        ([0, 1], None, 1.0, "between 0 and 1"),
    ],
)
def test_hold_out_says_why_it_cannot(labels, groups, fraction, message):
    with pytest.raises(InputError, match=message):
        hold_out(labels, groups, fraction, seed=0)
