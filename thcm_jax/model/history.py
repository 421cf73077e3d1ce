"""The edges that end at the predicted codes, from the nodes of every earlier admission.

A code's logit gains three terms, each of which divides exactly among those nodes:

    pooled       Σ_j w_j · value_j · output_c / Σ w     the nodes' signed votes
    chosen       log(1 + Σ_j w_j · key_j · query_c)     a softmax over parents and "no parent"
    recurrence   for the code itself, and for the codes of its category

Keys and queries are positive, so the sum over parents is carried from admission to admission at a
cost that does not grow with the history. Each channel's `w` fades at its own rate, which depends
on the time between admissions. A code's vectors come from its description, its category and a row
of its own.
"""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from common_jax.data.admissions.tidy import Admissions
from common_jax.products import matmul
from thcm_jax.data.nodes import Encode, Standardiser

# Adam moves each weight by about its rate, and these few have far to go.
GAIN = 4.0
RECURRENCE_TERMS = 7
_OWN_TERMS = 5
_WEAK_START, _LARGEST_EXPONENT = -7.0, 15.0

DESCRIPTION_WIDTH = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sources:
    """What `thcm_jax.parents` needs to divide a logit. Channels are values, then keys.

    `kept` is the share of each channel's memory that outlasts the gap before a slot.
    """

    nodes: Float[Array, "steps lanes nodes channels"]
    kept: Float[Array, "steps lanes channels"]
    mass: Float[Array, "steps lanes channels"]
    recurrence: Float[Array, "steps lanes 2 vocabulary"]  # from the code, and from its siblings


def code_table(
    params: dict[str, Array], descriptions: Float[Array, "vocabulary _"], categories: np.ndarray
) -> Float[Array, "vocabulary width"]:
    """Each code's output vector, the logarithm of its query, and its recurrence weights."""
    described = matmul(jax.lax.stop_gradient(descriptions), params["described_kernel"])
    return params["own"] + params["category"][categories] + described


def positive(logarithms: Float[Array, "*shape"], is_query: bool) -> Float[Array, "*shape"]:
    """Keys or queries. Before training, having no parent is likelier than all parents together."""
    return jnp.exp(jnp.minimum(GAIN * logarithms + _WEAK_START * is_query, _LARGEST_EXPONENT))


class CodeTable(nn.Module):
    categories: tuple[int, ...]
    width: int

    @nn.compact
    def __call__(
        self, descriptions: Float[Array, "vocabulary _"]
    ) -> Float[Array, "vocabulary width"]:
        rows = {
            "own": len(self.categories),
            "category": max(self.categories) + 1,
            "described_kernel": descriptions.shape[1],
        }
        zeros = nn.initializers.zeros
        params = {name: self.param(name, zeros, (n, self.width)) for name, n in rows.items()}
        return code_table(params, descriptions, np.array(self.categories))


class Fading(nn.Module):
    """The share of each channel's memory that a slot keeps. Channels start quick to slow."""

    @nn.compact
    def __call__(
        self,
        starts: np.ndarray,
        depth: Int[Array, "steps lanes"],
        gaps: Float[Array, "steps lanes"],
    ) -> Float[Array, "steps lanes channels"]:
        level = self.param("level", nn.initializers.zeros, starts.shape)
        by_gap = self.param("by_gap", nn.initializers.zeros, starts.shape)
        kept = jax.nn.sigmoid(starts + GAIN * (level + by_gap * gaps[..., None]))
        return jnp.where(depth[..., None] > 0, kept, 0)


def remembered(
    news: Float[Array, "steps *shape"], kept: Float[Array, "steps *#shape"]
) -> Float[Array, "steps *shape"]:
    """`memory[t] = news[t] + kept[t] * memory[t - 1]`."""

    def step(before: Array, slot: tuple[Array, Array]) -> tuple[Array, Array]:
        after = slot[0] + slot[1] * before
        return after, after

    return jax.lax.scan(step, jnp.zeros_like(news[0]), (news, kept))[1]


class Recurrence(nn.Module):
    """A term for each code that the patient has had, and one for having had its siblings."""

    categories: tuple[int, ...]

    @nn.compact
    def __call__(
        self,
        z: Float[Array, "steps lanes width"],
        by_code: Float[Array, "vocabulary terms"],
        labels: Int[Array, "steps lanes codes"],
        depth: Int[Array, "steps lanes"],
        gaps: Float[Array, "steps lanes"],
    ) -> Float[Array, "steps lanes 2 vocabulary"]:
        categories = np.array(self.categories)
        now = marks(labels, len(categories))
        first = marks(labels[..., :1], len(categories))  # usually the principal diagnosis
        groups = jnp.where(labels < 0, -1, jnp.asarray(categories)[labels])
        siblings = marks(groups, categories.max() + 1)[..., categories] - now

        continues = (depth > 0)[..., None, None]
        counts = remembered(jnp.stack([now, first, siblings], axis=2), continues)
        count, firsts, relatives = jnp.moveaxis(counts, 2, 0)
        recency = remembered(now, Fading(name="fading")(np.zeros(1), depth, gaps))
        terms = (
            *(count > 0, jnp.log(jnp.maximum(count, 1)), recency, first, firsts > 0),
            *(relatives > 0, siblings > 0),
        )
        shared = GAIN * self.param("shared", nn.initializers.zeros, (RECURRENCE_TERMS,))
        weights = shared + nn.Dense(RECURRENCE_TERMS, name="weights")(z)
        parts = [(weights[..., i, None] + by_code[:, i]) * term for i, term in enumerate(terms)]
        return jnp.stack([sum(parts[:_OWN_TERMS]), sum(parts[_OWN_TERMS:])], axis=2)


def marks(labels: Int[Array, "steps lanes codes"], size: int) -> Float[Array, "steps lanes size"]:
    """How often each slot has each label. Padding counts nowhere."""
    step, lane, _ = np.indices(labels.shape, sparse=True)
    empty = jnp.zeros((*labels.shape[:2], size))
    return empty.at[step, lane, labels].add(1, mode="drop", wrap_negative_indices=False)


def category_numbers(cohort: Admissions, vocabulary: Sequence[str]) -> tuple[int, ...]:
    """A number for each code, which its siblings in the hierarchy share."""
    return tuple(pd.factorize(pd.Series(map(cohort.category, vocabulary)))[0].tolist())


def description_vectors(
    cohort: Admissions, vocabulary: Sequence[str], encode: Encode | None
) -> Float[np.ndarray, "vocabulary width"]:
    """The leading components of the descriptions' vectors. Without BERT, zeros."""
    found = np.zeros((len(vocabulary), DESCRIPTION_WIDTH), np.float32)
    if encode is not None:
        vectors = encode([cohort.describe(code) for code in vocabulary])
        leading = _principal_components(Standardiser.fit(vectors)(vectors), DESCRIPTION_WIDTH)
        found[:, : leading.shape[1]] = leading
    return found


def _principal_components(
    vectors: Float[np.ndarray, "rows features"], count: int
) -> Float[np.ndarray, "rows _"]:
    """At most `count`, with a mean square of 1. Their signs are the same on any machine."""
    vectors = vectors.astype(np.float64)
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1][:, :count]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    components = vectors @ axes
    return (components / np.sqrt(np.mean(components**2) + 1e-12)).astype(np.float32)
