"""The two blocks whose weights lie under hashes: the levels of whole values, and words."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from calm_jax.model.blocks.block import Items, Run, Shares, SparseBlock, SparsePart, TypedRecords
from calm_jax.model.blocks.phrases import Phrases
from calm_jax.model.stacked import Stacked
from common_jax.data.columns.column import Values
from common_jax.keys import Keys, keys_of, places_among, within, within_each
from common_jax.privacy import FEWEST_PATIENTS
from common_jax.words import WordReader

Groups = Int[np.ndarray, "records"]

# Denials start at about half a word's scale, until the folds ask for more. With the usual room, a
# few of them would get large weights, all noise.
_ROOM_OF_DENIED = 0.05
# Where both fewer patients and a smaller part of them deny anything, the folds too follow chance,
# so the room falls with their number.
_FEW_DENYING, _SMALL_PART_DENYING = 200, 0.2


class Links(NamedTuple):
    """Items, each with the key of a weight that it takes a share of."""

    items: Int[np.ndarray, "links"]
    keys: Keys
    shares: Float[np.ndarray, "links"] | float = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyedBlock(SparseBlock):
    """`keys` are those that have a weight, in rising order. Several patients had each."""

    keys: Keys

    def places(self, keys: Keys) -> Int[np.ndarray, "keys"]:
        """Where these are in `self.keys`; -1 for one that has no weight."""
        if len(keys) > len(self.keys):  # A hash table then repays the time that it takes to make.
            return pd.Index(self.keys).get_indexer(pd.Index(keys))
        return places_among(self.keys, keys)

    def _items(self, values: sparse.csr_array, links: Collection[Links]) -> Items:
        rows = np.concatenate([each.items for each in links])
        places = self.places(np.concatenate([each.keys for each in links]))
        shares = np.concatenate([np.broadcast_to(each.shares, len(each.keys)) for each in links])
        cells = shares[places >= 0], (rows[places >= 0], places[places >= 0])
        return Items(values, sparse.csr_array(cells, (values.shape[1], len(self.keys))))

    def _part(self, records: TypedRecords, runs: Mapping[Run, Keys]) -> SparsePart:
        """Each key of each run is a coefficient."""
        places = self.places(_all_of(runs))
        cells = np.ones(len(places)), (places, np.arange(len(places)))
        prior = sparse.csr_array(cells, (len(self.keys), len(places)))
        return SparsePart(self, records, [run for run in runs if run.size], prior)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Levels(KeyedBlock):
    """A weight for a value as a whole, and one for having none.

    Attributes:
        channels: each component's first channel. Under "numbers", any value off the curve counts
            as missing too. Under "language", only a missing value has a level.
    """

    name = "levels"

    channels: Sequence[str]

    @classmethod
    def part(
        cls,
        records: TypedRecords,
        channels: Mapping[str, str],
        groups: Groups,
        monotone: Collection[str],
    ) -> SparsePart:
        """The levels to fit. A number on a `monotone` curve gets none, which could bend it back."""
        runs = {}
        for name, channel in channels.items():
            values = records.values[name]
            if name in monotone:
                off_curve = np.where(np.isnan(values.numbers), values.levels, "")
                values = values._replace(levels=off_curve)
            marks, links = _levels(Stacked.of({name: values}, [name]), [channel])
            common = np.diff(_by_group(marks, values, groups).indptr) >= FEWEST_PATIENTS
            for role, (items, keys, _) in links.items():
                runs[Run(role, channel, name, int(common[items].sum()))] = keys[common[items]]
        keys = np.unique(_all_of(runs))
        block = cls(components=list(channels), channels=list(channels.values()), keys=keys)
        return block._part(records, runs)

    def items(self, stack: Stacked, records: TypedRecords | None = None) -> Items:
        channels = dict(zip(self.components, self.channels, strict=True))
        marks, links = _levels(stack, [channels[name] for name in stack.names])
        return self._items(marks, links.values())

    def shares(self, component: str, values: Values) -> Shares:
        marks, links = self.items(Stacked.of({component: values}, [component]))
        for place, amount in enumerate(marks @ (links @ self.weights)):
            yield place, None, amount[None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Words(KeyedBlock):
    """A phrase's weight is the sum of all components', its own component's, and its parts'.

    Attributes:
        rarity: for the key of a phrase, its inverse document frequency; 0 for other keys.
        reading: the fields of its `reader`.
    """

    name, bag_dtype = "words", np.float16  # Its bags are most of a stored model.

    rarity: Float[np.ndarray, "size"]
    reading: Mapping[str, Any]

    @property
    def reader(self) -> WordReader:
        return WordReader(**self.reading)

    @classmethod
    def part(cls, records: TypedRecords, components: Sequence[str], groups: Groups) -> SparsePart:
        """The words to fit for these components."""
        runs: dict[Run, Keys] = {}
        shared: dict[str, list[tuple[Keys, sparse.csc_array]]] = {}
        parts, reader = [], WordReader()
        for name in components:
            phrases = records.phrases(records.stacked(name), reader)
            in_groups = _by_group(phrases.counts, records.values[name], groups)
            common = np.diff(in_groups.indptr) >= FEWEST_PATIENTS
            parts.append((phrases.keys[phrases.parts[0]], phrases.parts[1]))
            for role, items in _roles(phrases).items():
                shared.setdefault(role, []).append((phrases.keys[items], in_groups[:, items]))
                own = within(name, phrases.keys[items[common[items]]])
                runs[Run(f"own {role}", "words", name, len(own))] = own

        kept, rarities = {}, {}
        for role, found in shared.items():
            keys, places = np.unique(np.concatenate([k for k, _ in found]), return_inverse=True)
            cells = np.ones(len(places)), (np.arange(len(places)), places)
            merge = sparse.csr_array(cells, (len(places), len(keys)))
            counts = np.diff((sparse.hstack([g for _, g in found]) @ merge).tocsc().indptr)
            kept[role] = keys[counts >= FEWEST_PATIENTS]
            rarities[role] = 1 + np.log(
                (2 + groups.max()) / (1 + counts[counts >= FEWEST_PATIENTS])
            )
        words, keys = map(np.concatenate, zip(*parts, strict=True))
        kept["parts"] = np.unique(keys[np.isin(words, kept["words"])])
        runs |= {Run(role, "words", "", len(keys)): keys for role, keys in kept.items()}

        keys = np.unique(_all_of(runs))
        unset = np.zeros(len(keys), np.float32)
        block = cls(components=list(components), keys=keys, rarity=unset, reading=vars(reader))
        for role, rarity in rarities.items():
            block.rarity[block.places(kept[role])] = rarity
        denying = np.unique(np.concatenate([each.indices for _, each in shared["denied"]]))
        enough = min(_FEW_DENYING, _SMALL_PART_DENYING * (1 + groups.max()))
        room = _ROOM_OF_DENIED * min(1, len(denying) / enough)
        runs = {x._replace(room=room) if "denied" in x.role else x: own for x, own in runs.items()}
        return block._part(records, runs)

    def items(self, stack: Stacked, records: TypedRecords) -> Items:
        phrases = records.phrases(stack, self.reader)
        if len(stack.names) == 1:
            return self._phrase_items(stack.names[0], phrases)
        # A phrase has another weight of its own in each component, so each use of it is an item.
        sizes, count = self._sizes(phrases), len(phrases.keys)
        owners = np.repeat(stack.owners, np.diff(sizes.indptr))
        own = Links(
            count + np.arange(sizes.nnz),
            within_each(stack.names, owners, phrases.keys[sizes.indices]),
        )
        uses = sparse.csr_array(
            (sizes.data, np.arange(sizes.nnz), sizes.indptr), (len(stack.texts), sizes.nnz)
        )
        shared = Links(*phrases.parts), Links(np.arange(count), phrases.keys)
        return self._items(sparse.hstack([sizes, uses], format="csr"), [*shared, own])

    def shares(self, component: str, values: Values) -> Shares:
        if component not in self.components:
            return
        phrases = Phrases.of(values.texts, self.reader)
        sizes, links = self._phrase_items(component, phrases)
        by_match = phrases.by_match(sizes, links @ self.weights)
        firsts = np.searchsorted(phrases.texts, np.arange(1, len(values.texts)))
        for place, amounts in enumerate(np.split(by_match, firsts)):
            yield place, self.reader.bounds(values.texts[place])[:, 1], amounts

    def _phrase_items(self, component: str, phrases: Phrases) -> Items:
        each = np.arange(len(phrases.keys))
        links = Links(each, phrases.keys), Links(each, within(component, phrases.keys))
        return self._items(self._sizes(phrases), [Links(*phrases.parts), *links])

    def _sizes(self, phrases: Phrases) -> sparse.csr_array:
        """A phrase that training did not keep counts as the rarest."""
        places = self.places(phrases.keys)
        rarity = np.full(len(places), self.rarity.max(initial=1), np.float64)
        rarity[places >= 0] = self.rarity[places[places >= 0]]
        return phrases.values(rarity)


def level_keys(component: str, levels: Collection[str]) -> Keys:
    """The keys under which a model knows these levels of a component."""
    return within(component, keys_of("level", levels))


def missing_keys(components: Sequence[str]) -> Keys:
    """The keys of these components' weights for having no value."""
    return within_each(components, np.arange(len(components)), keys_of("missing", ["no number"]))


