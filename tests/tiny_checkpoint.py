"""A tiny Llama checkpoint and a toy cohort, for tests that need no torch."""

import json

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SETTINGS = dict(
    model_type="llama",
    vocab_size=300,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=8,
    num_key_value_heads=4,
    head_dim=8,
    max_position_embeddings=512,
)
EOS, BOS = 0, 1


def save_tokenizer(folder, adds_bos=True):
    """One token a byte."""
    words = ["</s>", "<s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(words[:2])
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = dict(tokenizer_class="PreTrainedTokenizerFast", eos_token="</s>", bos_token="<s>")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def save_checkpoint(folder, seed=0, layers=2):
    random = np.random.default_rng(seed)
    layer = {
        "input_layernorm": (32,),
        "post_attention_layernorm": (32,),
        "self_attn.q_proj": (64, 32),
        "self_attn.k_proj": (32, 32),
        "self_attn.v_proj": (32, 32),
        "self_attn.o_proj": (32, 64),
        "mlp.gate_proj": (48, 32),
        "mlp.up_proj": (48, 32),
        "mlp.down_proj": (32, 48),
    }
    shapes = {"embed_tokens": (300, 32), "norm": (32,)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    tensors = {
        f"model.{name}.weight": np.float32((len(shape) == 1) + 0.15 * random.normal(size=shape))
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SETTINGS | {"num_hidden_layers": layers}))
    save_tokenizer(folder)
    return folder


def toy_cohort(records, seed=0):
    """Risk depends on "state" and "age"; "colour" is noise. Also returns the true risks."""
    random = np.random.default_rng(seed)
    effects = {"calm": -1.5, "restless": 0.0, "very drowsy": 2.0, "": -0.5}
    table = pd.DataFrame(
        {
            "state": random.choice(list(effects), records),
            "age": random.choice([30, 85], records),
            "colour": random.choice(["red", "green", "dark blue"], records),
        }
    )
    logits = table["state"].map(effects) + 1.5 * (table["age"] > 50) - 3
    risks = 1 / (1 + np.exp(-logits.to_numpy()))
    return table, (random.random(records) < risks).astype(int), risks
