"""Tiny random checkpoints, saved by transformers, and the oracle that runs a segment alone."""

import numpy as np
import torch
import transformers

from tests.tiny_checkpoint import save_tokenizer

# On models this small, torch's threads only wait for each other.
torch.set_num_threads(1)

SHAPES = dict(
    vocab_size=300,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=512,
    initializer_range=0.15,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=0,
)
GEMMA = dict(
    SHAPES,
    head_dim=16,
    query_pre_attn_scalar=24,
    sliding_window=5,
    layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    rope_parameters={
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
    },
)
VISION = dict(
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    image_size=28,
    patch_size=14,
)
WINDOWED = dict(use_sliding_window=True, sliding_window=6, max_window_layers=1)
FAMILIES = {
    "llama": lambda: transformers.LlamaConfig(
        **SHAPES,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    ),
    "mistral": lambda: transformers.MistralConfig(**SHAPES, sliding_window=6, head_dim=16),
    "qwen2": lambda: transformers.Qwen2Config(**SHAPES, **WINDOWED),
    "qwen3": lambda: transformers.Qwen3Config(**SHAPES, **WINDOWED, head_dim=16),
    "gemma3_text": lambda: transformers.Gemma3TextConfig(**GEMMA),
    "gemma3": lambda: transformers.Gemma3Config(
        text_config=GEMMA, vision_config=VISION, mm_tokens_per_image=4
    ),
    "phi3": lambda: transformers.Phi3Config(
        **SHAPES,
        sliding_window=30,
        original_max_position_embeddings=16,
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1.0, 1.2, 1.5],
            "long_factor": [2.0, 5.0, 9.0],
        },
    ),
}


def save_tiny_model(family, folder, dtype=torch.float32, **saving):
    """Returns the text model in float32, with the weights as they were saved."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(FAMILIES[family]())
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 1:
                weight.add_(0.3 * torch.randn_like(weight))
            elif "language_model" in name:
                weight.normal_(0, 0.15)
            weight.copy_(weight.to(dtype))
    state = {name: value.to(dtype) for name, value in model.state_dict().items()}
    model.save_pretrained(folder, state_dict=state, **saving)
    save_tokenizer(folder)
    return getattr(model.model, "language_model", model.model).eval()


def last_states(model, segments):
    return torch.stack([model(torch.tensor([list(s)])).last_hidden_state[0, -1] for s in segments])


def relative_error(found, expected):
    found, expected = (np.asarray(x, np.float64) for x in (found, expected))
    return np.abs(found - expected).max() / np.abs(expected).max()
