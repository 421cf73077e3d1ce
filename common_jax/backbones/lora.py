"""Low-rank adapters, in the variable collection "lora", with PEFT's shapes and scaling."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, UInt32

from calm_kernels.counter_hash import mix, stir
from common_jax.backbones.spec import Spec
from common_jax.errors import InputError
from common_jax.products import thin_product

DROPPED = "dropped"  # the name, in a policy of `jax.checkpoint`, of an input after dropout


@dataclasses.dataclass(frozen=True)
class LoraSpec:
    """From `first_layer` up, each target `W` acts as `W x + (alpha / rank) B A dropout(x)`."""

    targets: tuple[str, ...] = ()
    rank: int = 8
    alpha: float = 32.0
    dropout: float = 0.0
    first_layer: int = 0

    def of_layer(self, index: int) -> "LoraSpec":
        """A layer's own, which is equal for like layers, so that they share a program."""
        return dataclasses.replace(self, first_layer=0) if index >= self.first_layer else LoraSpec()


def lora_spec(
    spec: Spec,
    targets: str | Sequence[str],
    rank: int,
    alpha: float,
    dropout: float,
    tuned_layers: int | None = None,
) -> LoraSpec:
    """Checks LoRA's settings against a model.

    `targets` holds matrices' names or the groups "all", "attention", "mlp" and "none", in a list
    or separated by commas. `tuned_layers` counts from the top, and None is all.
    """
    every = spec.matrix_groups["attention"] + spec.matrix_groups["mlp"]
    choices = {"all": every, **spec.matrix_groups, "none": (), **{name: (name,) for name in every}}
    chosen: set[str] = set()
    for name in map(str.strip, targets.split(",") if isinstance(targets, str) else targets):
        if name not in choices:
            raise InputError(
                f"This model has no LoRA target {name!r}. Choose from {', '.join(choices)}."
            )
        chosen.update(choices[name])
    if rank < 1 or alpha <= 0 or not 0 <= dropout < 1:
        raise InputError(
            "LoRA needs rank >= 1, alpha > 0 and 0 <= dropout < 1, "
            f"but has rank {rank}, alpha {alpha} and dropout {dropout}."
        )
    if tuned_layers is not None and not 1 <= tuned_layers <= spec.depth:
        raise InputError(
            f"tuned_layers is {tuned_layers}, and {spec.depth} layers of this model run. Give 1 to "
            f"{spec.depth}, or None for all."
        )
    ordered = tuple(name for name in every if name in chosen)
    first = spec.depth - int(tuned_layers) if tuned_layers and ordered else 0
    return LoraSpec(ordered, int(rank), float(alpha), float(dropout), first)


def initial_adapters(spec: Spec, lora: LoraSpec, seed: int) -> dict[str, dict]:
    """The "lora" collection before training, drawn on the host as `Adapter` would draw it."""
    random = np.random.default_rng(seed)

    def adapter(outputs: int, inputs: int) -> dict[str, np.ndarray]:
        a = random.uniform(-1, 1, (lora.rank, inputs)) * inputs**-0.5
        return {"a": a.astype(np.float32), "b": np.zeros((outputs, lora.rank), np.float32)}

    return {
        f"layers_{index}": {f"{name}_lora": adapter(*spec.shape(name)) for name in lora.targets}
        for index in range(lora.first_layer, spec.depth if lora.targets else 0)
    }


class Dropout(NamedTuple):
    """What decides one layer's masks. Each adapter has a mask of its own, as in PEFT."""

    seed: UInt32[Array, ""]
    columns: Mapping[str, UInt32[Array | np.ndarray, "inputs"]]  # by the adapter's name


def layer_dropout(
    spec: Spec, lora: LoraSpec, seed: UInt32[Array, ""] | None, path: str = ""
) -> Dropout | None:
    """That of the layer at `path`; None without a seed. Like layers differ only in these arrays."""
    if seed is None or not lora.dropout:
        return None
    names = {f"{name}_lora": spec.shape(name)[1] for name in lora.targets}
    return Dropout(seed, {name: column_bits(path + name, size) for name, size in names.items()})


class Adapter(nn.Module):
    """One matrix's low-rank update. `b` starts at zero, so training starts from the base model."""

    lora: LoraSpec
    outputs: int
    inputs: int

    def setup(self) -> None:
        def draw_a() -> Float[Array, "rank inputs"]:
            shape, bound = (self.lora.rank, self.inputs), self.inputs**-0.5
            return jax.random.uniform(self.make_rng("params"), shape, minval=-bound, maxval=bound)

        self.a = self.variable("lora", "a", draw_a)
        self.b = self.variable("lora", "b", jnp.zeros, (self.outputs, self.lora.rank))

    def __call__(
        self, x: Float[Array, "tokens inputs"], dropout: Dropout | None
    ) -> Float[Array, "tokens outputs"]:
        return thin_product(self.down(x, dropout), self.up())

    def down(
        self, x: Float[Array, "tokens inputs"], dropout: Dropout | None
    ) -> Float[Array, "tokens rank"]:
        """A dropout(x)."""
        a, rate = self.a.value, self.lora.dropout
        if dropout is not None:
            keep = keep_mask(dropout.seed, dropout.columns[str(self.name)], len(x), rate)
            x, a = checkpoint_name(jnp.where(keep, x, 0), DROPPED), a / (1 - rate)
        return thin_product(x, a)

    def up(self) -> Float[Array, "outputs rank"]:
        """(alpha / rank) B."""
        return self.lora.alpha / self.lora.rank * self.b.value


@functools.cache
def column_bits(stream: str, columns: int) -> UInt32[np.ndarray, "columns"]:
    """A random number for each column, fixed by the stream's name."""
    random = np.random.default_rng(zlib.crc32(stream.encode()))
    return random.integers(2**32, size=columns, dtype=np.uint32)


def keep_mask(
    seed: UInt32[Array, ""], columns: UInt32[Array | np.ndarray, "columns"], rows: int, rate: float
) -> Bool[Array, "rows columns"]:
    """True with probability `1 - rate`, independently for each seed, row and `column_bits`.

    It is a counter hash: `jax.random.bernoulli` would take about a sixth of a step on CPU.
    """
    by_row = mix(mix(seed) + jnp.arange(rows, dtype=jnp.uint32))
    return stir(by_row[:, None] ^ columns) >= jnp.uint32(int(rate * 2**32))
