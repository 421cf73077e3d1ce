"""The table of `CalmClassifier.spans`: each record's sentences or words, with what they add."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calm_jax import edits
from calm_jax.explanations.scored import BLACK_BOX_HAS_NO_TERMS
from calm_jax.model.additive import AdditiveModel, TermValues
from calm_jax.model.spans import UNITS, Spans, text_spans
from common_jax.errors import InputError


def span_table(
    model: AdditiveModel,
    log: Sequence[edits.Edit],
    texts: pd.DataFrame,
    values: TermValues,
    by: str,
    components: Sequence[str] | None = None,
) -> pd.DataFrame:
    """A row for each span of each record. `values` are the terms after the edits in `log`."""
    if model.is_black_box:
        raise InputError(BLACK_BOX_HAS_NO_TERMS)
    if by not in UNITS:
        raise InputError(f"by must be one of {UNITS}, not {by!r}.")
    factors, outputs = edits.factors(log, texts, model.terms, model.columns), model.outcome.outputs
    rows, names, words = list[int](), list[str](), list[str]()
    bounds, amounts = [np.zeros((0, 2), np.int64)], [np.zeros((0, outputs))]
    for name in components or list(texts):
        place, cells, parts = list(texts).index(name), texts[name].tolist(), {}
        if model.reads_in_parts(name):
            distinct = [text for text in map(str, dict.fromkeys(cells)) if text]
            parts = dict(zip(distinct, text_spans(model, name, distinct, by), strict=True))
        for row, text in enumerate(cells):
            term = values[row, place]
            if text in parts:
                own = Spans(parts[text].bounds, factors[row, place] * parts[text].amounts)
            elif text:
                own = Spans(np.array([[0, len(text)]]), term[None])
            else:
                own = Spans(bounds[0], amounts[0])
            bounds += [own.bounds, np.zeros((1, 2), np.int64)]
            amounts += [own.amounts, term[None] - own.amounts.sum(axis=0)]
            words += [*(text[start:stop] for start, stop in own.bounds), ""]
            rows += [row] * (len(own.bounds) + 1)
            names += [name] * (len(own.bounds) + 1)

    order = np.argsort(rows, kind="stable").repeat(outputs)
    start, stop = np.concatenate(bounds)[order].T
    table = pd.DataFrame(
        {
            "record": texts.index.to_flat_index().take(np.array(rows, np.int64)[order]),
            "component": pd.Series(np.array(names, object)[order], dtype=object),
            "start": start,
            "stop": stop,
            "text": pd.Series(np.array(words, object)[order], dtype=object),
            "contribution": np.concatenate(amounts)[order[::outputs]].ravel() + 0.0,
        }
    )
    if outputs > 1:
        table["class"] = list(model.outcome.output_names) * len(rows)
    return table
