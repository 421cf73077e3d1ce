"""Each component's effect as a paper's table has it: one value against another, as a ratio."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from calm_jax.explanations.explanation import MISSING, Explanation, truncated_title
from calm_jax.explanations.scored import NOT_CONFIRMED, ScoredRecords
from calm_jax.explanations.values import curve_numbers, distinct_values, mostly_repeats
from calm_jax.outcomes.intervals import half_width
from common_jax.privacy import FEWEST_PATIENTS
from common_jax.reporting import figures
from common_jax.reporting.page import ratio, signed, significant
from common_jax.reporting.row_figure import Row, row_figure

Rows = Int[np.ndarray, "records"]

_QUANTILES = (0.5, 0.1, 0.9)  # The first is the reference.
_MOST_LEVELS = 8
_FIFTHS = {"the middle fifth": 2, "the lowest fifth of texts": 0, "the highest fifth of texts": 4}
_MOST_TEXTS = 1000
_COLUMNS = ["component", "value", "reference", "effect", "low", "high"]


def effects(scored: ScoredRecords, of_class: Any, show: int) -> Explanation:
    """A few values of each component against its median or commonest, the strongest first."""
    scored.require_terms()
    output = scored.output(of_class, scored.shares @ np.abs(scored.values).sum(axis=1))
    sizes = scored.shares @ np.abs(scored.values[..., output])
    names = sorted(scored.components, key=lambda name: -sizes[scored.main_term(name)])
    rows = [row for name in names for row in _contrasts(scored, name, output)]
    table, name = pd.DataFrame(rows, columns=_COLUMNS), scored.outcome.reporting.ratio
    if name:
        table[_COLUMNS[3:]] = np.exp(table[_COLUMNS[3:]].astype(float).clip(-700, 700))
    axis = name.capitalize() or f"Difference, {scored.unit}"
    draw = functools.partial(_draw, axis=axis, are_ratios=bool(name), show=show, scored=scored)
    title = scored.titled(f"{name.capitalize() or 'Effect'}s", output)
    return Explanation(title, scored.with_class(table, output), draw)


def _contrasts(scored: ScoredRecords, component: str, output: int) -> Iterator[list[Any]]:
    place, chosen = scored.main_term(component), _chosen_values(scored, component, output)
    terms = np.array([scored.values[rows, place, output].mean() for rows in chosen.values()])
    if len(terms) < 2 or not np.ptp(terms):
        return
    half = np.full(len(terms), np.nan)
    if scored.errors is not None:
        pieces = scored.errors(
            place, np.concatenate(list(chosen.values())), slice(output, output + 1)
        )
        ends = np.cumsum([len(rows) for rows in chosen.values()])[:-1]
        by_value = np.split(np.concatenate([some[..., 0] for _, some in pieces]), ends)
        errors = np.array([each.mean(axis=0) for each in by_value])
        half = half_width(errors - errors[0])
    reference, *others = chosen
    for value, gap, margin in zip(others, terms[1:] - terms[0], half[1:], strict=True):
        yield [component, value, reference, gap, gap - margin, gap + margin]


def _chosen_values(scored: ScoredRecords, component: str, output: int) -> dict[str, Rows]:
    """By name, the reference and then the values to compare with it, as records that have them."""
    table, rows = distinct_values(scored, component)
    numbers, column = curve_numbers(scored, component, table["value"])
    common, chosen = table[table["records"] >= FEWEST_PATIENTS], dict[str, Rows]()
    if numbers is not None:
        order = numbers.dropna().sort_values(kind="stable").index
        reached = table["records"][order].cumsum().to_numpy()
        for at in order[np.searchsorted(reached, np.multiply(_QUANTILES, reached[-1]))]:
            written = f"{significant(numbers[at])} {column.unit_name}".strip()
            chosen.setdefault(
                written if column.kind == "number" else table["value"][at], rows[[at]]
            )
        common = common[numbers[common.index].isna()]
    elif component in scored.free_text and not mostly_repeats(table):
        filled = np.flatnonzero(scored.texts[component] != "")
        terms = scored.values[filled, scored.main_term(component), output]
        fifths = np.array_split(filled[np.argsort(terms, kind="stable")], 5)
        chosen = {
            name: fifths[at][:: 1 + len(filled) // _MOST_TEXTS] for name, at in _FIFTHS.items()
        }
        common = common[common["value"] == ""]
    # A missing value is no reference, so it comes last.
    for at in sorted(common.index[:_MOST_LEVELS], key=lambda at: table["value"][at] == ""):
        chosen.setdefault(table["value"][at] or MISSING, rows[[at]])
    return chosen


def _draw(
    title: str, table: pd.DataFrame, axis: str, are_ratios: bool, show: int, scored: ScoredRecords
) -> "figures.Figure":
    rows, written = [], ratio if are_ratios else signed
    for name, value, reference, *numbers in table[_COLUMNS][:show].itertuples(index=False):
        effect, low, high = np.log(numbers) if are_ratios else numbers
        text, *ends = map(written, numbers)
        doubt = f" ({NOT_CONFIRMED})" * (name in scored.unconfirmed)
        labels = [name + doubt, f"{value} against {reference}"]
        if np.isnan(low):
            rows.append(Row(labels, None, effect, text))
        else:
            rows.append(Row(labels, None, effect, f"{text} ({' to '.join(ends)})", (low, high)))
    axis += ", with 95% interval" * bool(table["low"].notna().any())
    return row_figure(truncated_title(title, show, len(table)), axis, rows, in_ratios=are_ratios)
