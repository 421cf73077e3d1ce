"""The explanations that a report shows, and a run can save as files."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.evaluation.rivals import RIVALS
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.phrases import Highlights, leading_phrases, word_spans
from calm_jax.explanations.record import Change, waterfall, what_if
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.outcomes.metrics import Predictions

MODEL_NAMES = RIVALS | {
    "calm": "CALM",
    "calm2": "CALM²",
    "text_pairs": "CALM, text pairs",
    "distill": "CALM-Distill",
    "black_box": "Black box",
    "unedited": "Before edits",
}
_MOST_COMPONENTS, _VALUES, _HEATMAPS, _HEATMAP_SIDE, _TERMS = 50, 9, 3, 6, 15
# Spans take another pass of the backbone, so phrases are counted in at most this many records.
PHRASE_RECORDS, _PHRASE_COMPONENTS, _PHRASES = 2000, 12, 12
_CHANGES, _CANDIDATES = 3, 20
_FILE_NAME = re.compile(
    r"(gains|influence|pairs|pair-matrix|wording-audit|curve-\w+|"
    r"(values|phrases|pair|record|what-if)-\d+)\.(svg|pdf|png|csv)"
)


@dataclasses.dataclass(frozen=True)
class Example:
    """A record, by its place. A black box has no explanation of it."""

    row: int
    reason: str
    waterfall: Explanation | None = None
    what_if: Explanation | None = None
    highlights: Highlights | None = None


@dataclasses.dataclass
class Findings:
    """What does not apply to the model is empty, as is what needs text if `include_text` is off."""

    scored: ScoredRecords
    include_text: bool
    curves: Mapping[str, Explanation]
    examples: Sequence[Example] = ()
    gains: Explanation | None = None
    influence: Explanation | None = None
    withheld: Sequence[str] = ()
    values: Mapping[str, Explanation] = dataclasses.field(default_factory=dict)
    phrases: dict[str, Explanation] = dataclasses.field(default_factory=dict)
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
            "gains": self.gains,
            "influence": self.influence,
            "pairs": self.pairs,
            "pair-matrix": self.pair_matrix,
            "wording-audit": self.wording_audit,
        }
        numbered: dict[str, Sequence[Explanation | None]] = {
            "values": list(self.values.values()),
            "phrases": list(self.phrases.values()),
            "pair": self.heatmaps,
            "record": [example.waterfall for example in self.examples],
            "what-if": [example.what_if for example in self.examples],
        }
        for kind, each in numbered.items():
            named |= {f"{kind}-{number:02}": found for number, found in enumerate(each, 1)}
        for name, found in named.items():
            if found is not None:
                for ending in formats:
                    found.save(folder / f"{name}.{ending}")


def gather_findings(
    scored: ScoredRecords,
    seed: int,
    variant: str,
    others: Mapping[str, Predictions],
    records: int | Sequence[Any],
    include_text: bool,
    withheld: Sequence[str] = (),
) -> Findings:
    """The explanations of labelled records, but for the sizes of the `withheld` terms.

    `records` is how many to take singly, or which. Without text none is, since a record's outcome
    and terms can tell who it is.
    """
    labels = scored.labels
    assert labels is not None
    chosen, explainer = _choose_examples(scored, records), Explainer(scored, seed)
    if not include_text:
        # What the page is not given, it cannot leak.
        blank = pd.DataFrame("", range(len(labels)), scored.texts.columns, dtype=object)
        scored, chosen = dataclasses.replace(scored, texts=blank), {}

    models = {MODEL_NAMES[variant]: scored.probabilities()}
    models |= {other_name(name, variant): each.probabilities for name, each in others.items()}
    curves = scored.outcome.reporting.curves(labels, models, scored.counts, scored.groups)
    found = Findings(scored, include_text, curves)
    if scored.black_box:
        found.examples = _examples(scored, chosen, {})
        return found

    found.influence, found.withheld = _without(explainer.influence(), withheld), withheld
    if scored.pairs:
        found.pairs = _without(explainer.pairs(), withheld)
        found.pair_matrix = explainer.pair_matrix()
        for first, second in (parts for name in withheld if (parts := scored.terms[name])[1:]):
            found.pair_matrix.table.loc[first, second] = np.nan
            found.pair_matrix.table.loc[second, first] = np.nan
        if found.pairs.table.empty:
            found.pairs = found.pair_matrix = None
    if not include_text:
        return found

    unconfirmed = scored.unconfirmed
    ranked = confirmed_first(found.influence.table, scored).index
    found.values = {x: explainer.risk_by_value(x, show=_VALUES) for x in ranked[:_MOST_COMPONENTS]}
    found.wording_audit = explainer.wording_audit()
    if found.pairs:
        table = found.pairs.table.drop(list(unconfirmed), errors="ignore")
        strongest = table.query("influence > 0")[["first", "second"]][:_HEATMAPS]
        found.heatmaps = [explainer.pair(*pair, show=_HEATMAP_SIDE) for pair in strongest.values]
    confirmed = {name: each for name, each in found.values.items() if name not in unconfirmed}
    changes = _opposite_changes(scored, list(chosen), confirmed)
    changed = dict(zip(changes, what_if(scored, list(changes.values())), strict=True))
    sample = np.sort(np.random.default_rng(seed).permutation(len(labels))[:PHRASE_RECORDS])
    worded = _worded_components(scored)
    for name in [name for name in ranked if name in worded][:_PHRASE_COMPONENTS]:
        if len((each := leading_phrases(scored, sample, name, None, _PHRASES)).table):
            found.phrases[name] = each
    found.examples = _examples(scored, chosen, changed)
    return found


def record_findings(scored: ScoredRecords) -> Findings:
    """Every record's own explanation, and nothing of them as a cohort."""
    rows = dict.fromkeys(range(len(scored.texts)), "")
    return Findings(scored, True, {}, _examples(scored, rows, {}))


