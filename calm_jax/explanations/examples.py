"""Chooses the records that a report explains."""

import itertools

import numpy as np
import pandas as pd

from calm_jax.explanations.scored import ScoredRecords


def choose_examples(scored: ScoredRecords, count: int) -> dict[int, str]:
    """Up to `count` records' places, each with why it was chosen: extremes, mistakes and a spread.

    Of records with the same logits and outcome, which mostly have the same text, one is offered.
    """
    labels, logits = scored.labels, scored.logits()
    assert labels is not None
    distinct = np.flatnonzero(~pd.DataFrame(np.c_[logits, labels]).duplicated())
    height = logits[:, 0] if scored.binary else scored.risks(logits).max(axis=1)
    down = distinct[np.argsort(-height[distinct], kind="stable")]
    up = down[::-1]
    if scored.binary:
        ends = {
            "Highest risk": down,
            "Lowest risk": up,
            "Highest risk without the outcome": down[labels[down] == 0],
            "Lowest risk with the outcome": up[labels[up] == 1],
        }
    else:
        ends = {
            "Most confident": down,
            "Least confident": up,
            "Most confident mistakes": down[labels[down] != logits[down].argmax(axis=1)],
        }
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
