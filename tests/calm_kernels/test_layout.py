"""The mask and its tile lists, against a dense mask built in NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calm_kernels import attention_layout, prepare_layout
from calm_kernels.pallas_tpu.walk import list_steps, unpack
from tests.calm_kernels import masks

# Shapes are few, since each one is compiled; the masks vary freely.
TOKENS = 333
seeds = st.integers(0, 2**32)
model_masks = st.sampled_from(masks.MODEL_MASKS)
any_masks = st.sampled_from([masks.scattered, *masks.MODEL_MASKS])


def filled_tiles(mask, block_q, block_k):
    filled = np.zeros((-(-len(mask) // block_q), -(-mask.shape[1] // block_k)), bool)
    queries, keys = np.nonzero(mask)
    filled[queries // block_q, keys // block_k] = True
    return filled


def listed_tiles(lists, counts):
    listed = np.zeros(lists.shape, bool)
    for row, (entries, count) in enumerate(zip(np.asarray(lists), np.asarray(counts), strict=True)):
        assert (np.diff(entries[:count]) > 0).all()
        assert not entries[count:].any()
        listed[row, entries[:count]] = True
    return listed


@pytest.mark.parametrize("block", [(64, 64), (16, 32)])
@given(mask=model_masks, seed=seeds)
def test_lists_hold_exactly_the_filled_tiles_of_a_models_mask(block, mask, seed):
    row = mask(np.random.default_rng(seed), TOKENS)
    tiles, filled = row.layout().tiles_for(*block, None), filled_tiles(row.dense(), *block)
    np.testing.assert_array_equal(listed_tiles(tiles.key_tiles, tiles.key_counts), filled)
    np.testing.assert_array_equal(listed_tiles(tiles.query_tiles, tiles.query_counts), filled.T)


@pytest.mark.parametrize(("window", "select"), [(None, False), (1, False), (20, False), (20, True)])
@given(mask=any_masks, seed=seeds)
def test_lists_miss_no_visible_pair(window, select, mask, seed):
    rng = np.random.default_rng(seed)
    row = mask(rng, TOKENS)
    selected = np.sort(rng.integers(TOKENS, size=70)) if select else None
    layout, dense = row.layout(selected), row.dense(window, selected)
    tiles = layout.tiles_for(32, 16, window)

    np.testing.assert_array_equal(layout.mask(window), dense)
    listed = listed_tiles(tiles.key_tiles, tiles.key_counts)
    assert listed[filled_tiles(dense, 32, 16)].all()
    np.testing.assert_array_equal(listed_tiles(tiles.query_tiles, tiles.query_counts), listed.T)


def test_a_window_keeps_a_band_of_a_long_records_tiles():
    tiles = masks.one_record(None, TOKENS).layout().tiles_for(32, 16, 20)
    # Queries 64 to 95 see keys 45 to 95.
    assert tiles.key_tiles[2, : tiles.key_counts[2]].tolist() == [2, 3, 4, 5]


def test_positions_default_to_the_index_in_the_row():
    layout = attention_layout([0, 1, 2], [3, 3, 3])
    assert layout.mask(2).astype(int).tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize("implementation", ["xla", "pallas_gpu", "pallas_tpu"])
def test_a_prepared_layout_stores_its_lists_once(implementation):
    plain = masks.one_record(None, TOKENS).layout()
    once = prepare_layout(plain, 64, "bfloat16", 20, implementation)
    twice = prepare_layout(once, 64, "bfloat16", 20, implementation)
    (tiles,) = (tiles for tiles in twice.tiles if tiles.window == 20)
    assert once.tiles_for(tiles.block_q, tiles.block_k, 20) is tiles


@given(mask=any_masks, seed=seeds)
def test_tpu_steps_visit_each_listed_tile_once_and_each_empty_row_once(mask, seed):
    tiles = mask(np.random.default_rng(seed), TOKENS).layout().tiles_for(32, 16, None)
    expected = []
    for row, listed in enumerate(listed_tiles(tiles.key_tiles, tiles.key_counts)):
        columns = np.flatnonzero(listed).tolist() or [0]
        expected += [(row, j, j == columns[0], j == columns[-1], listed.any()) for j in columns]

    entries, count = jax.jit(list_steps)(tiles.key_tiles, tiles.key_counts)

    steps = list(zip(*unpack(np.asarray(entries)), strict=True))
    assert steps[: int(count)] == expected
    assert set(steps[int(count) :]) <= {expected[-1]}
