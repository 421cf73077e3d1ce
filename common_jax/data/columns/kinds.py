"""Decides what kind of column each one is, from all its cells."""

import dataclasses
import logging
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from common_jax.data.columns.column import Category, Column, Constant, Distinct, Text, Values
from common_jax.data.columns.dates import Date, Duration, days_in
from common_jax.data.columns.notation import quantity
from common_jax.data.columns.numbers import Number, are_codes, are_day_numbers, is_named_as_date
from common_jax.data.reading.table_file import Table

KINDS: Mapping[str, type[Column]] = {
    each.kind: each for each in (Number, Date, Duration, Category, Text, Constant)
}

_MOSTLY = 0.6
_ENOUGH_NUMBERS, _MOST_WORDS_OF_A_LEVEL = 10, 6
_SEVERAL_NUMBERS = re.compile(r"\W*\d[\d.,]*\s*[/\\|x:;,'+-]\s*\d.{0,20}")
_STARTS_WITH_NUMBER = re.compile(r"\W*\d\S{0,20}(?: \S{1,12}){0,2}")
_NAMED_ROWS = 5

logger = logging.getLogger(__name__)


def infer_kind(table: Table, name: str, short_answers: str = "category") -> type[Column]:
    """The kind that a column's cells show. `short_answers` is that of a few short values."""
    distinct = Distinct.of(table.column(name))
    if len(set(distinct.texts)) < 2:
        return Constant
    if is_named_as_date(name) and are_day_numbers(distinct):
        return Date
    claims = {kind: kind.claims(distinct) for kind in (Date, Duration, Number)}  # type: ignore[attr-defined]
    kind = max(claims, key=lambda each: distinct.counts[claims[each]].sum())
    is_measured = _are_measurements(distinct, claims[kind])
    if (kind is Number or not is_measured) and are_codes(name, distinct):
        return Category
    if is_measured:
        return kind
    return KINDS[short_answers] if distinct.are_few else Text


def warn_of_unread_numbers(table: Table, name: str, column: Column) -> None:
    """Says so if cells that hold numbers will have no place on a curve. It refuses two units."""
    distinct = Distinct.of(cells := table.column(name))
    if column.has_numbers:
        values = refuse_unread(table, name, column)
        off = np.isnan(values.numbers)
        off &= [any(map(str.isdigit, text)) for text in distinct.texts]
        if isinstance(column, Number) and column.missing_codes:
            off &= ~np.isin(values.levels, list(map(repr, column.missing_codes)))
            codes = " and ".join(f"{code:g}" for code in column.missing_codes)
            logger.info(
                f"{name!r} has {codes} apart from its other numbers: a code, off the curve."
            )
        remark = (
            f"has digits but is no {column.kind}, in {distinct.counts[off].sum():,} cells. Each "
            "such value is a level of its own, off the curve."
        )
        table.warn(cells, distinct.cells_with(off), remark)
    elif column.kind == "text":
        several = [bool(_SEVERAL_NUMBERS.fullmatch(text)) for text in distinct.texts]
        single = [bool(quantity(x) or _STARTS_WITH_NUMBER.fullmatch(x)) for x in distinct.texts]
        for marks, remark in (
            (several, "holds several numbers in a cell, as 120/80 does. Split it, a column each"),
            (single, "holds numbers among prose, or in many forms. Give them a column and a unit"),
        ):
            if distinct.counts[marks].sum() >= distinct.counts.sum() / 3:
                said = f"{remark}, since as text they have no order."
                table.warn(cells, distinct.cells_with(marks), said, "no order")


def refuse_unread(table: Table, name: str, column: Column) -> Values:
    """The column's values. It refuses those that contradict its reading, and names their rows."""
    values = column.read(cells := table.column(name))
    refusals = values.refusals[values.codes]
    if (refused := refusals != "").any():
        alike = refusals == refusals[refused][0]
        rows = ", ".join(map(str, cells.index[alike][:_NAMED_ROWS]))
        more = ", ..." if alike.sum() > _NAMED_ROWS else ""
        where = f" See the {table.unit}s {rows}{more}." if alike.sum() > 1 else ""
        table.refuse(cells, pd.Series(alike), f"That {refusals[refused][0]}.{where}")
    return values


def read_numbers(table: Table, name: str, cure: str) -> Float[np.ndarray, "records"]:
    """A column in which every cell must be a number, as labels, times and weights must.

    It is read as a component would be, so durations come in days.
    """
    cells = table.filled(name)
    distinct = Distinct.of(cells)
    if (dates := Date.claims(distinct)).all():
        said = "That is a date. For a time to an event, subtract the date on which follow-up began."
        table.refuse(cells, distinct.cells_with(dates), said)
    # Times that all have one unit become days too, as another file's may have several.
    timed = Duration.claims(distinct) | [":" not in x and bool(days_in(x)) for x in distinct.texts]
    kind = Duration if 2 * distinct.counts[timed].sum() > len(cells) else Number
    if isinstance(column := kind.fit(table, name), Number):
        column = dataclasses.replace(column, missing_codes=(), day_numbers=False)
    values = refuse_unread(table, name, column)
    if isinstance(column, Duration) and not column.in_days:
        said = "is converted to days. So are predictions and the times that they are for."
        table.warn(cells, distinct.cells_with(timed), said)
    bounded = [level[:1] in tuple("<>≤≥") for level in values.levels]
    censored = [text.endswith("+") for text in values.texts]
    table.refuse(cells, distinct.cells_with(np.isnan(values.numbers) | bounded | censored), cure)
    return values.numbers[values.codes]


def _are_measurements(distinct: Distinct, claimed: Bool[np.ndarray, "texts"]) -> bool:
    """Words among numbers may be any share of the cells, but prose with a few numbers is text."""
    counts = distinct.counts
    if counts[claimed].sum() >= _MOSTLY * counts.sum():
        return True
    words = (counts > 0) & ~claimed
    lengths = [len(text.split()) for text, word in zip(distinct.texts, words, strict=True) if word]
    varied = claimed.sum() >= min(_ENOUGH_NUMBERS, max(2, words.sum()))
    short = np.median(lengths) <= _MOST_WORDS_OF_A_LEVEL or 2 * words.sum() <= claimed.sum()
    return bool(varied and short and 4 * counts[claimed].sum() >= words.sum())
