"""Explanations down to the word: one record's text shaded, and a cohort's leading phrases."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calm_jax.explanations.excerpts import GAP, Bounds, with_gaps
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.scored import ScoredRecords
from common_jax.errors import InputError
from common_jax.reporting import figures
from common_jax.reporting.page import render_page, signed
from common_jax.reporting.row_figure import Row, row_figure
from common_jax.words import folded

_LONGEST_PHRASE, _FEWEST_RECORDS, _MOST_PHRASES = 3, 2, 200
# A word's shade runs from 1 to _SHADES, which its text's strongest word has.
_SHADES, _LEAST_SCALE = 5, 0.05
# Parts the words of a phrase where the text has no space between them, as Chinese has none.
_NO_SPACE = "\t"


class Stretch(NamedTuple):
    """Part of a text. `shade` is positive where it raises the term, and 0 where it does little."""

    text: str
    shade: int = 0
    contribution: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class Highlights:
    """One record's texts in stretches, by component, and each component's term."""

    title: str
    table: pd.DataFrame
    stretches: Mapping[str, Sequence[Stretch]]
    terms: Mapping[str, float]

    @classmethod
    def of(
        cls, scored: ScoredRecords, spans: pd.DataFrame, row: int, of_class: Any
    ) -> "Highlights":
        """One record's highlights, from its `word_spans`. The default class is its likeliest."""
        output = scored.output(of_class, scored.logits(scored.values[[row]])[0])
        table = _of_output(scored, spans[spans["record"] == row], output)
        words = table[table["component"].isin(scored.text_components) & (table["text"] != "")]
        stretches = {name: [Stretch(text)] for name, text in scored.texts.iloc[row].items()}
        for name, own in words.groupby("component"):
            stretches[name] = _stretches(scored.texts[name].iloc[row], own)
        label = scored.texts.index[row]
        return cls(
            title=scored.titled(f"Record {label}", output),
            table=table.assign(record=[label] * len(table)).reset_index(drop=True),
            stretches={str(name): each for name, each in stretches.items()},
            terms=dict(zip(scored.components, scored.values[row, :, output], strict=False)),
        )

    def excerpts(self, deciding: Mapping[str, Bounds]) -> dict[str, list[Stretch]]:
        """By component, the stretches of the sentences that stand for its long text."""
        found = dict[str, list[Stretch]]()
        for name, bounds in deciding.items():
            stretches, found[name] = self.stretches[name], []
            starts = np.cumsum([0, *(len(each.text) for each in stretches)])
            for part in with_gaps("".join(each.text for each in stretches), bounds):
                if part is None:
                    found[name].append(Stretch(GAP))
                    continue
                for each, start in zip(stretches, starts, strict=False):
                    if text := each.text[slice(*np.maximum(np.subtract(part, start), 0))]:
                        found[name].append(each._replace(text=text))
        return found

    def _repr_html_(self) -> str:
        return render_page("calm_jax", "highlights.html", found=self)


def word_spans(
    scored: ScoredRecords,
    rows: Iterable[int] | None,
    components: Sequence[str] | None = None,
    outputs: slice = slice(None),
) -> pd.DataFrame:
    """The spans of some records or all, by word. `record` is a place among the scored records."""
    scored.require_terms()
    if scored.spans is None:
        raise InputError(
            "This model gives no word a share of its own. That takes a component of text, with the "
            "words channel or with mean pooling, as recipe='auto' has."
        )
    places = slice(None) if rows is None else list(rows)
    texts = scored.texts.reset_index(drop=True).iloc[places]
    return scored.spans(texts, scored.values[places], "word", components, outputs)


