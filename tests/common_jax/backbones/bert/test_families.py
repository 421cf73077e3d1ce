"""ModernBERT, RoBERTa, XLM-R and DistilBERT against transformers, a segment at a time."""

import jax
import numpy as np
import peft
import pytest
import transformers

from common_jax.backbones import Bert, load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.encoding import encode, encode_tokens
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.backbones.peft_export import write_adapters
from common_jax.backbones.text_vectors import TextEncoder
from common_jax.errors import InputError
from tests.tiny_encoders import ENCODERS, REACH, change_config, save_encoder, states_alone

RANDOM = np.random.default_rng(0)
# Around the window's edge, and across several tiles. No id is the pad token's.
SEGMENTS = [RANDOM.integers(5, 280, n) for n in (128, 1, REACH + 1, REACH + 2, 45, 2 * REACH + 2)]
OWN = np.array([[len(ids) // 3, len(ids)] for ids in SEGMENTS])
NOTE = "Metformin 500 mg twice daily.  Denies chest pain; BP 128/76,\nSpO2 94% on room air. "
TEXTS = ["Denies chest pain", "", "Ménière's disease, BP 120/80, 肺炎", NOTE * 6, NOTE * 24]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {family: save_encoder(family, tmp_path_factory.mktemp(family)) for family in ENCODERS}


def oracle(name, **settings):
    return transformers.AutoModel.from_pretrained(name, **settings).double().eval()


def token_states(backbone, segments, budget=256):
    model = backbone.network(), {"params": backbone.weights}
    found = dict(encode_tokens(*model, backbone.tree(segments), budget))
    return [found[index] for index in range(len(segments))]


def assert_tokens_match(backbone, model, segments=SEGMENTS):
    found, expected = token_states(backbone, segments), states_alone(model, segments)
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=5e-5)


@pytest.mark.parametrize("family", ENCODERS)
def test_packed_first_mean_and_token_states_are_those_of_each_segment_alone(folders, family):
    backbone, model = load_backbone(folders[family]), oracle(folders[family])
    assert isinstance(backbone, Bert)
    assert_tokens_match(backbone, model)
    expected = states_alone(model, SEGMENTS)
    np.testing.assert_allclose(backbone.embed(SEGMENTS), [x[0] for x in expected], atol=5e-5)
    means, tree = np.full((len(SEGMENTS), 32), np.nan), backbone.tree(SEGMENTS, own=OWN)
    for some, states in encode(backbone.network(), {"params": backbone.weights}, tree, 256):
        means[some] = states
    own = [x[start:stop].mean(axis=0) for x, (start, stop) in zip(expected, OWN, strict=True)]
    np.testing.assert_allclose(means, own, atol=5e-5)


@pytest.mark.parametrize("attention", ["reference", "xla", "xla_batched"])
def test_a_local_layer_sees_both_sides_in_a_training_row(folders, attention):
    """The last layer is local, and computes only the first tokens."""
    backbone = load_backbone(folders["modernbert"], attention=attention)
    tree, every = backbone.tree(SEGMENTS), np.arange(len(SEGMENTS))
    pooled = jax.jit(backbone.network().apply)(
        {"params": backbone.weights}, tree.pack(every, 256, 8)
    )
    expected = [x[0] for x in states_alone(oracle(backbone.name), SEGMENTS)]
    np.testing.assert_allclose(pooled[tree.slots(every)], expected, atol=5e-5)


def test_a_segment_too_long_for_dense_attention_matches_beside_short_ones(folders):
    segments = [np.random.default_rng(1).integers(5, 280, 2100), *SEGMENTS]
    folder = folders["modernbert"]
    assert_tokens_match(load_backbone(folder, 2), oracle_of_first_layers(folder, 2), segments)


def oracle_of_first_layers(folder, layers):
    model = oracle(folder)
    model.layers = model.layers[:layers]
    return model


@pytest.mark.parametrize(
    "changes",
    [
        {"global_attn_every_n_layers": 2, "global_rope_theta": 70, "local_rope_theta": 5.0},
        {"sliding_window": 7, "position_embedding_type": "relative_key_query"},
    ],
)
def test_modernberts_older_config_is_read_as_transformers_reads_it(tmp_path, changes):
    save_encoder("modernbert", tmp_path, attention_bias=True, mlp_bias=True, norm_bias=True)
    before = load_backbone(tmp_path).fingerprint
    newer = ("layer_types", "rope_parameters", "global_rope_theta", "local_rope_theta")
    change_config(tmp_path, without=newer, **changes)
    backbone = load_backbone(tmp_path)
    assert backbone.fingerprint != before
    assert_tokens_match(backbone, oracle(tmp_path))


def test_robertas_positions_start_after_its_pad_tokens_id(tmp_path):
    before = load_backbone(save_encoder("roberta", tmp_path))
    change_config(tmp_path, pad_token_id=0)
    after = load_backbone(tmp_path)
    assert (before.spec.max_positions, after.spec.max_positions) == (128, 129)
    assert after.fingerprint != before.fingerprint
    assert_tokens_match(after, oracle(tmp_path))


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("modernbert", {"rope_scaling": {"rope_type": "yarn"}}, "rope type 'yarn'"),
        ("modernbert", {"layer_types": ["full_attention"]}, "layer_types"),
        ("modernbert", {"local_attention": -1}, "local_attention = -1"),
        ("modernbert", {"mlp_bias": True}, "no tensor layers.0.mlp.Wi.bias"),
        ("roberta", {"pad_token_id": None}, "pad_token_id = None"),
        ("xlm-roberta", {"position_embedding_type": "rotary"}, "position_embedding_type"),
        ("distilbert", {"model_type": "deberta-v2"}, "'deberta-v2'.*roberta.*modernbert"),
    ],
)
def test_an_unusable_config_is_named(tmp_path, family, change, message):
    change_config(save_encoder(family, tmp_path), **change)
    for load in (load_backbone, TextEncoder):
        with pytest.raises(InputError, match=message):
            load(tmp_path)


