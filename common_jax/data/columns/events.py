"""How a column of events is read: which values are censoring, and which are competing causes."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from common_jax.data.columns.flags import read_flag
from common_jax.data.reading.cells import MISSING_WORDS, component_text
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_PATIENTS

# The causes' values: a list, a dict from a value to its name, or "1=relapse,2=death".
Causes = str | Sequence[Any] | Mapping[Any, Any]

CENSORED, ANY_CAUSE = "censored", "any"
MOST_CAUSES = 10
_NO_EVENT = re.compile(
    r"censor|none|no.event|event.free|lost(.to.follow.?up)?|ltfu|withdr(ew|awn|awal)"
)


class UnclearEvents(InputError):
    """A column of events can be read in several ways. It says why, and the caller adds the cure.

    Attributes:
        rare: the place of the first record whose value few share, if there is one.
    """

    rare: int | None = None


@dataclasses.dataclass(frozen=True)
class EventCodes:
    """Numbers each record's event: 0 is censoring, and `causes` count from 1.

    Attributes:
        values: the numbers of the values that a user has listed, by `_key`.
    """

    causes: Sequence[int | str] = (1,)
    values: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def listed(cls, given: Causes) -> Self:
        """Values with one name are one cause, and those named "censored" are none."""
        if isinstance(given, str):
            pairs = [each.partition("=") for each in given.split(",") if each.strip()]
            given = {value.strip(): name.strip() or value.strip() for value, _, name in pairs}
        names = given if isinstance(given, Mapping) else {value: value for value in given}
        by_value = {_key(value): _name(name) for value, name in names.items()}
        causes = [x for x in dict.fromkeys(by_value.values()) if not _is_censored(_key(x))]
        if not 0 < len(causes) <= MOST_CAUSES:
            raise InputError(f"causes must name from 1 to {MOST_CAUSES} events, as in 1,2.")
        numbers = {name: number for number, name in enumerate(causes, 1)}
        return cls(causes, {value: numbers.get(name, 0) for value, name in by_value.items()})

    @classmethod
    def found(cls, cells: Iterable[Any]) -> Self:
        """The codes that a column shows. It raises `UnclearEvents` where that would be a guess."""
        tally = collections.Counter(cells := list(cells))
        counts, names = collections.Counter[str](), dict[str, int | str]()
        for cell, count in tally.items():
            if not _is_censored(key := _key(cell)):
                counts[key] += count
                names.setdefault(key, _name(cell))
        if all(read_flag(key, events=True) == 1 for key in counts):
            return cls()
        if reason := _doubt(counts, has_censored=counts.total() < tally.total()):
            doubt = UnclearEvents(reason)
            if counts[rarest := min(counts, key=counts.__getitem__)] < FEWEST_PATIENTS:
                doubt.rare = next(at for at, cell in enumerate(cells) if _key(cell) == rarest)
            raise doubt
        return cls([names[key] for key in sorted(counts, key=lambda key: key.zfill(3))])

    def numbers(self, cells: Iterable[Any]) -> Int[np.ndarray, "records"]:
        """Each cell's number; -1 for a value that is neither a cause nor censoring."""
        cells = list(cells)
        keys = {cell: _key(cell) for cell in set(cells)}
        known = {_key(name): at for at, name in enumerate(self.causes, 1)} | dict(self.values)
        # A yes is the only cause, unless the column has another value for that.
        own = {key for key in keys.values() if known.get(key) and read_flag(key, events=True) != 1}
        yes = 1 if len(self.causes) == 1 and not own else -1

        def number(key: str) -> int:
            other = 0 if _is_censored(key) else yes if read_flag(key, events=True) == 1 else -1
            return known.get(key, other)

        numbers = {cell: number(key) for cell, key in keys.items()}
        return np.array([numbers[cell] for cell in cells], np.int64)


def are_flags(cells: Iterable[Any]) -> bool:
    """Whether every cell only says that there was an event, or that there was none."""
    return all(_is_censored(x) or read_flag(x, events=True) == 1 for x in map(_key, set(cells)))


def _doubt(counts: collections.Counter[str], has_censored: bool) -> str:
    """Why the values that are not censoring may be no causes, or nothing."""
    codes = sorted(int(key) for key in counts if key.isdecimal())
    if len(counts) > MOST_CAUSES:
        return f"has {len(counts):,} values, too many to be events"
    if not has_censored:
        return "has no value that is known to mean censored, such as 0, and any of its own may"
    if any(key in (*MISSING_WORDS, "unknown", "?") for key in counts):
        return "has a value that marks a missing event"
    if any(re.fullmatch(r"-[\d.]+|\d*\.\d+", key) for key in counts):
        return "has a number that is negative, or a fraction"
    if 0 < len(codes) < len(counts):
        return "mixes numbers and words"
    if len(codes) > 1 and codes[-1] > len(codes):
        return "has a gap in its codes, so one of them may mean unknown"
    if sum(read_flag(key, events=True) == 1 for key in counts) > 1:
        return "has two words that may mean the same event"
    if min(counts.values()) < FEWEST_PATIENTS:
        return f"has a value that fewer than {FEWEST_PATIENTS} records have, which may be a slip"
    return ""


def _name(value: Any) -> int | str:
    text = re.sub(r"^(\d+)\.0+$", r"\1", " ".join(component_text(value).split()))
    return int(text) if text.isdecimal() else text


def _key(value: Any) -> str:
    """What all spellings of a value share."""
    return str(_name(value)).casefold()


def _is_censored(key: str) -> bool:
    return read_flag(key, events=True) == 0 or bool(_NO_EVENT.fullmatch(key))
