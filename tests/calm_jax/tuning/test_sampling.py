import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from calm_jax.tuning.batches import Sampler

COUNTS = st.lists(st.integers(1, 40), min_size=2, max_size=4)


def labels_of(counts):
    return np.repeat(np.arange(len(counts)), counts)


@given(COUNTS, st.booleans())
def test_a_balanced_epoch_has_as_many_of_each_class_as_the_rarest_has(counts, redraw):
    records = Sampler(labels_of(counts), True, redraw, seed=0).epoch(2)
    assert len(set(records)) == len(records)
    assert np.bincount(labels_of(counts)[records]).tolist() == [min(counts)] * len(counts)


@given(COUNTS, st.booleans())
def test_the_correction_turns_the_epochs_prior_into_the_natural_one(counts, balance):
    sampler = Sampler(labels_of(counts), balance, False, seed=0)
    trained = np.log(np.bincount(labels_of(counts)[sampler.epoch(1)]))
    natural = np.array(counts) / sum(counts)
    np.testing.assert_allclose(softmax(trained + sampler.prior_correction), natural)


def test_epochs_reorder_one_subsample_unless_it_is_redrawn():
    fixed, redrawn = (Sampler(labels_of([200, 10]), True, redraw, 0) for redraw in (False, True))
    assert fixed.epoch(1).tolist() != fixed.epoch(2).tolist()
    assert set(fixed.epoch(1)) == set(fixed.epoch(2))
    assert set(redrawn.epoch(1)) != set(redrawn.epoch(2))
