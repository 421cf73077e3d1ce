"""The wording audit: values that are nearly the same, yet add different risks."""

import functools

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import NO_TEXT, Explanation, truncated_title
from calm_jax.explanations.near_duplicates import near_duplicates
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.explanations.values import distinct_values
from common_jax.reporting import figures
from common_jax.reporting.page import signed
from common_jax.reporting.row_figure import Row, row_figure

LEAST_GAP = 0.05
_COLUMNS = ["component", "usual", "variant", "differs_in", "usual_records", "variant_records"]
_COLUMNS += ["usual_contribution", "variant_contribution", "gap", "class"]


def wording_audit(scored: ScoredRecords, least_gap: float, show: int) -> Explanation:
    """Pairs of near-identical values whose contributions are at least `least_gap` apart."""
    rows = []
    for component in scored.components:
        values, added = distinct_values(scored, component)
        texts, records = values["value"].tolist(), values["records"].tolist()
        for (usual, variant), difference in near_duplicates(texts).items():
            output = int(np.abs(added[variant] - added[usual]).argmax())
            first, second = added[[usual, variant], output]
            if abs(second - first) >= least_gap:
                wording = component, texts[usual], texts[variant], difference
                risks = first, second, second - first, scored.class_of(output)
                rows.append((*wording, records[usual], records[variant], *risks))
    table = pd.DataFrame(rows, columns=_COLUMNS).drop(columns=["class"] if scored.single else [])
    table = table.sort_values("gap", key=np.abs, ascending=False, kind="stable", ignore_index=True)
    found = "Near-identical" if rows else "No near-identical"
    title = f"{found} values whose contributions differ by {least_gap:g} or more"
    return Explanation(title, table, functools.partial(_draw, unit=scored.unit, show=show))


def _draw(title: str, table: pd.DataFrame, unit: str, show: int) -> "figures.Figure":
    rows = [
        Row(
            [found["component"], found["usual"] or NO_TEXT, found["variant"] or NO_TEXT],
            found["usual_contribution"],
            found["variant_contribution"],
            signed(found["gap"]),
        )
        for found in table[:show].to_dict("records")
    ]
    axis = f"From the first wording to the second, {unit}"
    return row_figure(truncated_title(title, show, len(table)), axis, rows)
