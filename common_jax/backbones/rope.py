"""Rotary position embeddings: their frequencies from a config, and the rotation itself."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from common_jax.errors import InputError

Frequencies = Float[np.ndarray, "pairs"]


@dataclasses.dataclass(frozen=True)
class Rope:
    """Rotary position embeddings: the radians a position, for each pair of features.

    LongRoPE has a second set, for segments longer than `long_after`, and a gain on cos and sin.
    """

    frequencies: tuple[float, ...]
    long_frequencies: tuple[float, ...] = ()
    long_after: int | None = None
    gain: float = 1.0


def rotations(
    rope: Rope, positions: Int[Array, "tokens"], long: Bool[Array, "tokens"]
) -> Float[Array, "tokens 2*pairs"]:
    """Each token's cosines, then its sines. Phases stay in float32, whatever the model's type."""
    frequencies = jnp.array(rope.frequencies, jnp.float32)
    if rope.long_frequencies:
        stretched = jnp.array(rope.long_frequencies, jnp.float32)
        frequencies = jnp.where(long[:, None], stretched, frequencies)
    phases = positions[:, None].astype(jnp.float32) * frequencies
    return rope.gain * jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=-1)


def rotate(
    x: Float[Array, "tokens heads dim"], rotation: Float[Array, "tokens 2*pairs"]
) -> Float[Array, "tokens heads dim"]:
    """Turns feature `i` with feature `i + pairs`. Features past `2 * pairs` pass through."""
    cos, sin = jnp.split(rotation[:, None, None], 2, axis=-1)
    pairs = cos.shape[-1]
    # As one expression over both halves, this and its gradient fuse with the work around them.
    halves = x[..., : 2 * pairs].reshape(*x.shape[:2], 2, pairs)
    turned = halves * cos + halves[:, :, ::-1] * (sin * jnp.array([[-1.0], [1.0]]))
    turned = turned.astype(x.dtype).reshape(*x.shape[:2], -1)
    return jnp.concatenate([turned, x[..., 2 * pairs :]], axis=-1)


def read_rope(parameters: Mapping[str, Any], head_dim: int, max_positions: int) -> Rope:
    """The rotation that a transformers config's `rope_parameters` describe."""
    kind = parameters.get("rope_type", "default")
    if kind != "longrope" and kind not in _SCALINGS:
        raise InputError(
            f"The rope type {kind!r} is not supported; the supported ones are "
            f"{', '.join(_SCALINGS)} and longrope."
        )
    width = int(head_dim * parameters.get("partial_rotary_factor", 1.0))
    exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
    plain = 1 / np.float32(parameters["rope_theta"]) ** exponents
    if kind in _SCALINGS:
        return Rope(tuple(_SCALINGS[kind](plain, parameters).tolist()))
    trained = parameters["original_max_position_embeddings"]
    stretch = max(parameters.get("factor") or max_positions / trained, 1)
    short, long = (
        tuple((plain / np.array(parameters[key], np.float32)).tolist())
        for key in ("short_factor", "long_factor")
    )
    gain = parameters.get("attention_factor") or math.sqrt(1 + math.log(stretch, trained))
    return Rope(short, long, trained, gain)


def _llama3(plain: Frequencies, parameters: Mapping[str, Any]) -> Frequencies:
    """Slows the waves that turn rarely within the trained length, and leaves the quick ones."""
    turns = parameters["original_max_position_embeddings"] * plain / (2 * math.pi)
    low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return plain * (kept + (1 - kept) / parameters["factor"])


_SCALINGS: dict[str, Callable[[Frequencies, Mapping[str, Any]], Frequencies]] = {
    "default": lambda plain, parameters: plain,
    "linear": lambda plain, parameters: plain / parameters["factor"],
    "llama3": _llama3,
}