@pytest.mark.parametrize(
    ("family", "tuned_layers"), [*((family, 1) for family in ENCODERS), ("modernbert", None)]
)
def test_states_with_exported_adapters_are_pefts(folders, family, tuned_layers, tmp_path):
    """With `tuned_layers`, the states below the adapters come from their store."""
    backbone, random = load_backbone(folders[family]), np.random.default_rng(1)
    lora = lora_spec(backbone.spec, "all", 4, 6, 0, tuned_layers)
    adapters = jax.tree.map(
        lambda x: np.float32(0.1 * random.normal(size=x.shape)),
        initial_adapters(backbone.spec, lora, 0),
    )
    write_adapters(backbone, lora, adapters, tmp_path)
    model = peft.PeftModel.from_pretrained(oracle(backbone.name), tmp_path).double().eval()
    encoder = Encoder(backbone, lora, 256).keeping_lower_layers().with_adapters(adapters)
    assert (encoder.lower is None) == (tuned_layers is None)
    expected = [x[0] for x in states_alone(model, SEGMENTS)]
    np.testing.assert_allclose(encoder.segment_states(SEGMENTS), expected, atol=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        "ibm-granite/granite-embedding-small-english-r2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilbert-base-uncased",
        "intfloat/e5-small-v2",
    ],
)
def test_real_weights_and_tokens_match_transformers(name):
    backbone = load_backbone(name)
    limit = min(backbone.spec.max_positions, 1024)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = "query: " if name.startswith("intfloat/e5") else ""
    ids = tokenizer([prompt + text for text in TEXTS], truncation=True, max_length=limit).input_ids
    assert [each.tolist() for each in backbone.tokenizer.tokenize(TEXTS, 1024)[0]] == ids
    assert len(ids[-1]) >= 512

    found, expected = token_states(backbone, ids, 1024), states_alone(oracle(name), ids)
    pairs = list(zip(found, expected, strict=True))
    first = np.abs(backbone.embed(ids) - [x[0] for x in expected]).max()
    mean = max(np.abs(a.mean(axis=0, dtype=np.float64) - b.mean(axis=0)).max() for a, b in pairs)
    exact, narrow = (
        np.concatenate(expected),
        np.concatenate(states_alone(oracle(name).float(), ids)),
    )
    ours, torchs = (np.abs(x - exact).max(axis=1) for x in (np.concatenate(found), narrow))
    print(
        f"{name}: [CLS] {first:.1e}, mean {mean:.1e}, median token {np.median(ours):.1e}, worst "
        f"token {ours.max():.1e}, tokens over 1e-4 {(ours > 1e-4).sum()} of {len(ours)}; "
        f"torch in float32: {torchs.max():.1e}, {(torchs > 1e-4).sum()}"
    )
    assert max(first, mean, np.median(ours)) < 1e-4
    # ModernBERT-base amplifies float32's rounding at some tokens, in torch as much as here.
    assert ours.max() < max(1e-4, 3 * torchs.max())
