"""What tells one classic Transformer from another, read from its `config.json`.

A classic Transformer has LayerNorm, and as many key heads as query heads. It may be an encoder, as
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
    outer_norm: str  # after the last layer if `norms_first`, and otherwise after the embeddings
    embedding_norm: str | None = None  # one more, in place of the first layer's attention norm
    gated: bool = False  # "up" gives two halves, and the first one's activation gates the second
    unread: tuple[str, ...] = ()  # keys that some configs carry, and that transformers ignores
    transposed: bool = False  # matrices are stored as (inputs, outputs)
    # More fields of the spec, from config.json and the fields that `settings` gave.
    derived: Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]] = lambda *_: {}


class RotaryLayer(NamedTuple):
    """How a layer treats positions, in a model that learns none."""

    theta: float
    reach: int | None  # a token sees so many on each side; None is its whole segment


def _gpt2_fields(config: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    if not config.get("scale_attn_weights", True):
        raise InputError("A GPT-2 with scale_attn_weights = False is not supported.")
    return {
        "intermediate": config.get("n_inner") or 4 * fields["hidden"],
        "scale_by_layer": bool(config.get("scale_attn_by_inverse_layer_idx")),
        "token_types": 0,
    }


def _roberta_fields(config: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """Positions count from the one after the pad token's id."""
    pad = config.get("pad_token_id", 1)
    if not isinstance(pad, int) or not 0 <= pad < fields["max_positions"] - 1:
        raise InputError(f"pad_token_id = {pad!r} in config.json is not supported.")
    return {"first_position": pad + 1, "max_positions": fields["max_positions"] - pad - 1}


