"""What each component looked like in training, and which values of new records it never had.

A profile holds shares, limits and the hashes of values and words, each from several patients.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from calm_jax.columns import Columns
from calm_jax.model.blocks.keyed import level_keys
from common_jax.data.columns.column import Column, Values
from common_jax.keys import Keys, keys_of, within
from common_jax.privacy import FEWEST_PATIENTS, blurred

# Shares are counted on at most so many records.
_MOST_RECORDS = 4000
# Training seldom had what it had in at most this share of its records.
_SELDOM = 0.05
_TAILS, _MARGIN = (0.005, 0.995), 0.25
_RECORDS_OF_A_TAIL, _TAIL_LENGTHS = 25, 4
# A longer text is prose, which always has some known word.
_SHORT_TEXT = 200
_WORD = re.compile(r"[^\W\d]+")


@dataclasses.dataclass(frozen=True)
class Profile:
    """A summary of the training records.

    Attributes:
        components: for each, `counts` gives [marked, of] for each signal of drift. One with
            numbers also has its outer percentiles, `low` and `high`, and `limits` beyond which a
            number is far from training's. `had_wild` says that training had wild ones.
        known: the keys of the values and words that several patients had.
    """

    records: float
    components: Mapping[str, dict[str, Any]]
    known: Keys

    @classmethod
    def fit(cls, columns: Columns, texts: pd.DataFrame, groups: np.ndarray) -> Self:
        patients, rows, components, known = pd.factorize(groups)[0], sample(len(texts)), {}, []
        for name, values in columns.read(texts).items():
            column, numbers = columns.by_name[name], values.numbers[values.codes]
            wanted = _are_short(values) | np.isin(np.arange(len(values.texts)), values.codes[rows])
            holders = pd.DataFrame({"text": values.codes, "patient": patients}).drop_duplicates()
            items = _items(name, column, values, wanted).to_frame("key")
            held = holders.join(items, on="text", how="inner")
            sharing = held.groupby("key")["patient"].nunique()
            known.append(sharing.index[sharing >= FEWEST_PATIENTS].to_numpy(np.uint64))
            # As a new record would be, a training record is judged by the other groups' values.
            by_others = sharing.index[sharing > FEWEST_PATIENTS].to_numpy(np.uint64)
            own = _extent(numbers, patients)
            before = cls(len(texts), {name: own}, by_others)
            components[name] = own | {"counts": before.counts(name, column, values, rows)}
        return cls(len(texts), components, np.unique(np.concatenate(known)))

    def counts(
        self, name: str, column: Column, values: Values, rows: np.ndarray
    ) -> dict[str, list[int]]:
        """For each signal of drift, how many of these `rows` show it, and how many could."""
        codes, own = values.codes[rows], self.components[name]

        def counted(
            marks: Bool[np.ndarray, "texts"], among: Bool[np.ndarray, "texts"]
        ) -> list[int]:
            return [int((marks & among)[codes].sum()), int(among[codes].sum())]

        filled, numbers = _are_filled(values), values.numbers
        wanted = np.isin(np.arange(len(filled)), codes)
        strange = self._unknown(name, column, values, wanted) > 0.5
        counts = {"filled": counted(filled, np.ones_like(filled))}
        if "low" not in own:
            return counts | {"spelling": counted(strange, filled)}
        margin = _MARGIN * (own["high"] - own["low"])
        outside = (numbers < own["low"] - margin) | (numbers > own["high"] + margin)
        return counts | {
            "unit": counted((strange & np.isnan(numbers)) | (values.doubts != ""), filled),
            "range": counted(outside, ~np.isnan(numbers)),
        }

    def problems(
        self, columns: Columns, values: Mapping[str, Values], index: pd.Index
    ) -> pd.DataFrame:
        """A row for each cell that scoring would have to guess at, or has never seen.

        `record` is the label in `index`, and the table's own index the record's place.
        """
        found = []
        for name, own in values.items():
            for by_text in self._problems(name, columns, own):
                (rows,) = np.nonzero((by_text != "")[own.codes])
                found += [(row, name, by_text[own.codes[row]]) for row in rows.tolist()]
        found.sort(key=lambda each: each[0])
        table = pd.DataFrame(found, columns=["record", "component", "problem"])
        rows = table["record"].to_numpy(np.int64)
        return table.set_axis(rows).assign(record=index.to_flat_index().take(rows))

    def _problems(self, name: str, columns: Columns, values: Values) -> Iterator[np.ndarray]:
        """Each kind of problem in turn, in words, for each distinct text. None quotes a cell."""
        own, column, filled = self.components[name], columns.by_name[name], _are_filled(values)
        refusals = values.refusals if columns.has_curve(name) else np.full(len(filled), "")
        yield np.where(refusals != "", refusals + ". Scoring refuses it", "")
        marked, of = own["counts"].get("unit", (0, 0))
        if columns.has_curve(name) and marked <= of / 2:  # Training may have had the same remark.
            yield values.doubts
        marked, of = own["counts"]["filled"]
        if of - marked <= _SELDOM * of:
            how_often = "seldom" if marked < of else "never"
            yield np.where(filled, "", f"is empty, which training's records {how_often} were")
        marked, of = own["counts"].get("spelling", (0, 0))
        if column.kind != "text" or marked <= _SELDOM * of:
            unknown = self._unknown(name, column, values, _are_short(values) & (refusals == ""))
            said = "has a value that training never had, or had for very few patients"
            yield np.where(unknown == 1, said, "")
        if "limits" in own:
            low, high = own["limits"]
            said = f"is far outside training's range, which is mostly {range_text(own, column)}"
            yield np.where((values.numbers < low) | (values.numbers > high), said, "")

    def _unknown(
        self, name: str, column: Column, values: Values, wanted: Bool[np.ndarray, "texts"]
    ) -> Float[np.ndarray, "texts"]:
        """The share of each `wanted` text's items that are not known."""
        items = _items(name, column, values, wanted)
        known = np.isin(items.to_numpy(), self.known)
        if column.kind != "text":  # A profile may also know a value as it was written.
            written = keys_of("drift", [values.texts[place] for place in items.index])
            known |= np.isin(within(name, written), self.known)
        shares = pd.Series(~known, items.index).groupby(level=0).mean()
        return shares.reindex(range(len(values.texts)), fill_value=0).to_numpy(float)