def _levels(stack: Stacked, channels: Sequence[str]) -> tuple[sparse.csr_array, dict[str, Links]]:
    """[texts, items], which begin with each component's missing value, and their keys by role."""
    channel, count = stack.by_text(channels), len(channels)
    off_curve, names = np.isnan(stack.numbers), stack.levels.copy()
    empty = np.array([not text for text in stack.texts], bool)
    # A number that is read as words is known by its text.
    for place in np.flatnonzero((channel == "words") & ~off_curve):
        names[place] = " ".join(stack.texts[place].casefold().split())
    (absent,) = np.nonzero(np.where(channel == "numbers", off_curve, empty))
    (named,) = np.nonzero((names != "") & (channel != "language"))
    codes, keys = pd.factorize(
        within_each(stack.names, stack.owners[named], keys_of("level", names[named]))
    )
    cells = np.r_[absent, named], np.r_[stack.owners[absent], count + codes]
    marks = sparse.csr_array((np.ones(len(cells[0])), cells), (len(names), count + len(keys)))
    absences = missing_keys(stack.names)
    levels = Links(count + np.arange(len(keys)), keys)
    return marks, {"missing": Links(np.arange(count), absences), "level": levels}


def _roles(phrases: Phrases) -> dict[str, Int[np.ndarray, "_"]]:
    """The phrases of each role. A role has its own penalty."""
    single = np.arange(len(phrases.keys)) < phrases.singles
    denied = phrases.denied
    marks = {"words": single & ~denied, "pairs": ~single & ~denied, "denied": denied}
    return {role: np.flatnonzero(each) for role, each in marks.items()}


def _by_group(by_text: sparse.csr_array, values: Values, groups: Groups) -> sparse.csc_array:
    """[groups, items]: nonzero where any record of the group has the item."""
    members = sparse.csr_array((np.ones(len(groups)), (groups, values.codes)))
    return (members @ by_text).tocsc()


def _all_of(runs: Mapping[Run, Keys]) -> Keys:
    return np.concatenate([np.zeros(0, np.uint64), *runs.values()])