def _modernbert_fields(config: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 lists the layers' types and rotations, where 4 has a period and two thetas."""
    period = _setting(config, "global_attn_every_n_layers", 3)
    kinds = config.get("layer_types") or [
        "sliding_attention" if index % period else "full_attention"
        for index in range(fields["layers"])
    ]
    reach = _setting(config, "sliding_window", _setting(config, "local_attention", 128) // 2)
    by_kind = {
        "full_attention": RotaryLayer(_theta(config, "full_attention", "global", 160_000.0), None),
        "sliding_attention": RotaryLayer(_theta(config, "sliding_attention", "local", 1e4), reach),
    }
    if len(kinds) != fields["layers"] or not all(kind in by_kind for kind in kinds):
        raise InputError(f"layer_types = {kinds!r} in config.json is not supported.")
    biased = {"attention_bias": ("qkv", "mix"), "mlp_bias": ("up", "down"), "norm_bias": _NORMS}
    return {
        "token_types": 0,
        "rotary": tuple(by_kind[kind] for kind in kinds),
        "unbiased": tuple(name for key in biased if not config.get(key) for name in biased[key]),
    }


def _theta(config: Mapping[str, Any], layer_type: str, scope: str, default: float) -> float:
    listed = (config.get("rope_parameters") or {}).get(layer_type) or {}
    rope = {**listed, **(config.get("rope_scaling") or {})}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise InputError(f"The rope type {kind!r} is not supported for modernbert models.")
    source, key = (rope, "rope_theta") if "rope_theta" in rope else (config, f"{scope}_rope_theta")
    return float(_setting(source, key, default))


_NORMS = ("attention_norm", "output_norm", "outer_norm", "embedding_norm")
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
_ROBERTA = _BERT._replace(
    settings={**_BERT.settings, "vocab_size": ("vocab_size", 50265)},
    prefix="roberta.",
    derived=_roberta_fields,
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
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(settings=_BERT.settings),
    "distilbert": _BERT._replace(
        settings={
            "vocab_size": ("vocab_size", 30522),
            "hidden": ("dim", 768),
            "intermediate": ("hidden_dim", 3072),
            "heads": ("n_heads", 12),
            "layers": ("n_layers", 6),
            "max_positions": ("max_position_embeddings", 512),
            "activation": ("activation", "gelu"),
        },
        prefix="distilbert.",
        tables={table: _BERT.tables[table] for table in ("words", "positions")},
        layers="transformer.layer",
        matrices={
            "query": "attention.q_lin",
            "key": "attention.k_lin",
            "value": "attention.v_lin",
            "mix": "attention.out_lin",
            "up": "ffn.lin1",
            "down": "ffn.lin2",
        },
        attention_norm="sa_layer_norm",
        output_norm="output_layer_norm",
        derived=lambda *_: {"token_types": 0, "norm_epsilon": 1e-12},
    ),
    "modernbert": Family(
        settings={
            "vocab_size": ("vocab_size", 50368),
            "hidden": ("hidden_size", 768),
            "intermediate": ("intermediate_size", 1152),
            "heads": ("num_attention_heads", 12),
            "layers": ("num_hidden_layers", 22),
            "max_positions": ("max_position_embeddings", 8192),
            "norm_epsilon": ("norm_eps", 1e-5),
            "activation": ("hidden_activation", "gelu"),
        },
        causal=False,
        norms_first=True,
        prefix="model.",
        tables={"words": "embeddings.tok_embeddings"},
        layers="layers",
        matrices={"qkv": "attn.Wqkv", "mix": "attn.Wo", "up": "mlp.Wi", "down": "mlp.Wo"},
        attention_norm="attn_norm",
        output_norm="mlp_norm",
        outer_norm="final_norm",
        embedding_norm="embeddings.norm",
        gated=True,
        unread=("position_embedding_type",),
        derived=_modernbert_fields,
    ),
}
# transformers takes these keys too, in place of GPT-2's and DistilBERT's own.
_SYNONYMS = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
}


@dataclasses.dataclass(frozen=True)
class ClassicSpec(Spec):
    """A classic Transformer's shapes. `model_type` names its row of `CLASSIC_FAMILIES`."""

    model_type: str
    layers: int
    token_types: int
    scale_by_layer: bool = False  # layer n divides its attention scores by n, as BioMedLM does
    first_position: int = 0  # the row of the position table that a segment's first token reads
    rotary: tuple[RotaryLayer, ...] = ()  # for each layer, if there is no position table
    unbiased: tuple[str, ...] = ()  # the matrices and norms that have no bias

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
        up = 2 * self.intermediate if self.family.gated else self.intermediate
        outputs = {"up": up, "qkv": 3 * self.hidden}.get(matrix, self.hidden)
        return outputs, self.intermediate if matrix == "down" else self.hidden

    def has_attention_norm(self, layer: int) -> bool:
        return layer > 0 or self.family.embedding_norm is None

    def fingerprinted_settings(self) -> list[Any]:
        """What changes the output and does not show in the weights, as JSON.

        Stored models hash it, so an option that a model does not use must add nothing.
        """
        options = ["by layer" if self.scale_by_layer else None, self.first_position, self.rotary]
        return [self.heads, self.norm_epsilon, self.activation, *filter(None, options)]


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
        values[field] = _setting(settings, key, default)
    values |= family.derived(settings, values)
    spec = ClassicSpec(**values, head_dim=values["hidden"] // values["heads"])
    if spec.hidden % spec.heads:
        raise InputError(f"{spec.heads} heads do not divide hidden_size = {spec.hidden}.")
    kept = kept_layers(num_layers, spec.layers)
    return dataclasses.replace(spec, layers=kept, rotary=spec.rotary[:kept])


def _setting(settings: Mapping[str, Any], key: str, default: Any) -> Any:
    """The key's value: an activation that we have, or a positive number of the default's kind."""
    value = settings.get(key, default)
    if isinstance(default, str):
        usable = str(value) in ACTIVATIONS
    else:
        usable = isinstance(value, (int, type(default))) and value > 0
    if not usable:
        raise InputError(f"{key} = {value!r} in config.json is not supported.")
    return value
