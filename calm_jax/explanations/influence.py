"""How much each term moves the predictions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanation, truncated_title
from calm_jax.explanations.scored import ScoredRecords, TermValues, half_width
from common_jax.reporting import figures
from common_jax.reporting.bootstrap import mean_intervals
from common_jax.reporting.row_figure import Row, row_figure


def influence(scored: ScoredRecords, of_class: Any, show: int, seed: int) -> Explanation:
    """Each component's mean absolute contribution, largest first."""
    places = [scored.main_term(name) for name in scored.components]
    table = influence_table(scored, places, of_class, seed).rename_axis("component")
    if pairs := scored.pairs:
        member = np.zeros((len(scored.terms), len(places)))
        for place, parts in pairs.items():
            member[place, scored.texts.columns.get_indexer(list(parts))] = 1
        in_pairs = np.abs(_of_class(scored, scored.values, of_class).transpose(2, 0, 1) @ member)
        table["in_pairs"] = in_pairs.mean(axis=(0, 1))
    return ranking("Influence of each component", scored, table, of_class, show)


def influence_table(
    scored: ScoredRecords, places: Sequence[int], of_class: Any, seed: int
) -> pd.DataFrame:
    """Some terms' mean absolute contributions, as `influence`, with `low` and `high`."""
    values = _of_class(scored, scored.values, of_class).take(places, axis=1)
    sizes = np.abs(values).mean(axis=2)
    low, high = mean_intervals(sizes, scored.groups, seed=seed)
    if scored.errors is not None and max(places) < scored.errors.shape[1]:
        # The chance in training is independent of that in these records, so their squares add.
        errors = _of_class(scored, scored.errors, of_class).take(places, axis=1)
        training = half_width(
            np.einsum("rto,rtbo->tb", np.sign(values), errors) / values[:, 0].size
        )
        size = sizes.mean(axis=0)
        low = np.maximum(size - np.hypot(size - low, training), 0)
        high = size + np.hypot(high - size, training)
    names = pd.Index(list(scored.terms)).take(list(places))
    return pd.DataFrame({"influence": sizes.mean(axis=0), "low": low, "high": high}, index=names)


def ranking(
    title: str, scored: ScoredRecords, sizes: pd.DataFrame, of_class: Any, show: int
) -> Explanation:
    """An `influence_table`, largest first, as bars with whiskers."""
    if of_class is not None:
        title = scored.titled(title, scored.output(of_class, scored.intercept))
    table = sizes.sort_values("influence", ascending=False, kind="stable")
    return Explanation(title, table, functools.partial(_draw, unit=scored.unit, show=show))


def _of_class(scored: ScoredRecords, values: TermValues, of_class: Any) -> TermValues:
    if of_class is None:
        return values
    return values[..., [scored.output(of_class, scored.intercept)]]


def _draw(title: str, table: pd.DataFrame, unit: str, show: int) -> "figures.Figure":
    rows = [
        Row([str(name)], 0, size, f"{size:.3f}", (low, high), figures.PALE)
        for name, size, low, high in table[["influence", "low", "high"]][:show].itertuples()
    ]
    axis = f"Mean absolute {unit}, with 95% interval"
    return row_figure(truncated_title(title, show, len(table)), axis, rows)
