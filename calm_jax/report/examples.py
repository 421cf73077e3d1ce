"""Chooses the records that a report explains, and the changes that it tries on them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.explanations.what_if import Change

_CHANGES, _CANDIDATES = 3, 20


def choose_examples(scored: ScoredRecords, records: int | Iterable[Any]) -> dict[int, str]:
    """Records' places, each with why it was chosen. `records` is their labels, or a count.

    A count is made up of extremes, mistakes and an even spread. Of records with the same logits
    and outcome, which mostly have the same text, one is offered.
    """
    if isinstance(records, Iterable) and not isinstance(records, str):
        return {scored.row(label): "Asked for" for label in records}
    count = check_count("records", records, least=0)
    labels, logits = scored.labels, scored.logits()
    assert labels is not None
    distinct = np.flatnonzero(~pd.DataFrame(np.c_[logits, labels]).duplicated())
    height = logits[:, 0] if scored.single else scored.outcome.risks(logits).max(axis=1)
    down = distinct[np.argsort(-height[distinct], kind="stable")]
    ends = scored.outcome.reporting.extremes(labels, logits, down)
    chosen: dict[int, str] = {}
    for _, (reason, rows) in itertools.product(range(max(1, count // 6)), ends.items()):
        row = next((int(row) for row in rows if row not in chosen), None)
        if row is not None and len(chosen) < count:
            chosen[row] = reason
    rest = down[~np.isin(down, list(chosen))]
    wanted = min(count - len(chosen), len(rest))
    between = rest[((np.arange(wanted) + 0.5) * len(rest) / max(wanted, 1)).astype(int)]
    order = list(ends)
    by_reason = dict(sorted(chosen.items(), key=lambda item: order.index(item[1])))
    return by_reason | dict.fromkeys(between.tolist(), "Evenly spaced between")


def opposite_changes(
    scored: ScoredRecords, rows: Sequence[int], values: Mapping[str, Explanation]
) -> dict[int, list[Change]]:
    """For each record's largest terms, a text from the other end of what `values` shows."""
    places = {name: scored.main_term(name) for name in values}
    donors = {}
    for name, found in values.items():
        shown = found.table[found.table["shown"] != ""].nlargest(_CANDIDATES, "records")
        column = scored.texts[name]
        donors[name] = np.flatnonzero(column.isin(shown["value"]) & ~column.duplicated())
    changes: dict[int, list[Change]] = {}
    for row in rows:
        output = int(scored.logits(scored.values[[row]]).argmax())
        terms = scored.values[:, :, output]
        for name in sorted(places, key=lambda name: -abs(terms[row, places[name]]))[:_CHANGES]:
            gaps = np.abs(terms[donors[name], places[name]] - terms[row, places[name]])
            if gaps.any():
                text = scored.texts[name].iloc[donors[name][gaps.argmax()]]
                changes.setdefault(row, []).append((row, name, text))
    return changes
