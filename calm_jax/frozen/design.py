"""The three channels of some training records, as one linear map for `convex.py`.

Coefficients come in blocks, such as the curves' trends or the words that all components share.
A block has one scale, which cross-validation chooses.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import ndtr, ndtri

from calm_jax.frozen.solver import Coefficients, Logits, total
from calm_jax.model.channels.features import Features, Items, word_links
from calm_jax.model.channels.keys import Keys
from calm_jax.model.channels.kinds import channels_of
from calm_jax.model.channels.numbers import Axis
from calm_jax.model.channels.words import Phrases
from calm_jax.model.states import StateTable, spread_of

# A phrase or a value has a weight only if this many groups have it, so none is one patient's own.
FEWEST_GROUPS = 2
# Blocks of curves, and how far they take to turn, in standard deviations.
_BENDS = {"bend": 1.4, "wiggle": 0.5}
CURVES = ("trend", *_BENDS)
_RAMP_WIDTHS = (0.3, 0.8)


class Column(NamedTuple):
    """What a run of coefficients is for."""

    block: str
    channel: str
    component: str  # "" for coefficients that components share
    size: int
    not_negative: bool = False


class Part(Protocol):
    """Some of a design's coefficients."""

    columns: list[Column]

    def forward(self, w: Float[np.ndarray, "coefficients n"]) -> Float[np.ndarray, "records n"]: ...

    def backward(
        self, r: Float[np.ndarray, "records n"]
    ) -> Float[np.ndarray, "coefficients n"]: ...


class SparsePart:
    """The numbers and words channels. `features` says how to read new records."""

    def __init__(
        self,
        texts: pd.DataFrame,
        groups: Int[np.ndarray, "records"],
        kinds: Mapping[str, str],
        channels: Sequence[str],
        monotone: Mapping[str, int],
        weights: Float[np.ndarray, "records"],
    ) -> None:
        read = [name for name in texts if channels_of(kinds[name], channels)]
        codes = {name: pd.factorize(texts[name])[0] for name in read}
        distinct = {name: texts[name].unique().tolist() for name in read}
        axes = {
            name: Axis.fit(distinct[name], np.bincount(codes[name], weights), monotone.get(name, 0))
            for name in read
            if "numbers" in channels_of(kinds[name], channels)
        }
        keyless = Features(kinds, channels, axes, np.zeros(0, np.uint64), np.zeros(0))
        levels = {name: keyless.levels(name, distinct[name]) for name in read}
        phrases = {
            name: Phrases.of(distinct[name])
            for name in read
            if "words" in keyless.channels_of(name)
        }
        counted = [(name, Items(p.counts, word_links(name, p))) for name, p in phrases.items()]
        runs, rarity = _kept_keys([*levels.items(), *counted], codes, groups)
        keys = np.unique(np.concatenate([keyless.keys, *runs.values()]))
        self.features = dataclasses.replace(keyless, keys=keys, rarity=np.zeros(len(keys), "f4"))
        self.features.rarity[self.features.places(rarity.index.to_numpy())] = rarity

        # The records at each item. An axis's knots are its component's last items.
        masses = {name: np.bincount(codes[name], weights) @ levels[name].values for name in axes}
        self.columns, self.prior = self._coefficients(runs, masses)

        items = [*levels.items(), *((n, self.features.words(n, p)) for n, p in phrases.items())]
        values = [each.values[codes[name]].astype(np.float32) for name, each in items]
        links = [self.features.matrix(each).astype(np.float32) @ self.prior for _, each in items]
        expand = sparse.vstack([self.prior[:0], *links], format="csr")
        used = np.flatnonzero(np.diff(expand.indptr))
        empty = sparse.csr_array((len(texts), 0), dtype=np.float32)
        self._values = sparse.hstack([empty, *values], format="csr")[:, used].tocsc()
        self._expand = expand[used]

    def forward(self, w: Float[np.ndarray, "coefficients n"]) -> Float[np.ndarray, "records n"]:
        return self._values @ (self._expand @ w)

    def backward(self, r: Float[np.ndarray, "records n"]) -> Float[np.ndarray, "coefficients n"]:
        return self._expand.T @ (self._values.T @ r)

    def _coefficients(
        self, runs: Mapping[tuple[str, str], Keys], masses: Mapping[str, Float[np.ndarray, "items"]]
    ) -> tuple[list[Column], sparse.csr_array]:
        """Their columns, and the [keys, coefficients] map from them to the keys' weights."""
        features, columns = self.features, []
        maps = [sparse.coo_array((len(features.keys), 0))]
        for (block, name), keys in runs.items():
            channel = features.channels_of(name)[0] if name else "words"
            shapes = {block: sparse.eye_array(len(keys))}
            if block == "knot":
                axis = features.axes[name]
                shapes = _curves(np.array(axis.knots), masses[name][-len(keys) :], axis.direction)
            for shape, curves in shapes.items():
                columns.append(Column(shape, channel, name, curves.shape[1], shape == "ramp"))
                cells, size = sparse.coo_array(curves), (len(features.keys), curves.shape[1])
                places = features.places(keys)[cells.row], cells.col
                maps.append(sparse.coo_array((cells.data, places), size))
        return columns, sparse.hstack(maps, format="csr", dtype=np.float32)


