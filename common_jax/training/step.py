"""One optimizer update: gradients summed over microbatches, then AdamW. It never waits."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from common_jax.training.memory import check_host_memory
from common_jax.training.mesh import mesh_platform, replicate

Params = dict[str, Any]
# (trained parameters, frozen arrays, microbatch) -> the microbatch's share of the batch's loss
Loss = Callable[[Params, Any, Any], Float[Array, ""]]

_MAX_GRADIENT_NORM = 1.0
_WARMUP_SHARE = 0.1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    """What training changes. Every device holds all of it."""

    params: Params
    optimizer: optax.OptState
    sums: tuple[Float[Array, ""], Params]  # loss and gradients so far; zero between updates


def adamw(
    learning_rates: Mapping[str, float], weight_decay: float, steps: int
) -> optax.GradientTransformation:
    """Clipped AdamW, with a peak rate for each group of parameters.

    Rates rise linearly over the first tenth of the steps, then fall linearly towards zero.
    """
    warmup = max(1, round(_WARMUP_SHARE * steps))

    def group(peak: float) -> optax.GradientTransformation:
        def rate(step: Any) -> Float[Array, ""]:
            return peak * jnp.minimum((step + 1) / warmup, (steps - step) / (steps - warmup + 1))

        return optax.adamw(rate, weight_decay=weight_decay)

    groups: dict = {name: group(peak) for name, peak in learning_rates.items()}
    return optax.chain(
        optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
        optax.partition(groups, {name: name for name in groups}),
    )


class TrainStep:
    """The jitted programs of an update: `accumulate`, once a microbatch shape, and `apply`.

    Keeping them apart compiles the optimizer once, and needs no branch on the device.
    """

    def __init__(self, loss: Loss, optimizer: optax.GradientTransformation, mesh: Mesh) -> None:
        def accumulate(sums: Any, params: Params, frozen: Any, microbatch: Any) -> Any:
            return jax.tree.map(jnp.add, sums, jax.value_and_grad(loss)(params, frozen, microbatch))

        def apply(state: TrainState) -> tuple[TrainState, Float[Array, "2"]]:
            value, gradients = state.sums
            updates, moments = optimizer.update(gradients, state.optimizer, state.params)
            params: Any = optax.apply_updates(state.params, updates)
            after = TrainState(params, moments, jax.tree.map(jnp.zeros_like, state.sums))
            return after, jnp.stack([value, optax.tree.norm(gradients)])

        everywhere = NamedSharding(mesh, P())
        self.accumulate = jax.jit(accumulate, donate_argnums=0, out_shardings=everywhere)
        self.apply = jax.jit(apply, donate_argnums=0, out_shardings=everywhere)
        self._optimizer, self._mesh = optimizer, mesh
        self._fitting: set[tuple[Any, ...]] = set()

    def abstract_state(self, params: Params) -> TrainState:
        """The shapes of `initial_state(params)`."""

        def build(params: Params) -> TrainState:
            return TrainState(params, self._optimizer.init(params), (jnp.zeros(()), params))

        return jax.eval_shape(build, params)

    def initial_state(self, params: Params) -> TrainState:
        """The state before the first update, on the mesh, from parameters on the host."""
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.abstract_state(params))
        return replicate(dataclasses.replace(zeros, params=params), self._mesh)

    def __call__(
        self, state: TrainState, frozen: Any, microbatches: Iterable[Any]
    ) -> tuple[TrainState, Float[Array, "2"]]:
        """The next state, and the batch's loss and gradient norm. `state` is used up."""
        sums = state.sums
        for microbatch in microbatches:
            self._check_memory(sums, state.params, frozen, microbatch)
            sums = self.accumulate(sums, state.params, frozen, microbatch)
        return self.apply(dataclasses.replace(state, sums=sums))

    def _check_memory(self, sums: Any, params: Params, frozen: Any, microbatch: Any) -> None:
        """Once a shape, on a CPU. The call that follows reuses the compiled program."""
        shapes = tuple(np.shape(x) for x in jax.tree.leaves(microbatch))
        if shapes not in self._fitting and mesh_platform(self._mesh) == "cpu":
            program = self.accumulate.lower(sums, params, frozen, microbatch).compile()
            check_host_memory(program, copies=len(self._mesh.local_devices))
            self._fitting.add(shapes)
