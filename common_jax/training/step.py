"""One optimizer update: gradients summed over microbatches, then AdamW."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from common_jax.cores import core_count, in_threads
from common_jax.training.memory import host_room
from common_jax.training.mesh import constrain, is_one_cpu, mesh_platform, replicate
from common_jax.training.stages import Staged

Params = dict[str, Any]
# (trained parameters, frozen arrays, microbatch) -> the microbatch's share of the batch's loss
Loss = Callable[[Params, Any, Any], Float[Array, ""]]

_MAX_GRADIENT_NORM = 1.0
_WARMUP_SHARE = 0.1
_AVERAGE_START = 8
_REMEMBERED_LOSSES = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    """What training changes. Every device holds all of it."""

    params: Params
    optimizer: optax.OptState
    sums: tuple[Float[Array, ""], Params]  # loss and gradients so far; zero between updates


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AdamW:
    """Clipped AdamW, with a peak rate for each group of parameters. Build it with `adamw`.

    Rates rise linearly over `warmup` steps, then fall linearly towards zero. The numbers are
    arguments of the compiled update, so a fit with others compiles nothing.

    Attributes:
        shrinkage: further weight decay for the matrices of some groups.
        horizon: if given, the weights to validate and keep are an average over about so many steps.
    """

    peaks: dict[str, Any]
    weight_decay: Any
    steps: Any
    warmup: Any
    shrinkage: dict[str, Any] = dataclasses.field(default_factory=dict)
    horizon: Any = None

    def transformation(self) -> optax.GradientTransformation:
        steps, warmup = self.steps, self.warmup

        def group(name: str, peak: Float[Array, ""]) -> optax.GradientTransformation:
            def rate(step: Any) -> Float[Array, ""]:
                falling = (steps - step) / (steps - warmup + 1)
                return peak * jnp.minimum((step + 1) / warmup, falling)

            if name in self.shrinkage:
                decay = self.weight_decay + self.shrinkage[name]
                return optax.adamw(rate, weight_decay=decay, mask=_matrices)
            return optax.adamw(rate, weight_decay=self.weight_decay)

        groups: dict = {name: group(name, peak) for name, peak in self.peaks.items()}
        return optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.partition(groups, {name: name for name in groups}),
            *([] if self.horizon is None else [_averaging(self.horizon)]),
        )


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _averaging(horizon: Float[Array, ""]) -> optax.GradientTransformation:
    """Keeps a count and a moving average of the weights, which soon forgets the first steps."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count, average = state
        share = jnp.maximum(1 / horizon, _AVERAGE_START / (count + _AVERAGE_START))
        after = optax.apply_updates(params, updates)
        return updates, (count + 1, optax.incremental_update(after, average, share))

    return optax.GradientTransformation(lambda params: (jnp.zeros(()), params), update)


def adamw(learning_rates: Mapping[str, float], weight_decay: float, steps: int) -> AdamW:
    """It warms up over the first tenth of the steps."""
    return AdamW(
        peaks={name: np.float32(peak) for name, peak in learning_rates.items()},
        weight_decay=np.float32(weight_decay),
        steps=np.int32(steps),
        warmup=np.int32(max(1, round(_WARMUP_SHARE * steps))),
    )


def regularised(
    optimizer: AdamW, groups: Iterable[str], shrinkage: float, steps_per_epoch: int
) -> AdamW:
    """Averages the weights over an epoch, and shrinks the groups' matrices by about e^-shrinkage.

    Both are measured in epochs, so they mean the same at any batch size. In a very short epoch the
    decay is capped, or no weight could grow.
    """
    by_step = shrinkage / steps_per_epoch / max(optimizer.peaks.values())
    decays = dict.fromkeys(groups, np.float32(min(by_step, shrinkage)))
    return dataclasses.replace(optimizer, shrinkage=decays, horizon=np.float32(steps_per_epoch))


