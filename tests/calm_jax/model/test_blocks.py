"""How curves and words are read. Stored models depend on all of it."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from calm_jax.model.blocks.curves import _QUANTILES, curve_knots, knot_shares
from calm_jax.model.blocks.phrases import Phrases
from common_jax.keys import keys_of
from common_jax.words import WordReader


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=60), st.floats(-2e6, 2e6))
def test_shares_of_knots_interpolate_as_numpy_does(values, new):
    knots = np.unique(np.round(values, 3))
    curve = np.cos(np.arange(len(knots)))
    found = knot_shares(np.array([new, np.nan]), knots) @ curve
    assert found == pytest.approx([np.interp(new, knots, curve), 0], abs=1e-6)


def test_knots_lie_near_numpys_quantiles_of_the_repeated_numbers():
    random = np.random.default_rng(0)
    numbers, counts = random.lognormal(size=20_000), random.integers(1, 5, 20_000)
    expected = np.quantile(np.repeat(numbers, counts), _QUANTILES)
    found = curve_knots(numbers, counts, np.arange(20_000))
    assert found == pytest.approx(expected, rel=0.02)


@given(st.lists(st.lists(st.sampled_from(["Dry", "dry", "rash", "38.5"]), min_size=1), min_size=1))
def test_words_and_pairs_are_counted_as_scikit_learn_counts_them(words):
    texts = [", ".join(each) for each in words]
    ours = Phrases.of(texts, WordReader()).counts.toarray()
    theirs = CountVectorizer(token_pattern=r"[\w.]+", ngram_range=(1, 2)).fit_transform(texts)
    assert sorted(map(tuple, ours.T)) == sorted(map(tuple, theirs.toarray().T))


def test_a_key_is_a_salted_blake2b_of_any_text():
    digest = hashlib.blake2b(b"rash", digest_size=8, salt=b"word").digest()
    assert keys_of("word", ["rash", "\ud800"]).tolist()[0] == int.from_bytes(digest, "little")
