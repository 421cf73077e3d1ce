"""GatorTron's and BioMedLM's model types against transformers and PEFT."""

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from common_jax.backbones import Bert, load_backbone
from common_jax.backbones.encoding import encode
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.backbones.peft_export import write_adapters
from tests.tiny_bert import SETTINGS, save_bert
from tests.tiny_checkpoint import save_tokenizer
from tests.tiny_models import relative_error

STEM = np.random.default_rng(0).integers(2, 300, 40).tolist()
SEGMENTS = [STEM, STEM[:1], STEM[:9], [*STEM[:5], 7, 8], STEM[::-1]]


def saved(kind, folder):
    torch.manual_seed(0)
    if kind == "gpt2":
        shapes = dict(vocab_size=300, n_embd=32, n_head=4, n_layer=3, n_positions=64)
        config = transformers.GPT2Config(**shapes, scale_attn_by_inverse_layer_idx=True)
        model = transformers.GPT2LMHeadModel(config)
    else:
        shapes = {key: value for key, value in SETTINGS.items() if key != "model_type"}
        model = transformers.MegatronBertModel(transformers.MegatronBertConfig(**shapes))
        save_bert(folder)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    model.save_pretrained(folder)
    if kind == "gpt2":
        save_tokenizer(folder)
    return model.eval()


@pytest.mark.parametrize(("kind", "pooled"), [("gpt2", -1), ("megatron-bert", 0)])
def test_states_with_exported_adapters_are_pefts(kind, pooled, tmp_path):
    model, backbone = saved(kind, tmp_path), load_backbone(tmp_path)
    assert isinstance(backbone, Bert) == (kind != "gpt2")
    lora, random = lora_spec(backbone.spec, "all", 4, 6, 0), np.random.default_rng(1)
    adapters = jax.tree.map(
        lambda x: np.float32(0.1 * random.normal(size=x.shape)),
        initial_adapters(backbone.spec, lora, 0),
    )
    write_adapters(backbone, lora, adapters, tmp_path / "adapters")
    tuned = peft.PeftModel.from_pretrained(model, tmp_path / "adapters").get_base_model().base_model
    with torch.no_grad():
        expected = np.stack([tuned(torch.tensor([s]))[0][0, pooled] for s in SEGMENTS])

    variables, found = {"params": backbone.weights, "lora": adapters}, np.empty_like(expected)
    for rows, states in encode(backbone.network(lora), variables, backbone.tree(SEGMENTS), 128):
        found[rows] = states
    assert relative_error(found, expected) < 1e-4


@pytest.mark.slow
def test_real_distilgpt2_matches_transformers():
    backbone = load_backbone("distilbert/distilgpt2")
    ids, _ = backbone.tokenizer.tokenize(["Allergies:", "Allergies: penicillin, latex"], 64)
    model = transformers.AutoModel.from_pretrained(backbone.name).eval()
    with torch.no_grad():
        expected = np.stack([model(torch.tensor([list(s)]))[0][0, -1] for s in ids])
    assert relative_error(backbone.embed(ids), expected) < 1e-4
