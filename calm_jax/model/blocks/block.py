"""What every block is: weights in the output's unit, and a linear map from them to terms."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from calm_jax.model.blocks.phrases import Phrases
from calm_jax.model.stacked import Stacked, stacks
from calm_jax.model.states import StateTable
from common_jax.cores import core_count, in_threads
from common_jax.data.columns.column import Values
from common_jax.words import WordReader

_ENTRIES_WORTH_A_THREAD, _MOST_PIECES = 250_000, 32

Matrix = Float[np.ndarray, "rows n"]
# The components of a term, with what a block adds to it for each record.
Amounts = Iterator[tuple[tuple[str, ...], Float[np.ndarray, "records n"]]]
# A text's place, where its parts end (None for the text as a whole), and what each part adds.
Shares = Iterator[tuple[int, Int[np.ndarray, "parts"] | None, Float[np.ndarray, "parts outputs"]]]
# What each bag adds to one term, given the places of a few records.
BagAmounts = Callable[[Int[np.ndarray, "rows"]], Float[np.ndarray, "rows bags outputs"]]


@dataclasses.dataclass(frozen=True)
class TypedRecords:
    """All that blocks read of some records: each component's values, and the backbone's states.

    `own_terms` are what the other blocks add for some components, which a found pair may read.
    """

    values: Mapping[str, Values]
    states: StateTable
    own_terms: Mapping[str, Float[np.ndarray, "records outputs"]] = dataclasses.field(
        default_factory=dict
    )
    _phrases: dict[tuple[str, ...], Phrases] = dataclasses.field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.states.index)

    def stacked(self, component: str) -> Stacked:
        return Stacked.of(self.values, [component])

    def stacks(self, components: Sequence[str]) -> Iterator[Stacked]:
        """These components, each alone once a fit has found their words that way."""
        if any((name,) in self._phrases for name in components):
            return map(self.stacked, components)
        return stacks(self.values, components)

    def phrases(self, stack: Stacked, reader: WordReader) -> Phrases:
        """The words of some of its components' distinct texts, which are found once."""
        if stack.names not in self._phrases:
            self._phrases[stack.names] = Phrases.of(stack.texts, reader)
        return self._phrases[stack.names]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Block(abc.ABC):
    """Its fields are arrays or JSON values, and are all that is stored of it.

    Attributes:
        bags: how far each refit's weights lie from these, scaled so that their spread is the
            weights' standard error.
    """

    name: ClassVar[str]
    bag_dtype: ClassVar[type] = np.float32

    weights: Float[np.ndarray, "size outputs"] = dataclasses.field(
        default_factory=lambda: np.zeros((0, 0))
    )
    bags: Float[np.ndarray, "size bags outputs"] | None = None

    @abc.abstractmethod
    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        """What each of `n` sets of weights adds to the terms, before centring."""

    def bag_amounts(
        self, records: TypedRecords, term: tuple[str, ...], outputs: slice
    ) -> BagAmounts | None:
        """None if it has no bags for the term of these components."""
        return None

    def shares(self, component: str, values: Values) -> Shares:
        """Deals out what it adds for each distinct text, if it reads the text itself."""
        return iter(())

    def direction(self, component: str) -> Float[np.ndarray, "hidden outputs"] | float:
        """How the component's own term moves with the backbone's state for it."""
        return 0.0

    def centred(self, records: TypedRecords, shares: Float[np.ndarray, "records"]) -> Self:
        """The block whose pairs hold no main effects over these records."""
        return self

    def scaled(self, slope: float) -> Self:
        """The block that adds `slope` times as much."""

        def times(values: np.ndarray) -> np.ndarray:
            # An outcome's unit may lie beyond half or single precision.
            size = abs(np.log10(slope))
            least = np.float16 if size < 1 else np.float32 if size < 15 else np.float64
            return slope * values.astype(np.promote_types(values.dtype, least))

        bags = None if self.bags is None else times(self.bags)
        return dataclasses.replace(self, weights=times(self.weights), bags=bags)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its JSON values and its arrays, which together are its constructor's arguments."""
        arrays = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return {name: x for name, x in vars(self).items() if name not in arrays}, arrays


