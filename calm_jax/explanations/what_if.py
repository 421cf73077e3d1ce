"""The exact risk of a record once one of its components reads otherwise."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.explanations.explanation import NO_TEXT, Explanation
from calm_jax.explanations.scored import ScoredRecords, check_component
from calm_jax.outcomes import Outcome
from common_jax.reporting import figures
from common_jax.reporting.row_figure import Row, row_figure

Change = tuple[int, str, str]  # A record's place, a component, and its new text.


def what_if(
    scored: ScoredRecords, changes: Sequence[Sequence[Change]], of_class: Any = None
) -> list[Explanation]:
    """An explanation for each list of changes, which all concern one record.

    The model scores every changed record anew, in one pass, so pairs and edits take part.
    """
    if not changes:
        return []
    flat = [change for of_record in changes for change in of_record]
    changed = scored.texts.iloc[[row for row, _, _ in flat]].to_numpy(dtype=object, copy=True)
    for cells, (_, component, text) in zip(changed, flat, strict=True):
        check_component(component, scored.components)
        cells[scored.components.index(component)] = text
    frame = pd.DataFrame(changed, columns=scored.texts.columns, dtype=object)
    logits = np.split(scored.logits(scored.score(frame)), np.cumsum([len(c) for c in changes])[:-1])
    return [_explain(scored, *each, of_class) for each in zip(changes, logits, strict=True)]


def _explain(
    scored: ScoredRecords,
    changes: Sequence[Change],
    logits: Float[np.ndarray, "changes outputs"],
    of_class: Any,
) -> Explanation:
    rows, components, texts = zip(*changes, strict=True)
    (now,) = scored.logits(scored.values[[rows[0]]])
    output = scored.output(of_class, now)
    before, after = scored.outcome.risks(now)[output], scored.outcome.risks(logits)[:, output]
    column = scored.outcome.reporting.column
    table = pd.DataFrame(
        {
            "component": components,
            "text": scored.texts.iloc[rows[0]][list(components)].to_numpy(),
            "new_text": texts,
            "logit": now[output],
            "new_logit": logits[:, output],
            column: before,
            f"new_{column}": after,
        }
    )
    title = scored.titled(f"What if: record {scored.texts.index[rows[0]]}", output)
    return Explanation(
        title, scored.with_class(table, output), functools.partial(_draw, outcome=scored.outcome)
    )


def _draw(title: str, table: pd.DataFrame, outcome: Outcome) -> "figures.Figure":
    words = outcome.reporting
    scale, axis = (100, f"{words.name}, %") if words.in_percent else (1, words.name)
    now, rows = table[words.column].iloc[0], []

    def row(labels: list[str], start: float | None, risk: float) -> Row:
        return Row(labels, start, scale * risk, words.format_prediction(risk))

    for component, changes in table.groupby("component", sort=False):
        rows.append(row([str(component), "is", changes["text"].iloc[0] or NO_TEXT], None, now))
        for text, risk in changes[["new_text", f"new_{words.column}"]].to_numpy():
            rows.append(row(["", "if", text or NO_TEXT], scale * now, risk))
    return row_figure(title, axis, rows, line_at=scale * now)
