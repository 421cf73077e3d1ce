"""Finds what would flatter a model's scores: repeated records, and columns that tell the outcome.

The sentences name columns, counts and common words only, so a report without text may show them.
"""

import collections
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from common_jax.data.cohorts.copies import copy_groups
from common_jax.data.splits import halves
from common_jax.privacy import FEWEST_IN_A_SUMMARY

Labels = Shaped[np.ndarray, " records *parts"]
ByRecord = Shaped[np.ndarray, " records"]
_Marks = Bool[np.ndarray, " records"]

# A repeat shares this much with another record. Stock texts repeat too, mostly in the commonest
# class, and do not move a score. So it takes many repeats, or some with a rarer outcome in common.
_ALIKE, _MANY_REPEATS, _SOME_REPEATS = 0.6, 0.1, 0.03
_PATIENTS_A_CLASS, _FEWEST = 500, FEWEST_IN_A_SUMMARY + 1
_NEAR_PERFECT, _IN_STEP = 0.95, 0.97  # Balanced accuracy, and a correlation of ranks.
_ANOTHER_TIME = 0.5  # That correlation, for what is named like the time of another event.
_WORD = re.compile(r"\w+")
_NUMBER = r"^(-?[0-9]+\.?[0-9]*) ?[^\W\d]*$"
_SPAN = "days?|weeks?|months?|years?|time"
_FOLLOW_UP = re.compile(
    rf"(.*\W)?(follow\W?up|fu|survival|surv|os|pfs|dfs|rfs|censor\w*)\W?({_SPAN})|"
    rf"({_SPAN})\W(of\W)?(follow\W?up|followed|survived|survival|to\W(death|event))|"
    r"follow\W?up|tte|aval"
)
_PLAIN_TIME = re.compile(rf"\w?(?:{_SPAN})")
_CURE = "If it is not known at the time of prediction, list it in data.exclude, or drop it from X."


def repeats(texts: pd.DataFrame, groups: ByRecord, split: ByRecord, strata: ByRecord) -> list[str]:
    """A sentence for each split that has records which an earlier split has too.

    `split` holds "train", "validation" or "test" a record, and `strata` its class, from 0.
    """
    copies, found = copy_groups(texts, _ALIKE), []
    twins, rarer = copies * (strata.max() + 1) + strata, strata != np.bincount(strata).argmax()
    for name, earlier in (("validation", ["train"]), ("test", ["train", "validation"])):
        here, before = split == name, np.isin(split, earlier)
        known, copied, told = (here & pd.Index(x).isin(x[before]) for x in (groups, copies, twins))
        matter = told[rarer].sum() > _SOME_REPEATS * here[rarer].sum()
        among, other = f"of {here.sum():,} {name} records", " or ".join(earlier)
        if known.any():
            found.append(
                f"{known.sum():,} {among} belong to a patient of the {other} records, which "
                "flatters their scores. Keep each patient in one split."
            )
        elif matter or copied.sum() > _MANY_REPEATS * here.sum():
            found.append(
                f"{copied.sum():,} {among} are copies or near copies of a {other} record. If they "
                "are one patient's, that flatters their scores: keep them in one split."
            )
    return found


def give_aways(texts: pd.DataFrame, labels: Labels, groups: ByRecord, outcome: str) -> list[str]:
    """A sentence for each column that all but tells the outcome. A patient counts once."""
    order = np.random.default_rng(0).permutation(len(texts))
    order = order[~pd.Index(groups[order]).duplicated()]
    classes = labels[:, 0] if outcome == "survival" else labels
    classes = halves(labels) if outcome == "regression" else classes
    members = [order[classes[order] == each][:_PATIENTS_A_CLASS] for each in np.unique(classes)]
    rows, large = np.concatenate(members), [own for own in members if len(own) >= _FEWEST]
    # The second of two classes poses the same question as the first.
    questions = [classes[rows] == classes[own[0]] for own in large[len(large) == 2 :]]
    found = []
    for name, column in texts.iloc[rows].items():
        numbers = pd.to_numeric(column.str.extract(_NUMBER)[0]).to_numpy(float)
        if outcome == "classes":
            said = _follow_up(str(name), numbers, questions)
        else:
            said = _in_step(str(name), numbers, labels[rows])
        if said := said or _guess(column, numbers, questions if len(large) > 1 else []):
            found.append(f"The column {name!r} {said}")
    return found


