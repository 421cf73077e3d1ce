"""The THCM-CAL network: projections, edges, fusion, and the next admission's logits."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from calm_kernels.counter_hash import grid_bits
from common_jax.products import matmul
from thcm_jax.edges import INTER, INTRA_TYPES, EdgeScorer, NodeSet, take
from thcm_jax.fusion import Fusion
from thcm_jax.histories import CODES, PROPOSITIONS
from thcm_jax.slices import Slices

# Where each kind's node numbers start, for the random draws.
_FIRST_PLACE = {PROPOSITIONS: 0, CODES: 2**24}
_MLP_RATIO = 2
_RECENCY_DECAY = 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outputs:
    """What a forward pass gives. Edge weights are `[child, parent]`; None without a graph."""

    logits: Float[Array, "steps lanes vocabulary"]
    blocks: dict[str, Float[Array, "steps lanes _ _"]]
    intra: Float[Array, "steps lanes nodes nodes"] | None
    inter: Float[Array, "steps lanes nodes nodes"] | None
    parent_fit: Float[Array, ""]


class Network(nn.Module):
    """Slot t's logits read admission t and the ones before it, and predict admission t + 1.

    Attributes:
        indexed: without BERT, how many strings of each kind have a row of their own.
        optional_parent: give each node a "no parent" choice; False is the paper's plain softmax.
    """

    vocabulary: int
    hidden: int
    rank: int
    dropout: float = 0.0
    indexed: tuple[tuple[str, int], ...] = ()
    optional_parent: bool = True
    use_graph: bool = True
    seen_before: bool = True

    @nn.compact
    def __call__(self, slices: Slices) -> Outputs:
        sets = {kind: self._project(kind, slices) for kind in _FIRST_PLACE if kind in slices.nodes}
        nodes, seeds = NodeSet.join(list(sets.values())), slices.seeds

        blocks, intra, inter, parent_fit = {}, None, None, jnp.zeros(())
        if self.use_graph:
            pairs = {
                name: (sets[parents], sets[children])
                for name, (parents, children) in INTRA_TYPES.items()
                if {parents, children} <= set(sets)
            }
            for name, pair in (pairs | {INTER: (nodes, nodes)}).items():
                scorer = EdgeScorer(self.rank, self.optional_parent, name=name)
                blocks[name], fit = scorer(*pair, slices.temperature[0], seeds)
                parent_fit += fit
            inter = blocks.pop(INTER)
            intra = _assemble(blocks)

        x = self._drop(take(nodes.table, nodes.ids), seeds, "nodes", nodes.places)
        of_kind = np.array([np.isin(nodes.places, own.places) for own in sets.values()])
        skipped = (nodes.ids < 0).all(axis=-1) & (nodes.earlier >= 0).any(axis=-1)
        pooling = of_kind * nodes.shares[..., None, :]
        pooled = Fusion(name="fusion")(x, intra, inter, pooling, skipped)

        flat = pooled.reshape(*pooled.shape[:2], 1, -1)
        z = jax.nn.relu(nn.Dense(_MLP_RATIO * self.hidden, name="mlp")(flat))
        z = self._drop(z, seeds, "mlp", np.zeros(1, int))[..., 0, :]
        logits = nn.Dense(self.vocabulary, name="output", dot_general=_dense_product)(z)
        if self.seen_before and slices.labels is not None:
            logits += SeenBefore(self.vocabulary, name="seen")(z, slices.labels, slices.depth)
        return Outputs(logits, blocks, intra, inter, parent_fit)

    def _project(self, kind: str, slices: Slices) -> NodeSet:
        """Stage 2's projection, once for each distinct string."""
        own = jax.tree.map(jnp.asarray, slices.nodes[kind])
        layer: nn.Embed | nn.Dense
        if self.indexed:
            layer = nn.Embed(dict(self.indexed)[kind] + 1, self.hidden, name=kind)
        else:
            layer = nn.Dense(self.hidden, name=kind, dot_general=_dense_product)
        present = own.ids >= 0
        count = present.sum(axis=-1, keepdims=True)
        drawn = own.contrast.shape[-1]
        return NodeSet(
            jax.nn.relu(layer(own.inputs)),
            own.ids,
            own.earlier,
            own.contrast,
            _FIRST_PLACE[kind] + np.arange(own.ids.shape[-1]),
            present / jnp.maximum(count, 1),
            jnp.repeat((count > 0) / max(1, drawn), drawn, axis=-1),
        )

    def _drop(
        self,
        x: Float[Array, "steps lanes rows width"],
        seeds: UInt32[Array, "steps lanes"] | None,
        stream: str,
        places: Int[np.ndarray, "rows"],
    ) -> Float[Array, "steps lanes rows width"]:
        if seeds is None or not self.dropout:
            return x
        bits = grid_bits(seeds, stream, places, np.arange(x.shape[-1]))
        return jnp.where(bits >= jnp.uint32(self.dropout * 2**32), x / (1 - self.dropout), 0)


class SeenBefore(nn.Module):
    """A term for each code that the patient has had: for the fact, its count and its recency.

    The admission's embedding weighs the three, and each code has an offset of its own.
    """

    vocabulary: int

    @nn.compact
    def __call__(
        self,
        z: Float[Array, "steps lanes width"],
        labels: Int[Array, "steps lanes codes"],
        depth: Int[Array, "steps lanes"],
    ) -> Float[Array, "steps lanes vocabulary"]:
        step, lane, _ = np.indices(labels.shape, sparse=True)
        present = jnp.zeros((*depth.shape, self.vocabulary))
        present = present.at[step, lane, labels].set(1, mode="drop", wrap_negative_indices=False)

        def remember(before: Array, slot: tuple[Array, Array]) -> tuple[Array, Array]:
            present, depth = slot
            decay = np.array([1, _RECENCY_DECAY], np.float32)[:, None, None]
            after = present + jnp.where(depth[:, None] > 0, decay * before, 0)
            return after, after

        nothing = jnp.zeros((2, *present.shape[1:]))
        count, recency = jnp.moveaxis(jax.lax.scan(remember, nothing, (present, depth))[1], 1, 0)
        offsets = self.param("offsets", nn.initializers.zeros, (self.vocabulary,))
        fact, by_count, by_recency = jnp.split(nn.Dense(3, name="weights")(z), 3, axis=-1)
        term = fact + offsets + by_count * jnp.log(jnp.maximum(count, 1)) + by_recency * recency
        return jnp.where(count > 0, term, 0)


def _dense_product(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """`matmul`, as the `dot_general` of a Flax `Dense`."""
    return matmul(x, kernel)


def _assemble(blocks: dict[str, Array]) -> Float[Array, "steps lanes nodes nodes"]:
    """The transpose of the paper's block triangular A."""
    if len(blocks) == 1:
        return next(iter(blocks.values()))
    return jnp.block(
        [[blocks["PP"], jnp.zeros_like(blocks["PC"].mT)], [blocks["PC"], blocks["CC"]]]
    )
