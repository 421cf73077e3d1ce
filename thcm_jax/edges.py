"""Stage 3's edges: each node chooses its parent of each type by Gumbel-Softmax.

Weights are stored `[child, parent]`, the transpose of the adjacency A, so `weights @ x` carries
messages along the edges.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from calm_kernels import gumbel_softmax
from calm_kernels.counter_hash import grid_bits
from thcm_jax.histories import CODES, PROPOSITIONS

# type: (the parents' kind, the children's kind)
INTRA_TYPES = {
    "PP": (PROPOSITIONS, PROPOSITIONS),
    "PC": (PROPOSITIONS, CODES),
    "CC": (CODES, CODES),
}
INTER = "inter"

_NO_PARENT_PLACE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class NodeSet:
    """Nodes of every slot, as rows of a table of projected features; -1 is padding.

    `places` numbers the nodes for their random draws, whatever the padding. `shares` and
    `contrast_shares` are 1 over the count of a node's kind in its slot.
    """

    table: Float[Array, "strings hidden"]
    ids: Int[Array, "steps lanes nodes"]
    earlier: Int[Array, "steps lanes nodes"]
    contrast: Int[Array, "steps lanes drawn"]
    places: Int[np.ndarray, "nodes"]
    shares: Float[Array, "steps lanes nodes"]
    contrast_shares: Float[Array, "steps lanes drawn"]

    @classmethod
    def join(cls, sets: Sequence[Self]) -> Self:
        offsets = np.cumsum([0, *(len(nodes.table) for nodes in sets[:-1])]).tolist()

        def rows(name: str) -> Array:
            parts = zip((getattr(nodes, name) for nodes in sets), offsets, strict=True)
            return jnp.concat([jnp.where(ids < 0, -1, ids + by) for ids, by in parts], axis=-1)

        return cls(
            jnp.concat([nodes.table for nodes in sets]),
            rows("ids"),
            rows("earlier"),
            rows("contrast"),
            np.concatenate([nodes.places for nodes in sets]),
            jnp.concat([nodes.shares for nodes in sets], axis=-1),
            jnp.concat([nodes.contrast_shares for nodes in sets], axis=-1),
        )


def take(table: Float[Array, "rows width"], ids: Int[Array, "*ids"]) -> Float[Array, "*ids width"]:
    """`table[ids]`. Padding reads the first row, so its reader must mask it."""
    return table.at[jnp.maximum(ids, 0)].get(mode="promise_in_bounds")


class EdgeScorer(nn.Module):
    """One edge type. The logit of i → j is `key(x_i) · query(x_j) / √rank - log(candidates)`.

    The "no parent" slot has a learned key and no offset: before any training it is as likely as
    all the candidates together, however many there are. The module's name is the edge type.
    """

    rank: int
    optional_parent: bool

    @nn.compact
    def __call__(
        self,
        parents: NodeSet,
        children: NodeSet,
        temperature: Float[Array, ""],
        seeds: UInt32[Array, "steps lanes"] | None,
    ) -> tuple[Float[Array, "steps lanes children parents"], Float[Array, ""]]:
        """The sampled weights, and the parent-fit loss summed over the slots."""
        ids = parents.earlier if self.name == INTER else parents.ids
        places = parents.places
        key_table = nn.Dense(self.rank, name="key")(parents.table)
        query_table = nn.Dense(self.rank, name="query")(children.table) * self.rank**-0.5
        candidates = (ids >= 0).sum(axis=-1)[..., None, None]
        if self.optional_parent:
            no_parent = self.param("no_parent", nn.initializers.zeros, (1, self.rank))
            ids = jnp.pad(ids, [(0, 0), (0, 0), (0, 1)], constant_values=len(key_table))
            key_table = jnp.concat([key_table, no_parent])
            places = np.append(places, _NO_PARENT_PLACE)
        keys, is_node = take(key_table, ids), places != _NO_PARENT_PLACE

        def logits_of(child_ids: Array, candidates: Array) -> Array:
            scores = jnp.einsum("tljr,tlir->tlji", take(query_table, child_ids), keys)
            return scores - is_node * jnp.log(jnp.maximum(candidates, 1))

        open_to_any = (ids >= 0)[..., None, :]
        allowed, own_candidates = open_to_any & (children.ids >= 0)[..., None], candidates
        if parents is children and self.name != INTER:
            allowed &= children.places[:, None] != places
            own_candidates = candidates - 1
        logits = logits_of(children.ids, own_candidates)
        bits = None if seeds is None else grid_bits(seeds, str(self.name), children.places, places)
        weights = gumbel_softmax(logits, allowed, temperature, bits)[..., : is_node.sum()]

        real = self._evidence(logits, allowed)
        drawn = self._evidence(logits_of(children.contrast, candidates), open_to_any)
        fit = (children.shares * jax.nn.softplus(-real)).sum(axis=-1)
        fit += (children.contrast_shares * jax.nn.softplus(drawn)).sum(axis=-1)
        return weights, jnp.where(own_candidates[..., 0, 0] > 0, fit, 0).sum()

    def _evidence(
        self, logits: Float[Array, "*nodes choices"], allowed: Bool[Array, "*#nodes choices"]
    ) -> Float[Array, "*nodes"]:
        """The log-odds that a node belongs with these candidates, and was not drawn at random.

        It is the log of the mean of exp(score) over the choices of parent. Fitted as a classifier,
        it makes a score the log of how much likelier the parent makes the child, and so makes the
        softmax the posterior over parents.
        """
        total = jax.nn.logsumexp(jnp.where(allowed, logits, -1e4), axis=-1)
        return total - np.log(2) * self.optional_parent
