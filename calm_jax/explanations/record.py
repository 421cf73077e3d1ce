"""One record's way from the intercept to its prediction."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import NO_TEXT, Explanation
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.outcomes import Outcome
from common_jax.reporting import figures
from common_jax.reporting.page import signed
from common_jax.reporting.row_figure import Row, row_figure


def waterfall(scored: ScoredRecords, row: int, of_class: Any, show: int, name: Any) -> Explanation:
    """The intercept, then each term of one record, largest first, with running totals."""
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
    if scored.problems is not None:
        found = scored.problems[scored.problems.index == row].groupby("component")["problem"]
        said = found.agg("; ".join).to_dict()
        table["check"] = ["", *(said.get(names[i], "") for i in order)]
    draw = functools.partial(_draw, outcome=scored.outcome, show=show)
    return Explanation(
        scored.titled(f"Record {name}", output), scored.with_class(table, output), draw
    )


def condensed(table: pd.DataFrame, keep: pd.Series) -> pd.DataFrame:
    """The terms of a waterfall that `keep` marks, then the sum of the other ones of each kind."""
    columns, terms = ["term", "kind", "text", "contribution"], table["kind"] != "intercept"
    rows = list(table.loc[terms & keep, columns].itertuples(index=False, name=None))
    for kind, rest in table[terms & ~keep].groupby("kind")["contribution"]:
        noun = kind if len(rest) == 1 else f"{kind}s"
        rows.append((f"{len(rest):,} other {noun}", "rest", "", rest.sum()))
    return pd.DataFrame(rows, columns=columns)


def _draw(title: str, table: pd.DataFrame, outcome: Outcome, show: int) -> "figures.Figure":
    origin, end = table["logit"].iloc[[0, -1]]
    column, name = outcome.reporting.column, outcome.reporting.name
    before, after = map(outcome.reporting.format_prediction, table[column].iloc[[0, -1]])
    rows = [Row(["Intercept", f"{name} {before}"], None, origin, signed(origin))]
    checked = table.loc[table["check"] != "", "term"].tolist() if "check" in table else []
    steps, total = condensed(table, pd.Series(table.index <= show)), origin
    for _, term, kind, text, step in steps.itertuples():
        labels = [
            f"{term} (check)" if term in checked else term,
            text or NO_TEXT if kind == "component" else "",
        ]
        rows.append(Row(labels, total, total + step, signed(step)))
        total += step
    rows.append(Row(["Total", f"{name} {after}"], None, end, signed(end)))
    return row_figure(f"{title}: {after}", f"Running total, {outcome.unit}", rows, line_at=origin)
