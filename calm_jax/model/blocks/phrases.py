"""Texts as words, pairs of neighbouring words, and parts of words."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from common_jax.keys import Keys, joined, keys_of

# "38.5" is one word, and so are the signs that change a finding, as in "HIV +" and "> 200".
WORD = re.compile(r"\d+(?:[.,]\d+)+|(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff])+|[+<>?%]")
_PART_LENGTHS = (3, 4, 5)
_LONGEST_WORD_WITH_PARTS = 64
# Added to a text's length in TF-IDF, about that of two rare words, so that one word is not a page.
_LEAST_LENGTH = 10.0


@dataclasses.dataclass(frozen=True)
class Phrases:
    """The words and pairs of words in some texts. Both are called phrases.

    Attributes:
        words: the distinct words, in lower case. They are the first phrases.
        keys: each phrase's key.
        texts: for each match of `WORD` in turn, the text that it is in.
        found: for each match, its word, and the pair that it begins, or -1 at a text's end.
    """

    words: Sequence[str]
    keys: Keys
    texts: Int[np.ndarray, "matches"]
    found: Int[np.ndarray, "2 matches"]
    counts: sparse.csr_array  # [texts, phrases]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Phrases":
        matches = [WORD.findall(text) for text in texts]
        owners = np.repeat(np.arange(len(texts)), [len(each) for each in matches])
        spelling, spellings = pd.factorize(np.array([*itertools.chain(*matches)], object))
        plain = [unicodedata.normalize("NFKC", each).casefold() for each in spellings]
        word_of_spelling, words = pd.factorize(np.array(plain, object))
        word, word_keys = word_of_spelling[spelling], keys_of("word", words)

        begins = np.flatnonzero(owners[:-1] == owners[1:])
        of_pairs, pair_keys = pd.factorize(
            joined(word_keys[word[begins]], word_keys[word[begins + 1]])
        )
        pair = np.full(len(word), -1)
        pair[begins] = len(words) + of_pairs
        keys = np.r_[word_keys, pair_keys]
        cells = np.r_[owners, owners[begins]], np.r_[word, pair[begins]]
        counts = sparse.csr_array((np.ones(len(cells[0])), cells), shape=(len(texts), len(keys)))
        return cls(list(words), keys, owners, np.stack([word, pair]), counts)

    def values(self, rarity: Float[np.ndarray, "phrases"]) -> sparse.csr_array:
        """[texts, phrases]: TF-IDF with a logarithm of the count, over the length of the words'."""
        values = self.counts.copy()
        values.data = (1 + np.log(values.data)) * rarity[values.indices]
        squares = values[:, : len(self.words)].power(2).sum(axis=1)
        values.data /= np.repeat(np.sqrt(squares + _LEAST_LENGTH**2), np.diff(values.indptr))
        return values

    @functools.cached_property
    def parts(self) -> tuple[Int[np.ndarray, "links"], Keys, Float[np.ndarray, "links"]]:
        """For each run of a few letters in a word: the word, the run's key, and its share."""
        runs = [_runs(word) for word in self.words]
        sizes = np.array([len(each) for each in runs], np.int64)
        codes, distinct = pd.factorize(np.array([*itertools.chain(*runs)], object))
        words = np.repeat(np.arange(len(runs)), sizes)
        return words, keys_of("part", distinct)[codes], sizes[words] ** -0.5

    def by_match(
        self, values: sparse.csr_array, weights: Float[np.ndarray, "phrases outputs"]
    ) -> Float[np.ndarray, "matches outputs"]:
        """Deals `values @ weights` out to the matches.

        A phrase's repeats share its amount equally, and so do the two words of a pair.
        """
        word, pair = self.found
        if not len(word):
            return weights[:0]
        each = values.copy()
        each.data /= self.counts.data
        amounts = each[self.texts, word][:, None] * weights[word]
        if len(begins := np.flatnonzero(pair >= 0)):
            halves = each[self.texts[begins], pair[begins]][:, None] * weights[pair[begins]] / 2
            amounts[begins] += halves
            amounts[begins + 1] += halves
        return amounts


def _runs(word: str) -> list[str]:
    marked = f"<{word[:_LONGEST_WORD_WITH_PARTS]}>"
    return [marked[at : at + n] for n in _PART_LENGTHS for at in range(len(marked) - n + 1)]
