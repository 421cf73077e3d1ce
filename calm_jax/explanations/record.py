"""One record's way from the intercept to its prediction, and its risk if it read otherwise."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.explanations.excerpts import Bounds, excerpt, record_sentences
from calm_jax.explanations.explanation import MISSING, Explanation
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.outcomes import Outcome
from common_jax.reporting import figures
from common_jax.reporting.page import signed
from common_jax.reporting.row_figure import Row, row_figure

Change = tuple[int, str, str]  # A record's place, a component, and its new text.


def waterfall(
    scored: ScoredRecords,
    row: int,
    of_class: Any,
    show: int,
    name: Any,
    deciding: Mapping[str, Bounds] | None = None,
) -> Explanation:
    """The intercept, then each term of one record, largest first, with running totals.

    `deciding` has the sentences that stand for each long text, if they have been found already.
    """
    scored.require_terms()
    values, texts = scored.values[row], scored.texts.iloc[row].to_dict()
    output = scored.output(of_class, values.sum(axis=0) + scored.intercept)
    order = np.argsort(-np.abs(values[:, output]), kind="stable")
    names, parts = list(scored.terms), list(scored.terms.values())
    totals = np.cumsum(np.r_[scored.intercept[None], values[order]], axis=0)
    table = pd.DataFrame(
        {
            "term": ["intercept", *(names[i] for i in order)],
            "kind": ["intercept", *("pair" if parts[i][1:] else "component" for i in order)],
            "text": ["", *("" if parts[i][1:] else texts[parts[i][0]] for i in order)],
            "contribution": np.r_[scored.intercept[output], values[order, output]],
            "logit": totals[:, output],
            scored.outcome.reporting.column: scored.outcome.risks(totals)[:, output],
        }
    )
    deciding = record_sentences(scored, [row], output)[0] if deciding is None else deciding
    if deciding:
        excerpts = {name: excerpt(texts[name], bounds) for name, bounds in deciding.items()}
        table["excerpt"] = ["", *(excerpts.get(names[i], "") for i in order)]
    if scored.problems is not None:
        found = scored.problems[scored.problems.index == row].groupby("component")["problem"]
        said = found.agg("; ".join).to_dict()
        table["check"] = ["", *(said.get(names[i], "") for i in order)]
    draw = functools.partial(_draw_waterfall, outcome=scored.outcome, show=show)
    return Explanation(
        scored.titled(f"Record {name}", output), scored.with_class(table, output), draw
    )


def condensed(table: pd.DataFrame, keep: pd.Series) -> pd.DataFrame:
    """The terms of a waterfall that `keep` marks, then the sum of the other ones of each kind."""
    columns = ["term", "kind", "text", "excerpt", "contribution"]
    table, terms = table.reindex(columns=columns, fill_value=""), table["kind"] != "intercept"
    rows = list(table[terms & keep].itertuples(index=False, name=None))
    for kind, rest in table[terms & ~keep].groupby("kind")["contribution"]:
        noun = kind if len(rest) == 1 else f"{kind}s"
        rows.append((f"{len(rest):,} other {noun}", "rest", "", "", rest.sum()))
    return pd.DataFrame(rows, columns=columns)


def _draw_waterfall(
    title: str, table: pd.DataFrame, outcome: Outcome, show: int
) -> "figures.Figure":
    origin, end = table["logit"].iloc[[0, -1]]
    column, name = outcome.reporting.column, outcome.reporting.name
    before, after = map(outcome.reporting.format_prediction, table[column].iloc[[0, -1]])
    rows = [Row(["Intercept", f"{name} {before}"], None, origin, signed(origin))]
    checked = table.loc[table["check"] != "", "term"].tolist() if "check" in table else []
    steps, total = condensed(table, pd.Series(table.index <= show)), origin
    for _, term, kind, text, short, step in steps.itertuples():
        labels = [
            f"{term} (check)" if term in checked else term,
            short or text or MISSING if kind == "component" else "",
        ]
        rows.append(Row(labels, total, total + step, signed(step)))
        total += step
    rows.append(Row(["Total", f"{name} {after}"], None, end, signed(end)))
    return row_figure(f"{title}: {after}", f"Running total, {outcome.unit}", rows, line_at=origin)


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
        cells[scored.components.index(component)] = text
    frame = pd.DataFrame(changed, columns=scored.texts.columns, dtype=object)
    logits = np.split(scored.logits(scored.score(frame)), np.cumsum([len(c) for c in changes])[:-1])
    return [_explain_changes(scored, *each, of_class) for each in zip(changes, logits, strict=True)]


def _explain_changes(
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
        title,
        scored.with_class(table, output),
        functools.partial(_draw_changes, outcome=scored.outcome),
    )


def _draw_changes(title: str, table: pd.DataFrame, outcome: Outcome) -> "figures.Figure":
    words = outcome.reporting
    scale, axis = (100, f"{words.name}, %") if words.in_percent else (1, words.name)
    now, rows = table[words.column].iloc[0], []

    def row(labels: list[str], start: float | None, risk: float) -> Row:
        return Row(labels, start, scale * risk, words.format_prediction(risk))

    for component, changes in table.groupby("component", sort=False):
        rows.append(row([str(component), "is", changes["text"].iloc[0] or MISSING], None, now))
        for text, risk in changes[["new_text", f"new_{words.column}"]].to_numpy():
            rows.append(row(["", "if", text or MISSING], scale * now, risk))
    return row_figure(title, axis, rows, line_at=scale * now)
