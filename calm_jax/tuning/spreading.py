"""Trains on records too long for a row, by spreading their segments over several rows.

The loss needs all of a record's states at once, but each row's activations only for that row's
gradient. So a forward pass over the rows stores the states, the loss gives their cotangents, and
each row then runs forward and backward alone, under the same dropout. By the chain rule the
gradients are those of one long row, for one more forward pass.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int, UInt32

from calm_jax.tuning import network
from calm_jax.tuning.network import Objective, PackedRecords, Pooling, Targets, dropout_seed
from common_jax.backbones.encoding import Network
from common_jax.backbones.packing import PackedRows, PrefixTree
from common_jax.backbones.spec import state_width
from common_jax.training.mesh import constrain, place_shards, replicate, shard_count
from common_jax.training.stages import Staged
from common_jax.training.step import Params

Chunk = Int[np.ndarray, "segments"]
StateTable = Float[Array, "places hidden"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SpreadRow:
    """A row on each shard, of segments from any of the long records."""

    rows: PackedRows
    places: Int[Array, "pooled"]  # in the table of states; past its end for padding
    seed: UInt32[Array, ""] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StoredStates:
    """A microbatch that gives the long records' loss, and its gradient for the heads."""

    table: StateTable
    slots: Int[Array, "records segments"]
    targets: Targets
    pooling: Pooling | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BackwardRow:
    """A microbatch that adds nothing to the loss, and a row's share to the adapters' gradient."""

    row: SpreadRow
    cotangents: StateTable


Microbatch = PackedRecords | StoredStates | BackwardRow


@dataclasses.dataclass(frozen=True)
class Spreader:
    """The passes over a batch's long records. As a function, it is the loss of any microbatch."""

    module: Network
    objective: Objective

    def __call__(
        self, params: Params, frozen: dict[str, Any], batch: Microbatch
    ) -> Float[Array, ""]:
        """The microbatch's share of the batch's mean loss."""
        if isinstance(batch, PackedRecords):
            return network.Loss(self.module, self.objective)(params, frozen, batch)
        if isinstance(batch, StoredStates):
            return self._table_loss(batch.table, params, frozen["standardiser"], batch)
        row = batch.row
        states = network.final_states(self.module, params, frozen, row.rows, row.seed)
        cotangents = batch.cotangents.at[row.places].get(mode="fill", fill_value=0)
        return jnp.sum(cotangents * (states - jax.lax.stop_gradient(states)))

    @property
    def _mesh(self) -> Mesh:
        return self.module.execution.mesh

    def pack(
        self,
        tree: PrefixTree,
        segments: Int[np.ndarray, "records segments"],
        budget: int,
        random: np.random.Generator | None,
    ) -> tuple[list[SpreadRow], int]:
        """Rows of `budget` tokens, and the tokens in them. A longer segment has a longer row."""
        shards, leaves = shard_count(self._mesh), np.unique(tree.leaves[segments])
        chunks = sorted(tree.chunks(budget, segments), key=lambda chunk: -tree.lengths[chunk].max())

        def pack_shard(group: list[Chunk], tokens: int, pooled: int, shard: int) -> SpreadRow:
            chunk = group[shard] if shard < len(group) else group[0][:0]
            places: Any = np.full(pooled, np.iinfo(np.int32).max, np.int32)  # NumPy's, until placed
            places[tree.slots(chunk)] = np.searchsorted(leaves, tree.leaves[chunk])
            return SpreadRow(rows=tree.pack(chunk, tokens, pooled), places=places, seed=None)

        rows = []
        for first in range(0, len(chunks), shards):
            group = chunks[first : first + shards]
            shape = _row_shape(tree, group, budget)
            row = place_shards(functools.partial(pack_shard, group, *shape), self._mesh)
            rows.append(dataclasses.replace(row, seed=dropout_seed(random, self._mesh)))
        return rows, sum(len(tree.nodes(chunk)) for chunk in chunks)

    def microbatches(
        self,
        rows: Sequence[SpreadRow],
        slots: Int[np.ndarray, "records segments"],
        targets: Targets,
        pooling: Pooling | None,
        frozen: dict[str, Any],
        params: Params,
    ) -> Iterator[Microbatch]:
        """Runs the forward passes with an update's parameters, and yields what remains to do."""
        store, differentiate = _programs(self)
        known: Any = {"slots": slots, "targets": targets, "pooling": pooling}
        width = state_width(self.module.spec, self.module.taps)
        known["table"] = np.zeros((slots.size, width), np.float32)
        stored = StoredStates(**replicate(known, self._mesh))
        for row in rows:
            stored = dataclasses.replace(stored, table=store(stored.table, params, frozen, row))
        yield stored
        if params["lora"]:
            cotangents = differentiate(stored.table, params, frozen["standardiser"], stored)
            yield from (BackwardRow(row, cotangents) for row in rows)

    def _store_states(
        self, table: StateTable, params: Params, frozen: Any, row: SpreadRow
    ) -> StateTable:
        states = network.final_states(self.module, params, frozen, row.rows, row.seed)
        return constrain(table.at[row.places].set(states, mode="drop"), self._mesh)

    def _table_loss(
        self,
        table: StateTable,
        params: Params,
        standardiser: network.Standardiser,
        batch: StoredStates,
    ) -> Float[Array, ""]:
        states = network.column_states(table[batch.slots], batch.pooling, standardiser)
        records = network.FrozenRecords(states, batch.targets)
        return network.loss_of_states(params, records, self.objective)


@functools.lru_cache(8)
def _programs(spreader: Spreader) -> tuple[Staged, Staged]:
    """One stores a row's states, and the other gives their cotangents."""
    mesh = spreader._mesh
    everywhere = NamedSharding(mesh, P())
    return (
        Staged(spreader._store_states, mesh, donate_argnums=0, out_shardings=everywhere),
        Staged(jax.grad(spreader._table_loss), mesh, out_shardings=everywhere),
    )


def _row_shape(tree: PrefixTree, group: list[Chunk], budget: int) -> tuple[int, int]:
    """One of a few shapes, since each is two programs to compile."""
    longest = max(int(tree.lengths[chunk].max()) for chunk in group)
    tokens = budget
    while tokens < longest:
        tokens *= 2
    tokens = max(budget, min(tokens, -(-int(tree.lengths.max()) // 64) * 64))
    ends = max(len(np.unique(tree.leaves[chunk])) for chunk in group)
    return tokens, next(
        size for size in (max(16, tokens // 32), tokens // 4, tokens) if ends <= size
    )
