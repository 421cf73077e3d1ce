"""The paper's models, as ways to turn a record's components into terms."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Int

from common_jax.errors import InputError

VARIANTS = ("calm", "black_box", "calm2", "text_pairs", "distill")
WHOLE_RECORD = "whole record"
# A pair of embeddings costs a column of contributions; a pair of texts, a pass of the backbone.
MAX_PAIRS = {"calm2": 20_000, "text_pairs": 2_000}

PairNames: TypeAlias = str | Sequence[str | Sequence[str]]
_AND = " & "


@dataclasses.dataclass(frozen=True)
class Form:
    """Which texts a model reads, and how their scores add up. Build it with `choose_form`.

    Attributes:
        whole: the components are read as one text, as the black box does.
        pairs: the components that interact, by their places, the earlier one first.
        pair_rank: R, for pairs of embeddings; 0 for pairs of texts.
        pair_weight: beta, the pairs' share of the logit.
    """

    components: tuple[str, ...]
    whole: bool = False
    pairs: tuple[tuple[int, int], ...] = ()
    pair_rank: int = 0
    pair_weight: float = 0.0

    @property
    def joined(self) -> tuple[tuple[int, ...], ...]:
        """For each segment of a record, the components in it. Each segment has a linear head."""
        places = range(len(self.components))
        if self.whole:
            return (tuple(places),)
        return tuple((place,) for place in places) + (() if self.pair_rank else self.pairs)

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """Each term's name and components: the main terms, then the pairs."""
        names = self.components
        if self.whole:
            return {WHOLE_RECORD: names}
        terms = [(name,) for name in names] + [(names[i], names[j]) for i, j in self.pairs]
        return {pair_name(term): term for term in terms}

    @property
    def headed(self) -> tuple[bool, ...]:
        """For each segment, whether its head counts. At a `pair_weight` of 0 or 1, some do not."""
        mains = 1 if self.whole else len(self.components)
        pairs = len(self.joined) - mains
        return (self.pair_weight < 1,) * mains + (self.pair_weight > 0,) * pairs

    @property
    def members(self) -> Int[np.ndarray, "2 pairs"]:
        """Each pair's first component, and each pair's second."""
        return np.array(self.pairs, np.int64).reshape(-1, 2).T


def pair_name(components: Sequence[str]) -> str:
    """The name of these components' term."""
    return _AND.join(components)


def choose_form(
    variant: str,
    components: Sequence[str],
    pairs: PairNames | None = None,
    pair_rank: int = 8,
    pair_weight: float = 0.5,
) -> Form:
    """The form of a variant on these components. Variants without pairs ignore their settings."""
    names = tuple(components)
    if variant not in MAX_PAIRS:
        return Form(names, whole=variant == "black_box")
    places = (
        tuple(itertools.combinations(range(len(names)), 2))
        if pairs is None
        else named_pairs(pairs, names)
    )
    if not places:
        raise InputError(
            f"The variant {variant!r} needs a pair of components, and has none among "
            f"{list(names)}. Give two components and leave `pairs` unset, or use 'calm'."
        )
    if len(places) > MAX_PAIRS[variant]:
        raise InputError(
            f"{len(places):,} pairs are more than the {MAX_PAIRS[variant]:,} that {variant!r} "
            "takes. Name the ones that matter in `pairs`."
        )
    rank = int(pair_rank) if variant == "calm2" else 0
    form = Form(names, pairs=places, pair_rank=rank, pair_weight=float(pair_weight))
    if len(form.terms) < len(names) + len(places):
        raise InputError(
            f"Pairs are named as in 'a{_AND}b', so two terms would have one name. Rename the "
            f"components {[name for name in names if '&' in name]}."
        )
    return form


def named_pairs(pairs: PairNames, names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """The places of the components in the pairs that a user names. "none" names no pair."""
    found = set()
    if isinstance(pairs, str):
        pairs = [] if pairs == "none" else pairs.split(",")
    for pair in pairs:
        members = [name.strip() for name in pair.split("&")] if isinstance(pair, str) else pair
        if len(members) != 2 or len({str(name) for name in members} & set(names)) != 2:
            raise InputError(
                f"`pairs` has {pair!r}, which is not two of the components {list(names)}. Write "
                "'a & b, a & c', [('a', 'b'), ('a', 'c')], or 'none'."
            )
        first, second = sorted(names.index(str(name)) for name in members)
        found.add((first, second))
    return tuple(sorted(found))