class LanguagePart:
    """A head on each column's centred state: a part that columns share, and a part of its own.

    The states stay where they are, which for a large cohort is a file.
    """

    def __init__(
        self,
        table: StateTable,
        names: Sequence[str],
        pairs: Collection[str],
        means: Float[np.ndarray, "columns hidden"],
        variances: Float[np.ndarray, "hidden"],
    ) -> None:
        self._states, hidden = table.states, table.states.shape[1]
        self.read = np.flatnonzero((table.index >= 0).any(axis=0))
        self._width = table.index.shape[1]
        self._rows: list[slice] = []
        self._members: list[sparse.csr_array] = []
        for column in self.read:
            (records,) = np.nonzero(table.index[:, column] >= 0)
            rows = table.index[records, column]
            self._rows.append(span := slice(rows.min(), rows.max() + 1))
            shape = len(table.index), span.stop - span.start
            cells = np.ones(len(rows), np.float32), (records, rows - span.start)
            self._members.append(sparse.csr_array(cells, shape))
        self.means, spread = means, spread_of(variances)
        # A decoder has a few huge dimensions, which would otherwise be all that the head reads.
        self._gains = ((variances[:, None] + 0.01 * spread**2) ** -0.5).astype(np.float32)

        self.columns = [Column("language", "language", "", hidden)]
        for name in np.array(names, object)[self.read]:
            block = "language of pairs" if name in pairs else "own language"
            self.columns.append(Column(block, "language", name, hidden))
        self._shares = np.array([c.block == "own language" for c in self.columns[1:]], np.float32)

    def heads(
        self, w: Float[np.ndarray, "coefficients n"]
    ) -> Float[np.ndarray, "columns hidden n"]:
        """Each column's head, for its state less `means`."""
        shared, *own = w.reshape(-1, len(self._gains), w.shape[1])
        heads = np.zeros((self._width, *shared.shape), np.float32)
        for column, share, each in zip(self.read, self._shares, own, strict=True):
            heads[column] = self._gains * (each + share * shared)
        return heads

    def forward(self, w: Float[np.ndarray, "coefficients n"]) -> Float[np.ndarray, "records n"]:
        heads = self.heads(w)
        return total(
            members @ (self._states[rows] @ heads[column] - self.means[column] @ heads[column])
            for column, rows, members in zip(self.read, self._rows, self._members, strict=True)
        )

    def backward(self, r: Float[np.ndarray, "records n"]) -> Float[np.ndarray, "coefficients n"]:
        own = []
        for column, rows, members in zip(self.read, self._rows, self._members, strict=True):
            by_text = members.T @ r
            pulled = (by_text.T @ self._states[rows]).T
            own.append(self._gains * (pulled - np.outer(self.means[column], by_text.sum(axis=0))))
        return np.concatenate([np.tensordot(self._shares, own, 1), *own])