class TrainStep:
    """The programs of an update: `accumulate`, once a microbatch shape, and `apply`.

    Keeping them apart compiles the optimizer once, and needs no branch on the device. Steps with
    equal losses share their programs, so a loss should be a value, such as a frozen dataclass.
    """

    def __init__(self, loss: Loss, optimizer: AdamW, mesh: Mesh) -> None:
        self.accumulate, self.apply = _accumulator(loss, mesh), _applier(mesh)
        self.optimizer, self._mesh = optimizer, mesh
        self._room: dict[tuple[Any, ...], int] = {}

    def abstract_state(self, params: Params) -> TrainState:
        """The shapes of `initial_state(params)`."""

        def build(params: Params) -> TrainState:
            moments = self.optimizer.transformation().init(params)
            return TrainState(params, moments, (jnp.zeros(()), params))

        return jax.eval_shape(build, params)

    def candidate(self, state: TrainState) -> Params:
        """The weights that validation judges."""
        steps: Any = state.optimizer
        return state.params if self.optimizer.horizon is None else steps[-1][1]

    def initial_state(self, params: Params) -> TrainState:
        """The state before the first update, on the mesh, from parameters on the host."""
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.abstract_state(params))
        return replicate(dataclasses.replace(zeros, params=params), self._mesh)

    def __call__(
        self, state: TrainState, frozen: Any, microbatches: Iterable[Any]
    ) -> tuple[TrainState, Float[Array, "2"]]:
        """The next state, and the batch's loss and gradient norm. `state` is used up."""
        if is_one_cpu(self._mesh):
            sums = self._side_by_side(state, frozen, list(microbatches))
        else:
            sums = state.sums
            for microbatch in microbatches:
                self._room_for(state, frozen, microbatch)
                sums = self.accumulate(sums, state.params, frozen, microbatch)
        return self.apply(dataclasses.replace(state, sums=sums), self._placed_optimizer)

    @functools.cached_property
    def _placed_optimizer(self) -> AdamW:
        return replicate(self.optimizer, self._mesh)

    def _side_by_side(self, state: TrainState, frozen: Any, microbatches: list[Any]) -> Any:
        """Each core takes a microbatch, as far as memory allows. They are summed in their order."""
        threads = min(core_count(), *(self._room_for(state, frozen, x) for x in microbatches))
        share = functools.partial(self.accumulate, state.sums, state.params, frozen)
        if len(microbatches) == 1:  # It need not be waited for.
            return share(microbatches[0])
        shares = in_threads(lambda x: jax.block_until_ready(share(x)), microbatches, threads)
        return functools.reduce(_add, shares)

    def _room_for(self, state: TrainState, frozen: Any, microbatch: Any) -> int:
        """How many like it a CPU's memory holds at once. Later calls reuse these programs."""
        shapes = tuple(np.shape(x) for x in jax.tree.leaves(microbatch))
        if shapes not in self._room and mesh_platform(self._mesh) == "cpu":
            compiled = self.accumulate.compile(state.sums, state.params, frozen, microbatch)
            self._room[shapes] = host_room(len(self._mesh.local_devices) * compiled.temporary_bytes)
        return self._room.get(shapes, 1)


@jax.jit
def _add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


@functools.lru_cache(_REMEMBERED_LOSSES)
def _accumulator(loss: Loss, mesh: Mesh) -> Staged:
    def accumulate(sums: Any, params: Params, frozen: Any, microbatch: Any) -> Any:
        found = jax.value_and_grad(loss)(params, frozen, microbatch)
        return jax.tree.map(lambda total, x: constrain(total + x, mesh), sums, found)

    return Staged(accumulate, mesh, out_shardings=NamedSharding(mesh, P()))


@functools.cache
def _applier(mesh: Mesh) -> Staged:
    def apply(state: TrainState, optimizer: AdamW) -> tuple[TrainState, Float[Array, "2"]]:
        value, gradients = state.sums
        update = optimizer.transformation().update
        updates, moments = update(gradients, state.optimizer, state.params)
        params: Any = optax.apply_updates(state.params, updates)
        after = TrainState(params, moments, jax.tree.map(jnp.zeros_like, state.sums))
        return after, jnp.stack([value, optax.tree.norm(gradients)])

    return Staged(apply, mesh, donate_argnums=0, out_shardings=NamedSharding(mesh, P()))
