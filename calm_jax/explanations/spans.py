"""Deals a component's term out to the sentences or the words of its text, exactly.

The words channel is a sum over words, and the language channel a linear head on a mean of token
states, so each word and token has a share of its own. A token's state has read the text around it,
so its share is not what deleting it would change.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from calm_jax import edits
from calm_jax.explanations.scored import BLACK_BOX_HAS_NO_TERMS
from calm_jax.model.additive import AdditiveModel, TermValues
from calm_jax.model.blocks.phrases import WORD
from common_jax.errors import InputError

# It ends at a line break, or at a stop that a space follows and that is not a list's "1.".
_SENTENCE = re.compile(
    r"[^\s,][^\n]*?(?:(?<!^\d)(?<![\s,]\d)[.!?;](?=[\s,])|[\u3002\uff01\uff1f]|(?=\n)|\Z)"
)
_UNITS = ("sentence", "word")


class Spans(NamedTuple):
    """Stretches of one text, in order, with what each adds."""

    bounds: Int[np.ndarray, "spans 2"]
    amounts: Float[np.ndarray, "spans outputs"]


def span_table(
    model: AdditiveModel,
    log: Sequence[edits.Edit],
    texts: pd.DataFrame,
    values: TermValues,
    by: str,
    components: Sequence[str] | None = None,
    chosen: slice = slice(None),
) -> pd.DataFrame:
    """A row for each span of each record, and each of the `chosen` outputs.

    `values` are the terms with `log`'s edits.
    """
    if model.is_black_box:
        raise InputError(BLACK_BOX_HAS_NO_TERMS)
    if by not in _UNITS:
        raise InputError(f"by must be one of {_UNITS}, not {by!r}.")
    classes = list(model.outcome.output_names[chosen])
    outputs = len(classes)
    rows, names, words = list[int](), list[str](), list[str]()
    bounds, amounts = [np.zeros((0, 2), np.int64)], [np.zeros((0, outputs))]
    for name in list(texts) if components is None else components:
        place, cells, parts = list(texts).index(name), texts[name].tolist(), {}
        factors = edits.factors(log, texts, (name,), model.columns)
        if model.reads_in_parts(name):
            distinct = [text for text in map(str, dict.fromkeys(cells)) if text]
            parts = dict(zip(distinct, _text_spans(model, name, distinct, by, chosen), strict=True))
        for row, text in enumerate(cells):
            term = values[row, place, chosen]
            if text in parts:
                own = Spans(parts[text].bounds, factors[row] * parts[text].amounts)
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
    if model.outcome.outputs > 1:
        table["class"] = classes * len(rows)
    return table


def _text_spans(
    model: AdditiveModel, component: str, texts: Sequence[str], by: str, chosen: slice
) -> list[Spans]:
    """For each text, none of them empty. The term's centre is in no span."""
    bounds = [_words(text) if by == "word" else _sentences(text) for text in texts]
    outputs = len(model.outcome.output_names[chosen])
    found = [Spans(each, np.zeros((len(each), outputs))) for each in bounds]

    def deal(text: int, stops: Int[np.ndarray, "parts"] | None, amounts: np.ndarray) -> None:
        """A token begins with the space before it, so its last character says where it belongs."""
        amounts = amounts[:, chosen]
        if stops is None:  # The weight of a text that training met whole is spread by length.
            lengths = np.diff(bounds[text])
            found[text].amounts[:] += amounts * lengths / lengths.sum()
            return
        places = np.searchsorted(bounds[text][:, 0], stops - 1, side="right") - 1
        np.add.at(found[text].amounts, np.maximum(places, 0), amounts)

    values = model.columns.by_name[component].read(pd.Series(texts, dtype=object))
    for block in model.blocks:
        for share in block.shares(component, values):
            deal(*share)

    if model.encoder is not None and (head := model.token_head(component)):
        lead, limit = model.segmenter.lead(component), model.segmenter.max_segment_tokens
        scores = model.encoder.with_adapters(model.adapters).token_scores(lead, texts, limit, *head)
        for place, (offsets, by_token) in enumerate(scores):
            deal(place, offsets[:, 1], by_token / max(len(by_token), 1))
    return found


def _words(text: str) -> Int[np.ndarray, "spans 2"]:
    return np.array([match.span() for match in WORD.finditer(text)] or [(0, len(text))])


def _sentences(text: str) -> Int[np.ndarray, "spans 2"]:
    found = [(m.start(), m.start() + len(m[0].rstrip())) for m in _SENTENCE.finditer(text)]
    return np.array(found or [(0, len(text))])
