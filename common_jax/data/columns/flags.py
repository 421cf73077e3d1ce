"""Answers of no and yes, however they are spelt."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from common_jax.data.columns.names import name_in_words

_NO = ("0", "no", "n", "false", "f", "negative", "neg")
_YES = ("1", "yes", "y", "true", "t", "positive", "pos")
_CENSORED = ("alive", "living", "survived", "censored", "0:living")
_EVENT = ("dead", "died", "deceased", "expired", "death", "event", "1:deceased")
# In a component, F and T may be a sex or a stage.
_ANSWERS = dict.fromkeys(_NO[:4], "no") | dict.fromkeys(_YES[:4], "yes")
_CENSORING = re.compile(r"cnsr|(?<!li)cens(or|ur|fl|ind|(?![a-z]))")
_NOT_CENSORED = re.compile(r"(un|(?<![a-z])(non|not))[ _.-]?cens")


def read_flag(text: str, events: bool = False) -> float:
    """1 for a label that says yes, 0 for no, and otherwise NaN. `events` may say dead or alive."""
    word = text.casefold()
    if re.fullmatch(r"[01]\.0+|0\.0{70,}\d+", word):  # pandas reads a SAS file's 0 as 5.4e-79.
        word = word[0]
    no, yes = (_NO + _CENSORED, _YES + _EVENT) if events else (_NO, _YES)
    return 1 if word in yes else 0 if word in no else np.nan


def outcome_name(column: str, value: object = 1) -> str:
    """What a report calls one value of a column. A yes goes by the column's name."""
    if read_flag(str(value)) == 1:
        return column
    return f"{column} = {value}" if column else str(value)


def names_censoring(name: object) -> bool:
    """Whether a column's name speaks of censoring, as CNSR, cens and isCensored do."""
    words = name_in_words(name)
    return bool(_CENSORING.search(words)) and not _NOT_CENSORED.search(words)


def may_mark_censoring(name: object, cells: Iterable[str]) -> bool:
    """Whether a yes in this column of events may mean no event. Cells such as "dead" are clear."""
    return names_censoring(name) and any(read_flag(cell) >= 0 for cell in cells)


def flag_spellings(cells: pd.Series) -> dict[str, str]:
    """How a column of nothing but no and yes spells each, as {"no": "0", "yes": "1"}; else {}."""
    values = set(cells) - {""}
    flags = {_ANSWERS.get(value.lower(), ""): str(value) for value in values}
    return dict(sorted(flags.items())) if "" not in flags and len(flags) == len(values) else {}


def respelt_flags(cells: Iterable[str], spellings: Mapping[str, str]) -> list[str]:
    """The cells with no and yes as training spelt them: 0 and 1 say nothing of False and True."""
    return [spellings.get(_ANSWERS.get(text.lower(), ""), text) for text in cells]
