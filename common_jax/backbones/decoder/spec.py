"""What tells one decoder from another, read from a transformers config."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from common_jax.backbones.classic.spec import CLASSIC_FAMILIES
from common_jax.backbones.rope import Rope, read_rope
from common_jax.backbones.spec import ACTIVATIONS, Spec, kept_layers
from common_jax.errors import InputError

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
MLP = ("gate_proj", "up_proj", "down_proj")
# These two read features that the tensor axis splits; the others write such features.
REDUCING = ("o_proj", "down_proj")

_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_FULL, _SLIDING = "full_attention", "sliding_attention"


@dataclasses.dataclass(frozen=True)
class LayerSpec:
    """How one layer's attention treats positions."""

    rope: Rope
    window: int | None


@dataclasses.dataclass(frozen=True)
class DecoderSpec(Spec):
    """A decoder's shapes and its architectural options."""

    kv_heads: int
    layers: tuple[LayerSpec, ...]
    attention_scale: float | None = None
    embedding_scale: float = 1.0
    biased: tuple[str, ...] = ()  # the projections with a bias
    qk_norm: bool = False
    gemma_norms: bool = False  # weights 1 + w, and a norm after each block as well as before
    fused: bool = False  # the checkpoint stacks q, k and v in one matrix, and gate and up

    @property
    def depth(self) -> int:
        return len(self.layers)

    @property
    def matrix_groups(self) -> dict[str, tuple[str, ...]]:
        return {"attention": self.matrices(ATTENTION), "mlp": self.matrices(MLP)}

    @property
    def long_after(self) -> int | None:
        """The length past which a segment takes LongRoPE's long frequencies."""
        return self.layers[0].rope.long_after

    def fingerprinted_settings(self) -> list[Any]:
        """All that changes the output beside the weights, as JSON. Stored models hash it."""
        layers = []
        for layer in self.layers:
            rope = layer.rope
            # A frequency's last bit differs between machines, and their rounded sum does not.
            turns = [sum(map(math.log, f)) for f in (rope.frequencies, rope.long_frequencies)]
            rounded = [f"{value:.3f}" for value in (*turns, rope.gain)]
            layers.append([layer.window, rope.long_after, *rounded])
        scales = [self.norm_epsilon, self.attention_scale or 0, self.embedding_scale]
        kinds = [self.heads, self.kv_heads, self.activation, self.gemma_norms]
        return [*kinds, *(f"{scale:.6g}" for scale in scales), layers]

    def shape(self, matrix: str) -> tuple[int, int]:
        """A projection's or a fused matrix's (outputs, inputs)."""
        if matrix in _FUSED:
            return sum(self.shape(part)[0] for part in _FUSED[matrix]), self.hidden
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        widths = {"q_proj": queries, "k_proj": keys, "v_proj": keys, "o_proj": queries}
        inner = widths.get(matrix, self.intermediate)
        return (self.hidden, inner) if matrix in REDUCING else (inner, self.hidden)

    def stored_as(self, projection: str) -> tuple[str, int]:
        """The checkpoint's matrix that holds a projection, and the row where it starts."""
        for matrix, parts in _FUSED.items():
            if self.fused and projection in parts:
                return matrix, sum(self.shape(p)[0] for p in parts[: parts.index(projection)])
        return projection, 0

    def matrices(self, projections: tuple[str, ...] = ATTENTION + MLP) -> tuple[str, ...]:
        """The checkpoint's names for the matrices that hold these projections."""
        return tuple(dict.fromkeys(self.stored_as(name)[0] for name in projections))


class _Family(NamedTuple):
    """How a model type differs from the plainest decoder. The functions read its config."""

    options: Callable[[Any], dict[str, Any]] = lambda config: {}  # fields of `DecoderSpec`
    layer_type: Callable[[Any, int], str] = lambda config, index: _FULL
    partial_rotary: bool = False  # it honours partial_rotary_factor


def _listed(config: Any, index: int) -> str:
    """The layer's type in the config's list. Without a list, every layer has the window."""
    return config.layer_types[index] if hasattr(config, "layer_types") else _SLIDING


def _attention_biases(config: Any) -> tuple[str, ...]:
    return ATTENTION if config.attention_bias else ()


_FAMILIES = {
    "gemma3_text": _Family(
        lambda config: {
            "activation": config.hidden_activation,
            "attention_scale": config.query_pre_attn_scalar**-0.5,
            "embedding_scale": config.hidden_size**0.5,
            "biased": _attention_biases(config),
            "qk_norm": True,
            "gemma_norms": True,
        },
        _listed,
    ),
    "llama": _Family(
        lambda config: {"biased": _attention_biases(config) + (MLP if config.mlp_bias else ())}
    ),
    "mistral": _Family(layer_type=_listed),
    "phi3": _Family(lambda config: {"fused": True}, lambda *_: _SLIDING, partial_rotary=True),
    "qwen2": _Family(lambda config: {"biased": ("q_proj", "k_proj", "v_proj")}, _listed),
    "qwen3": _Family(
        lambda config: {"biased": _attention_biases(config), "qk_norm": True}, _listed
    ),
}


def read_spec(settings: Mapping[str, Any], num_layers: int | None = None) -> DecoderSpec:
    """The spec of the first `num_layers` layers of the model whose `config.json` is `settings`."""
    config = _text_config(settings)
    layers = kept_layers(num_layers, config.num_hidden_layers)
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    family = _FAMILIES[config.model_type]
    options = {"activation": getattr(config, "hidden_act", None)} | family.options(config)
    if options["activation"] not in ACTIVATIONS:
        raise InputError(
            f"The activation {options['activation']!r} is not supported; "
            f"the supported ones are {', '.join(ACTIVATIONS)}."
        )
    return DecoderSpec(
        vocab_size=config.vocab_size,
        hidden=config.hidden_size,
        intermediate=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_dim=head_dim,
        max_positions=config.max_position_embeddings,
        norm_epsilon=config.rms_norm_eps,
        layers=tuple(_layer(config, family, index, head_dim) for index in range(layers)),
        **options,  # type: ignore[arg-type]
    )


def _text_config(settings: Mapping[str, Any]) -> Any:
    """transformers' reading of the settings, which fills defaults and renames old keys."""
    kind = settings.get("model_type")
    if kind != "gemma3" and kind not in _FAMILIES:
        raise InputError(
            f"The model type {kind!r} is not supported; the supported ones are "
            f"gemma3, {', '.join([*_FAMILIES, *CLASSIC_FAMILIES])}."
        )
    from transformers import AutoConfig

    try:
        # transformers edits nested settings in place.
        config = AutoConfig.for_model(**copy.deepcopy(dict(settings))).get_text_config()
    except Exception as error:  # its validators raise many types
        raise InputError(f"transformers rejects the model's config.json: {error}") from error
    return config


def _layer(config: Any, family: _Family, index: int, head_dim: int) -> LayerSpec:
    kind = family.layer_type(config, index)
    if kind not in (_FULL, _SLIDING):
        raise InputError(f"The layer type {kind!r} is not supported.")
    rope = config.rope_parameters.get(kind, config.rope_parameters)
    if not family.partial_rotary and rope.get("partial_rotary_factor", 1.0) != 1.0:
        raise InputError(f"partial_rotary_factor is not supported for {config.model_type} models.")
    window = config.sliding_window if kind == _SLIDING else None
    return LayerSpec(read_rope(rope, head_dim, config.max_position_embeddings), window)