def confirmed_first(table: pd.DataFrame, scored: ScoredRecords) -> pd.DataFrame:
    """A table with a row a term, in which those that are not told from chance come last."""
    return table.iloc[np.argsort(table.index.isin(scored.unconfirmed), kind="stable")]


def _without(ranking: Explanation, terms: Sequence[str]) -> Explanation:
    return dataclasses.replace(ranking, table=ranking.table.drop(list(terms), errors="ignore"))


def _worded_components(scored: ScoredRecords) -> list[str]:
    """Those whose words have shares, and are told from chance."""
    unconfirmed = scored.unconfirmed
    return [x for x in scored.text_components if scored.spans is not None and x not in unconfirmed]


def _choose_examples(scored: ScoredRecords, records: int | Iterable[Any]) -> dict[int, str]:
    """Records' places, each with why it was chosen. `records` is their labels, or a count.

    A count is made up of extremes, mistakes and an even spread. Of records with the same logits
    and outcome, which mostly have the same text, one is offered.
    """
    if isinstance(records, Iterable) and not isinstance(records, str):
        return {scored.row(label): "Asked for" for label in records}
    count = check_count("records", records, least=0)
    labels, logits = scored.labels, scored.logits()
    assert labels is not None
    counted = np.flatnonzero(scored.counts > 0)
    distinct = counted[~pd.DataFrame(np.c_[logits, labels][counted]).duplicated()]
    height = logits[:, 0] if scored.single else scored.outcome.risks(logits).max(axis=1)
    down = distinct[np.argsort(-height[distinct], kind="stable")]
    ends = scored.outcome.reporting.extremes(labels, logits, down)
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


def _opposite_changes(
    scored: ScoredRecords, rows: Sequence[int], values: Mapping[str, Explanation]
) -> dict[int, list[Change]]:
    """For each record's largest terms, a text from the other end of what `values` shows."""
    places = {name: scored.main_term(name) for name in values}
    donors = {}
    for name, found in values.items():
        shown = found.table[found.table["shown"] != ""].nlargest(_CANDIDATES, "records")
        column = scored.texts[name]
        donors[name] = np.flatnonzero(column.isin(shown["value"]) & ~column.duplicated())
    changes: dict[int, list[Change]] = {}
    for row in rows:
        output = int(scored.logits(scored.values[[row]]).argmax())
        terms = scored.values[:, :, output]
        for name in sorted(places, key=lambda name: -abs(terms[row, places[name]]))[:_CHANGES]:
            gaps = np.abs(terms[donors[name], places[name]] - terms[row, places[name]])
            if gaps.any():
                text = scored.texts[name].iloc[donors[name][gaps.argmax()]]
                changes.setdefault(row, []).append((row, name, text))
    return changes


def _examples(
    scored: ScoredRecords, reasons: Mapping[int, str], what_ifs: Mapping[int, Explanation]
) -> list[Example]:
    if scored.black_box:
        return [Example(row, reason) for row, reason in reasons.items()]
    worded = _worded_components(scored)
    spans = word_spans(scored, reasons, worded) if worded and reasons else None
    return [
        Example(
            row,
            reason,
            waterfall=waterfall(scored, row, None, _TERMS, scored.texts.index[row]),
            what_if=what_ifs.get(row),
            highlights=None if spans is None else Highlights.of(scored, spans, row, None),
        )
        for row, reason in reasons.items()
    ]


def other_name(key: str, variant: str) -> str:
    """The name of a model that this one is compared with."""
    return "Other black box" if key == variant else MODEL_NAMES.get(key, key)
