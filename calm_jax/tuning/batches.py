"""Draws batches of labelled records, and packs them onto the mesh."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from calm_jax.model.segments import Segmented
from calm_jax.model.states import StateTable
from calm_jax.tuning.network import (
    FrozenRecords,
    PackedRecords,
    Pooling,
    Standardiser,
    Targets,
    dropout_seed,
)
from calm_jax.tuning.spreading import Spreader
from common_jax.backbones import Backbone
from common_jax.backbones.batching import (
    Microbatch,
    Records,
    RowSize,
    bucket_for,
    fit_buckets,
    split_batch,
)
from common_jax.backbones.lower_layers import LowerLayers
from common_jax.training.loop import Batch
from common_jax.training.mesh import is_one_cpu, place_shards, replicate, shard_count

logger = logging.getLogger(__name__)

_BATCHES_TO_COMPARE, _MOST_LOST_SHARING = 16, 0.05


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Shuffles the training records, after subsampling every class to the rarest one's size.

    Attributes:
        balance: False keeps every record.
        redraw: draw a new subsample each epoch. The paper draws one.
        class_weights: by which the loss multiplies each class, if it does.
    """

    labels: Int[np.ndarray, "records"]
    balance: bool
    redraw: bool
    seed: int
    class_weights: Float[np.ndarray, "classes"] | None = None

    @property
    def kept(self) -> Int[np.ndarray, "classes"]:
        """Each class's records in an epoch."""
        counts = np.bincount(self.labels)
        return np.full_like(counts, counts.min()) if self.balance else counts

    @property
    def prior_correction(self) -> Float[np.ndarray, "classes"]:
        """Added to trained logits, it restores natural prevalence: -log(share kept * weight)."""
        weights = 1 if self.class_weights is None else self.class_weights
        return np.log(np.bincount(self.labels) / (self.kept * weights))

    def drawn(self, epochs: int) -> Int[np.ndarray, "drawn"]:
        """The records that any of so many epochs has."""
        return np.unique(np.concatenate([self.epoch(1 + done) for done in range(epochs)]))

    def epoch(self, epoch: int) -> Int[np.ndarray, "kept"]:
        """The records of an epoch, counted from 1, in their order."""
        draw = np.random.default_rng([self.seed, 0, epoch if self.redraw else 1])
        records = [
            draw.permutation(np.flatnonzero(self.labels == label))[:count]
            for label, count in enumerate(self.kept)
        ]
        return np.random.default_rng([self.seed, 1, epoch]).permutation(np.concatenate(records))


def cohort_targets(
    labels: Shaped[np.ndarray, "records *parts"],
    weights: Float[np.ndarray, "records"] | None = None,
    **others: Float[np.ndarray, "records ..."] | None,
) -> Targets:
    """Those of all the training records, on the host. Keywords are the optional fields."""
    fields: dict[str, Any] = jax.tree.map(np.float32, others)
    relative = np.ones(len(labels)) if weights is None else weights / weights.mean()
    narrow = np.int32 if labels.dtype.kind in "iub" else np.float32
    fields |= {"labels": labels.astype(narrow), "weights": relative.astype(np.float32)}
    return Targets(**fields)


@dataclasses.dataclass(frozen=True)
class FrozenPacker:
    """Batches of states that a frozen backbone has read once. The heads' work is not sharded."""

    table: StateTable
    standardiser: Standardiser
    targets: Targets
    record_tokens: Int[np.ndarray, "records"]
    batch_size: int
    mesh: jax.sharding.Mesh

    def pack(self, records: Records, random: np.random.Generator | None) -> Batch:
        index = self.table.index[records]
        states = np.zeros((*index.shape, self.table.states.shape[1]), np.float32)
        states[index >= 0] = self.table.states[index[index >= 0]]
        states = self.standardiser(states) * (index >= 0)[..., None]
        part = FrozenRecords(
            states=_padded(states, slice(None), self.batch_size),
            targets=_batch_targets(self.targets, records, 1 / len(records), self.batch_size),
        )
        tokens = int(self.record_tokens[records].sum())
        counts = {"tokens": tokens, "computed_tokens": 0, "row_tokens": 0}
        return Batch([replicate(part, self.mesh)], counts)


