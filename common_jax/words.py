"""How a text of any script is cut into words, and which spellings are the same word."""

import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from common_jax.data.notes import negation

# Python's \w leaves out the marks on letters: accents, vowels and joiners.
MARKS = (
    r"\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670\u0900-\u0963"
    r"\u0970-\u0dff\u0f71-\u0fbc\u200c\u200d"
)
# Scripts without spaces: Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = (
    r"\u0e01-\u0e4e\u0e81-\u0ecf\u1000-\u103f\u1780-\u17d3\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff"
    r"\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
# There a word is one character, with the vowels, tones and voicing marks that go with it.
_CHARACTER = (
    rf"[\u0e40-\u0e44\u0ec0-\u0ec4]?(?=\w)[{_UNSPACED}]"
    r"[\u0e30-\u0e3a\u0e47-\u0e4e\u0eb0-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b6-\u17d3\u3099\u309a"
    r"\uff9e\uff9f]*"
)
# These change a finding, as in "HIV +", "> 200" and "potassium ↑", or tick a box.
SIGNS = (
    r"+<>?%±≠≤≥≦≧⩽⩾⊕⊖▲△▼▽♀♂\u2190-\u21ff\u2b05-\u2b07\u2610-\u2612\u2713-\u2718"
    r"\uff05\uff0b\uff1c\uff1e\uff1f"
)
_DASH = r"[-\u2013\u2212\uff0d]"
# A minus starts a number or ends a finding. A hyphen, a range, a bullet or a pause does neither.
_MINUS = (
    rf"{_DASH}(?<!{_DASH}.)(?:"
    rf"(?<![^\W{_UNSPACED}].)(?<![%)].)(?<!\d .)(?=\.?\d|[vV][eE]\b)"
    r"|(?<!^.)(?<!\n.)(?= *(?:[,;)/\r\n\u3001\u3002\uff09\uff0c]|\.(?!\d)|$))"
    r"|(?<=[^\W\d].)(?= (?!(?i:and|or|to)\b)))"
)
# "38.5" is one word.
_WORD = (
    rf"\d+(?:[.,\uff0e]\d+)+|(?:[^\W_{_UNSPACED}]+|[{MARKS}])+|{_CHARACTER}"
    rf"|[<>]=|[{SIGNS}]|{_MINUS}"
)
# The words by which new texts are told from training's. Numbers and signs say nothing of that.
LETTERS = rf"(?:[^\W\d{_UNSPACED}]+|[{MARKS}])+|{_CHARACTER}"

# Patterns in decomposed lower case, with what replaces each. Marks go only where writers often
# leave them out: not from the vowels of Indic scripts, from voiced kana, or from the Cyrillic й.
_RESPELLINGS = (
    (r"[\u0300-\u036f](?<=[a-z\u0131\u03b1-\u03c9\u0435].)[\u0300-\u036f]*", ""),
    (r"[\u00ad\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u200c\u200d]", ""),
    ("\u0131", "i"),
    ("ł", "l"),
    ("đ", "d"),
    (r"\Bø|ø\B", "o"),  # Alone, it means none.
    ("œ", "oe"),
    (r"[\u2010-\u2013\u2212]", "-"),
    ("[≤≦⩽]", "<="),
    ("[≥≧⩾]", ">="),
)

# What a word is to a denial.
OUTSIDE, CUE, DENIED = range(3)


def folded(text: str, respellings: Sequence[Sequence[str]] = _RESPELLINGS) -> str:
    """The text in lower case and letters of normal width, and by default without accents."""
    if text.isascii():  # No respelling is of ASCII.
        return text.lower()
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not respellings:
        return plain
    plain = unicodedata.normalize("NFD", plain)
    for pattern, replacement in respellings:
        plain = re.sub(pattern, replacement, plain)
    return unicodedata.normalize("NFC", plain)


@dataclasses.dataclass(frozen=True)
class WordReader:
    """Its fields are JSON values, which a model stores, so that it always reads as it was trained.

    Attributes:
        pattern: matches a word.
        respellings: for `folded`.
        cues: for `negation.denials`. Without any, no word is denied.
    """

    pattern: str = _WORD
    respellings: Sequence[Sequence[str]] = _RESPELLINGS
    cues: Mapping[str, str] = dataclasses.field(default_factory=lambda: dict(negation.CUES))

    def words(self, text: str) -> list[str]:
        """The text's words, as it spells them."""
        return re.findall(self.pattern, text)

    def bounds(self, text: str) -> Int[np.ndarray, "words 2"]:
        """Where each of `words` starts and stops."""
        spans = [match.span() for match in re.finditer(self.pattern, text)]
        return np.array(spans, np.int64).reshape(-1, 2)

    def stances(self, text: str, words: int) -> Int[np.ndarray, "words"]:
        """For each of the text's `words`: OUTSIDE any denial, its CUE, or DENIED."""
        found = np.full(words, OUTSIDE, np.int8)
        if denials := list(negation.denials(text, self.cues)):
            starts = [match.start() for match in re.finditer(self.pattern, text)]
            for cue, denied in np.searchsorted(starts, denials).tolist():
                found[slice(*cue)], found[slice(*denied)] = CUE, DENIED
        return found
