"""What a model would predict if it were refitted without some components.

A refit moves a lost term's work to the components that repeat it. So a ridge regression predicts
the lost terms from the other components, and that stand-in takes their place. It reads no labels,
so the result can be scored on the same records.
"""

import array
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from calm_jax.explanations.scored import ScoredRecords
from common_jax.words import WordReader, folded

Features = Float[np.ndarray, "records features"]
ByOutput = Float[np.ndarray, "records outputs"]

_FOLDS = 5
# Beside blocks of features whose variances each sum to 1.
_PENALTIES = 10.0 ** np.arange(1, -5, -1)
# Time grows with the cube of the features' number. All texts share one budget, and the rest one.
_BUDGET, _MOST_WORDS, _MOST_LEVELS, _MOST_KNOTS, _MOST_PAIRS, _DIRECTIONS = 1000, 200, 20, 5, 50, 3
# A word so common, whose correlation with a term has such a z-score, is seldom there by chance.
_FEWEST_RECORDS, _CLEAR_Z = 5, 4.5
_TIED_DIGITS = 9


class _Fold(NamedTuple):
    """Some records, their features' Gram matrix, and the eigensystem of the other records'."""

    rows: Int[np.ndarray, "held"]
    features: Float[np.ndarray, "held features"]
    gram: Float[np.ndarray, "features features"]
    eigenvalues: Float[np.ndarray, "features"]
    eigenvectors: Float[np.ndarray, "features features"]

    def coefficients(
        self, products: Float[np.ndarray, "features outputs"], barred: Bool[np.ndarray, "features"]
    ) -> Float[np.ndarray, "features penalties outputs"]:
        """Ridge regressions on the other records, in which the `barred` features have no weight.

        The constraint is a correction to the free solution, so one eigensystem serves every set.
        """
        rotated, rows, found = self.eigenvectors.T @ products, self.eigenvectors[barred], []
        for penalty in _PENALTIES:
            inverse = 1 / (self.eigenvalues + penalty)[:, None]
            free, pulls = inverse * rotated, inverse * rows.T
            found.append(free - pulls @ np.linalg.solve(rows @ pulls, rows @ free))
        solved = np.tensordot(self.eigenvectors, np.stack(found, axis=1), 1)
        return solved * ~barred[:, None, None]


class StandIns:
    """Cross-fitted by patient, so that no record's stand-in has seen that record's own terms."""

    def __init__(self, scored: ScoredRecords, seed: int) -> None:
        self._scored, self._logits = scored, scored.logits()
        patients, distinct = pd.factorize(scored.groups)
        folds = (np.random.default_rng(seed).permutation(len(distinct)) % _FOLDS)[patients]
        held = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self._owners: list[tuple[str, ...]] = []
        # Rows that are never written take no memory, whereas joining blocks would take it twice.
        room = 2 * _BUDGET + (_DIRECTIONS + _MOST_KNOTS) * (len(scored.components) + _MOST_PAIRS)
        by_fold = [np.empty((room, len(rows)), np.float32) for rows in held]
        for owners, block in _features(scored):
            scaled, start = _standardised(block, scored.shares), len(self._owners)
            self._owners += [owners] * scaled.shape[1]
            for own, rows in zip(by_fold, held, strict=True):
                own[start : len(self._owners)] = scaled[rows].T
        features = [own[: len(self._owners)].T for own in by_fold]
        grams = [_gram(x, scored.shares[rows]) for x, rows in zip(features, held, strict=True)]
        whole = sum(grams)
        self._folds = [
            _Fold(rows, x, gram, *np.linalg.eigh(whole - gram))
            for rows, x, gram in zip(held, features, grams, strict=True)
        ]

    def logits_without(self, components: Collection[str]) -> ByOutput:
        """The logits, with stand-ins for these components' terms and for their pairs."""
        scored, lost = self._scored, self._scored.total_of(components)
        if not np.ptp(lost, axis=0).any():
            return self._logits
        rest, mean = self._logits - lost, scored.shares @ lost
        barred = np.array([any(name in components for name in x) for x in self._owners], bool)
        logits = rest + mean + self._predicted(lost - mean, barred)
        # A refit ties the records that the other terms tie. Folds and rounding would part them,
        # and that alone moves a measure of ranks.
        ties = pd.factorize((rest[:, 0] / np.abs(self._logits).max()).round(_TIED_DIGITS))[0]
        return pd.DataFrame(logits).groupby(ties).transform("mean").to_numpy()

    def _predicted(self, target: ByOutput, barred: Bool[np.ndarray, "features"]) -> ByOutput:
        """Out of fold, with the best penalty; or zero, if no penalty does better than that."""
        unit = np.abs(target).max()
        weighted = (self._scored.shares[:, None] * target / unit).astype(np.float32)
        products = [(fold.features.T @ weighted[fold.rows]).astype(float) for fold in self._folds]
        whole, fits, explained = sum(products), [], np.zeros(len(_PENALTIES))
        for fold, own in zip(self._folds, products, strict=True):
            fits.append(fit := fold.coefficients(whole - own, barred))
            explained += (fit * (2 * own[:, None] - np.tensordot(fold.gram, fit, 1))).sum((0, 2))
        predicted, best = np.zeros_like(target), explained.argmax()
        if explained[best] > 0:
            for fold, fit in zip(self._folds, fits, strict=True):
                predicted[fold.rows] = fold.features @ fit[:, best].astype(np.float32)
        return unit * predicted