class Run(NamedTuple):
    """A run of a fit's coefficients that share a penalty, such as one curve's bends.

    Attributes:
        room: its share of the largest scale at which the search for penalties may start a run.
    """

    role: str
    channel: str
    component: str  # "" for coefficients that components share
    size: int
    not_negative: bool = False
    room: float = 1.0


class Part(Protocol):
    """A block over the training records, as a linear map from coefficients to logits."""

    block: Block
    runs: Sequence[Run]

    def forward(self, coefficients: Matrix) -> Float[np.ndarray, "records n"]: ...

    def backward(self, residuals: Float[np.ndarray, "records n"]) -> Matrix: ...

    def weights(self, coefficients: Matrix) -> Float[np.ndarray, "size n"]:
        """The block's weights that the coefficients come to."""


class Items(NamedTuple):
    """Some components' distinct texts as sums of items, such as knots or words."""

    values: sparse.csr_array  # [texts, items]
    links: sparse.csr_array  # [items, size]: `links @ weights` is each item's weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseBlock(Block):
    """A block in which each text takes a few of the weights."""

    components: Sequence[str]

    @abc.abstractmethod
    def items(self, stack: Stacked, records: TypedRecords) -> Items: ...

    def amounts(self, records: TypedRecords, weights: Float[np.ndarray, "size n"]) -> Amounts:
        for stack in records.stacks(self.components):
            values, links = self.items(stack, records)
            by_text = values @ (links @ weights)
            for name, own in stack.spans():
                yield (name,), by_text[own][records.values[name].codes]

    def bag_amounts(
        self, records: TypedRecords, term: tuple[str, ...], outputs: slice
    ) -> BagAmounts | None:
        if self.bags is None or len(term) > 1 or term[0] not in self.components:
            return None
        values, links = self.items(records.stacked(term[0]), records)
        bags = self.bags[..., outputs]

        def of(rows: Int[np.ndarray, "rows"]) -> Float[np.ndarray, "rows bags outputs"]:
            own = values[records.values[term[0]].codes[rows]]
            taken = links[items := np.unique(own.indices)]
            own, taken = own[:, items], taken[:, (used := np.unique(taken.indices))]
            by_bag = (bag[used].astype(np.float64) for bag in bags.swapaxes(0, 1))
            return np.stack([own @ (taken @ weights) for weights in by_bag], axis=1)

        return of


class SparsePart:
    """The `Part` of a sparse block. `prior` is the [size, coefficients] map to its weights."""

    def __init__(
        self,
        block: SparseBlock,
        records: TypedRecords,
        runs: Sequence[Run],
        prior: sparse.csr_array,
    ) -> None:
        self.block: Block = block
        self.runs, self._prior = runs, prior.astype(np.float32)
        items = {name: block.items(records.stacked(name), records) for name in block.components}
        values = [x.values[records.values[name].codes] for name, x in items.items()]
        links = [x.links.astype(np.float32) @ self._prior for x in items.values()]
        expand = sparse.vstack(links, format="csr")
        used = np.flatnonzero(np.diff(expand.indptr))
        by_item = sparse.hstack(values, format="csr", dtype=np.float32)[:, used].tocsc()
        pieces = int(np.clip(by_item.nnz // _ENTRIES_WORTH_A_THREAD, 1, _MOST_PIECES))
        cuts = np.searchsorted(by_item.indptr, np.arange(pieces) * by_item.nnz // pieces)
        bounds = itertools.pairwise([*cuts, len(used)])
        self._pieces = [(slice(*own), by_item[:, slice(*own)]) for own in bounds]
        self._expand = expand[used]

    def forward(self, coefficients: Matrix) -> Float[np.ndarray, "records n"]:
        by_item = self._expand @ coefficients
        return functools.reduce(np.add, self._each(lambda own, values: values @ by_item[own]))

    def backward(self, residuals: Float[np.ndarray, "records n"]) -> Matrix:
        by_item = self._each(lambda own, values: values.T @ residuals)
        return self._expand.T @ np.concatenate(list(by_item))

    def weights(self, coefficients: Matrix) -> Float[np.ndarray, "size n"]:
        return self._prior @ coefficients

    def _each(self, product: Callable[[slice, sparse.csc_array], Matrix]) -> Iterator[Matrix]:
        """SciPy's sparse product is four times as fast as XLA's on a CPU, but takes one core."""
        return in_threads(lambda piece: product(*piece), self._pieces, core_count())
