"""The networks and losses of "Additive Large Language Models for Semi-Structured Text".

h_i = decoder(x_i)        l_i = head_i(h_i)        z = mean_i(l_i) + b

The black box is the case of one segment, the whole record. With pairs,

z = (1 - beta) mean_i(l_i) + beta mean_ij(l_ij) + b

where l_ij = w_ij (U_i h_i * U_j h_j) in CALM², and head_ij(decoder(x_i x_j)) for pairs of texts.
The other blocks are fitted before a network trains, and enter z as an offset.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Shaped, UInt32

from calm_jax.model.variants import Form
from calm_jax.outcomes import Classes
from common_jax.backbones.encoding import Network
from common_jax.backbones.lora import initial_adapters
from common_jax.backbones.packing import PackedRows
from common_jax.backbones.spec import state_width
from common_jax.training.mesh import replicate, take_rows
from common_jax.training.step import Params

_EXACT = "highest"


@dataclasses.dataclass(frozen=True)
class Objective:
    """What the loss depends on besides arrays. The default is plain CALM's.

    `temperature` and `alpha` apply to a batch that has a teacher's logits.
    """

    form: Form | None = None
    temperature: float = 1.0
    alpha: float = 0.0
    label_loss: Callable[[Array, Array], Array] = Classes.training_loss


@dataclasses.dataclass(frozen=True)
class Loss:
    """The loss as a value, so that equal fits share their programs. A frozen backbone is None."""

    module: Network | None
    objective: Objective = Objective()

    def __call__(self, params: Params, frozen: dict[str, Any], batch: Any) -> Float[Array, ""]:
        """The microbatch's share of the batch's mean loss."""
        if self.module is None:
            return loss_of_states(params, batch, self.objective)
        z = logits(self.module, params, frozen, batch, self.objective.form)
        return loss_of_logits(z, batch.targets, self.objective)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Targets:
    """What some records' logits are compared with, and what they get from outside the backbone."""

    labels: Shaped[Array, "records *parts"]
    weights: Float[Array, "records"]  # shares of the whole batch; 0 for padding
    teacher: Float[Array, "records classes"] | None = None
    offsets: Float[Array, "records classes"] | None = None
    numbers: Float[Array, "records columns shapes"] | None = None  # CALM²'s h for a number


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pooling:
    """Where a text may take several segments or none: each one's column, and its share of it."""

    columns: Int[Array, "records segments"]
    shares: Float[Array, "records segments"]  # 0 for padding


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackedRecords:
    """A microbatch. Every array but the seed is split over the shards on its first axis."""

    rows: PackedRows
    slots: Int[Array, "records segments"]  # each segment's place among the pooled states
    targets: Targets
    seed: UInt32[Array, ""] | None
    pooling: Pooling | None = None  # None where each column is one segment


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FrozenRecords:
    """A microbatch for a frozen backbone, whose states were read before training."""

    states: Float[Array, "records columns hidden"]  # standardised
    targets: Targets


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Standardiser:
    """A fixed shift and scale before the heads, which stay affine in the state.

    A component's states share a large mean, since all follow the same name. Taking it out lets a
    head learn from what differs, at one learning rate for any backbone.
    """

    means: Float[Any, "columns hidden"]  # NumPy's, or placed on the devices
    scales: Float[Any, "columns"]

    def __call__(self, states: Float[Any, "records columns hidden"]) -> Any:
        return (states - self.means) / self.scales[:, None]


def term_shares(form: Form) -> Float[np.ndarray, "terms"]:
    """(1 - beta) / M for a main term, and beta over the number of pairs for a pair."""
    mains, pairs = 1 if form.whole else len(form.components), len(form.pairs)
    shares = [(1 - form.pair_weight) / mains, form.pair_weight / max(pairs, 1)]
    return np.repeat(shares, [mains, pairs])


def fit_standardiser(
    states: Float[np.ndarray, "records columns hidden"],
    weights: Float[np.ndarray, "records"] | None = None,
) -> Standardiser:
    """From a sample's states before training."""
    shares = None if weights is None else weights.astype(states.dtype)
    means = np.average(states, axis=0, weights=shares)
    variances = np.average((states - means) ** 2, axis=0, weights=shares).mean(axis=1)
    # A component that is constant throughout the sample has no spread of its own.
    floor = max(0.1 * variances.mean(), 1e-4 * np.mean(means**2))
    return Standardiser(means=means, scales=np.sqrt(np.maximum(variances, floor)))


def initial_params(
    module: Network | None,
    columns: int,
    prior: Float[np.ndarray, "classes"],
    seed: int,
    form: Form | None = None,
    number_shapes: int = 0,
) -> Params:
    """Parameters that predict the classes' `prior` shares for every record."""
    hidden, classes = state_width(module.spec, module.taps) if module else 0, len(prior)
    heads = np.zeros((columns, hidden, classes), np.float32)
    params: Params = {
        "lora": initial_adapters(module.spec, module.lora, seed) if module else {},
        "heads": {"weights": heads, "bias": np.log(prior).astype(np.float32)},
    }
    if form and form.pair_rank:
        random = np.random.default_rng([seed, 3])

        def projection(inputs: int) -> Float[np.ndarray, "columns inputs rank"]:
            draw = random.normal(size=(columns, inputs, form.pair_rank))
            return (draw * max(inputs, 1) ** -0.5).astype(np.float32)

        params["projections"] = projection(hidden)
        params["pair_heads"] = np.zeros((len(form.pairs), form.pair_rank, classes), np.float32)
        if number_shapes:
            params["number_projections"] = projection(number_shapes)
    return params


