"""The sentences of a long text that decide its term, to show in place of its first lines."""

from collections.abc import Iterable, Sequence

import numpy as np

from calm_jax.explanations.scored import ScoredRecords

Bounds = list[tuple[int, int]]  # Where some sentences start and stop, in the text's order.

GAP = " \N{HORIZONTAL ELLIPSIS} "
_LONG_TEXT, _MOST_SENTENCES, _LONGEST_SENTENCE, _SMALL_BESIDE_THE_FIRST = 240, 3, 200, 0.25


def deciding_sentences(
    scored: ScoredRecords, component: str, rows: Iterable[int], output: int
) -> dict[str, Bounds]:
    """For each long text among these records', the few sentences that add or take away most."""
    cells = scored.texts[component].to_numpy(object)
    long = list({cells[row]: row for row in rows if len(cells[row]) > _LONG_TEXT}.values())
    if not long or scored.spans is None or component not in scored.text_components:
        return {}
    given = scored.texts.iloc[long].set_axis(long), scored.values[long]
    sentences, words = (
        scored.spans(*given, by, [component], slice(output, output + 1)).query("text != ''")
        for by in ("sentence", "word")
    )
    found = {}
    for row, own in sentences.groupby("record"):
        sizes = own["contribution"].abs().nlargest(_MOST_SENTENCES)
        bounds = []
        for at in sorted(sizes.index[sizes >= _SMALL_BESIDE_THE_FIRST * sizes.max()]):
            start, stop = own["start"][at], own["stop"][at]
            inside = words[(words["record"] == row) & words["start"].between(start, stop - 1)]
            if stop - start > _LONGEST_SENTENCE and len(inside):  # Around its strongest word.
                middle = inside["start"][
                    (np.sign(own["contribution"][at]) * inside["contribution"]).idxmax()
                ]
                near = inside[(inside["start"] - middle).abs() <= _LONGEST_SENTENCE / 2]
                start, stop = near["start"].min(), near["stop"].max()
            bounds.append((int(start), int(stop)))
        found[cells[row]] = bounds
    return found


def record_sentences(
    scored: ScoredRecords, rows: Sequence[int], output: int
) -> list[dict[str, Bounds]]:
    """For each of these records, the `deciding_sentences` of its long texts, by component."""
    by_text = {x: deciding_sentences(scored, x, rows, output) for x in scored.text_components}
    return [
        {
            name: own[text]
            for name, own in by_text.items()
            if (text := scored.texts[name].iloc[row]) in own
        }
        for row in rows
    ]


def excerpt(text: str, bounds: Bounds | None) -> str:
    """Those sentences, with a mark for each part that is left out; nothing without `bounds`."""
    if not bounds:
        return ""
    return "".join(
        GAP if part is None else text[slice(*part)] for part in with_gaps(text, bounds)
    ).strip()


def with_gaps(text: str, bounds: Bounds) -> list[tuple[int, int] | None]:
    """The `bounds`, with None wherever words are left out before, between or after them."""
    parts, done = list[tuple[int, int] | None](), 0
    for start, stop in bounds:
        skips = bool(text[done:start].strip())
        parts += [None, (start, stop)] if skips else [(done, stop)]
        done = stop
    return parts + [None] * bool(text[done:].strip())
