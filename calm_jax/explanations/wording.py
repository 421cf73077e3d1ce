"""The wording audit: values that are nearly the same, yet add different risks."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import MISSING, Explanation, truncated_title
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.explanations.values import distinct_values
from common_jax.data.notes.negation import DENYING_VERB, NEGATION
from common_jax.reporting import figures
from common_jax.reporting.page import signed
from common_jax.reporting.row_figure import Row, row_figure
from common_jax.words import MARKS, SIGNS, folded

LEAST_GAP = 0.05
_COLUMNS = ["component", "usual", "variant", "differs_in", "usual_records", "variant_records"]
_COLUMNS += ["usual_contribution", "variant_contribution", "gap", "class"]
_MAX_CHARACTERS = 200

# Signs carry meaning ("+", "<5", "?sepsis", "Rh-"), so they count as words. So does a number's
# point. A hyphen between letters, and other punctuation, only part words.
_WORD = re.compile(rf"\d*\.\d+|\d+|(?:[^\W\d_]|[{MARKS}])+|[{SIGNS}=/]|(?<![^\W\d_])-|-(?!\w)")
_BRACKETED = re.compile(r"\(([^\W\d_]{2,6})\)")
_NEGATIONS = re.compile(rf"\b(?:{NEGATION}|{DENYING_VERB}|non|negative|except)\b")
_SHORTEST_MISSPELT = 5
_MOST_WORDS_MISSPELT = 12


def wording_audit(scored: ScoredRecords, least_gap: float, show: int) -> Explanation:
    """Pairs of near-identical values whose contributions are at least `least_gap` apart."""
    rows = []
    for component in scored.components:
        values, first_rows = distinct_values(scored, component)
        added = scored.values[first_rows, scored.main_term(component)]
        texts, records = values["value"].tolist(), values["records"].tolist()
        for (usual, variant), difference in near_duplicates(texts).items():
            output = int(np.abs(added[variant] - added[usual]).argmax())
            first, second = added[[usual, variant], output]
            if abs(second - first) >= least_gap:
                wording = component, texts[usual], texts[variant], difference
                risks = first, second, second - first, scored.class_of(output)
                rows.append((*wording, records[usual], records[variant], *risks))
    table = pd.DataFrame(rows, columns=_COLUMNS).drop(columns=["class"] if scored.single else [])
    table = table.sort_values("gap", key=np.abs, ascending=False, kind="stable", ignore_index=True)
    found = "Near-identical" if rows else "No near-identical"
    title = f"{found} values whose contributions differ by {least_gap:g} or more"
    return Explanation(title, table, functools.partial(_draw, unit=scored.unit, show=show))


def near_duplicates(texts: Sequence[str]) -> dict[tuple[int, int], str]:
    """Pairs of places in `texts`, each with how the two differ. It does not compare all pairs.

    Among texts that are alike, each is paired with the first, so put the usual wordings first.
    Texts whose numbers, signs or negations differ are never alike.
    """
    short = {
        place: folded(text) for place, text in enumerate(texts) if len(text) <= _MAX_CHARACTERS
    }
    words = {place: _words(text) for place, text in short.items()}
    keys = {
        "case or punctuation": iter(words.items()),
        "abbreviation": ((place, _words(_unabbreviated(text))) for place, text in short.items()),
        "order": (
            (place, tuple(sorted(filter(None, map(_words, re.split(r"[,;\n]", text))))))
            for place, text in short.items()
            if not _NEGATIONS.search(text)
        ),
        "spelling": _spelling_keys(words),
    }
    found: dict[tuple[int, int], str] = {}
    for difference, keyed in keys.items():
        first: dict[Hashable, int] = {}
        for place, key in keyed:
            usual = first.setdefault(key, place)
            same_words = difference != "case or punctuation" and words[usual] == words[place]
            if usual != place and not same_words:
                found.setdefault((usual, place), difference)
    return found


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text))


def _unabbreviated(text: str) -> str:
    """Without what is in brackets, where the words before spell it out: "room air (ra)"."""

    def kept(match: re.Match[str]) -> str:
        before = re.split(r"[,;\n]", text[: match.start()])[-1]
        starts = (word.start() for word in re.finditer(rf"\b{match[1][0]}", before))
        letters = iter(before[next(starts, len(before)) :])
        spelt_out = not _NEGATIONS.match(match[1]) and all(x in letters for x in match[1])
        return " " if spelt_out else match[0]

    return _BRACKETED.sub(kept, text)


def _spelling_keys(words: dict[int, tuple[str, ...]]) -> Iterator[tuple[int, Hashable]]:
    """Texts share a key if one long word is the same in both, less at most a letter in each.

    Its first two letters must agree, which keeps "febrile" from "afebrile" and "abduct" from
    "adduct".
    """
    by_context = defaultdict(list)
    for place, text in words.items():
        for at, word in enumerate(text if len(text) <= _MOST_WORDS_MISSPELT else ()):
            if len(word) >= _SHORTEST_MISSPELT and word.isalpha():
                by_context[text[:at], word[:2], text[at + 1 :]].append((place, word))
    for number, members in enumerate(by_context.values()):
        for place, word in members if len(members) > 1 else ():
            yield place, (number, word)
            yield from ((place, (number, word[:i] + word[i + 1 :])) for i in range(2, len(word)))


def _draw(title: str, table: pd.DataFrame, unit: str, show: int) -> "figures.Figure":
    rows = [
        Row(
            [found["component"], found["usual"] or MISSING, found["variant"] or MISSING],
            found["usual_contribution"],
            found["variant_contribution"],
            signed(found["gap"]),
        )
        for found in table[:show].to_dict("records")
    ]
    axis = f"From the first wording to the second, {unit}"
    return row_figure(truncated_title(title, show, len(table)), axis, rows)