def head_logits(
    params: Params,
    states: Float[Array, "records columns hidden"],
    form: Form | None,
    numbers: Float[Array, "records columns shapes"] | None = None,
) -> Float[Array, "records classes"]:
    """z from standardised states."""
    terms, bias = _by_column(states, params["heads"]["weights"]), params["heads"]["bias"]
    if form is None or not form.pairs:
        return terms.mean(axis=1) + bias
    shares = term_shares(form).astype(np.float32)
    z = (shares[: terms.shape[1], None] * terms).sum(axis=1) + bias
    if not form.pair_rank:
        return z
    projections = _by_column(states, params["projections"])
    if numbers is not None:
        projections += _by_column(numbers, params["number_projections"])
    return z + shares[-1] * _sum_of_pairs(params, projections, form)


def final_states(
    module: Network,
    params: Params,
    frozen: dict[str, Any],
    rows: PackedRows,
    seed: UInt32[Array, ""] | None,
) -> Float[Array, "pooled hidden"]:
    """h for each distinct segment. `frozen` holds the backbone's "weights" and a "standardiser"."""
    pooled: Any = module.apply({"params": frozen["weights"], "lora": params["lora"]}, rows, seed)
    return pooled.astype(jnp.float32)


def column_states(
    states: Float[Array, "records segments hidden"],
    pooling: Pooling | None,
    standardiser: Standardiser,
) -> Float[Array, "records columns hidden"]:
    """Each column's standardised h: the mean over its segments, or 0 where it has none."""
    if pooling is None:
        return standardiser(states)
    shares = jax.nn.one_hot(pooling.columns, len(standardiser.scales)) * pooling.shares[..., None]
    means = jnp.einsum("rsc,rsh->rch", shares, states, precision=_EXACT)
    return standardiser(means) * shares.any(axis=1)[..., None]


def logits(
    module: Network,
    params: Params,
    frozen: dict[str, Any],
    batch: PackedRecords,
    form: Form | None = None,
) -> Float[Array, "records classes"]:
    """z for each record."""
    pooled = final_states(module, params, frozen, batch.rows, batch.seed)
    by_segment = take_rows(pooled, batch.slots, module.execution.mesh)
    states = column_states(by_segment, batch.pooling, frozen["standardiser"])
    return head_logits(params, states, form, batch.targets.numbers)


def loss_of_states(params: Params, batch: FrozenRecords, objective: Objective) -> Float[Array, ""]:
    """The microbatch's share of the batch's mean loss, from states that are already known."""
    z = head_logits(params, batch.states, objective.form, batch.targets.numbers)
    return loss_of_logits(z, batch.targets, objective)


def loss_of_logits(
    z: Float[Array, "records classes"], targets: Targets, objective: Objective
) -> Float[Array, ""]:
    """The labels' loss; with a teacher, (1 - alpha) of it and alpha T² KL(teacher || student)."""
    if targets.offsets is not None:
        z += targets.offsets
    each = objective.label_loss(z, targets.labels)
    if targets.teacher is not None:
        t, alpha = objective.temperature, objective.alpha
        teacher, student = jax.nn.log_softmax(targets.teacher / t), jax.nn.log_softmax(z / t)
        divergence = optax.losses.kl_divergence_with_log_targets(student, teacher)
        each = (1 - alpha) * each + alpha * t**2 * divergence
    return jnp.sum(targets.weights * each)


def dropout_seed(random: np.random.Generator | None, mesh: jax.sharding.Mesh) -> Any:
    """A row's seed on every device; without a generator, None, which turns dropout off."""
    return None if random is None else replicate(random.integers(2**32, dtype=np.uint32), mesh)


def _by_column(
    inputs: Float[Any, "records columns inputs"], maps: Float[Any, "columns inputs outputs"]
) -> Float[Any, "records columns outputs"]:
    return jnp.matmul(inputs.swapaxes(0, 1), maps, precision=_EXACT).swapaxes(0, 1)


def _sum_of_pairs(
    params: Params, projected: Float[Array, "records components rank"], form: Form
) -> Float[Array, "records classes"]:
    """The sum of l_ij, as a quadratic form: no array has both a record's and a pair's axis."""
    heads, size = params["pair_heads"], projected.shape[1]
    table = jnp.zeros((size, size, *heads.shape[1:])).at[*form.members].set(heads)
    partners = jnp.einsum("rik,ijkc->rjkc", projected, table, precision=_EXACT)
    return (partners * projected[..., None]).sum(axis=(1, 2))
