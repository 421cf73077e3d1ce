"""The explanations that a report shows, and a run can save as files."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calm_jax.evaluation.rivals import RIVALS
from calm_jax.explanations.excerpts import Bounds, record_sentences
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.phrases import Highlights, leading_phrases, word_spans
from calm_jax.explanations.record import Change, waterfall, what_if
from calm_jax.explanations.scored import ScoredRecords, check_count
from calm_jax.outcomes.metrics import Predictions
from common_jax.files import write_text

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
_LONGEST_FILE_NAME = 80
_WRITTEN = ".written"  # lists the files of `Findings.save`, which are all that it may remove
_NUMBERED_FILE = re.compile(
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
    deciding: Mapping[str, Bounds] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Findings:
    """What does not apply to the model is empty, as is what needs text if `include_text` is off.

    With competing causes, the explanations of terms and records are in `by_cause`.
    """

    scored: ScoredRecords
    include_text: bool
    curves: Mapping[str, Explanation] = dataclasses.field(default_factory=dict)
    examples: Sequence[Example] = ()
    gains: Explanation | None = None
    influence: Explanation | None = None
    effects: Explanation | None = None
    withheld: Sequence[str] = ()
    values: Mapping[str, Explanation] = dataclasses.field(default_factory=dict)
    phrases: dict[str, Explanation] = dataclasses.field(default_factory=dict)
    pairs: Explanation | None = None
    pair_matrix: Explanation | None = None
    heatmaps: Sequence[Explanation] = ()
    wording_audit: Explanation | None = None
    by_cause: Sequence["Findings"] = ()

    @property
    def parts(self) -> Sequence["Findings"]:
        """Those that hold the explanations of terms and records."""
        return self.by_cause or [self]

    def save(self, folder: Path, formats: Sequence[str]) -> None:
        """Writes each explanation in each format, named after what it shows.

        The files of an earlier call are removed first. Without a list, they are the numbered ones.
        """
        listed = folder / _WRITTEN
        earlier = listed.read_text("utf-8").splitlines() if listed.is_file() else None
        for old in folder.glob("*"):
            if earlier is None:
                is_ours = bool(_NUMBERED_FILE.fullmatch(old.name))
            else:
                is_ours = old.name in (*earlier, _WRITTEN)
            if is_ours:
                old.unlink()
        files = dict[str, Explanation]()
        for name, found in self._named():
            stem = re.sub(r"\W+", "-", name.casefold()).strip("-")
            stem = stem.encode()[:_LONGEST_FILE_NAME].decode(errors="ignore")
            stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            files[next(x for x in stems if x not in files)] = found
        if names := [f"{stem}.{ending}" for stem in files for ending in formats]:
            write_text(listed, "\n".join(names))
        for name in names:
            files[name.rpartition(".")[0]].save(folder / name)

    def _named(self) -> Iterator[tuple[str, Explanation]]:
        named = {f"curve-{name}": curve for name, curve in self.curves.items()} | {
            "gains": self.gains,
            "influence": self.influence,
            "effects": self.effects,
            "pairs": self.pairs,
            "pair-matrix": self.pair_matrix,
            "wording-audit": self.wording_audit,
        }
        named |= {f"values-{name}": each for name, each in self.values.items()}
        named |= {f"phrases-{name}": each for name, each in self.phrases.items()}
        named |= {f"pair-{x.table.index.name}-{x.table.columns.name}": x for x in self.heatmaps}
        for example in self.examples:
            label = self.scored.texts.index[example.row]
            named |= {f"record-{label}": example.waterfall, f"what-if-{label}": example.what_if}
        yield from ((name, found) for name, found in named.items() if found is not None)
        for part in self.by_cause:
            yield from ((f"{name}-{part.scored.cause}", found) for name, found in part._named())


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
    and terms can tell who it is. Records that several models scored have only their influence.
    """
    labels, with_values = scored.labels, include_text and scored.predicted is None
    assert labels is not None
    chosen = _choose_examples(scored, records)
    models = {MODEL_NAMES[variant]: scored.probabilities()}
    models |= {other_name(name, variant): each.probabilities for name, each in others.items()}
    words = scored.outcome.reporting
    curves = words.curves(labels, models, scored.counts, scored.groups, not include_text)

    def explained(own: ScoredRecords) -> Findings:
        found = Findings(own if include_text else _without_texts(own), include_text)
        if own.black_box:
            found.examples = _examples(own, chosen if with_values else {}, {})
            return found
        explainer = Explainer(own, seed)
        _add_sizes(found, explainer, withheld)
        if with_values:
            _add_values(found, explainer, chosen)
        return found

    found = _by_cause(scored, explained, include_text)
    found.curves = curves
    if with_values and not scored.black_box:
        found.wording_audit = Explainer(scored, seed).wording_audit()
    return found