class BatchPacker:
    """Every process works out the same split of a batch, and packs only its own devices' rows.

    Args:
        backbone: the model that will read the rows.
        records: all the records that batches are drawn from.
        targets: their `cohort_targets`.
        typical_batches: batches to fit the row sizes to. No later batch has more records.
        token_budget: the tokens in a device's row; by default, the backbone's choice.
        share_prefixes: False gives the paper's packing.
        spreader: takes the records that no row can hold. Without it each gets a longer row.
        frozen: the step's frozen arrays, which the spreader needs.
        lower: the states below the adapters. It must hold those of a batch that is packed.
    """

    def __init__(
        self,
        backbone: Backbone,
        records: Segmented,
        targets: Targets,
        typical_batches: Iterable[Records],
        token_budget: int | None = None,
        share_prefixes: bool = True,
        spreader: Spreader | None = None,
        frozen: Any = None,
        lower: LowerLayers | None = None,
    ) -> None:
        records = records if share_prefixes else records.unshared()
        self._tree = backbone.tree(records.segments, share_prefixes, records.own)
        self._tree.lower = lower
        self._index, self._targets, self._mesh = records.index, targets, backbone.execution.mesh
        self._spreader, self._frozen, self._pooling = spreader, frozen, None
        if records.columns is not None:
            arrays: Any = {"columns": records.columns, "shares": np.float32(records.shares)}
            self._pooling = Pooling(**arrays)
        self.record_tokens = self._tree.lengths[self._index].sum(axis=1)

        batches = list(typical_batches)
        self.token_budget = token_budget or backbone.default_token_budget
        sizes = self.record_tokens.copy()
        for record in np.flatnonzero(sizes > self.token_budget):
            sizes[record] = len(self._tree.nodes(self._index[record]))
        segments = self._index.shape[1]
        self._is_spread = (sizes > self.token_budget) & (spreader is not None and segments > 1)

        self._most = most = max(map(len, batches))
        limit = RowSize(int(sizes[~self._is_spread].max(initial=1)), most * segments, most)
        whole = [batch[~self._is_spread[batch]] for batch in batches]
        self._row_tokens = self.token_budget
        if token_budget is None and is_one_cpu(self._mesh):
            self._row_tokens = self._cheaper_row(whole[:_BATCHES_TO_COMPARE])
        sample = [part.largest for batch in whole for part in self.split(batch)]
        self.buckets = fit_buckets(sample or [limit], self.token_budget, limit)

    def log_long_records(self) -> None:
        """Says what becomes of the records and segments that do not fit in a row."""
        budget, lengths = self.token_budget, self._tree.lengths[self._index].max(axis=1)
        if spread := int(self._is_spread.sum()):
            logger.info(
                f"{spread:,} records have more tokens than the budget of {budget:,} (the longest "
                f"has {self.record_tokens.max():,}), so their segments are spread over rows."
            )
        if long := int((lengths > budget).sum()):
            logger.warning(
                f"{long:,} records have a text that is read in one piece and has more tokens than "
                f"the budget of {budget:,} (the longest has {lengths.max():,}). Each gets a longer "
                "row. To bound memory, lower max_segment_tokens, or for a black box or pairs of "
                "texts, max_record_tokens."
            )

    def split(self, records: Records) -> list[Microbatch]:
        """How records that are not spread fall into shards and microbatches."""
        if not len(records):
            return []
        shards = shard_count(self._mesh)
        return split_batch(self._tree, self._index[records], shards, self._row_tokens)

    def pack(self, records: Records, random: np.random.Generator | None) -> Batch:
        """A batch on its devices. `random` seeds dropout; None turns it off."""
        whole, long = records[~self._is_spread[records]], records[self._is_spread[records]]
        microbatches, weight = [], 1 / len(records)
        tokens = int(self.record_tokens[records].sum())
        counts = {"tokens": tokens, "computed_tokens": 0, "row_tokens": 0}
        for part in self.split(whole):
            bucket = bucket_for(part.largest, self.buckets)
            pack_shard = functools.partial(self._pack_shard, whole, weight, part, bucket)
            packed = place_shards(pack_shard, self._mesh)
            microbatches.append(dataclasses.replace(packed, seed=dropout_seed(random, self._mesh)))
            counts["computed_tokens"] += sum(size.tokens for size in part.sizes)
            counts["row_tokens"] += bucket.tokens * len(part.sizes)
        if self._spreader is None or not len(long):
            return Batch(microbatches, counts)

        rows, computed = self._spreader.pack(
            self._tree, self._index[long], self.token_budget, random
        )
        counts["computed_tokens"] += computed
        counts["row_tokens"] += sum(len(row.rows.tokens) for row in rows)
        described = self._describe(long, weight, self._most)
        spread = functools.partial(self._spreader.microbatches, rows, *described, self._frozen)
        return Batch(lambda params: itertools.chain(microbatches, spread(params)), counts)

    def _cheaper_row(self, batches: list[Records]) -> int:
        """Half rows stay in the cache and employ more cores, but share fewer prefixes."""
        filled = [self._index[batch] for batch in batches if len(batch)]
        whole, half = (
            [x.largest.tokens for batch in filled for x in split_batch(self._tree, batch, 1, row)]
            for row in (self.token_budget, self.token_budget // 2)
        )
        loses_little = sum(half) <= (1 + _MOST_LOST_SHARING) * sum(whole)
        return self.token_budget // (2 if loses_little and len(whole) >= 2 * len(filled) else 1)

    def _pack_shard(
        self, batch: Records, weight: float, part: Microbatch, bucket: RowSize, shard: int
    ) -> PackedRecords:
        records = batch[part.records[shard]]
        rows = self._tree.pack(self._index[records], bucket.tokens, bucket.pooled)
        slots, targets, pooling = self._describe(records, weight, bucket.records)
        return PackedRecords(rows=rows, slots=slots, targets=targets, seed=None, pooling=pooling)

    def _describe(
        self, records: Records, weight: float, room: int
    ) -> tuple[Any, Targets, Pooling | None]:
        """The records' slots, targets and pooling, padded to `room` records."""
        return (
            _padded(self._tree.slots(self._index[records]), slice(None), room),
            _batch_targets(self._targets, records, weight, room),
            _padded(self._pooling, records, room),
        )


def _batch_targets(targets: Targets, records: Records, weight: float, room: int) -> Targets:
    taken = _padded(targets, records, room)
    return dataclasses.replace(taken, weights=taken.weights * np.float32(weight))


def _padded(arrays: Any, records: Records | slice, room: int) -> Any:
    """These records' rows of each array, then zeros."""

    def pad(x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, room - len(x))] + [(0, 0)] * (x.ndim - 1))

    return jax.tree.map(lambda x: pad(x[records]), arrays)
