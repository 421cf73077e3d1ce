"""Trains a rival on the shared loop, and chooses its epoch and shrinkage as the model's are."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float
from scipy.special import expit, logit

from calm_kernels.compiling import jit_for
from common_jax.training.loop import Batch, train
from common_jax.training.mesh import make_mesh, replicate
from common_jax.training.step import Params, TrainStep, adamw, regularised
from thcm_jax.evaluation.metrics import ndcg
from thcm_jax.model.recalibration import FrequencyBlend, target_frequencies
from thcm_jax.rivals.examples import Examples, Steps

logger = logging.getLogger(__name__)

_PATIENCE = 2
_FEWEST_STEPS, _BATCH_SIZES = 64, (8, 128)
_LEARNING_RATE = 6e-3


@dataclasses.dataclass(frozen=True)
class Rival:
    """A network with its inputs.

    Attributes:
        network: from `(inputs, fixed, seed)` to what it adds to each code's log-odds. The seed is
            None in scoring.
        inputs: arrays of a fixed shape for any batch of steps.
        fixed: arrays that every batch shares.
        rates: the share of the learning rate for the groups of parameters that need less.
        start: parameters that the network does not declare, with their first values.
    """

    network: nn.Module
    inputs: Callable[[Steps], Any]
    fixed: Any = ()
    shrinkages: Sequence[float] = (0.3,)
    rates: Mapping[str, float] = dataclasses.field(default_factory=dict)
    start: Params = dataclasses.field(default_factory=dict)
    largest_batch: int = _BATCH_SIZES[1]


def one_device() -> Mesh:
    """Rivals are not sharded. With several hosts, each trains its own copy."""
    return make_mesh(devices=jax.local_devices()[:1])


def dropout(x: Float[Array, "*shape"], rate: float, seed: Array | None) -> Float[Array, "*shape"]:
    if seed is None:
        return x
    key = jax.random.fold_in(jax.random.key(seed), x.size)
    return x * jax.random.bernoulli(key, 1 - rate, x.shape) / (1 - rate)


def trained_scores(
    rival: Rival,
    examples: Examples,
    training: Steps,
    stopping: Steps,
    scored: Steps,
    epochs: int,
    seed: int,
) -> Float[np.ndarray, "scored vocabulary"]:
    """Probabilities from the shrinkage and the epoch that rank the `stopping` steps best.

    They are blended with the codes' frequencies, as the model's are.
    """
    task, fits = _Task(rival, examples, training, stopping, seed), []
    first = task.initial_params()
    rates = {name: _LEARNING_RATE * rival.rates.get(name, 1) for name in first}
    for shrinkage in rival.shrinkages:
        optimizer = adamw(rates, 0, epochs * task.steps_per_epoch)
        optimizer = regularised(optimizer, rates, shrinkage, task.steps_per_epoch)
        step = TrainStep(_Loss(rival.network), optimizer, task.mesh)
        fit = train(task, step, first, epochs=epochs, patience=_PATIENCE, progress_bar=False)
        fits.append((max(row["validation_ndcg"] for row in fit.history), shrinkage, fit.params))
    score, shrinkage, params = max(fits, key=lambda fit: fit[0])
    logger.info(f"Chose shrinkage {shrinkage:g}, with a validation NDCG of {score:.4f}.")
    known, wanted = (expit(task.logits(params, x).astype(np.float64)) for x in (stopping, scored))
    return FrequencyBlend.fit(known, examples.present(stopping), task.frequencies)(wanted)


def _logits(network: nn.Module, params: Params, frozen: Any, inputs: Any, seed: Any) -> Any:
    prior, fixed = frozen
    with jax.default_matmul_precision("highest"):
        return prior + network.apply({"params": params}, inputs, fixed, seed)


@functools.lru_cache(8)
def _scorer(network: nn.Module) -> Callable[[Params, Any, Any], Float[Array, "steps vocabulary"]]:
    return jit_for(jax.default_backend(), functools.partial(_logits, network, seed=None))


@dataclasses.dataclass(frozen=True)
class _Loss:
    network: nn.Module

    def __call__(self, params: Params, frozen: Any, batch: Any) -> Float[Array, ""]:
        inputs, targets, seed = batch
        logits = _logits(self.network, params, frozen, inputs, seed)
        return optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=-1).mean()


class _Task:
    metric, unit = "ndcg", "admissions"

    def __init__(
        self, rival: Rival, examples: Examples, training: Steps, stopping: Steps, seed: int
    ) -> None:
        self._rival, self._examples, self._seed = rival, examples, seed
        self._training, self._stopping = training, stopping
        self._size = min(max(len(training) // _FEWEST_STEPS, _BATCH_SIZES[0]), rival.largest_batch)
        self.mesh, self.steps_per_epoch = one_device(), -(-len(training) // self._size)
        self.frequencies = target_frequencies(examples.targets[training])
        prior = replicate(logit(self.frequencies).astype(np.float32), self.mesh)
        self.frozen = prior, jax.device_put(rival.fixed, prior.sharding)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self._seed, 1, epoch])
        # The last batch is filled up with the first steps.
        order = np.resize(rng.permutation(self._training), (self.steps_per_epoch, self._size))
        seeds = rng.integers(2**31, size=len(order), dtype=np.uint32)
        for steps, seed in zip(order[start:], seeds[start:], strict=True):
            arrays = self._rival.inputs(steps), self._examples.present(steps), seed
            yield Batch([arrays], {"admissions": len(steps)})

    def validate(self, params: Params, epoch: int) -> float:
        return ndcg(self.logits(params, self._stopping), self._examples.present(self._stopping))

    def logits(self, params: Params, steps: Steps) -> Float[np.ndarray, "steps vocabulary"]:
        params = jax.device_put(params, self.frozen[0].sharding)
        score = _scorer(self._rival.network)
        batches = np.resize(steps, (-(-len(steps) // self._size), self._size))
        found = [score(params, self.frozen, self._rival.inputs(own)) for own in batches]
        return np.concatenate(found)[: len(steps)]

    def initial_params(self) -> Params:
        """Drawn on the host. The first logits are close to the codes' frequencies."""
        rival, rng = self._rival, np.random.default_rng([self._seed, 0])
        inputs = rival.inputs(np.resize(self._training, self._size))
        shapes = jax.eval_shape(rival.network.init, jax.random.key(0), inputs, rival.fixed, None)
        params = {}
        for path, array in sorted(flatten_dict(shapes["params"]).items()):
            spread = {"embedding": 0.3, "kernel": np.prod(array.shape[:-1]) ** -0.5}.get(
                path[-1], 0
            )
            spread *= 0.1 if path[0] == "output" else 1
            params[path] = rng.normal(0, spread, array.shape).astype(np.float32)
        return unflatten_dict(params) | rival.start
