"""Every family against transformers and PEFT, which run each segment alone."""

import json

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from common_jax.backbones import load_backbone
from common_jax.backbones.lora import initial_adapters, lora_spec
from tests.tiny_models import FAMILIES, last_states, relative_error, save_tiny_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


def segments():
    """Shared prefixes, repeats, one token, and both sides of the windows and LongRoPE's limit."""
    random = np.random.default_rng(0)
    stem = random.integers(2, 300, 90).tolist()
    branches = [stem[:cut] + random.integers(2, 300, 7).tolist() for cut in (0, 3, 9, 10, 70)]
    return [stem, stem[:1], stem[:16], stem[:17], *branches, stem[:16]]


def load(folder, family=None, layers=None, **options):
    """Gemma, with two kinds of layer, runs the tiled kernel. Dense attention compiles sooner."""
    attention = "auto" if family == "gemma3_text" else "reference"
    return load_backbone(folder, layers, attention=attention, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_states_match_transformers(family, tmp_path):
    model = save_tiny_model(family, tmp_path)
    expected = last_states(model, segments()).detach()
    assert relative_error(load(tmp_path, family).embed(segments()), expected) < 1e-4


def test_first_layers_of_a_sharded_bfloat16_checkpoint_need_only_their_files(tmp_path):
    model = save_tiny_model("qwen3", tmp_path, torch.bfloat16, max_shard_size="4KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    files = index["weight_map"]
    needed = {file for name, file in files.items() if "layers.2." not in name}
    unneeded = set(files.values()) - needed
    assert unneeded
    for file in unneeded:
        (tmp_path / file).unlink()
    model.layers, model.config.num_hidden_layers = model.layers[:2], 2
    expected = last_states(model, segments()).detach()
    assert relative_error(load(tmp_path, layers=2).embed(segments()), expected) < 1e-4


def test_a_checkpoint_without_the_model_prefix_loads(tmp_path):
    model = save_tiny_model("llama", tmp_path)
    model.save_pretrained(tmp_path / "bare")
    expected = last_states(model, segments()).detach()
    assert relative_error(load(tmp_path / "bare").embed(segments()), expected) < 1e-4


def test_bfloat16_stays_near_float32(tmp_path):
    expected = last_states(save_tiny_model("gemma3_text", tmp_path), segments()).detach()
    found = load_backbone(tmp_path, dtype="bfloat16").embed(segments())
    assert 1e-4 < relative_error(found, expected) < 0.1


def test_real_smollm2_matches_transformers():
    backbone = load_backbone(SMOLLM2)
    texts = ["Allergies:", "Allergies: penicillin", "History: " + "chest pain on exertion, " * 20]
    ids, _ = backbone.tokenizer.tokenize(texts, 512)
    model = transformers.AutoModel.from_pretrained(SMOLLM2, dtype=torch.float32)
    assert relative_error(backbone.embed(ids), last_states(model, ids).detach()) < 1e-4


@pytest.mark.parametrize(
    ("family", "targets", "remat"),
    [
        ("llama", "q_proj,v_proj", False),
        ("qwen2", "mlp", False),
        ("qwen3", "all", True),
        ("gemma3_text", "all", False),
        ("phi3", "all", False),
    ],
)
def test_lora_gradients_match_peft(family, targets, remat, tmp_path):
    model = save_tiny_model(family, tmp_path)
    model.layers, model.config.num_hidden_layers = model.layers[:2], 2
    backbone = load(tmp_path, family, layers=2, remat=remat)
    lora = lora_spec(backbone.spec, targets, rank=4, alpha=6, dropout=0)
    random = np.random.default_rng(1)
    adapters = jax.tree.map(
        lambda x: np.float32(0.1 * random.normal(size=x.shape)),
        initial_adapters(backbone.spec, lora, 0),
    )
    direction = np.float32(random.normal(size=(len(segments()), backbone.spec.hidden)))

    def ours(tree, name):  # layers.0.self_attn.q_proj.lora_A.default.weight
        _, layer, _, matrix, part, *_ = name.split(".")
        return tree[f"layers_{layer}"][f"{matrix}_lora"][part[-1].lower()]

    modules = "all-linear" if targets == "all" else list(lora.targets)
    peft.inject_adapter_in_model(peft.LoraConfig(r=4, lora_alpha=6, target_modules=modules), model)
    theirs = {name: weight for name, weight in model.named_parameters() if "lora_" in name}
    for name, weight in theirs.items():
        weight.data = torch.tensor(ours(adapters, name))
    (last_states(model, segments()) * torch.tensor(direction)).sum().backward()

    tree, every = backbone.tree(segments()), np.arange(len(segments()))

    def objective(adapters, weights, rows):
        states = backbone.network(lora).apply({"params": weights, "lora": adapters}, rows)
        return (states[tree.slots(every)] * direction).sum()

    gradients = jax.jit(jax.grad(objective))(adapters, backbone.weights, tree.pack(every, 200, 12))
    assert len(theirs) == len(jax.tree.leaves(gradients))
    for name, weight in theirs.items():
        assert relative_error(ours(gradients, name), weight.grad) < 1e-4, name
