"""The shapes of real models, in the words of their `config.json`."""

from pathlib import Path
from typing import Any

from common_jax.errors import InputError
from common_jax.files import read_json

_SIZES = (
    "vocab_size",
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)


def _shape(family: str, *sizes: int, tied: bool = True, **options: Any) -> dict[str, Any]:
    named = dict(zip(_SIZES, sizes, strict=True))
    return {"model_type": family, **named, "tie_word_embeddings": tied, **options}


# Any frequencies cost the same, so only LongRoPE's presence is kept, and not its factors.
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 48, "long_factor": [32.0] * 48}

MODELS = {
    "SmolLM2-135M": _shape("llama", 49152, 30, 576, 1536, 9, 3, 64, max_position_embeddings=8192),
    "Qwen3-0.6B": _shape("qwen3", 151936, 28, 1024, 3072, 16, 8, 128),
    "Qwen3-1.7B": _shape("qwen3", 151936, 28, 2048, 6144, 16, 8, 128),
    "Qwen3-8B": _shape("qwen3", 151936, 36, 4096, 12288, 32, 8, 128, tied=False),
    "gemma-3-4b": _shape("gemma3_text", 262208, 34, 2560, 10240, 8, 4, 256, sliding_window=1024),
    "Phi-3.5-mini": _shape("phi3", 32064, 32, 3072, 8192, 32, 32, 96, tied=False)
    | {"max_position_embeddings": 131072, "sliding_window": 262144, "rope_parameters": _LONG_ROPE},
}


def model_config(model: str, layers: int = 0) -> dict[str, Any]:
    """The config of a model in `MODELS`, or in a folder, cut to at most `layers` (0: all)."""
    if model in MODELS:
        config = MODELS[model]
    elif Path(model).is_dir():
        config = read_json(Path(model) / "config.json")
        config = config.get("text_config", config)
    else:
        raise InputError(
            f"Unknown model {model!r}. Choose from {', '.join(MODELS)}, "
            "or give a folder that holds a config.json."
        )
    if not 0 < layers < config.get("num_hidden_layers", layers + 1):
        return dict(config)
    kinds = {"layer_types": config["layer_types"][:layers]} if config.get("layer_types") else {}
    return config | kinds | {"num_hidden_layers": layers}
