"""What all kinds of column share, and the three kinds that hold no quantity."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from common_jax.data.columns.bands import find_bands
from common_jax.data.reading.table_file import Table
from common_jax.words import folded

# A column of few values has at most so many, of so many words, each with so many cells on average.
MOST_CATEGORIES, _MOST_WORDS, FEWEST_REPEATS = 20, 3, 5

Cells: TypeAlias = pd.Series | np.ndarray  # of texts


class Distinct(NamedTuple):
    """A column's distinct texts, in the order in which they first come, and each cell's."""

    texts: list[str]
    codes: Int[np.ndarray, "records"]

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """A stored number stays apart from a text of the same digits, which may mean another."""
        places: dict[tuple[type, str], int] = {}
        codes = [places.setdefault((type(text), text), len(places)) for text in cells.tolist()]
        return cls([text for _, text in places], np.array(codes, np.int64))

    @property
    def counts(self) -> Int[np.ndarray, "texts"]:
        """The cells that hold each text; 0 for the empty one."""
        filled = np.array([text != "" for text in self.texts], bool)
        return np.bincount(self.codes, minlength=len(self.texts)) * filled

    @property
    def are_few(self) -> bool:
        """Whether these are a few short answers, which repeat."""
        counts = self.counts
        repeat = np.count_nonzero(counts) <= min(MOST_CATEGORIES, counts.sum() / FEWEST_REPEATS)
        return bool(repeat) and all(len(text.split()) <= _MOST_WORDS for text in self.texts)

    @property
    def numeric(self) -> int:
        """How many cells have a digit."""
        return int(self.counts[[any(map(str.isdigit, text)) for text in self.texts]].sum())

    def cells_with(self, marks: Sequence[Any] | Bool[np.ndarray, "texts"]) -> pd.Series:
        """Marks the cells whose text is marked."""
        return pd.Series(np.array([bool(mark) for mark in marks], bool)[self.codes])


class Value(NamedTuple):
    """What one cell says.

    Attributes:
        number: its place on the column's curve, if it has one.
        level: the name of the value, if that has a weight of its own.
        doubt: what had to be assumed to read it.
        refusal: why it cannot be read, and the cure.
    """

    number: float = np.nan
    level: str = ""
    doubt: str = ""
    refusal: str = ""


class Values(NamedTuple):
    """Some cells of one column: each distinct text, with the fields of its `Value`."""

    texts: list[str]
    codes: Int[np.ndarray, "records"]
    numbers: Float[np.ndarray, "texts"]
    levels: Shaped[np.ndarray, "texts"]
    doubts: Shaped[np.ndarray, "texts"]
    refusals: Shaped[np.ndarray, "texts"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Column:
    """How one column is read. Its fields are JSON values, which a model stores.

    Attributes:
        decimal: the marks that are decimal in 1,200 and 7.351: ".", "," or both.
        flags: how training spelt no and yes, if it had nothing else: {"no": "0", "yes": "1"}.
        zeros: if it is mostly plain numbers, whether any had spare zeros, as 007 and 5.00 do.
        folded: accents and the width of letters do not tell its levels apart.
    """

    kind: ClassVar[str]
    has_numbers: ClassVar[bool] = False
    unit_name: ClassVar[str] = ""  # What its numbers count, for an axis.

    decimal: str = "."
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    zeros: bool | None = None
    folded: bool = True

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        """The reading that suits all the cells of this column."""
        return cls()

    @property
    def are_levels(self) -> bool:
        """Whether its values are best listed one by one, and not laid along an axis."""
        return self.kind == "category"

    def read(self, cells: Cells) -> Values:
        """Each cell's value, which depends on no other cell."""
        texts, codes = Distinct.of(cells)
        found = [self.value(text) if text else Value() for text in texts]
        fields = np.fromiter(itertools.chain(*found), object).reshape(len(found), 4).T
        return Values(texts, codes, fields[0].astype(np.float64), fields[1], fields[2], fields[3])

    def value(self, text: str) -> Value:
        """Case and spacing do not tell levels apart."""
        return Value(level=" ".join((folded(text) if self.folded else text.casefold()).split()))

    def equals(self, cells: pd.Series, text: str) -> Bool[np.ndarray, "records"]:
        """Marks the cells that hold the same value as `text`, however they spell it."""
        found, wanted = self.read(cells), self.value(text)
        same = np.isclose(found.numbers, wanted.number, rtol=1e-12, atol=0, equal_nan=True)
        return (same & (found.levels == wanted.level))[found.codes]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Category(Column):
    """A few short answers, or codes. If it is `folded`, a closing full stop does not count.

    Attributes:
        bands: its values, if they are bands of a number. A new file may give the number itself.
    """

    kind = "category"

    bands: Sequence[str] = ()

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        return cls(bands=find_bands(table.column(name)))

    def value(self, text: str) -> Value:
        plain = unicodedata.normalize("NFKC", text).removesuffix(".") if self.folded else text
        return super().value(plain or text)


class Text(Column):
    """Free text."""

    kind = "text"


class Constant(Column):
    """A column that never varied, from which nothing can be learnt."""

    kind = "constant"
