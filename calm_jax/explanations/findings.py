"""The explanations that a report shows, and a run can save as files."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.evaluation import Predictions
from calm_jax.explanations.curves import performance_curves
from calm_jax.explanations.examples import choose_examples
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.record import waterfall
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.explanations.what_if import Change, what_if

RECORDS = 30
MODEL_NAMES = {
    "calm": "CALM",
    "calm2": "CALM²",
    "text_pairs": "CALM with text pairs",
    "distill": "CALM-Distill",
    "black_box": "Black box",
    "tfidf": "TF-IDF",
    "unedited": "Before edits",
}
_MOST_COMPONENTS, _VALUES, _HEATMAPS, _HEATMAP_SIDE, _CHANGES = 50, 9, 3, 6, 3
_FILE_NAME = re.compile(
    r"(influence|pairs|pair-matrix|wording-audit|curve-\w+|(values|pair|record|what-if)-\d+)"
    r"\.(svg|pdf|png|csv)"
)


@dataclasses.dataclass(frozen=True)
class Example:
    """A record, by its place. A black box has neither explanation of it."""

    row: int
    reason: str
    waterfall: Explanation | None = None
    what_if: Explanation | None = None


@dataclasses.dataclass
class Findings:
    """What does not apply to the model is empty, as is what needs text if `include_text` is off."""

    scored: ScoredRecords
    include_text: bool
    curves: Mapping[str, Explanation]
    examples: Sequence[Example] = ()
    influence: Explanation | None = None
    values: Mapping[str, Explanation] = dataclasses.field(default_factory=dict)
    pairs: Explanation | None = None
    pair_matrix: Explanation | None = None
    heatmaps: Sequence[Explanation] = ()
    wording_audit: Explanation | None = None

    def save(self, folder: Path, formats: Sequence[str]) -> None:
        """Writes each explanation in each format. Those of an earlier call are removed first.

        Files are numbered in the report's order, since a name or an id may not suit a file.
        """
        for old in folder.glob("*"):
            if _FILE_NAME.fullmatch(old.name):
                old.unlink()
        named = {f"curve-{name}": curve for name, curve in self.curves.items()} | {
            "influence": self.influence,
            "pairs": self.pairs,
            "pair-matrix": self.pair_matrix,
            "wording-audit": self.wording_audit,
        }
        numbered = {
            "values": list(self.values.values()),
            "pair": self.heatmaps,
            "record": [example.waterfall for example in self.examples if self.include_text],
            "what-if": [example.what_if for example in self.examples],
        }
        for kind, each in numbered.items():
            named |= {f"{kind}-{number:02}": found for number, found in enumerate(each, 1)}
        for name, found in named.items():
            for ending in formats if found else ():
                found.save(folder / f"{name}.{ending}")  # type: ignore[union-attr]


def gather_findings(
    explainer: Explainer,
    variant: str,
    others: Mapping[str, Predictions],
    records: int | Sequence[Any],
    include_text: bool,
) -> Findings:
    """Explains labelled records. `records` is how many to take singly, or their labels."""
    scored = explainer.scored
    assert scored.labels is not None
    if np.ndim(records):
        chosen = {scored.row(label): "Asked for" for label in records}  # type: ignore[union-attr]
    else:
        check_count("records", records, least=0)  # type: ignore[arg-type]
        chosen = choose_examples(scored, records)  # type: ignore[arg-type]
    if not include_text:
        # What no later step is given, none can leak.
        blank = pd.DataFrame("", range(len(scored.texts)), scored.texts.columns, dtype=object)
        scored = dataclasses.replace(scored, texts=blank)
        explainer = Explainer(scored, explainer.seed)

    models = {MODEL_NAMES[variant]: scored.probabilities()}
    models |= {other_name(name, variant): each.probabilities for name, each in others.items()}
    assert scored.labels is not None
    found = Findings(
        scored, include_text, performance_curves(scored.labels, models, scored.classes)
    )
    if scored.black_box:
        found.examples = [Example(*each) for each in chosen.items()]
        return found

    found.influence = explainer.influence()
    if scored.pairs:
        found.pairs, found.pair_matrix = explainer.pairs(), explainer.pair_matrix()
    ids = scored.texts.index
    falls = {row: waterfall(scored, row, None, 15, ids[row]) for row in chosen}
    changed: Sequence[Explanation | None] = [None] * len(chosen)
    if include_text:
        leading = found.influence.table.index[:_MOST_COMPONENTS]
        found.values = {name: explainer.risk_by_value(name, show=_VALUES) for name in leading}
        found.wording_audit = explainer.wording_audit()
        strongest = found.pairs.table[["first", "second"]][:_HEATMAPS].values if found.pairs else ()
        found.heatmaps = [explainer.pair(*pair, show=_HEATMAP_SIDE) for pair in strongest]
        if chosen:
            changed = what_if(scored, [_changes(found, row, falls[row]) for row in chosen])
    found.examples = [
        Example(row, reason, falls[row], change)
        for (row, reason), change in zip(chosen.items(), changed, strict=True)
    ]
    return found


def other_name(key: str, variant: str) -> str:
    """The name of a model that this one is compared with."""
    return "Other black box" if key == variant else MODEL_NAMES.get(key, key)


def _changes(found: Findings, row: int, fall: Explanation) -> list[Change]:
    """For each of a record's largest terms, a shown value from the other end of the range."""
    scored, table = found.scored, fall.table
    output = int(scored.logits(scored.values[[row]]).argmax())
    names = table.loc[
        table["term"].isin(list(found.values)) & (table["kind"] == "component"), "term"
    ]
    changes = []
    for name in names[:_CHANGES]:
        values, place = found.values[name].table, scored.main_term(name)
        shown = values[values["shown"] != ""]
        usual = shown.nlargest(20, "records")["value"]
        rows = np.flatnonzero(scored.texts[name].isin(usual))
        added = scored.values[rows, place, output]
        opposite = added.argmin() if scored.values[row, place, output] > 0 else added.argmax()
        changes.append((row, name, scored.texts[name].iloc[rows[opposite]]))
    return changes
