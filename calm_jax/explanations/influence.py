"""How much each term moves the predictions."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.explanations.explanation import Explanation, truncated_title
from calm_jax.explanations.scored import NOT_CONFIRMED, ScoredRecords
from calm_jax.outcomes.intervals import half_width
from common_jax.reporting import figures
from common_jax.reporting.bootstrap import mean_intervals
from common_jax.reporting.row_figure import Row, row_figure


def influence(scored: ScoredRecords, of_class: Any, show: int, seed: int) -> Explanation:
    """Each component's mean absolute contribution, largest first."""
    places = [scored.main_term(name) for name in scored.components]
    table = influence_table(scored, places, of_class, seed).rename_axis("component")
    if pairs := scored.pairs:
        values, in_pairs = scored.values[..., _outputs(scored, of_class)], []
        for name in scored.components:
            total = np.zeros_like(values[:, 0])
            for place in (place for place, parts in pairs.items() if name in parts):
                total += values[:, place]
            in_pairs.append(scored.shares @ np.abs(total).mean(axis=1))
        table["in_pairs"] = in_pairs
    return ranking("Influence of each component", scored, table, of_class, show)


def term_sizes(
    scored: ScoredRecords, places: Sequence[int], outputs: slice = slice(None)
) -> Float[np.ndarray, "records places"]:
    """Some terms' absolute contributions, averaged over these outputs."""
    sizes = np.empty((len(scored.values), len(places)))
    for column, place in enumerate(places):
        sizes[:, column] = np.abs(scored.values[:, place, outputs]).mean(axis=1)
    return sizes


def influence_table(
    scored: ScoredRecords, places: Sequence[int], of_class: Any, seed: int
) -> pd.DataFrame:
    """Some terms' mean absolute contributions, as `influence`, with `low` and `high`."""
    outputs = _outputs(scored, of_class)
    sizes = term_sizes(scored, places, outputs)
    size = scored.shares @ sizes
    low, high = mean_intervals(sizes, scored.groups, seed=seed, weights=scored.weights)
    training = np.zeros(len(places))
    if scored.errors is not None:
        # The chance in training is independent of that in these records, so their squares add.
        training = np.array([_training_half_width(scored, place, outputs) for place in places])
        low = np.maximum(size - np.hypot(size - low, training), 0)
        high = size + np.hypot(high - size, training)
    if scored.confirmed_shares is not None:
        # A term that was fitted to noise has a size in every refit and on any records.
        borne_out = scored.confirmed_shares[list(places)] * size
        low = np.where(borne_out > 0, np.minimum(low, borne_out), 0.0)
        # Without bags, only that test says how uncertain training left the term.
        high = np.where(training > 0, high, np.maximum(high, 2 * size - borne_out))
    names = pd.Index(list(scored.terms)).take(list(places))
    return pd.DataFrame({"influence": size, "low": low, "high": high}, index=names)


def ranking(
    title: str, scored: ScoredRecords, sizes: pd.DataFrame, of_class: Any, show: int
) -> Explanation:
    """An `influence_table`, largest first, as bars with whiskers."""
    if of_class is not None or scored.cause is not None:
        title = scored.titled(title, scored.output(of_class, scored.intercept))
    table = sizes.sort_values("influence", ascending=False, kind="stable")
    draw = functools.partial(_draw, unit=scored.unit, show=show, unconfirmed=scored.unconfirmed)
    return Explanation(title, table, draw)


def _outputs(scored: ScoredRecords, of_class: Any) -> slice:
    if of_class is None:
        return slice(None)
    output = scored.output(of_class, scored.intercept)
    return slice(output, output + 1)


def _training_half_width(scored: ScoredRecords, place: int, outputs: slice) -> float:
    """That of a term's influence, from how far each bag would move it."""
    assert scored.errors is not None
    first, codes = scored.distinct(place)
    shares, values = np.bincount(codes, scored.shares), scored.values[:, place, outputs]
    moves = [
        np.einsum("ro,rbo->b", np.sign(values[rows]) * shares[codes[rows], None], errors)
        for rows, errors in scored.errors(place, first, outputs)
    ]
    return float(half_width(np.sum(moves, axis=0) / values.shape[1])) if moves else 0.0


def _draw(
    title: str, table: pd.DataFrame, unit: str, show: int, unconfirmed: Collection[str]
) -> "figures.Figure":
    rows = []
    for name, size, low, high in table[["influence", "low", "high"]][:show].itertuples():
        note, colour = (NOT_CONFIRMED, figures.RULE) if name in unconfirmed else ("", figures.PALE)
        labels = [str(name), note] if unconfirmed else [str(name)]
        rows.append(Row(labels, 0, size, f"{size:.3f}", (low, high), colour))
    axis = f"Mean absolute {unit}, with 95% interval"
    return row_figure(truncated_title(title, show, len(table)), axis, rows)
