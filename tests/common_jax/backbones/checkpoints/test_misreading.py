"""Whatever a checkpoint says that would change its states is honoured or refused."""

import dataclasses
import json
import pickle
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, processors

from calm_jax import CalmClassifier
from common_jax import stored_model
from common_jax.backbones import load_backbone
from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.torch_file import read_torch_file
from common_jax.backbones.text_vectors import TextEncoder
from common_jax.errors import InputError
from tests.tiny_bert import WORDS, save_bert
from tests.tiny_checkpoint import EOS, save_checkpoint, save_tokenizer, toy_cohort
from tests.tiny_models import last_states, relative_error, save_tiny_model

TEXTS = ["ALL", "all", "Relapsed ALL; Ménière's"]
CAPITALS = ["ALL", *string.ascii_uppercase, *(f"##{x}" for x in string.ascii_uppercase), "##é"]


def update(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def add_tensor(folder, name):
    weights = folder / "model.safetensors"
    save_file(load_file(weights) | {name: np.ones(32, np.float32)}, weights)


def bert_with_words(folder, words):
    """Only vocab.txt describes its tokenizer. The words replace the last pairs of letters."""
    (save_bert(folder) / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join([*WORDS[: -len(words)], *words]), "utf-8")
    return folder


def set_frame(folder, template):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<a>", "<b>"])
    special = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>", "<a>", "<b>")]
    tokenizer.post_processor = processors.TemplateProcessing(template, None, special)
    tokenizer.save(str(folder / "tokenizer.json"))


def token_ids(folder, texts=TEXTS):
    return [ids.tolist() for ids in load_without_weights(folder)[1].tokenize(texts, 99)[0]]


def transformers_ids(folder, texts=TEXTS, **options):
    return transformers.AutoTokenizer.from_pretrained(folder, **options)(texts).input_ids


def save_gpt2(folder):
    torch.manual_seed(0)
    shapes = dict(vocab_size=300, n_embd=32, n_head=4, n_layer=2, n_positions=64)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shapes, initializer_range=0.3))
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model.eval()


SAVERS = {"llama": save_checkpoint, "bert": save_bert, "gpt2": save_gpt2}


@pytest.mark.parametrize("settings", [None, {"model_max_length": 128}])
def test_a_vocabulary_with_capitals_keeps_case_and_accents(tmp_path, settings, caplog):
    bert_with_words(tmp_path, CAPITALS)
    if settings:
        update(tmp_path / "tokenizer_config.json", **settings)
    found = token_ids(tmp_path)
    assert found == transformers_ids(tmp_path, do_lower_case=False)
    assert found[0] != found[1]
    assert "lower case" not in caplog.text


def test_markers_do_not_make_a_vocabulary_cased(tmp_path):
    bert_with_words(tmp_path, ["<S>", "[UNUSED1]"])
    assert token_ids(tmp_path) == transformers_ids(tmp_path, do_lower_case=True)


def test_lower_case_that_is_asked_for_is_given_and_doubted(tmp_path, caplog):
    update(bert_with_words(tmp_path, CAPITALS) / "tokenizer_config.json", do_lower_case=True)
    assert token_ids(tmp_path) == transformers_ids(tmp_path)
    assert "although its vocabulary has capitals" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cased", "multilingual-cased", "uncased"])
def test_a_real_vocabulary_alone_gives_the_published_tokenizers_ids(tmp_path, name):
    published = Checkpoint(f"google-bert/bert-base-{name}")
    expected = transformers_ids(published.name)
    for file in ("config.json", "vocab.txt"):
        shutil.copy(published.file(file), tmp_path)
    with (tmp_path / "vocab.txt").open("a") as vocabulary:
        vocabulary.write("COVID\nSARS\n")
    assert token_ids(tmp_path) == expected


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_sentence_transformers_lower_case_is_applied_first(tmp_path, kind):
    save_checkpoint(tmp_path) if kind == "llama" else bert_with_words(tmp_path, CAPITALS)
    expected = token_ids(tmp_path, [text.lower() for text in TEXTS])
    assert token_ids(tmp_path) != expected
    update(tmp_path / "sentence_bert_config.json", do_lower_case=True)
    assert token_ids(tmp_path) == expected


