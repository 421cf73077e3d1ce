"""Finds short texts that say the same thing in slightly different ways, without comparing all."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

MAX_CHARACTERS = 200

# Signs carry meaning ("+", "<5", "?sepsis", "Rh-"), so they count as words. So does a number's
# point. A hyphen between letters, and other punctuation, only part words.
_WORD = re.compile(r"\d*\.\d+|\d+|[^\W\d_]+|[+<>=?%/≤≥±↑↓]|(?<![^\W\d_])-|-(?!\w)")
_BRACKETED = re.compile(r"\(([^\W\d_]{2,6})\)")
_NEGATIONS = frozenset({"no", "not", "non", "denies", "without", "negative", "never", "except"})
_SHORTEST_MISSPELT = 5
_MOST_WORDS_MISSPELT = 12


def near_duplicates(texts: Sequence[str]) -> dict[tuple[int, int], str]:
    """Pairs of places in `texts`, each with how the two differ.

    Among texts that are alike, each is paired with the first, so put the usual wordings first.
    Texts whose numbers, signs or negations differ are never alike.
    """
    short = {
        place: unicodedata.normalize("NFKC", text).casefold()
        for place, text in enumerate(texts)
        if len(text) <= MAX_CHARACTERS
    }
    words = {place: _words(text) for place, text in short.items()}
    keys = {
        "case or punctuation": iter(words.items()),
        "abbreviation": ((place, _words(_unabbreviated(text))) for place, text in short.items()),
        "order": (
            (place, tuple(sorted(filter(None, map(_words, re.split(r"[,;\n]", text))))))
            for place, text in short.items()
            if _NEGATIONS.isdisjoint(words[place])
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
        spelt_out = match[1] not in _NEGATIONS and all(letter in letters for letter in match[1])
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
