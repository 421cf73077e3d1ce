"""Mean pooling, and LoRA on BERT, against transformers and PEFT in float64, a segment at a time."""

import re

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from common_jax.backbones import load_backbone
from common_jax.backbones.encoding import encode, encode_tokens
from common_jax.backbones.execution import Execution
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.backbones.peft_export import write_adapters
from common_jax.errors import InputError
from tests.tiny_bert import save_bert
from tests.tiny_models import relative_error, save_tiny_model

STEM = np.random.default_rng(0).integers(2, 300, 70).tolist()
# Equal tokens with other ranges, a repeat, prefixes of other segments, and an empty range.
SEGMENTS = [STEM, STEM[:9], STEM[:9], STEM[:9], STEM[:1], [*STEM[:4], 7, 8], STEM[:20]]
OWN = np.array([[3, 70], [3, 9], [0, 5], [3, 9], [0, 1], [2, 5], [6, 6]])
EVERY = np.arange(len(SEGMENTS))


def save(kind, folder):
    return save_bert(folder, layers=3) if kind == "bert" else save_tiny_model(kind, folder)


def random_adapters(backbone, lora):
    random, shapes = np.random.default_rng(1), initial_adapters(backbone.spec, lora, 0)
    return jax.tree.map(lambda x: np.float32(0.1 * random.normal(size=x.shape)), shapes)


def all_states(model):
    return [model(input_ids=torch.tensor([ids])).last_hidden_state[0] for ids in SEGMENTS]


def means(states):
    return torch.stack(
        [x[a:b].sum(0) / max(b - a, 1) for x, (a, b) in zip(states, OWN, strict=True)]
    )


def encoded(backbone, budget, own=OWN):
    found, tree = np.full((len(SEGMENTS), 32), np.nan), backbone.tree(SEGMENTS, own=own)
    for chunk, states in encode(backbone.network(), {"params": backbone.weights}, tree, budget):
        found[chunk] = states
    return found


@pytest.mark.parametrize("kind", ["gemma3_text", "bert"])
def test_encoding_gives_each_ranges_states_and_their_mean(kind, tmp_path):
    save(kind, tmp_path)
    backbone = load_backbone(tmp_path)
    with torch.no_grad():
        states = all_states(transformers.AutoModel.from_pretrained(tmp_path).double())
    assert relative_error(encoded(backbone, 72), means(states)) < 1e-5
    tree = backbone.tree(SEGMENTS, own=OWN)
    by_token = dict(encode_tokens(backbone.network(), {"params": backbone.weights}, tree, 72))
    for index, (start, stop) in enumerate(OWN):
        np.testing.assert_allclose(by_token[index], states[index][start:stop], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "targets", "pooling", "remat"),
    [
        ("qwen3", "all", "mean", False),
        ("bert", "all", "mean", True),
        ("bert", "query,down", "first", False),
    ],
)
def test_states_and_lora_gradients_match_peft(kind, targets, pooling, remat, tmp_path):
    save(kind, tmp_path)
    # Dense attention compiles sooner, so only one case runs the tiled kernel.
    attention = "auto" if pooling == "first" else "reference"
    backbone = load_backbone(tmp_path, remat=remat, attention=attention)
    lora = lora_spec(backbone.spec, targets, rank=4, alpha=6, dropout=0)
    adapters = random_adapters(backbone, lora)
    direction = np.float32(np.random.default_rng(2).normal(size=(len(SEGMENTS), 32)))
    tree = backbone.tree(SEGMENTS, own=OWN if pooling == "mean" else None)

    def objective(adapters, weights, rows):
        pooled = backbone.network(lora).apply({"params": weights, "lora": adapters}, rows)
        states = pooled[tree.slots(EVERY)]
        return (states * direction).sum(), states

    gradient = jax.jit(jax.grad(objective, has_aux=True))
    gradients, found = gradient(adapters, backbone.weights, tree.pack(EVERY, 128, 8))

    def opened(tree, name):
        write_adapters(backbone, lora, tree, tmp_path / name)
        auto = transformers.AutoModel if kind == "bert" else transformers.AutoModelForCausalLM
        base = auto.from_pretrained(tmp_path)
        return peft.PeftModel.from_pretrained(base, tmp_path / name, is_trainable=True).double()

    model = opened(adapters, "adapters").eval()
    states = all_states(model if kind == "bert" else model.get_decoder())
    expected = means(states) if pooling == "mean" else torch.stack([x[0] for x in states])
    (expected * torch.tensor(direction)).sum().backward()
    assert relative_error(found, expected.detach()) < 1e-5
    ours = dict(opened(gradients, "gradients").named_parameters())
    theirs = {name: x.grad for name, x in model.named_parameters() if re.search("lora_[AB]", name)}
    assert len(theirs) == len(jax.tree.leaves(gradients))
    for name, expected in theirs.items():
        assert relative_error(ours[name].detach(), expected) < 1e-4, name