def _features(scored: ScoredRecords) -> Iterator[tuple[tuple[str, ...], Features]]:
    """Blocks of features, each with the components that it reads.

    Terms alone would not do. The model may have left a fact to one component, and so have given
    little weight to another that states it too. That one's values and words still have it.
    """
    names, pairs = list(scored.terms.values()), list(scored.pairs)
    sizes = [scored.shares @ np.abs(scored.values[:, place]).sum(axis=1) for place in pairs]
    strongest = [pairs[at] for at in np.argsort(sizes)[::-1][:_MOST_PAIRS]]
    places = [place for place, parts in enumerate(names) if len(parts) == 1] + strongest
    terms = {names[at]: _leading(scored.values[:, at], scored.shares) for at in places}
    # A component that adds nothing, as after it was dropped, is not to be used by a refit either.
    terms = {parts: term for parts, term in terms.items() if term.size}
    yield from terms.items()
    if not terms:
        return
    firsts = np.stack([term[:, 0] for term in terms.values()], axis=1)
    used = [name for name in scored.components if any(name in parts for parts in terms)]
    texts = set(scored.free_text).intersection(used)
    for name in used:
        column, cells = scored.columns.by_name[name], scored.texts[name].to_numpy(object)
        if name in texts:
            codes, distinct = pd.factorize(cells)
            present = _presence(map(WordReader().words, map(folded, distinct)))[codes]
            most = min(_MOST_WORDS, _BUDGET // len(texts))
        else:
            values = column.read(cells)
            present = _presence([level] for level in values.levels)[values.codes]
            most = min(_MOST_LEVELS, _BUDGET // (len(used) - len(texts)))
            if np.isfinite(values.numbers).any() and most >= _MOST_KNOTS:
                yield (name,), _curve_basis(values.numbers[values.codes])
        others = np.array([name not in parts for parts in terms])
        yield (name,), _most_telling(present, firsts, others, scored.shares, most)


def _leading(term: ByOutput, shares: Float[np.ndarray, "records"]) -> Features:
    """A term's few principal components, largest first. A constant term has none."""
    centred = _standardised(term, shares)
    return centred @ np.linalg.eigh(_gram(centred, shares))[1][:, ::-1][:, :_DIRECTIONS]


def _curve_basis(numbers: Float[np.ndarray, "records"]) -> Features:
    """A piecewise linear basis, with knots at quantiles. It is flat beyond the outer ones."""
    knots = np.unique(np.nanquantile(numbers, np.linspace(0.01, 0.99, _MOST_KNOTS)))
    hats = np.stack([np.interp(numbers, knots, row) for row in np.eye(len(knots))], axis=1)
    return np.where(np.isnan(numbers)[:, None], 0.0, hats)


def _presence(texts: Iterable[Iterable[str]]) -> sparse.csr_array:
    """[texts, words]: 1 where a text has a word."""
    places, found, ends = dict[str, int](), array.array("i"), [0]
    for words in texts:
        found.extend([places.setdefault(word, len(places)) for word in dict.fromkeys(words)])
        ends.append(len(found))
    return sparse.csr_array((np.ones(len(found)), found, ends), (len(ends) - 1, len(places)))


def _most_telling(
    present: sparse.csr_array,
    terms: Float[np.ndarray, "records terms"],
    others: Bool[np.ndarray, "terms"],
    shares: Float[np.ndarray, "records"],
    most: int,
) -> Features:
    """The columns that clearly go with one of the `others`' terms, and then those that vary most.

    A long note has too many words for the commonest to include the one that restates a category.
    """
    counts = present.sum(axis=0)
    present = present[:, np.flatnonzero((counts >= _FEWEST_RECORDS) & (counts < len(shares)))]
    weighted = present.T @ sparse.diags_array(shares)
    rates = weighted.sum(axis=1)
    variances = np.maximum(rates * (1 - rates), 1e-12)
    spreads = np.sqrt(np.einsum("r,rt,rt->t", shares, terms, terms))
    strongest = np.abs(weighted @ terms / spreads)[:, others].max(axis=1, initial=0)
    z = strongest / np.sqrt(variances * (shares @ shares))
    order = np.argsort(-np.where(z > _CLEAR_Z, z, variances).round(_TIED_DIGITS), kind="stable")
    return present[:, order[:most]].toarray()


def _standardised(block: Features, shares: Float[np.ndarray, "records"]) -> Features:
    """The columns that vary, centred, and scaled together so that their variances sum to 1."""
    block = block[:, np.ptp(block, axis=0) > 0]
    centred = block - shares @ block
    return centred / np.sqrt((shares @ centred**2).sum())


def _gram(
    features: Features, shares: Float[np.ndarray, "records"]
) -> Float[np.ndarray, "features features"]:
    weighted = np.sqrt(shares).astype(features.dtype)[:, None] * features
    return (weighted.T @ weighted).astype(np.float64)
