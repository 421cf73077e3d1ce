"""Warns of what would flatter a model's scores: repeated texts, and columns that tell the label."""

import collections
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped
from numpy.typing import ArrayLike

_LONG_TEXT = 200  # Characters. Two patients do not share so much text by chance.
_RECORDS_A_CLASS = 500
_FEWEST_RECORDS = 10
_NEAR_PERFECT = 0.95  # Balanced accuracy.
_WORD = re.compile(r"\w+")

_Marks = Bool[np.ndarray, " records"]


def leak_warnings(texts: pd.DataFrame, labels: ArrayLike, split: ArrayLike) -> list[str]:
    """Returns a sentence for each leak. `split` holds "train", "validation" or "test" a record."""
    labels, split = np.asarray(labels), np.asarray(split)
    return [*_repeats(texts, split), *_give_aways(texts[split != "test"], labels[split != "test"])]


def _repeats(texts: pd.DataFrame, split: Shaped[np.ndarray, " records"]) -> Iterator[str]:
    hashes = texts.map(lambda text: hash(" ".join(text.lower().split())))
    lengths = texts.map(len).to_numpy()
    whole = pd.util.hash_pandas_object(hashes, index=False).to_numpy()
    for name, earlier in (("validation", ["train"]), ("test", ["train", "validation"])):
        here, before = split == name, np.isin(split, earlier)
        same = here & np.isin(whole, whole[before]) & lengths.any(axis=1)
        seen = np.stack([np.isin(own, own[before]) for own in hashes.to_numpy().T], axis=1)
        partly = here & ~same & (seen & (lengths >= _LONG_TEXT)).any(axis=1)
        among = f"of {here.sum():,} {name} records"
        cure = "If they are copies, remove them or keep them together with data.group."
        if same.any():
            long = (lengths[same].sum(axis=1) >= _LONG_TEXT).sum()
            yield (
                f"Duplicate texts across splits: {same.sum():,} {among} have the same text as a "
                f"{' or '.join(earlier)} record. Short ones can match by chance; {long:,} have "
                f"{_LONG_TEXT} characters or more. {cure}"
            )
        if partly.any():
            yield (
                f"Duplicate texts across splits: {partly.sum():,} {among} share a component of "
                f"{_LONG_TEXT} characters or more with a {' or '.join(earlier)} record. {cure}"
            )


def _give_aways(texts: pd.DataFrame, labels: Shaped[np.ndarray, " records"]) -> Iterator[str]:
    rng = np.random.default_rng(0)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    samples = [rng.permutation(m)[:_RECORDS_A_CLASS] for m in members if len(m) >= _FEWEST_RECORDS]
    if len(samples) < 2:
        return
    rows = np.concatenate(samples)
    # The second of two classes poses the same question as the first.
    classes = [labels[rows] == labels[sample[0]] for sample in samples[len(samples) == 2 :]]
    for name, column in texts.iloc[rows].items():
        words = [set(_WORD.findall(text.lower())) for text in column]
        rules = ((truth, *rule) for truth in classes for rule in _rules(column, words, truth))
        for truth, how, guess in rules:
            right = guess == truth
            accuracy = (right[truth].mean() + right[~truth].mean()) / 2
            if accuracy >= _NEAR_PERFECT:
                yield (
                    f"The column {name!r} gives the label away: {how} is right for {right.sum():,} "
                    f"of {len(rows):,} records checked. If it is not known at the time of "
                    "prediction, leave it out of the components."
                )
                break


def _rules(column: pd.Series, words: list[set[str]], truth: _Marks) -> Iterator[tuple[str, _Marks]]:
    """Yields one-step ways to guess `truth` from the column, each with its guesses."""
    weights = np.where(truth, 1 / truth.sum(), -1 / (~truth).sum())
    codes, _ = pd.factorize(column)
    # A record has no vote on its own value, or every column of distinct texts would be perfect.
    votes = np.bincount(codes, weights)[codes] - weights
    yield "its value alone", votes > 1e-9

    filled = column.ne("").to_numpy()
    yield "whether it is filled", filled == (weights[filled].sum() > 0)

    numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
    if not np.isnan(numbers[filled]).any():
        values, places = np.unique(np.nan_to_num(numbers, nan=np.inf), return_inverse=True)
        gains = np.cumsum(np.bincount(places, weights, len(values)))
        best = np.abs(gains).argmax()
        yield "one threshold on its number", (places <= best) == (gains[best] > 0)

    gaps: dict[str, float] = collections.defaultdict(float)
    for found, weight in zip(words, weights.tolist(), strict=True):
        for word in found:
            gaps[word] += weight
    if gaps:
        word = max(gaps, key=lambda word: (abs(gaps[word]), word))
        yield f"the word {word!r}", np.array([word in found for found in words]) == (gaps[word] > 0)
