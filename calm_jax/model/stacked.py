"""Several columns' values as one list, so that a wide record costs a few array operations."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, Shaped

from common_jax.data.columns.column import Values

# With more distinct texts than this, a column at a time is as fast and takes less memory.
_MOST_TEXTS_TOGETHER = 4096


class Stacked(NamedTuple):
    """The distinct texts of some components, one component's after another's.

    Attributes:
        owners: each text's component, by its place in `names`.
        starts: where each component's texts begin, and then where the last one's end.
    """

    names: tuple[str, ...]
    owners: Int[np.ndarray, "texts"]
    starts: list[int]
    texts: list[str]
    numbers: Float[np.ndarray, "texts"]
    levels: Shaped[np.ndarray, "texts"]
    doubts: Shaped[np.ndarray, "texts"]
    refusals: Shaped[np.ndarray, "texts"]

    @classmethod
    def of(cls, values: Mapping[str, Values], names: Sequence[str]) -> Self:
        texts, _, *fields = zip(*(values[name] for name in names), strict=True)
        sizes = list(map(len, texts))
        return cls(
            tuple(names),
            np.repeat(np.arange(len(sizes)), sizes),
            [0, *itertools.accumulate(sizes)],
            list(itertools.chain(*texts)),
            *map(np.concatenate, fields),
        )

    def spans(self) -> Iterator[tuple[str, slice]]:
        """Each component, with the places of its texts."""
        return zip(self.names, map(slice, self.starts, self.starts[1:]), strict=True)

    def by_text(self, by_component: Sequence[Any]) -> Shaped[np.ndarray, "texts ..."]:
        """For each text, its component's entry."""
        return np.array(by_component)[self.owners]

    def sums(self, by_text: Shaped[np.ndarray, "n texts"]) -> Float[np.ndarray, "n components"]:
        """Each row's sum over each component's texts."""
        return np.array([np.bincount(self.owners, row, len(self.names)) for row in by_text])


def stacks(values: Mapping[str, Values], names: Sequence[str]) -> Iterator[Stacked]:
    """These components together if their texts are few, and else one by one."""
    together = names and sum(len(values[name].texts) for name in names) <= _MOST_TEXTS_TOGETHER
    return (Stacked.of(values, some) for some in ([names] if together else zip(names)))