@pytest.mark.parametrize("template", ["$A <a>", "<s> $A </s>", "<a> $A </s>", "<s> <a> $A <b> <a>"])
def test_a_segment_has_the_tokenizers_own_frame(tmp_path, template):
    set_frame(save_checkpoint(tmp_path), template)
    assert token_ids(tmp_path) == transformers_ids(tmp_path)
    tokenizer = load_without_weights(tmp_path)[1]
    *parts, whole, cut = transformers_ids(tmp_path, ["ab", "cd", "ab\ncd", "ab\n"])
    assert tokenizer.join(parts).tolist() == whole
    assert tokenizer.shorten(np.array(whole), len(cut)).tolist() == cut
    assert tokenizer.tokenize(["ab\ncd"], len(cut))[0][0].tolist() == cut


def test_a_qwen_embedding_model_is_pooled_at_the_token_that_it_appends(tmp_path):
    model = save_tiny_model("qwen3", tmp_path)
    set_frame(tmp_path, "$A <a>")
    update(tmp_path / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    ids = transformers_ids(tmp_path)
    assert ids[0][-1] not in (EOS, ids[1][-2], ids[0][-2])
    with torch.no_grad():
        expected = last_states(model, ids)
    assert relative_error(load_backbone(tmp_path).embed(token_ids(tmp_path)), expected) < 1e-4


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("llama", {"is_causal": False}, "is_causal = False"),
        ("gpt2", {"is_causal": False}, "is_causal = False"),
        ("bert", {"is_causal": True}, "is_causal = True"),
        ("llama", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("llama", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "tuned.safetensors"}, "transformers_weights"),
        ("llama", {"architectures": ["LlamaBiModel"]}, "both directions"),
        ("llama", {"auto_map": {"AutoModel": "modeling_llama.LlamaModel"}}, "code of its own"),
        ("bert", {"auto_map": {"AutoModelForMaskedLM": "layers.Bert"}}, "code of its own"),
        ("gpt2", {"quantization_config": {"bits": 8}}, "quantization_config"),
    ],
)
def test_a_config_that_asks_for_another_computation_is_refused(tmp_path, kind, change, message):
    SAVERS[kind](tmp_path)
    update(tmp_path / "config.json", **change)
    for load in (load_backbone, load_without_weights):
        with pytest.raises(InputError, match=message):
            load(tmp_path)


def test_a_multimodal_models_text_config_is_checked_too(tmp_path):
    save_tiny_model("gemma3", tmp_path)
    text = json.loads((tmp_path / "config.json").read_text())["text_config"]
    update(tmp_path / "config.json", text_config=text | {"is_causal": False})
    with pytest.raises(InputError, match="is_causal"):
        load_backbone(tmp_path)


def test_phis_own_copy_of_transformers_code_is_accepted(tmp_path):
    save_tiny_model("phi3", tmp_path)
    plain = load_backbone(tmp_path).fingerprint
    code = {"AutoModelForCausalLM": "microsoft/Phi-3.5-mini--modeling_phi3.Phi3ForCausalLM"}
    update(tmp_path / "config.json", auto_map=code, is_causal=True)
    assert load_backbone(tmp_path).fingerprint == plain


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("adapter_config.json", {"peft_type": "LORA"}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}),
    ],
)
def test_adapters_and_a_tokenizers_own_code_are_refused(tmp_path, file, content):
    update(save_checkpoint(tmp_path) / file, **content)
    with pytest.raises(InputError, match=file):
        load_without_weights(tmp_path)


@pytest.mark.parametrize(
    ("kind", "unused", "harmless"),
    [
        ("llama", "model.layers.0.self_attn.o_proj.bias", "model.layers.0.rotary_emb.inv_freq"),
        ("llama", "model.layers.1.mlp.up_proj.lora_A.weight", "lm_head.weight"),
        ("bert", "embeddings.entity_embeddings.weight", "embeddings.position_ids"),
        ("gpt2", "transformer.h.1.attn.q_norm.weight", "transformer.h.1.attn.masked_bias"),
    ],
)
def test_a_tensor_that_would_be_skipped_is_refused(tmp_path, kind, unused, harmless):
    SAVERS[kind](tmp_path)
    add_tensor(tmp_path, harmless)
    load_backbone(tmp_path)
    add_tensor(tmp_path, unused)
    with pytest.raises(InputError, match=f"holds the tensor .*{unused.partition('.')[2]}"):
        load_backbone(tmp_path)


