"""What the specs of decoders and of BERT have in common."""

import abc
import dataclasses
import functools
from collections.abc import Callable

import jax
from jaxtyping import Array

from common_jax.errors import InputError


def _gelu(x: Array) -> Array:
    """With erf, which a CPU computes 2.5 times as fast as the erfc of `jax.nn.gelu`."""
    wide = x.astype("float32")
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


# The MLPs' activations, under the names that a config.json gives them.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class Spec(abc.ABC):
    """A backbone's shapes, whatever its kind."""

    vocab_size: int
    hidden: int  # the width of a token's state
    intermediate: int
    heads: int
    head_dim: int  # the width of an attention head
    max_positions: int  # the most tokens in a segment
    norm_epsilon: float
    activation: str

    @property
    @abc.abstractmethod
    def depth(self) -> int:
        """How many layers run."""

    @property
    @abc.abstractmethod
    def matrix_groups(self) -> dict[str, tuple[str, ...]]:
        """A layer's matrices, which LoRA can adapt: those of "attention" and those of "mlp"."""

    @abc.abstractmethod
    def shape(self, matrix: str) -> tuple[int, int]:
        """A matrix's (outputs, inputs)."""

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        """The `shape` of each of a layer's matrices."""
        return [self.shape(name) for group in self.matrix_groups.values() for name in group]


def spaced_taps(depth: int, layers: int) -> tuple[int, ...]:
    """How deep the states lie that are pooled beside the last layer's, to make `layers` in all.

    They are evenly spaced over the upper half, where a layer's states predict about equally well.
    """
    depths = {round(depth * (1 - step / (2 * layers))) for step in range(layers)}
    return tuple(sorted(depths - {0, depth}))


def state_width(spec: Spec, taps: tuple[int, ...]) -> int:
    """That of the tapped layers' states and the last layer's, side by side."""
    return spec.hidden * (len(taps) + 1)


def kept_layers(num_layers: int | None, total: int) -> int:
    """How many of a model's `total` layers run; all of them for None."""
    if num_layers is not None and not 1 <= num_layers <= total:
        raise InputError(f"num_layers is {num_layers}; this model allows 1 to {total}, or None.")
    return num_layers or total
