"""Texts as words, pairs of neighbouring words, and parts of words."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from common_jax.keys import Keys, joined, keys_of
from common_jax.words import OUTSIDE, WordReader, folded

_PART_LENGTHS = (3, 4, 5)
_LONGEST_WORD_WITH_PARTS = 64
# Added to a text's length in TF-IDF, about that of two rare words, so that one word is not a page.
_LEAST_LENGTH = 10.0


@dataclasses.dataclass(frozen=True)
class Phrases:
    """The words and pairs of words in some texts. Both are called phrases.

    A word in a denial, such as either of "no rash", is another phrase than the same word outside
    one. It has another key, and no parts, so it takes nothing of that word's weight.

    Attributes:
        words: the distinct words outside denials, as `folded`. They are the first phrases.
        singles: how many phrases are words, in a denial or not. The pairs come after them.
        keys: each phrase's key.
        denied: marks the phrases with a word in a denial.
        texts: for each match of a word in turn, the text that it is in.
        found: for each match, its word, and the pair that it begins, or -1 at a text's end.
    """

    words: Sequence[str]
    singles: int
    keys: Keys
    denied: Bool[np.ndarray, "phrases"]
    texts: Int[np.ndarray, "matches"]
    found: Int[np.ndarray, "2 matches"]
    counts: sparse.csr_array  # [texts, phrases]

    @classmethod
    def of(cls, texts: Sequence[str], reader: WordReader) -> "Phrases":
        matches = [reader.words(text) for text in texts]
        lengths = [len(each) for each in matches]
        owners = np.repeat(np.arange(len(texts)), lengths)
        spelling, spellings = pd.factorize(np.array([*itertools.chain(*matches)], object))
        plain = np.array([folded(each, reader.respellings) for each in spellings], object)
        stances = np.concatenate([np.zeros(0, np.int8), *map(reader.stances, texts, lengths)])
        word, inside = np.zeros(len(owners), np.int64), stances != OUTSIDE
        word[~inside], words = _numbered(plain, spelling[~inside])
        word[inside], in_denials = _numbered(plain, spelling[inside], len(words))
        word_keys = np.r_[keys_of("word", words), keys_of("denied", in_denials)]

        begins = np.flatnonzero(owners[:-1] == owners[1:])
        of_pairs, pair_keys = pd.factorize(
            joined(word_keys[word[begins]], word_keys[word[begins + 1]])
        )
        pair = np.full(len(word), -1)
        pair[begins] = len(word_keys) + of_pairs
        keys = np.r_[word_keys, pair_keys]
        denied = np.zeros(len(keys), bool)
        denied[word[inside]] = denied[pair[begins[inside[begins] | inside[begins + 1]]]] = True
        cells = np.r_[owners, owners[begins]], np.r_[word, pair[begins]]
        counts = sparse.csr_array((np.ones(len(cells[0])), cells), shape=(len(texts), len(keys)))
        return cls(words, len(word_keys), keys, denied, owners, np.stack([word, pair]), counts)

    def values(self, rarity: Float[np.ndarray, "phrases"]) -> sparse.csr_array:
        """[texts, phrases]: TF-IDF with a logarithm of the count, over the length of the words'.

        Only a denial's own phrases count its words in that length, so it dilutes no finding.
        """
        values = self.counts.copy()
        values.data = (1 + np.log(values.data)) * rarity[values.indices]
        rows = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
        outside, whole = (
            np.bincount(rows, values.data**2 * (values.indices < count))[rows]
            for count in (len(self.words), self.singles)
        )
        squares = np.where(self.denied[values.indices], whole, outside)
        values.data /= np.sqrt(squares + _LEAST_LENGTH**2)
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


def _numbered(
    plain: Shaped[np.ndarray, "spellings"], spelling: Int[np.ndarray, "matches"], first: int = 0
) -> tuple[Int[np.ndarray, "matches"], list[str]]:
    """Each match's word, numbered from `first`, and the distinct words."""
    codes, used = pd.factorize(spelling)
    of_used, words = pd.factorize(plain[used])
    return first + of_used[codes], list(words)


def _runs(word: str) -> list[str]:
    marked = f"<{word[:_LONGEST_WORD_WITH_PARTS]}>"
    return [marked[at : at + n] for n in _PART_LENGTHS for at in range(len(marked) - n + 1)]
