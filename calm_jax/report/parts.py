"""Lays explanations out for the report's templates: rows, bars and images."""

from typing import Any

import numpy as np
import pandas as pd

from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.record import condensed
from calm_jax.explanations.values import selection_note
from calm_jax.report.findings import PHRASE_RECORDS, Example, Findings
from common_jax.reporting.bars import bars_from_zero, waterfall
from common_jax.reporting.figures import figure_uri

_PAIRS, _WORDINGS = 15, 20
_COMPONENTS_OF_RECORD, _PAIRS_OF_RECORD = 60, 5


def explanation_parts(found: Findings) -> dict[str, Any]:
    """The values that the templates of explanations read; None for a part that is left out."""
    audit, pairs = found.wording_audit, found.pairs
    scored, words = found.scored, found.scored.outcome.reporting
    return {
        "scored": scored,
        "words": words,
        "black_box": scored.black_box,
        "include_text": found.include_text,
        "single": scored.single,
        "unit": scored.unit,
        "tested": len(scored.texts),
        "long_names": np.median([len(name) for name in scored.components]) > 24,
        "influences": found.influence and _ranked(found.influence.table),
        "cards": [_card(name, each, words.output) for name, each in found.values.items()],
        "phrases": [
            _phrase_card(name, each.table, words.output) for name, each in found.phrases.items()
        ],
        "phrase_records": PHRASE_RECORDS,
        "has_bands": scored.errors is not None,
        "pairs": pairs and _ranked(pairs.table[:_PAIRS]),
        "pair_count": len(scored.pairs),
        "pair_matrix": found.pair_matrix and figure_uri(found.pair_matrix.figure()),
        "heatmaps": [{"label": h.title, "image": figure_uri(h.figure())} for h in found.heatmaps],
        "audit": audit and {"title": audit.title, "count": len(audit.table)},
        "wordings": audit and _with_bars(audit.table[:_WORDINGS], "gap"),
        "records": [_record(found, n, example) for n, example in enumerate(found.examples, 1)],
    }


def _with_bars(table: pd.DataFrame, column: str, intervals: Any = None) -> list[dict[str, Any]]:
    bars = bars_from_zero(table[column], intervals)
    rows = table.to_dict("records")
    return [{**row, "bar": bar} for row, bar in zip(rows, bars, strict=True)]  # type: ignore


def _ranked(table: pd.DataFrame) -> list[dict[str, Any]]:
    return _with_bars(table.assign(name=table.index), "influence", table[["low", "high"]])


def _card(name: str, values: Explanation, output: str) -> dict[str, Any]:
    table = values.table
    of_class = f"; {output} “{table['class'].iloc[0]}”" if "class" in table else ""
    card = {"name": name, "note": selection_note(table) + of_class}
    if "number" in table:
        return card | {"image": figure_uri(values.draw("", table))}
    rows = _with_bars(table[table["shown"] != ""], "contribution")
    return card | {"rows": rows, "long": max(len(row["value"]) for row in rows) > 80}


def _phrase_card(name: str, table: pd.DataFrame, output: str) -> dict[str, Any]:
    note = f"{output} “{table['class'].iloc[0]}”" if "class" in table else ""
    shown = table[table["shown"]].sort_values("contribution", ascending=False)
    rows = _with_bars(shown.rename(columns={"phrase": "value"}), "contribution")
    return {"name": name, "note": note, "rows": rows, "long": False}


def _record(found: Findings, number: int, example: Example) -> dict[str, Any]:
    scored, row = found.scored, example.row
    problems = scored.problems if found.include_text else None
    outcome, words = scored.outcome, scored.outcome.reporting
    logits = scored.logits(scored.values[[row]])
    (risks,) = outcome.risks(logits)
    name = str(scored.texts.index[row]) if found.include_text else f"{number} on this page"
    truth = [] if scored.labels is None else [words.format_label(scored.labels[row])]
    changes = example.what_if.table if example.what_if else pd.DataFrame()
    names = {words.column: "prediction", f"new_{words.column}": "new_prediction"}
    record = {
        "name": name,
        "group": example.reason,
        "label": " · ".join([words.format_prediction(risks.max()), f"record {name}", *truth]),
        "prediction": risks.max(),
        "explained_class": scored.class_of(int(risks.argmax())),
        "details": [*words.format_details(outcome.probabilities(logits)[0]), *truth],
        "shaded": example.highlights.stretches if example.highlights else {},
        "problems": [] if problems is None else problems[problems.index == row].to_dict("records"),
        "changes": changes.rename(columns=names).to_dict("records"),
    }
    if example.waterfall is None:
        return record | {"texts": scored.texts.iloc[row].to_dict()}
    table = example.waterfall.table.rename(columns=names)
    limits = np.where(table["kind"] == "pair", _PAIRS_OF_RECORD, _COMPONENTS_OF_RECORD)
    steps = condensed(table, table.groupby("kind").cumcount() < limits)
    steps["bar"] = waterfall(table["logit"].iloc[0], steps["contribution"])  # type: ignore
    ends = {"first": table.iloc[0].to_dict(), "last": table.iloc[-1].to_dict()}
    return record | ends | {"steps": steps.to_dict("records")}
