import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from common_jax.backbones import load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.text_vectors import TextEncoder
from common_jax.errors import InputError
from tests.tiny_bert import save_bert

TEXTS = ["fever", "no fever", "fever", "heart failure", "", "cough at night"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def expected(folder):
    bert = load_backbone(folder)
    return np.concatenate([bert.embed(bert.tokenizer.tokenize([text], 128)[0]) for text in TEXTS])


@pytest.fixture
def embedded(monkeypatch):
    """How many texts each call gave to BERT."""
    embed, counts = Encoder.segment_states, []

    def counting(self, lists, advance):
        counts.append(len(lists))
        return embed(self, lists, advance)

    monkeypatch.setattr(Encoder, "segment_states", counting)
    return counts


def cache_files(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


def test_each_distinct_text_is_encoded_once_across_runs(folder, expected, tmp_path, embedded):
    first, second = TextEncoder(folder, cache=tmp_path), TextEncoder(folder, cache=tmp_path)
    np.testing.assert_allclose(first.encode(TEXTS[:4]), expected[:4], atol=1e-5)
    np.testing.assert_allclose(second.encode(TEXTS[::-1]), expected[::-1], atol=1e-5)
    assert embedded == [3, 2]
    assert first.encode([]).shape == (0, 32)


def test_unasked_a_process_encodes_each_text_once_and_writes_nothing(
    tmp_path, embedded, home_without_a_cache, monkeypatch
):
    one, other = (save_bert(tmp_path / f"bert-{seed}", seed) for seed in (101, 102))
    monkeypatch.chdir(home_without_a_cache)
    expected = TextEncoder(one, cache=False).encode(TEXTS)
    TextEncoder(one).encode(TEXTS[:4])[:] = 0
    np.testing.assert_allclose(TextEncoder(one).encode(TEXTS[::-1]), expected[::-1], atol=1e-5)
    TextEncoder(other).encode(TEXTS)
    assert embedded == [5, 3, 2, 5]
    assert not list(home_without_a_cache.iterdir())


def test_memory_forgets_its_oldest_vectors(tmp_path, embedded, home_without_a_cache, monkeypatch):
    monkeypatch.setattr("common_jax.backbones.vector_cache._MOST_BYTES_IN_MEMORY", 2 * 32 * 4)
    encoder = TextEncoder(save_bert(tmp_path / "bert", seed=103))
    for texts in (["a"], ["b"], ["c"], ["b", "c"], ["a"]):
        encoder.encode(texts)
    assert embedded == [1, 1, 1, 1]


def test_the_cache_holds_no_text_and_is_private(folder, tmp_path):
    TextEncoder(folder, cache=tmp_path).encode(TEXTS)
    [file] = cache_files(tmp_path)
    assert b"fever" not in file.read_bytes() + bytes(file.relative_to(tmp_path))
    assert file.parent.stat().st_mode & 0o077 == 0
    assert file.parent.parent.name == "token-states-v1"


@pytest.mark.parametrize("change", ["one weight", "layers", "case"])
def test_another_model_in_the_same_folder_shares_no_vector(tmp_path, change, embedded):
    model, cache = save_bert(tmp_path / "bert"), tmp_path / "cache"
    TextEncoder(model, cache=cache).encode(TEXTS)
    if change == "one weight":
        tensors = load_file(model / "model.safetensors")
        tensors["encoder.layer.1.output.dense.weight"][-1, -1] += 1
        save_file(tensors, model / "model.safetensors")
    elif change == "case":
        tokenizer = json.loads((model / "tokenizer.json").read_text())
        tokenizer["normalizer"]["lowercase"] = False
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    TextEncoder(model, 1 if change == "layers" else None, cache).encode(TEXTS)
    assert embedded == [5, 5]


def test_an_interrupted_run_keeps_its_finished_batches(folder, expected, tmp_path, monkeypatch):
    embed, calls = Encoder.segment_states, []

    def interrupted(self, lists, advance):
        calls.append(lists)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return embed(self, lists, advance)

    # Blocks of 10 characters, in rows of 2,560 tokens.
    monkeypatch.setattr("common_jax.backbones.encoder._BLOCK_CHARACTERS_PER_ROW_TOKEN", 1 / 256)
    monkeypatch.setattr(Encoder, "segment_states", interrupted)
    encoder = TextEncoder(folder, cache=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        encoder.encode(TEXTS)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert len(calls) > 2
    assert sum(map(len, calls)) == len(set(TEXTS)) + len(calls[1])


def test_runs_can_share_a_cache_at_the_same_time(folder, expected, tmp_path, embedded):
    def run(shift):
        order = np.roll(np.arange(len(TEXTS)), shift)[:4]
        found = TextEncoder(folder, cache=tmp_path).encode([TEXTS[index] for index in order])
        np.testing.assert_allclose(found, expected[order], atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [0, 0, 2, 4]))
    embedded.clear()
    encoder = TextEncoder(folder, cache=tmp_path)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert embedded == []


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:500] + b"\1\2\3\4" + b[504:]])
def test_a_damaged_file_is_replaced(folder, expected, tmp_path, damage, caplog, embedded):
    encoder = TextEncoder(folder, cache=tmp_path)
    encoder.encode(TEXTS)
    [file] = cache_files(tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert embedded == [5, 5]
    assert caplog.text.count("encoded again") == 1


def test_a_cache_that_cannot_be_written_only_warns(folder, expected, tmp_path, caplog):
    (tmp_path / "file").touch()
    found = TextEncoder(folder, cache=tmp_path / "file").encode(TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "not being cached" in caplog.text


def test_truncation_is_counted_also_from_the_cache(folder, tmp_path, caplog):
    encoder = TextEncoder(folder, cache=tmp_path)
    for _ in range(2):
        encoder.encode(["a " * 130, "a " * 126])
    assert caplog.text.count("1 of 2 distinct texts to 128 tokens, which leaves out 4") == 2


def test_a_lone_surrogate_is_read_as_a_question_mark(folder, tmp_path):
    broken, plain = TextEncoder(folder, cache=tmp_path).encode(["fever \ud800", "fever ?"])
    np.testing.assert_array_equal(broken, plain)


def test_an_encoder_survives_pickling(folder, expected):
    encoder = pickle.loads(pickle.dumps(TextEncoder(folder, cache=False)))
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)


def test_a_decoder_is_refused(tiny_checkpoint):
    with pytest.raises(InputError, match="type is 'llama', and this needs an encoder: bert"):
        TextEncoder(tiny_checkpoint)
