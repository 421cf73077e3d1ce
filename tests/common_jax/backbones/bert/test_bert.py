"""BERT against transformers, which reads each text alone."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

from common_jax.backbones import load_backbone, load_decoder
from common_jax.errors import InputError
from tests.tiny_bert import CLS, SEP, SETTINGS, WORDS, bert_tensors, save_bert

TEXTS = [
    "Denies chest pain",
    "Congestive heart failure, unspecified",
    "",
    "Ménière's disease [SEP] BP 120/80, 肺炎",
    "Metformin 500 mg twice daily. " * 100,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"), layers=3)


@pytest.fixture(scope="module")
def lists():
    random = np.random.default_rng(0)
    return [random.integers(len(WORDS), size=n).tolist() for n in [1, 128, 70, 5, *[2] * 150]]


def expected_states(name, lists, layer=-1):
    model = transformers.BertModel.from_pretrained(name, add_pooling_layer=False).eval()
    with torch.no_grad():
        outputs = (model(torch.tensor([ids]), output_hidden_states=True) for ids in lists)
        return np.stack([output.hidden_states[layer][0, 0].numpy() for output in outputs])


@pytest.mark.parametrize("layers", [1, 3])
def test_packed_states_are_those_of_each_list_alone(folder, lists, layers):
    found = load_backbone(folder, layers).embed(lists)
    np.testing.assert_allclose(found, expected_states(folder, lists, layers), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit"), [("bert-base-uncased", 512), ("sentence-transformers/all-MiniLM-L6-v2", 256)]
)
def test_real_weights_and_tokens_match_transformers(name, limit):
    bert = load_backbone(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert.name)
    ids = tokenizer(TEXTS, truncation=True, max_length=limit, split_special_tokens=True).input_ids
    assert [each.tolist() for each in bert.tokenizer.tokenize(TEXTS, 512)[0]] == ids
    error = np.abs(bert.embed(ids) - expected_states(bert.name, ids)).max()
    print(f"{name}: largest difference {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("form", ["gamma and beta", "zip", "stream"])
def test_older_forms_of_a_checkpoint_give_the_same_model(folder, lists, tmp_path, form):
    def old(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    tensors = {old(name): tensor for name, tensor in bert_tensors(3).items()}
    weights = save_bert(tmp_path, layers=3) / "model.safetensors"
    settings = SETTINGS | {"num_hidden_layers": 3, "type_vocab_size": 2}
    del settings["model_type"]
    (tmp_path / "config.json").write_text(json.dumps(settings))
    if form == "gamma and beta":
        save_file(tensors, weights)
    else:
        weights.unlink()
        # Checkpoints converted from TensorFlow hold their matrices transposed, with strides.
        state = {name: torch.from_numpy(np.asfortranarray(x)) for name, x in tensors.items()}
        state["bert.embeddings.position_ids"] = torch.arange(128).expand(1, -1)
        path = tmp_path / "pytorch_model.bin"
        torch.save(state, path, _use_new_zipfile_serialization=form == "zip")
    usual, older = load_backbone(folder), load_backbone(tmp_path)
    assert older.fingerprint == usual.fingerprint
    np.testing.assert_array_equal(older.embed(lists), usual.embed(lists))


def test_a_pickle_that_holds_more_than_tensors_is_refused_unrun(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (save_bert(tmp_path) / "model.safetensors").unlink()
    torch.save({"weight": MakesFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="mkdir, which is not a plain tensor"):
        load_backbone(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ({"num_attention_heads": 5}, "5 heads do not divide"),
        ({"num_hidden_layers": 3}, "no tensor encoder.layer.2"),
        ({"intermediate_size": 64}, r"\(48,\).*\(64,\)"),
    ],
)
def test_an_unusable_config_is_named(tmp_path, change, message):
    (save_bert(tmp_path) / "config.json").write_text(json.dumps(SETTINGS | change))
    with pytest.raises(InputError, match=message):
        load_backbone(tmp_path)


def test_a_list_longer_than_the_positions_is_refused(folder):
    with pytest.raises(InputError, match=r"Segment 1 has 129 token ids.*128 positions"):
        load_backbone(folder).embed([[1], [1] * 129])


def test_a_caller_that_needs_a_decoder_is_told_so(folder):
    with pytest.raises(InputError, match="is a BERT, and this needs a causal"):
        load_decoder(folder)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
def test_tokens_are_those_of_transformers(tmp_path, lower, file):
    save_bert(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    if file == "vocab.txt":
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    segments, lost = load_backbone(tmp_path).tokenizer.tokenize(TEXTS, 512)
    found = [ids.tolist() for ids in segments]
    assert (
        found == oracle(TEXTS, truncation=True, max_length=128, split_special_tokens=True).input_ids
    )
    assert all(ids.count(CLS) == ids.count(SEP) == 1 for ids in found)
    assert lost.tolist() == [0, 0, 0, 0, len(oracle(TEXTS[-1]).input_ids) - 128]


@pytest.mark.slow
def test_four_devices_give_the_states_of_one(folder, lists, tmp_path):
    program = (
        "import json, sys, numpy; from common_jax.backbones import load_backbone\n"
        "bert = load_backbone(sys.argv[1]); assert bert.execution.mesh.size == 4\n"
        "numpy.save(sys.argv[2], bert.embed(json.loads(sys.argv[3])))"
    )
    command = [sys.executable, "-c", program, folder, tmp_path / "x.npy", json.dumps(lists * 2)]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    expected = load_backbone(folder).embed(lists * 2)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), expected, atol=1e-5)