def _by_cause(
    scored: ScoredRecords, explained: Callable[[ScoredRecords], Findings], include_text: bool
) -> Findings:
    if not scored.outcome.has_causes:
        return explained(scored)
    parts = [explained(scored.of_cause(output)) for output in range(scored.outcome.outputs)]
    return Findings(
        scored if include_text else _without_texts(scored), include_text, by_cause=parts
    )


def _without_texts(scored: ScoredRecords) -> ScoredRecords:
    """What the page is not given, it cannot leak."""
    blank = pd.DataFrame("", range(len(scored.texts)), scored.texts.columns, dtype=object)
    return dataclasses.replace(scored, texts=blank)


def _add_sizes(found: Findings, explainer: Explainer, withheld: Sequence[str]) -> None:
    """The influence of the components and of the pairs."""
    scored = explainer.scored
    found.influence, found.withheld = _without(explainer.influence(), withheld), withheld
    if scored.pairs:
        found.pairs = _without(explainer.pairs(), withheld)
        found.pair_matrix = explainer.pair_matrix()
        for first, second in (parts for name in withheld if (parts := scored.terms[name])[1:]):
            found.pair_matrix.table.loc[first, second] = np.nan
            found.pair_matrix.table.loc[second, first] = np.nan
        of_other_causes = scored.cause is not None and not found.pairs.table["influence"].any()
        if found.pairs.table.empty or of_other_causes:
            found.pairs = found.pair_matrix = None


def _add_values(found: Findings, explainer: Explainer, chosen: Mapping[int, str]) -> None:
    """All that quotes a record: values, effects, phrases and the `chosen` records."""
    assert found.influence is not None
    scored, unconfirmed = explainer.scored, explainer.scored.unconfirmed
    ranked = confirmed_first(found.influence.table, scored).index
    found.values = {x: explainer.risk_by_value(x, show=_VALUES) for x in ranked[:_MOST_COMPONENTS]}
    found.effects = explainer.effects() if scored.single else None
    if found.pairs:
        table = found.pairs.table.drop(list(unconfirmed), errors="ignore")
        strongest = table.query("influence > 0")[["first", "second"]][:_HEATMAPS]
        found.heatmaps = [explainer.pair(*pair, show=_HEATMAP_SIDE) for pair in strongest.values]
    confirmed = {name: each for name, each in found.values.items() if name not in unconfirmed}
    changes = _opposite_changes(scored, list(chosen), confirmed)
    changed = dict(zip(changes, what_if(scored, list(changes.values())), strict=True))
    order = np.random.default_rng(explainer.seed).permutation(len(scored.texts))
    sample, worded = np.sort(order[:PHRASE_RECORDS]), _worded_components(scored)
    for name in [name for name in ranked if name in worded][:_PHRASE_COMPONENTS]:
        if len((each := leading_phrases(scored, sample, name, None, _PHRASES)).table):
            found.phrases[name] = each
    found.examples = _examples(scored, chosen, changed)


def record_findings(scored: ScoredRecords) -> Findings:
    """Every record's own explanation, and nothing of them as a cohort."""
    rows = dict.fromkeys(range(len(scored.texts)), "")
    return _by_cause(scored, lambda own: Findings(own, True, {}, _examples(own, rows, {})), True)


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
    height = scored.outcome.reporting.heights(logits)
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
    deciding, likeliest = dict[int, dict[str, Bounds]](), scored.logits().argmax(axis=1)
    for output in {likeliest[row] for row in reasons}:
        rows = [row for row in reasons if likeliest[row] == output]
        deciding |= dict(zip(rows, record_sentences(scored, rows, output), strict=True))
    return [
        Example(
            row,
            reason,
            waterfall=waterfall(scored, row, None, _TERMS, scored.texts.index[row], deciding[row]),
            what_if=what_ifs.get(row),
            highlights=None if spans is None else Highlights.of(scored, spans, row, None),
            deciding=deciding[row],
        )
        for row, reason in reasons.items()
    ]


def other_name(key: str, variant: str) -> str:
    """The name of a model that this one is compared with."""
    return "Other black box" if key == variant else MODEL_NAMES.get(key, key)