class Design:
    """An intercept, then the parts' coefficients. Each part's logits are centred."""

    def __init__(self, parts: Sequence[Part], weights: Float[np.ndarray, "records"]) -> None:
        self.parts, self._shares = parts, (weights / weights.sum()).astype(np.float32)
        self.columns = [Column("intercept", "", "", 1)]
        self.slices, start = [], 1
        for part in parts:
            self.columns += part.columns
            self.slices.append(slice(start, start := start + sum(c.size for c in part.columns)))
        self.not_negative: Bool[np.ndarray, "coefficients"] = self.spread(
            np.array([column.not_negative for column in self.columns])
        )

    def spread(self, by_column: np.ndarray) -> np.ndarray:
        """A value for each coefficient, from one for each of `columns`."""
        return np.repeat(by_column, [column.size for column in self.columns], axis=0)

    def forward(self, coefficients: Coefficients) -> Logits:
        flat = coefficients.reshape(len(coefficients), -1)
        z = total(
            part.forward(flat[own]) for part, own in zip(self.parts, self.slices, strict=True)
        )
        return (z - self._shares @ z + flat[0]).reshape(-1, *coefficients.shape[1:])

    def backward(self, residuals: Logits) -> Coefficients:
        flat = residuals.reshape(len(residuals), -1)
        level = flat.sum(axis=0, keepdims=True)
        centred = flat - self._shares[:, None] * level
        pulled = np.concatenate([level, *(part.backward(centred) for part in self.parts)])
        return pulled.reshape(-1, *residuals.shape[1:])


def _kept_keys(
    counted: Sequence[tuple[str, Items]],
    codes: Mapping[str, Int[np.ndarray, "records"]],
    groups: Int[np.ndarray, "records"],
) -> tuple[dict[tuple[str, str], Keys], pd.Series]:
    """The keys that get a weight, by block and component ("" if shared), and phrases' rarity."""
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    runs: dict[tuple[str, str], Keys] = {}
    shared: dict[str, list[tuple[Keys, sparse.csc_array]]] = {"words": [], "pairs": []}
    parts = []
    for name, items in counted:
        in_groups = (members @ items.values[codes[name]]).tocsc()
        by_block = {links.block: links for links in items.links}
        for block, links in by_block.items():
            if block in shared:
                shared[block].append((links.keys, in_groups[:, links.items]))
            elif block == "parts":
                parts.append((by_block["words"].keys[links.items], links.keys))
            else:
                common = np.diff(in_groups.indptr)[links.items] >= FEWEST_GROUPS
                runs[block, name] = links.keys[common | (block == "knot")]

    rarity = [pd.Series([], np.zeros(0, np.uint64), np.float64)]
    for block, found in shared.items():
        if found:
            keys, places = np.unique(np.concatenate([k for k, _ in found]), return_inverse=True)
            merge = np.ones(len(places)), (np.arange(len(places)), places)
            merged = sparse.hstack([g for _, g in found]) @ sparse.csr_array(
                merge, (len(places), len(keys))
            )
            counts = np.diff(merged.tocsc().indptr)
            runs[block, ""] = keys[counts >= FEWEST_GROUPS]
            inverse = (1 + members.shape[0]) / (1 + counts[counts >= FEWEST_GROUPS])
            rarity.append(pd.Series(1 + np.log(inverse), runs[block, ""]))
    if parts:
        words, keys = map(np.concatenate, zip(*parts, strict=True))
        runs["parts", ""] = np.unique(keys[np.isin(words, runs["words", ""])])
    return {name: keys for name, keys in runs.items() if len(keys)}, pd.concat(rarity)


def _curves(
    knots: Float[np.ndarray, "knots"], masses: Float[np.ndarray, "knots"], direction: int
) -> dict[str, Float[np.ndarray, "knots curves"]]:
    """By block, the centred curves that a component's own is a weighted sum of.

    They are smooth along a mean of two scales: the values' own, and that of their ranks, which
    draws a long tail in. A monotone curve is a sum of ramps, with no negative weight.
    """
    if len(knots) < 2:
        return {}
    masses = (masses + 0.5) / (masses + 0.5).sum()

    def standard(x: np.ndarray) -> np.ndarray:
        x = (x - x.min()) / np.ptp(x)
        return (x - masses @ x) / np.sqrt(masses @ (x - masses @ x) ** 2)

    ranks = standard(ndtri(np.cumsum(masses) - masses / 2))
    u = standard(np.clip(standard(knots), -4, 4) + ranks)
    if direction:
        centres = np.linspace(u[0], u[-1], 12)
        ramps = [ndtr((u[:, None] - centres) / width) for width in _RAMP_WIDTHS]
        curves = {"ramp": direction * np.hstack([u[:, None], *ramps])}
    else:
        curves = {"trend": u[:, None]}
        for block, reach in _BENDS.items():
            sizes, shapes = np.linalg.eigh(np.exp(-0.5 * ((u[:, None] - u) / reach) ** 2))
            curves[block] = shapes[:, sizes > 1e-3] * np.sqrt(sizes[sizes > 1e-3])
    return {block: each - masses @ each for block, each in curves.items()}
