"""What tells one classic Transformer from another, read from its `config.json`.

A classic Transformer has learned positions, LayerNorm and a plain MLP. It may be an encoder, as
BERT is, or a decoder, as GPT-2 is.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from common_jax.backbones.spec import ACTIVATIONS, Spec, kept_layers
from common_jax.errors import InputError


class Family(NamedTuple):
    """How a model type computes, and what its checkpoints call each part."""

    settings: Mapping[str, tuple[str, Any]]  # for a spec's field, config.json's key and its default
    causal: bool
    norms_first: bool  # a block normalises its input, not its sum, and a norm ends the stack
    prefix: str  # before every name, in a checkpoint that has a task's head
    tables: Mapping[str, str]  # the embeddings, by our name for each
    layers: str
    matrices: Mapping[str, str]  # a layer's, by our name for each, with the MLP's two last
    attention_norm: str
    output_norm: str
    outer_norm: str  # the one outside the layers
    transposed: bool = False  # matrices are stored as (inputs, outputs)
    # More fields of the spec, from config.json and the fields that `settings` gave.
    derived: Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]] = lambda *_: {}


def _gpt2_fields(config: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    if not config.get("scale_attn_weights", True):
        raise InputError("A GPT-2 with scale_attn_weights = False is not supported.")
    return {
        "intermediate": config.get("n_inner") or 4 * fields["hidden"],
        "scale_by_layer": bool(config.get("scale_attn_by_inverse_layer_idx")),
        "token_types": 0,
    }


_BERT = Family(
    settings={
        "vocab_size": ("vocab_size", 30522),
        "hidden": ("hidden_size", 768),
        "intermediate": ("intermediate_size", 3072),
        "heads": ("num_attention_heads", 12),
        "layers": ("num_hidden_layers", 12),
        "max_positions": ("max_position_embeddings", 512),
        "token_types": ("type_vocab_size", 2),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
        "activation": ("hidden_act", "gelu"),
    },
    causal=False,
    norms_first=False,
    prefix="bert.",
    tables={
        "words": "embeddings.word_embeddings",
        "types": "embeddings.token_type_embeddings",
        "positions": "embeddings.position_embeddings",
    },
    layers="encoder.layer",
    matrices={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "mix": "attention.output.dense",
        "up": "intermediate.dense",
        "down": "output.dense",
    },
    attention_norm="attention.output.LayerNorm",
    output_norm="output.LayerNorm",
    outer_norm="embeddings.LayerNorm",
)
CLASSIC_FAMILIES = {
    "gpt2": Family(
        settings={
            "vocab_size": ("vocab_size", 50257),
            "hidden": ("n_embd", 768),
            "heads": ("n_head", 12),
            "layers": ("n_layer", 12),
            "max_positions": ("n_positions", 1024),
            "norm_epsilon": ("layer_norm_epsilon", 1e-5),
            "activation": ("activation_function", "gelu_new"),
        },
        causal=True,
        norms_first=True,
        prefix="transformer.",
        tables={"words": "wte", "positions": "wpe"},
        layers="h",
        matrices={
            "qkv": "attn.c_attn",
            "mix": "attn.c_proj",
            "up": "mlp.c_fc",
            "down": "mlp.c_proj",
        },
        attention_norm="ln_1",
        output_norm="ln_2",
        outer_norm="ln_f",
        transposed=True,
        derived=_gpt2_fields,
    ),
    "bert": _BERT,
    "megatron-bert": _BERT._replace(
        settings={
            **_BERT.settings,
            "vocab_size": ("vocab_size", 29056),
            "hidden": ("hidden_size", 1024),
            "intermediate": ("intermediate_size", 4096),
            "heads": ("num_attention_heads", 16),
            "layers": ("num_hidden_layers", 24),
        },
        norms_first=True,
        attention_norm="attention.ln",
        output_norm="ln",
        outer_norm="encoder.ln",
    ),
}
# transformers takes these keys too, in place of GPT-2's own.
_SYNONYMS = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}


@dataclasses.dataclass(frozen=True)
class ClassicSpec(Spec):
    """A classic Transformer's shapes. `model_type` names its row of `CLASSIC_FAMILIES`."""

    model_type: str
    layers: int
    token_types: int
    scale_by_layer: bool = False  # layer n divides its attention scores by n, as BioMedLM does

    @property
    def family(self) -> Family:
        return CLASSIC_FAMILIES[self.model_type]

    @property
    def depth(self) -> int:
        return self.layers

    @property
    def matrix_groups(self) -> dict[str, tuple[str, ...]]:
        *attention, up, down = self.family.matrices
        return {"attention": tuple(attention), "mlp": (up, down)}

    def shape(self, matrix: str) -> tuple[int, int]:
        """A matrix's (outputs, inputs)."""
        outputs = {"up": self.intermediate, "qkv": 3 * self.hidden}.get(matrix, self.hidden)
        return outputs, self.intermediate if matrix == "down" else self.hidden


def classic_type(settings: Mapping[str, Any]) -> str | None:
    """The config's model type if it is a classic Transformer's, or else None.

    Configs older than transformers 2.4, as many clinical BERTs have, name no model type.
    """
    kind = settings.get("model_type", "bert" if "type_vocab_size" in settings else None)
    return kind if isinstance(kind, str) and kind in CLASSIC_FAMILIES else None


def is_bert(settings: Mapping[str, Any]) -> bool:
    """Whether the config is that of a bidirectional encoder."""
    kind = classic_type(settings)
    return kind is not None and not CLASSIC_FAMILIES[kind].causal


def read_classic_spec(settings: Mapping[str, Any], num_layers: int | None = None) -> ClassicSpec:
    """The spec of the first `num_layers` layers of the model whose `config.json` is `settings`."""
    values: dict[str, Any] = {"model_type": classic_type(settings)}
    family = CLASSIC_FAMILIES[values["model_type"]]
    for field, (key, default) in family.settings.items():
        key = _SYNONYMS[key] if _SYNONYMS.get(key) in settings else key
        value = values[field] = settings.get(key, default)
        if not _is_usable(value, default):
            raise InputError(f"{key} = {value!r} in config.json is not supported.")
    values |= family.derived(settings, values)
    spec = ClassicSpec(**values, head_dim=values["hidden"] // values["heads"])
    if spec.hidden % spec.heads:
        raise InputError(f"{spec.heads} heads do not divide hidden_size = {spec.hidden}.")
    return dataclasses.replace(spec, layers=kept_layers(num_layers, spec.layers))


def _is_usable(value: Any, default: Any) -> bool:
    """An activation that we have, or a positive number of the default's type."""
    if isinstance(default, str):
        return str(value) in ACTIVATIONS
    return isinstance(value, type(default)) and value > 0
