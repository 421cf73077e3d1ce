"""The part of a page that explains single records."""

from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.record import condensed
from calm_jax.report.findings import Example, Findings
from common_jax.reporting.bars import waterfall

_COMPONENTS_OF_RECORD, _PAIRS_OF_RECORD = 60, 5


def record_panels(found: Findings) -> list[dict[str, Any]]:
    """What the template of records reads of each example."""
    scored, words = found.scored, found.scored.outcome.reporting
    rows = np.array([example.row for example in found.parts[0].examples], np.int64)
    if not len(rows):
        return []
    logits, problems, panels = scored.logits(scored.values[rows]), scored.problems, []
    estimates = words.estimates(logits, scored.logit_errors(rows))
    (typical,) = words.estimates(scored.intercept[None], None)
    for at, (row, own) in enumerate(zip(rows, estimates, strict=True)):
        name, examples = str(scored.texts.index[row]), [part.examples[at] for part in found.parts]
        truth = [] if scored.labels is None else [words.format_label(scored.labels[row])]
        many = scored.outcome.classes and not scored.single
        predicted = [f"predicted “{scored.class_of(int(logits[at].argmax()))}”"] if many else []
        panels.append(
            {
                "name": name,
                "group": examples[0].reason,
                "label": " · ".join([own[0].value, f"record {name}", *truth]),
                "headline": own[0],
                "estimates": list(zip(own, typical, strict=True)) if own[1:] else [],
                "details": [*predicted, *truth],
                "problems": []
                if problems is None
                else problems[problems.index == row].to_dict("records"),
                "texts": scored.texts.iloc[row].to_dict(),
                "parts": [
                    _breakdown(part, example)
                    | {"cause": part.scored.cause and words.cause_name(part.scored.cause)}
                    for part, example in zip(found.parts, examples, strict=True)
                    if example.waterfall is not None
                ],
            }
        )
    return panels


def _breakdown(part: Findings, example: Example) -> dict[str, Any]:
    """One record's terms and what-ifs, for one cause if they compete."""
    assert example.waterfall is not None
    column = part.scored.outcome.reporting.column
    names = {column: "prediction", f"new_{column}": "new_prediction"}
    table = example.waterfall.table.rename(columns=names)
    limits = np.where(table["kind"] == "pair", _PAIRS_OF_RECORD, _COMPONENTS_OF_RECORD)
    steps = condensed(table, table.groupby("kind").cumcount() < limits)
    steps["bar"] = waterfall(table["logit"].iloc[0], steps["contribution"])  # type: ignore
    changes = (example.what_if.table if example.what_if else pd.DataFrame()).rename(columns=names)
    listed = changes.to_dict("records")
    for change in listed:  # A new text is one of those that the component's card shows.
        card = part.values[change["component"]].table
        same = card[card["value"] == change["new_text"]]
        change["excerpt"] = same["excerpt"].iloc[0] if "excerpt" in same else ""
    return {
        "first": table.iloc[0].to_dict(),
        "last": table.iloc[-1].to_dict(),
        "steps": steps.to_dict("records"),
        "shaded": example.highlights.stretches if example.highlights else {},
        "shaded_excerpts": example.highlights.excerpts(example.deciding)
        if example.highlights
        else {},
        "changes": listed,
        "unconfirmed": part.scored.unconfirmed,
    }