def test_a_mean_keeps_its_digits_beside_a_huge_constant_feature(tiny_checkpoint):
    backbone, random = load_backbone(tiny_checkpoint), np.random.default_rng(0)
    segments = [np.full(4000, 5), *random.integers(6, 300, (24, 4))]
    own = np.array([[1, 4000]] + [[2, 4]] * 24)
    tree, every = backbone.tree(segments, own=own), np.arange(25)
    states = np.float32(random.normal(size=(4096, 3)) * [1e-3, 1, 1] + [3000.7, -80, 5])
    found = jax.jit(backbone.execution.means)(states, tree.pack(every, 4096, 32))
    paths = zip(tree.places(every), own, strict=True)
    expected = [states[path[a:b]].mean(axis=0, dtype=np.float64) for path, (a, b) in paths]
    np.testing.assert_allclose(found[tree.slots(every)], expected, rtol=2e-7)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_in_bfloat16_a_mean_is_nearer_to_float32_than_a_pooled_token(kind, tmp_path, monkeypatch):
    """Activations are made narrow, as on an accelerator. A CPU keeps them all in float32."""
    monkeypatch.setattr(Execution, "activation_dtype", property(lambda self: self.dtype))
    if kind == "bert":
        save_bert(tmp_path, layers=3, exact_in_bfloat16=True)
    else:
        save_tiny_model(kind, tmp_path, torch.bfloat16)
    wide, narrow = (
        load_backbone(tmp_path, dtype=t, attention="reference") for t in ("float32", "bfloat16")
    )
    ends = [[0, 1] if kind == "bert" else [len(s) - 1, len(s)] for s in SEGMENTS]
    expected = encoded(wide, 128, ends)
    as_mean, as_token = (
        np.linalg.norm(encoded(narrow, 128, own) - expected) for own in (ends, None)
    )
    assert 1e-4 < as_mean < 0.7 * as_token


def test_each_of_berts_layers_has_its_own_dropout_seed(tmp_path, monkeypatch):
    seeds = []

    def keep_all(seed, columns, rows, rate):
        jax.debug.callback(lambda value: seeds.append(int(value)), seed)
        return np.ones((rows, len(columns)), bool)

    monkeypatch.setattr("common_jax.backbones.lora.keep_mask", keep_all)
    bert = load_backbone(save_bert(tmp_path, layers=3), attention="reference")
    lora = lora_spec(bert.spec, "value", 2, 4, 0.5)
    variables = {"params": bert.weights, "lora": random_adapters(bert, lora)}
    rows = bert.tree([[2, 9, 3]]).pack(np.arange(1), 8, 1)
    jax.jit(bert.network(lora).apply)(variables, rows, np.uint32(7)).block_until_ready()
    jax.effects_barrier()
    assert len(set(seeds)) == 3


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ([[0, 4]], r"3 tokens.*\[0, 4\]"),
        ([[2, 1]], r"\[2, 1\]"),
        ([[-1, 1]], "-1"),
        ([0, 1], "each"),
    ],
)
def test_a_range_outside_its_segment_is_refused(tiny_checkpoint, own, message):
    with pytest.raises(InputError, match=message):
        load_backbone(tiny_checkpoint).tree([[5, 6, 7]], own=own)
