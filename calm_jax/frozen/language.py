"""The language block as a part of the design. Its states are most of a fit's memory and work.

They are cut into tiles of one column's texts, which the mesh's devices share out and keep.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Float, Int
from scipy import sparse

from calm_jax.model.blocks import Block, Language
from calm_jax.model.blocks.block import Matrix, Run
from calm_jax.model.states import StateTable, spread_of
from calm_jax.model.variants import Form
from calm_kernels.compiling import jit_for
from common_jax.training.mesh import AXES, is_one_cpu, mesh_platform

Tiles = Float[Any, "tiles texts hidden"]  # NumPy's, or on the devices
Owners = Int[Any, "tiles"]  # each tile's place among the heads

_TEXTS_IN_A_TILE = 256
# With fewer states on a CPU, compiling takes longer than NumPy's slower products do.
_NUMBERS_WORTH_COMPILING = 2**22


class LanguagePart:
    """Each head is a part that the components share, and a part of its own.

    The heads of columns that hold a pair of texts share nothing. A state is those of several
    `layers` side by side, and each layer has its own penalties.
    """

    def __init__(
        self,
        table: StateTable,
        form: Form,
        weights: Float[np.ndarray, "records"],
        mesh: Mesh,
        layers: int = 1,
    ) -> None:
        terms = dict(list(form.terms.items())[: len(form.joined)])
        pairs = np.array([len(each) > 1 and not form.whole for each in form.joined])
        self._means, variances = table.moments(weights)
        self.block: Block = Language(terms=list(terms.values()), means=self._means)
        self._read = np.flatnonzero((table.index >= 0).any(axis=0) & np.array(form.headed))
        # A decoder has a few huge dimensions, which would otherwise be all that the head reads.
        floor = 0.01 * spread_of(variances) ** 2
        self._gains = ((variances[:, None] + floor) ** -0.5).astype(np.float32)
        self._shares = (~pairs[self._read]).astype(np.float32)

        hidden, names = table.states.shape[1], list(terms)
        roles = np.where(pairs, "language of pairs", "own language")
        heads = [("language", ""), *((roles[column], names[column]) for column in self._read)]
        self.runs: Sequence[Run] = [
            Run(f"{role} {layer}", "language", name, hidden // layers)
            for role, name in heads
            for layer in range(layers)
        ]

        rows, owners, self._members = _tiled(table.index[:, self._read], mesh.size)
        self._of_head = np.float32(np.arange(len(self._read))[:, None] == owners)

        def centred(index: Any) -> Tiles:
            own = index[0]
            tiles = np.asarray(table.states[rows[own]])
            tiles -= self._means[self._read[owners[own]], None]
            return tiles

        if is_one_cpu(mesh) and rows.size * hidden < _NUMBERS_WORTH_COMPILING:
            self._tiles, self._owners = centred([slice(None)]), owners
            self._project, self._pull = _project, _pull
        else:
            split = NamedSharding(mesh, P(AXES))
            self._tiles = jax.make_array_from_callback((*rows.shape, hidden), split, centred)
            self._owners = jax.device_put(owners, split)
            self._of_head = jax.device_put(self._of_head, NamedSharding(mesh, P(None, AXES)))
            self._project, self._pull = products(mesh)

    def weights(self, coefficients: Matrix) -> Float[np.ndarray, "size n"]:
        heads = np.zeros((*self._means.shape, coefficients.shape[1]), np.float32)
        heads[self._read] = self._heads(coefficients)
        return heads.reshape(-1, coefficients.shape[1])

    def forward(self, coefficients: Matrix) -> Float[np.ndarray, "records n"]:
        by_text = np.asarray(self._project(self._tiles, self._owners, self._heads(coefficients)))
        return self._members @ by_text.reshape(-1, coefficients.shape[1])

    def backward(self, residuals: Float[np.ndarray, "records n"]) -> Matrix:
        by_text = (self._members.T @ residuals).reshape(*self._tiles.shape[:2], -1)
        own = self._gains * np.asarray(self._pull(self._tiles, self._of_head, by_text))
        return np.concatenate([np.tensordot(self._shares, own, 1), *own])

    def _heads(self, coefficients: Matrix) -> Float[np.ndarray, "heads hidden n"]:
        parts = coefficients.reshape(-1, len(self._gains), coefficients.shape[1])
        return self._gains * (parts[1:] + self._shares[:, None, None] * parts[0])


@functools.cache
def products(mesh: Mesh) -> tuple[Any, Any]:
    """`_project` and `_pull` as programs. Only heads and their gradients cross between devices."""

    def program(function: Callable, inputs: tuple[P, ...], output: P) -> Any:
        def exact(*arrays: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*arrays)

        given, result = tuple(NamedSharding(mesh, x) for x in inputs), NamedSharding(mesh, output)
        return jit_for(mesh_platform(mesh), exact, in_shardings=given, out_shardings=result)

    def pull(tiles: Tiles, of_head: Any, by_text: Any) -> Any:
        # A CPU has a fast product only if the transposing is not folded into it.
        return _pull(tiles, of_head, jax.lax.optimization_barrier(by_text.mT).mT)

    split = P(AXES)
    project = program(_project, (split, split, P()), split)
    return project, program(pull, (split, P(None, AXES), split), P())


def _project(
    tiles: Tiles, owners: Owners, heads: Float[Any, "heads hidden n"]
) -> Float[Any, "tiles texts n"]:
    return tiles @ heads[owners]


def _pull(
    tiles: Tiles, of_head: Float[Any, "heads tiles"], by_text: Float[Any, "tiles texts n"]
) -> Float[Any, "heads hidden n"]:
    by_tile = by_text.mT @ tiles
    by_head = of_head @ by_tile.reshape(len(tiles), -1)
    return by_head.reshape(-1, *by_tile.shape[1:]).mT


def _tiled(
    index: Int[np.ndarray, "records heads"], devices: int
) -> tuple[Int[np.ndarray, "tiles texts"], Owners, sparse.csr_array]:
    """The table's rows in each tile, each tile's head, and which of those rows each record has.

    The rows that only fill a tile, or a device's share of the tiles, belong to no record.
    """
    rows, records, places, owners = [], [], [], list[int]()
    for head, own in enumerate(index.T):
        distinct, codes = np.unique(own[own >= 0], return_inverse=True)
        records.append(np.flatnonzero(own >= 0))
        places.append(_TEXTS_IN_A_TILE * len(owners) + codes)
        tiles = -(-len(distinct) // _TEXTS_IN_A_TILE)
        tiles += -(len(owners) + tiles) % devices if head == index.shape[1] - 1 else 0
        rows.append(np.resize(distinct, (tiles, _TEXTS_IN_A_TILE)))
        owners += [head] * tiles
    cells = np.concatenate(records), np.concatenate(places)
    shape = len(index), _TEXTS_IN_A_TILE * len(owners)
    members = sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), shape)
    return np.concatenate(rows), np.array(owners, np.int32), members