def leading_phrases(
    scored: ScoredRecords, rows: Iterable[int] | None, component: str, of_class: Any, show: int
) -> Explanation:
    """The phrases that several of these records have, ranked from raising to lowering.

    A term that is not told from chance has none, since noise too has its highest and lowest. Where
    a phrase is denied it is counted apart, and its name says so.
    """
    place = scored.main_term(component)
    output, told = scored.moved_output(of_class, place), component not in scored.unconfirmed
    spans = word_spans(scored, rows, [component] if told else [], slice(output, output + 1))
    weights = scored.counts[spans["record"]]
    words = spans[(spans["text"] != "") & (weights > 0)].reset_index(drop=True)
    held = _phrases(words).groupby(["phrase", "denied", "record"], as_index=False).sum()
    held["weight"] = scored.counts[held["record"]]
    held["contribution"] *= held["weight"]
    sums = (by_phrase := held.groupby(["phrase", "denied"]))[["contribution", "weight"]].sum()
    table = pd.DataFrame({"records": by_phrase.size()})
    table["contribution"] = sums["contribution"] / sums["weight"]
    table = table[table["records"] >= _FEWEST_RECORDS].reset_index()
    strength = table["contribution"] * np.log(table["records"])

    ends = []
    for sign in (1, -1):
        chosen, taken = list[int](), set[tuple[str, bool]]()
        for row in (sign * strength)[lambda x: x > 0].nlargest(_MOST_PHRASES).index:
            parts = [(word, table["denied"][row]) for word in table["phrase"][row].split()]
            if taken.isdisjoint(parts):
                chosen.append(row)
                taken.update(parts)
        ends.append(chosen)
    shown = [*ends[0][: show // 2], *ends[1][: show // 2]]
    table = table.loc[[*ends[0], *ends[1][::-1]]].assign(shown=lambda t: t.index.isin(shown))
    named = zip(table["phrase"], table.pop("denied"), strict=True)
    names = [text.replace(_NO_SPACE, "") + " (denied)" * denied for text, denied in named]
    table["phrase"] = pd.Series(names, table.index, table["phrase"].dtype)
    noun = "Phrases" if told else "No phrases"
    title = scored.term_title(f"{noun} in {component}", place, output)
    draw = functools.partial(_draw, unit=scored.unit)
    return Explanation(title, scored.with_class(table.reset_index(drop=True), output), draw)


def _phrases(words: pd.DataFrame) -> pd.DataFrame:
    """Each run of neighbouring words that are all denied, or all not, in its usual spelling."""
    by_use = words["text"].value_counts().index
    usual = {folded(text): text.replace("İ", "i").casefold() for text in by_use[::-1]}
    words = words.assign(phrase=words["text"].map({x: usual[folded(x)] for x in by_use}))
    found, runs = [], (words := words.astype({"phrase": object}))
    for length in range(1, _LONGEST_PHRASE + 1):
        found.append(runs[["phrase", "denied", "record", "contribution"]])
        following = words.shift(-length).loc[runs.index]
        # At most one character, such as a space, may part the words of a phrase.
        goes_on = following["start"] <= runs["stop"] + 1
        goes_on &= (following["record"] == runs["record"]) & (following["denied"] == runs["denied"])
        runs, following = runs[goes_on], following[goes_on]
        gaps = np.where(following["start"] > runs["stop"], " ", _NO_SPACE).astype(object)
        runs = runs.assign(
            phrase=runs["phrase"] + gaps + following["phrase"],
            contribution=runs["contribution"] + following["contribution"],
            stop=following["stop"],
        )
    return pd.concat(found)


def _of_output(scored: ScoredRecords, spans: pd.DataFrame, output: int) -> pd.DataFrame:
    kind = scored.outcome.output_kind
    return spans[spans[kind] == scored.class_of(output)] if kind in spans else spans


def _stretches(text: str, words: pd.DataFrame) -> list[Stretch]:
    found, done, scale = [], 0, max(words["contribution"].abs().max(), _LEAST_SCALE)
    for start, stop, amount in words[["start", "stop", "contribution"]].itertuples(index=False):
        if shade := round(_SHADES * amount / scale):
            found += [Stretch(text[done:start]), Stretch(text[start:stop], shade, amount)]
            done = stop
    return [*found, Stretch(text[done:])]


def _draw(title: str, table: pd.DataFrame, unit: str) -> "figures.Figure":
    shown = table.loc[table["shown"], ["phrase", "records", "contribution"]]
    rows = [
        Row([phrase, f"n = {records:,}"], 0, amount, signed(amount))
        for phrase, records, amount in shown.itertuples(index=False)
    ]
    return row_figure(title, f"Mean contribution in a record that has it, {unit}", rows)
