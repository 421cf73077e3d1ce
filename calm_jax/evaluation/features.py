"""Records as the rivals read them: numbers, splines, categories and TF-IDF."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

from calm_jax.model.blocks.phrases import Phrases
from common_jax.data.columns.column import Column, Distinct
from common_jax.words import WordReader

Mask = Bool[np.ndarray, "records"]

# scikit-learn's own pattern drops the sex "F" and the score "3", and cuts "38.5" in two.
_WORD = r"\d+(?:\.\d+)+|\w+"
_MIN_RECORDS_WITH_WORD = 2
# Splitting texts takes far more memory than their counts do.
_TEXTS_AT_ONCE = 2000


@dataclasses.dataclass
class Features:
    """The `columns` are read as the model reads them. Only `fitted` records shape a feature."""

    texts: pd.DataFrame
    fitted: Mask
    columns: Mapping[str, Column]

    @functools.cached_property
    def numbers(self) -> dict[str, Float[np.ndarray, "records"]]:
        """The numbers of each column that has any; NaN for a record that has none."""
        found = {}
        for name, column in self.columns.items():
            values = column.read(self.texts[name]) if column.has_numbers else None
            if values and np.isfinite(numbers := values.numbers[values.codes])[self.fitted].any():
                found[name] = numbers
        return found

    @functools.cached_property
    def blocks(self) -> dict[str, sparse.csr_matrix]:
        """The features of a regression, in blocks that each get a penalty."""
        from sklearn.preprocessing import OneHotEncoder, SplineTransformer

        lines, curves, coded = [], [], dict(self.levels)
        for name, values in self.numbers.items():
            known = values[self.fitted & ~np.isnan(values)]
            clipped = np.clip(values, *np.quantile(known, [0.005, 0.995]))[:, None]
            clipped = np.nan_to_num(clipped, nan=np.median(known))
            spread = clipped[self.fitted].std() or 1.0
            lines += [(clipped - clipped[self.fitted].mean()) / spread, np.isnan(values)[:, None]]
            if len(knots := np.unique(np.quantile(known, np.linspace(0.005, 0.995, 6)))) > 2:
                splines = SplineTransformer(knots=knots[:, None]).fit_transform(clipped)
                curves.append(sparse.csr_matrix(splines))
            if len(np.unique(known)) <= 12:
                coded[name] = self.texts[name]
        if coded:
            cells = pd.DataFrame(coded)
            encoder = OneHotEncoder(handle_unknown="ignore").fit(cells[self.fitted])
            curves.append(encoder.transform(cells))
        texts = [self.texts[name] for name in self._of_kind("text")]
        whole = [texts[0].str.cat(texts[1:], sep="\n")] if len(texts) > 1 else []
        parts = {
            "lines": (0.2, lines),
            "curves": (0.4, curves),
            "own words": (2, tfidf_blocks(texts, self.fitted, phrases)),
            "all words": (4, tfidf_blocks(whole, self.fitted, phrases)),
        }
        blocks = {}
        for name, (gain, some) in parts.items():
            if some:
                blocks[name] = sparse.hstack([sparse.csr_matrix(x) for x in some], format="csr")
                blocks[name].data *= gain
                some.clear()
        return blocks

    @functools.cached_property
    def levels(self) -> dict[str, pd.Series]:
        """Each category's values, by the names that all their spellings share."""
        read = {x: self.columns[x].read(self.texts[x]) for x in self._of_kind("category")}
        return {name: pd.Series(values.levels[values.codes]) for name, values in read.items()}

    def _of_kind(self, kind: str) -> list[str]:
        """A few short answers are a category here, even where the model's backbone reads them."""
        kinds = {name: column.kind for name, column in self.columns.items()}
        for name in kinds:
            if kinds[name] == "text" and Distinct.of(self.texts[name][self.fitted]).are_few:
                kinds[name] = "category"
        return [name for name, each in kinds.items() if each == kind]


def tfidf_blocks(
    columns: Sequence[pd.Series], fitted: Mask, count: Callable[[Sequence[str]], Any]
) -> list[Any]:
    """Each column's TF-IDF of what `count` finds in texts, as the `fitted` records weigh them."""
    from sklearn.feature_extraction.text import TfidfTransformer

    blocks = []
    for column in columns:
        # Answers repeat, and splitting them into words is most of the work.
        codes, distinct = pd.factorize(column)
        counts = count(distinct.tolist())[codes]
        counts = counts[:, counts[fitted].getnnz(axis=0) >= _MIN_RECORDS_WITH_WORD]
        if counts.shape[1]:
            blocks.append(TfidfTransformer(sublinear_tf=True).fit(counts[fitted]).transform(counts))
    return blocks


def plain_words(texts: Sequence[str]) -> sparse.csr_matrix:
    """[texts, words]: the counts that scikit-learn gives."""
    from sklearn.feature_extraction.text import CountVectorizer

    try:
        return CountVectorizer(token_pattern=_WORD).fit_transform(texts)
    except ValueError:  # How scikit-learn says that there is no word at all.
        return sparse.csr_matrix((len(texts), 0))


def phrases(texts: Sequence[str]) -> sparse.csr_matrix:
    """[texts, phrases]: the counts of words and pairs as CALM reads them, with denials apart."""
    reader, keys, batches = WordReader(), [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        found = Phrases.of(texts[start : start + _TEXTS_AT_ONCE], reader)
        keys.append(found.keys)
        batches.append(found.counts)
    columns, distinct = pd.factorize(np.concatenate(keys))
    starts = np.cumsum([0, *map(len, keys)])
    rows = [
        sparse.csr_matrix(
            (each.data, columns[start + each.indices], each.indptr), (each.shape[0], len(distinct))
        )
        for each, start in zip(batches, starts, strict=False)
    ]
    return sparse.vstack(rows, format="csr")


def stacked(blocks: Sequence[Any], records: int) -> sparse.csr_matrix:
    """The blocks side by side. An empty column lets an intercept be fitted where there are none."""
    return sparse.hstack([sparse.csr_matrix((records, 1)), *blocks], format="csr")
