"""Dealing segments into rows, and reading those on several cores."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax import cores
from common_jax.backbones import encoding, load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.packing import PrefixTree
from common_jax.backbones.rows import Shape, plan_rows
from tests.tiny_bert import save_bert

SHAPES = [Shape(4, 32), Shape(2, 64), Shape(1, 128)]
TEXTS = [f"day {day}: " + "no fever, " * (day % 13) for day in range(150)]


def tree_of(segments, causal):
    own = np.array([[0, len(segment)] for segment in segments])
    return PrefixTree(segments, own=own, causal=causal, share=True)


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=200), min_size=1, max_size=40),
    st.booleans(),
)
def test_every_segment_is_in_one_block_that_has_room_for_it(segments, causal):
    rows = plan_rows(tree := tree_of(segments, causal), SHAPES)
    blocks = [(block, row.tokens) for row in rows for block in row.blocks]
    assert sorted(np.concatenate([block for block, _ in blocks])) == list(range(len(segments)))
    assert all(len(tree.nodes(block)) <= room for block, room in blocks if len(block))
    allowed = {*SHAPES, Shape(1, 64), Shape(1, 256)}
    assert {Shape(len(row.blocks), row.tokens) for row in rows} <= allowed


def test_texts_of_many_lengths_leave_little_padding():
    random = np.random.default_rng(0)
    lengths = random.lognormal(3, 0.8, 500).astype(int).clip(3, 128)
    tree = tree_of([random.integers(1000, size=length) for length in lengths], causal=False)
    assert sum(len(row.blocks) * row.tokens for row in plan_rows(tree, SHAPES)) < 1.05 * tree.size


@pytest.mark.parametrize("kind", ["decoder", "bert"])
def test_states_do_not_depend_on_the_number_of_cores(kind, tiny_checkpoint, tmp_path, monkeypatch):
    encoder = Encoder(load_backbone(tiny_checkpoint if kind == "decoder" else save_bert(tmp_path)))

    def states(count):
        monkeypatch.setattr(encoding, "core_count", lambda: count)
        return encoder.states([("Note:", TEXTS)], 128)

    np.testing.assert_array_equal(states(5), many := states(1))
    alone = [encoder.states([("Note:", [text])], 128)[0] for text in TEXTS[::25]]
    np.testing.assert_allclose(many[::25], alone, atol=2e-5)


def test_threads_work_at_once_and_results_keep_their_order():
    together = threading.Barrier(3, timeout=60)

    def square(number):
        together.wait()
        return number**2

    assert list(cores.in_threads(square, range(9), 3)) == [n**2 for n in range(9)]


def test_a_failure_in_a_thread_is_raised_and_stops_the_rest():
    started = []

    def fail(number):
        started.append(number)
        raise KeyError(number)

    with pytest.raises(KeyError, match="0"):
        list(cores.in_threads(fail, range(100), 2))
    assert len(started) <= 4


@pytest.mark.parametrize(("allowed", "expected"), [("", 32), ("4", 4), ("64", 32), ("4,2", 32)])
def test_a_worker_of_scikit_learn_keeps_to_its_share_of_the_cores(allowed, expected, monkeypatch):
    monkeypatch.setattr(cores.joblib, "cpu_count", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", allowed)
    assert cores.core_count.__wrapped__() == expected