def test_gpt2_takes_the_other_name_of_its_heads(tmp_path):
    save_gpt2(tmp_path)
    update(tmp_path / "config.json", num_attention_heads=2)
    with torch.no_grad():
        expected = last_states(transformers.AutoModel.from_pretrained(tmp_path), [[5, 6, 7]])
    assert relative_error(load_backbone(tmp_path).embed([[5, 6, 7]]), expected) < 1e-4


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_tensor_of_any_plain_type_is_read(tmp_path, zipped):
    kinds = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "complex64"]
    kinds += ["uint16", "uint32"] * zipped
    values = torch.arange(24).reshape(4, 6) % 5
    state = {kind: values.to(getattr(torch, kind))[1:].T for kind in kinds}
    state |= {"scalar": torch.tensor(-1e4), "empty": torch.zeros(0, 3)}
    torch.save(state | {"step": 3}, tmp_path / "x.bin", _use_new_zipfile_serialization=zipped)
    found = read_torch_file(tmp_path / "x.bin")
    assert list(found) == list(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(found[name], tensor.numpy(), strict=True)


def test_a_sharded_pickle_with_an_old_gpt2s_masks_matches_transformers(tmp_path):
    model = save_gpt2(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    shards = {"first.bin": {}, "second.bin": {}}
    for name, tensor in model.state_dict().items():
        shards["second.bin" if ".h.1." in name else "first.bin"][name] = tensor
    shards["first.bin"]["transformer.h.0.attn.bias"] = torch.ones(1, 1, 64, 64).tril().byte()
    for file, state in shards.items():
        torch.save(state, tmp_path / file)
    places = {name: file for file, state in shards.items() for name in state}
    update(tmp_path / "pytorch_model.bin.index.json", weight_map=places)
    with torch.no_grad():
        expected = last_states(model.transformer, [[5, 6, 7]])
    assert relative_error(load_backbone(tmp_path).embed([[5, 6, 7]]), expected) < 1e-4


def lower_cased_then_left_to_guess(folder):
    update(bert_with_words(folder, CAPITALS) / "tokenizer_config.json", do_lower_case=True)
    return (folder / "tokenizer_config.json").unlink


def ended_by_eos_then_by_another_token(folder):
    set_frame(save_checkpoint(folder), "<s> $A")
    return lambda: set_frame(folder, "<s> $A <a>")


def causal_then_not(folder):
    save_checkpoint(folder)
    return lambda: update(folder / "config.json", is_causal=False)


@pytest.mark.parametrize(
    "make", [lower_cased_then_left_to_guess, ended_by_eos_then_by_another_token, causal_then_not]
)
def test_a_model_trained_on_a_misreading_predicts_as_it_did_and_says_so(tmp_path, make, caplog):
    """It is trained on a base that asks for the misreading, which then loses that request."""
    change_base = make(tmp_path / "base")
    table, labels, _ = toy_cohort(120)
    table = table.assign(state=table["state"].str.upper())
    settings = dict(recipe="paper", lora_targets="none", num_layers=1, epochs=1, verbose=False)
    model = CalmClassifier(tmp_path / "base", **settings).fit(table, labels)
    model.save(tmp_path / "new")
    expected = model.predict_proba(table)
    change_base()
    with pytest.raises(InputError, match=r"another tokenizer|is not supported"):
        CalmClassifier.load(tmp_path / "new")

    stored = stored_model.read_model(tmp_path / "new")
    base = dataclasses.replace(stored.base, lenient=True)
    stored_model.write_model(tmp_path / "old", "calm", base, stored.description, stored.arrays)
    for _ in ("as it was stored", "and saved again"):
        caplog.clear()
        loaded = CalmClassifier.load(tmp_path / "old")
        np.testing.assert_array_equal(loaded.predict_proba(table), expected)
        assert caplog.text.count("which misread") == 1
        loaded.save(tmp_path / "old")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict_proba(table), expected)


def test_a_lenient_bert_keeps_its_lower_case_through_a_pickle(tmp_path):
    encoder = TextEncoder(bert_with_words(tmp_path, CAPITALS), cache=False, lenient=True)
    upper, lower = pickle.loads(pickle.dumps(encoder)).encode(["ALL", "all"])
    np.testing.assert_array_equal(upper, lower)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_model_is_opened_leniently(version):
    models = sorted((Path(__file__).parents[3] / f"fixtures/format_{version}").rglob("model.json"))
    bases = [stored_model.read_model(path.parent).base for path in models]
    assert {base.lenient for base in bases if base} == {True}