def _follow_up(name: str, numbers: Float[np.ndarray, " records"], questions: list[_Marks]) -> str:
    """A plain name, such as "time", counts only where the positive class has shorter ones."""
    name, known = _spaced(name), ~np.isnan(numbers)
    if len(questions) != 1 or len(np.unique(numbers[known])) < _FEWEST:
        return ""
    is_shorter = _correlation(numbers[known], questions[0][known]) < -4 / np.sqrt(known.sum())
    if not (_FOLLOW_UP.fullmatch(name) or (_PLAIN_TIME.fullmatch(name) and is_shorter)):
        return ""
    return (
        "looks like the time of follow-up, which an event cuts short. If it is, name it in "
        "data.time, or use CalmSurvival; or else list it in data.exclude, or drop it from X."
    )


def _in_step(name: str, numbers: Float[np.ndarray, " records"], labels: Labels) -> str:
    """A date of entry also follows the censored times, so the events' times must agree too."""
    known = ~np.isnan(numbers)
    if known.sum() < 2 * _FEWEST:
        return ""
    what, outcomes, parts = "label", labels, [known]
    if labels.ndim > 1:
        what, outcomes, events = "time", labels[:, 1], known & (labels[:, 0] > 0)
        parts += [events] if events.sum() >= _FEWEST else []
    found = [_correlation(numbers[own], outcomes[own]) for own in parts]
    is_timed = any(pattern.fullmatch(_spaced(name)) for pattern in (_FOLLOW_UP, _PLAIN_TIME))
    if min(map(abs, found)) < (_ANOTHER_TIME if is_timed and what == "time" else _IN_STEP):
        return ""
    return (
        f"gives the {what} away: their ranks have a correlation of {found[0]:.3f} over "
        f"{known.sum():,} patients checked. {_CURE}"
    )


def _spaced(name: str) -> str:
    return name.casefold().replace("_", " ")


def _correlation(first: ByRecord, second: ByRecord) -> float:
    """Spearman's, or 0 if either never varies."""
    ranks = pd.DataFrame({"first": first, "second": second}).rank()
    return float(np.nan_to_num(ranks.corr().to_numpy()[0, 1]))


def _guess(
    column: pd.Series, numbers: Float[np.ndarray, " records"], questions: list[_Marks]
) -> str:
    words = [set(_WORD.findall(text.lower())) for text in column]
    for truth in questions:
        for how, guess in _rules(column, numbers, words, truth):
            right = guess == truth
            if (right[truth].mean() + right[~truth].mean()) / 2 >= _NEAR_PERFECT:
                return (
                    f"gives the label away: {how} is right for {right.sum():,} of {len(right):,} "
                    f"patients checked. {_CURE}"
                )
    return ""


def _rules(
    column: pd.Series, numbers: Float[np.ndarray, " records"], words: list[set[str]], truth: _Marks
) -> Iterator[tuple[str, _Marks]]:
    """Yields one-step ways to guess `truth` from the column, each with its guesses."""
    weights = np.where(truth, 1 / truth.sum(), -1 / (~truth).sum())
    codes, _ = pd.factorize(column)
    # A record has no vote on its own value, or every column of distinct texts would be perfect.
    votes = np.bincount(codes, weights)[codes] - weights
    yield "its value alone", votes > 1e-9

    filled = column.ne("").to_numpy()
    yield "whether it is filled", filled == (weights[filled].sum() > 0)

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
