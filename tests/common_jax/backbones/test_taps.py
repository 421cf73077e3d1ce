"""States of several layers side by side, against transformers cut to each depth."""

import dataclasses

import numpy as np
import pytest
import transformers

from common_jax.backbones import load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import lora_spec
from common_jax.backbones.spec import spaced_taps
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import save_checkpoint
from tests.tiny_encoders import save_encoder, states_alone

SAVERS = {
    "decoder": lambda folder: save_checkpoint(folder, layers=3),
    "bert": lambda folder: save_bert(folder, layers=3),
    "modernbert": lambda folder: save_encoder("modernbert", folder),
}
TEXTS = ["no chest pain", "fever and cough since the day before"]


def cut_to(folder, depth):
    model = transformers.AutoModel.from_pretrained(folder).double()
    owner, name = (model.encoder, "layer") if hasattr(model, "encoder") else (model, "layers")
    setattr(owner, name, getattr(owner, name)[:depth])
    return model


@pytest.mark.parametrize("kind", SAVERS)
def test_each_tap_is_the_mean_state_of_the_model_cut_there(kind, tmp_path):
    backbone = load_backbone(SAVERS[kind](tmp_path))
    pieces = [piece for (piece,) in backbone.tokenizer.pieces("note:", TEXTS, 64)]
    expected = []
    for depth in (1, 2, 3):
        states = states_alone(cut_to(tmp_path, depth), [piece.tokens for piece in pieces])
        own = zip(states, pieces, strict=True)
        expected.append([x[piece.start : piece.stop].mean(axis=0) for x, piece in own])
    encoder = Encoder(backbone, taps=(1, 2))
    top_only = dataclasses.replace(encoder, lora=lora_spec(backbone.spec, "all", 2, 4, 0, 1))
    for each in (encoder, top_only.keeping_lower_layers()):
        assert each.states([("note:", TEXTS)], 64) == pytest.approx(np.hstack(expected), abs=1e-4)


def test_a_cache_keeps_states_of_other_layers_apart(tmp_path):
    backbone = load_backbone(save_bert(tmp_path / "base", layers=3))
    first, second = (
        Encoder(backbone, taps=taps).states([("", TEXTS)], 64, cache=tmp_path)
        for taps in ((1,), (2,))
    )
    assert np.abs(first - second).max() > 0.01


@pytest.mark.parametrize(
    ("depth", "layers", "taps"),
    [(12, 3, (8, 10)), (30, 3, (20, 25)), (12, 1, ()), (1, 3, ()), (4, 99, (2, 3))],
)
def test_taps_lie_in_the_upper_half(depth, layers, taps):
    assert spaced_taps(depth, layers) == taps