def sample(records: int) -> np.ndarray:
    """The rows on which shares are counted."""
    return np.sort(np.random.default_rng(0).permutation(records)[:_MOST_RECORDS])


def range_text(own: Mapping[str, Any], column: Column) -> str:
    """A component's outer percentiles, for a reader."""
    low, high = (
        f"{x:.0f}" if 1e3 <= abs(x) < 1e9 else f"{x:.3g}" for x in (own["low"], own["high"])
    )
    return f"{low} to {high}" + (" days" if column.kind == "duration" else "")


def are_wild(numbers: Float[np.ndarray, "records"], low: float, high: float) -> np.ndarray:
    """Marks numbers that no tail would reach by chance, such as an age of 999."""
    return (numbers < low - (high - low)) | (numbers > high + (high - low))


def _extent(
    numbers: Float[np.ndarray, "records"], patients: Int[np.ndarray, "records"]
) -> dict[str, Any]:
    """The limits lie further out where a tail is long, as a laboratory value's often is.

    No outlier sets them, so the fewer the numbers, the wider the margin.
    """
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return {}
    tail = np.clip(_RECORDS_OF_A_TAIL / len(known), 0.05, 0.5)
    wanted = np.quantile(known, [0, tail, *_TAILS, 1 - tail, 1])
    least, lower, low, high, upper, most = blurred(wanted, numbers, patients)
    if np.isnan(least):
        return {}
    margin = (_MARGIN + _RECORDS_OF_A_TAIL / len(known)) * (most - least)
    floor = least - max(margin, _TAIL_LENGTHS * (lower - least))
    ceiling = most + max(margin, _TAIL_LENGTHS * (most - upper))
    if least >= 0:  # A code such as -1 is far off too, or a fraction after a change of unit.
        is_far_from_zero = least > most - upper
        floor = max(floor, least / 10 if is_far_from_zero and known.min() > 0 else 0)
    extent = {"low": float(low), "high": float(high), "limits": [float(floor), float(ceiling)]}
    return extent | ({"had_wild": True} if are_wild(known, floor, ceiling).any() else {})


def _items(
    name: str, column: Column, values: Values, wanted: Bool[np.ndarray, "texts"]
) -> pd.Series:
    """By a text's place, the keys of its words, or else of its level. A bound is no level here."""
    if column.kind == "text":
        (places,) = np.nonzero(wanted)
        words = [list(set(_WORD.findall(values.texts[place].casefold()))) for place in places]
        items = pd.Series(words, places, object).explode().dropna()
        codes, distinct = pd.factorize(items)
        return pd.Series(within(name, keys_of("drift", distinct))[codes], items.index)
    levels = pd.Series(values.levels, dtype=object)[wanted]
    levels = levels[levels.str.strip("<>=≤≥") != ""]
    return pd.Series(level_keys(name, levels.tolist()), levels.index)


def _are_filled(values: Values) -> Bool[np.ndarray, "texts"]:
    return np.array([text != "" for text in values.texts], bool)


def _are_short(values: Values) -> Bool[np.ndarray, "texts"]:
    return np.array([len(text) <= _SHORT_TEXT for text in values.texts], bool)
