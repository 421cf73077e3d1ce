import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.reporting.bars import Bar, bars_from_zero, waterfall


def test_a_bar_chart_starts_at_zero():
    assert bars_from_zero([4, 1]) == [Bar(4, 0, 1), Bar(1, 0, 0.25)]
    assert bars_from_zero([3, -1]) == [Bar(3, 0.25, 1), Bar(-1, 0.25, 0)]


def test_zeros_have_no_length():
    assert bars_from_zero([0]) == waterfall(5, [0]) == [Bar(0, 0, 0)]


@given(st.integers(-9, 9), st.lists(st.integers(-9, 9).filter(bool), min_size=1))
def test_a_waterfall_is_unbroken_to_scale_and_fills_the_width(origin, steps):
    bars = waterfall(origin, steps)
    edges = [bars[0].start, *(bar.end for bar in bars)]
    assert (min(edges), max(edges)) == (0, 1)
    assert all(above.end == below.start for above, below in itertools.pairwise(bars))
    scales = [(bar.end - bar.start) / step for bar, step in zip(bars, steps, strict=True)]
    assert scales == pytest.approx([abs(scales[0])] * len(steps))


def test_whiskers_share_the_bars_scale_and_an_unknown_one_is_left_out():
    bars = bars_from_zero([4, 1], [[2, 8], [float("nan")] * 2])
    assert bars == [Bar(4, 0, 0.5, (0.25, 1)), Bar(1, 0, 0.125)]
