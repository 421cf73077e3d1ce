"""Stage 1: from an admission's note to its atomic propositions."""

import logging
from collections.abc import Callable, Iterable, Sequence

from common_jax.errors import InputError
from thcm_jax.propositions.rules import rule_propositions
from thcm_jax.propositions.section_score import KEYWORDS, best_sections

__all__ = ["Extractor", "note_propositions", "rule_propositions"]

# Takes a batch of distinct section texts, and returns the propositions of each.
Extractor = Callable[[Sequence[str]], Sequence[Sequence[str]]]

logger = logging.getLogger(__name__)


def note_propositions(
    notes: Iterable[str],
    extractor: Extractor = rule_propositions,
    keywords: Sequence[str] | None = None,
) -> list[tuple[str, ...]]:
    """Each note's distinct propositions, those of its best section first.

    The extractor is called once, on the distinct sections of all the notes.
    """
    notes, keywords = list(notes), KEYWORDS if keywords is None else tuple(keywords)
    sections = {note: best_sections(note, keywords) for note in dict.fromkeys(notes)}
    texts = list(dict.fromkeys(text for best in sections.values() for text in best))
    extracted = dict(zip(texts, _extract(extractor, texts), strict=True))
    found = {
        note: _distinct(proposition for text in best for proposition in extracted[text])
        for note, best in sections.items()
    }
    if barren := sum(bool(note.strip()) and not found[note] for note in notes):
        logger.warning(f"{barren:,} of {len(notes):,} notes gave no proposition.")
    return [found[note] for note in notes]


def _extract(extractor: Extractor, texts: list[str]) -> list[list[str]]:
    results = list(extractor(texts) or []) if texts else []
    lists = [list(result) for result in results if isinstance(result, list | tuple)]
    shaped = len(lists) == len(results) == len(texts)
    if not shaped or not all(isinstance(item, str) for items in lists for item in items):
        raise InputError(
            f"The extractor was given {len(texts):,} texts and did not return a list of strings "
            "for each. Return one list a text, in order, and an empty one where nothing is found."
        )
    return lists


def _distinct(propositions: Iterable[str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    for proposition in propositions:
        if text := proposition.strip():
            first.setdefault(text.casefold(), text)
    return tuple(first.values())
