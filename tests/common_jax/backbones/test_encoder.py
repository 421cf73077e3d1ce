import io
import itertools
import logging
import pickle
import shutil
import sys
import tempfile
import types
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import transformers

from common_jax.backbones import encoder, load_backbone, progress
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.errors import InputError
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import save_checkpoint

FIXTURES = Path(__file__).parents[2] / "fixtures"
NOTES = ["no fever", "", "Ménière's disease, 肺炎; short of breath on stairs since May", "no", " "]
COLUMNS = [("Note:", NOTES), ("Smoker?", ["no", "yes"]), ("Note:", ["no"])]
# Every row has the same shape, so each model compiles once.
LIMIT, BUDGET = 24, 64
MANY = [("Note:", [f"stay {number:03}, day 2" for number in range(40)])]


@pytest.fixture(scope="module")
def decoder(tiny_checkpoint):
    return load_backbone(tiny_checkpoint)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return load_backbone(save_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture
def encoded(monkeypatch):
    """How many segments each block gave to the backbone."""
    encode, counts = encoder.encode, []

    def counting(network, variables, tree, budget):
        counts.append(len(tree.lengths))
        return encode(network, variables, tree, budget)

    monkeypatch.setattr(encoder, "encode", counting)
    return counts


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(encoder, "_BLOCK_CHARACTERS_PER_ROW_TOKEN", 3)


def read(backbone, columns, **options):
    return Encoder(backbone, token_budget=BUDGET).states(columns, LIMIT, **options)


def score(backbone, lead, texts, direction, centre):
    return Encoder(backbone, token_budget=BUDGET).token_scores(
        lead, texts, LIMIT, direction, centre
    )


@pytest.mark.parametrize("kind", ["decoder", "bert"])
def test_states_and_scores_are_those_of_each_piece_read_alone(kind, request):
    backbone = request.getfixturevalue(kind)
    model = transformers.AutoModel.from_pretrained(backbone.name).double()

    @torch.no_grad()
    def own_states(lead, text):
        (pieces,) = backbone.tokenizer.pieces(lead, [text], LIMIT)
        whole = (model(torch.tensor(p.tokens[None]).long()).last_hidden_state[0] for p in pieces)
        own = [x[piece.start : piece.stop] for x, piece in zip(whole, pieces, strict=True)]
        return np.concatenate([np.zeros((0, 32)), *own])

    expected = [own_states(lead, text) for lead, texts in COLUMNS for text in texts]
    assert len(expected[2]) > LIMIT
    states = read(backbone, COLUMNS)
    np.testing.assert_allclose(states, [x.sum(0) / max(len(x), 1) for x in expected], atol=1e-5)
    assert states.dtype == np.float32
    assert not states[1].any()

    random = np.random.default_rng(0)
    direction, centre = random.normal(size=(32, 2)), random.normal(size=32)
    scored = score(backbone, "Note:", NOTES, direction, centre)
    for index, (offsets, scores) in enumerate(scored):
        np.testing.assert_allclose(scores, (expected[index] - centre) @ direction, atol=1e-4)
        assert offsets.shape == (len(scores), 2)
    assert scored[2][0][[0, -1], [0, 1]].tolist() == [0, len(NOTES[2])]
    assert (np.diff(scored[2][0][:, 0]) >= 0).all()


@pytest.mark.parametrize(("kind", "place"), [("decoder", -1), ("bert", 0)])
def test_one_token_pools_a_text_that_is_cut_to_the_limit(kind, place, request, caplog):
    backbone = request.getfixturevalue(kind)
    model = transformers.AutoModel.from_pretrained(backbone.name)
    segments, _ = backbone.tokenizer.tokenize(["Note: no fever", f"Note: {NOTES[2]}"], LIMIT)
    with torch.no_grad():
        whole = [model(torch.tensor(ids[None]).long()).last_hidden_state for ids in segments]
    found = read(backbone, [("Note:", ["no fever", NOTES[2]])], pooling="token")
    np.testing.assert_allclose(found, [x[0, place].numpy() for x in whole], atol=1e-5)
    assert "Truncated 1 of 2 distinct texts to 24 tokens" in caplog.text


def test_nothing_to_read_gives_zeros_and_no_scores(decoder, encoded):
    assert read(decoder, []).shape == (0, 32)
    np.testing.assert_array_equal(read(decoder, [("A:", [""])]), np.zeros((1, 32)))
    ((offsets, scores),) = score(decoder, "A:", [""], np.ones((32, 3)), np.ones(32))
    assert (offsets.shape, scores.shape, encoded) == ((0, 2), (0, 3), [])


def test_a_large_result_is_a_map_of_a_file_with_no_name(decoder, monkeypatch, tmp_path):
    expected = read(decoder, COLUMNS)
    monkeypatch.setattr(encoder, "_MOST_BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = read(decoder, COLUMNS)
    assert isinstance(found, np.memmap)
    np.testing.assert_array_equal(found, expected)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(InputError, match="Set TMPDIR"):
        read(decoder, COLUMNS)


def test_a_cached_text_is_never_read_again(decoder, tmp_path, encoded):
    first = read(decoder, COLUMNS, cache=tmp_path)
    encoded.clear()
    later = read(decoder, [("Age:", ["no"]), *COLUMNS], cache=tmp_path)
    assert encoded == [1]
    np.testing.assert_array_equal(later[1:], first)
    assert not any(b"fever" in path.read_bytes() for path in tmp_path.rglob("*.safetensors"))


def test_an_interrupted_read_goes_on_to_the_same_bits(
    decoder, tmp_path, small_blocks, encoded, monkeypatch
):
    expected, blocks = read(decoder, MANY), encoded.copy()
    assert len(blocks) > 3
    counting, calls = encoder.encode, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return counting(*arguments)

    monkeypatch.setattr(encoder, "encode", interrupted)
    encoded.clear()
    with pytest.raises(KeyboardInterrupt):
        read(decoder, MANY, cache=tmp_path)
    np.testing.assert_array_equal(read(decoder, MANY, cache=tmp_path), expected)
    assert encoded == blocks


def test_another_model_type_limit_or_pooling_shares_no_state(decoder, tmp_path, monkeypatch):
    def numbered(network, variables, tree, budget):
        yield np.arange(1), np.full((1, 32), next(calls))

    calls = itertools.count()
    monkeypatch.setattr(encoder, "encode", numbered)
    other = load_backbone(save_checkpoint(tmp_path / "other", seed=1))
    narrow = load_backbone(decoder.name, dtype="bfloat16")
    settings = [(decoder, 24), (decoder, 25), (other, 24), (narrow, 24)]
    settings += [(decoder, 24, "token"), (decoder, 24)]
    found = [
        Encoder(backbone).states([("A:", ["b"])], *how, cache=tmp_path)[0, 0]
        for backbone, *how in settings
    ]
    assert found == [0, 1, 2, 3, 4, 0]


def test_adapters_change_the_states_and_bypass_the_cache(decoder, tmp_path):
    lora, columns = lora_spec(decoder.spec, "v_proj", 2, 4, 0.5), [("A:", ["b"])]
    neutral = initial_adapters(decoder.spec, lora, 0)
    base = read(decoder, columns, cache=tmp_path)

    def adapted(shift):
        adapters = jax.tree.map(lambda x: x + shift, neutral)
        tuned = Encoder(decoder, lora, BUDGET).with_adapters(adapters)
        return tuned.states(columns, LIMIT, cache=tmp_path)

    np.testing.assert_allclose(adapted(0), base, atol=1e-5)
    assert np.abs(adapted(0.1) - base).max() > 0.01
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1
    with pytest.raises(InputError, match="not finite"):
        adapted(np.nan)


def test_a_pickle_keeps_its_adapters_and_refuses_a_changed_checkpoint(tmp_path):
    backbone = load_backbone(save_checkpoint(tmp_path))
    lora = lora_spec(backbone.spec, "v_proj", 2, 4, 0.5)
    base, neutral = Encoder(backbone, lora, BUDGET), initial_adapters(backbone.spec, lora, 0)
    first, second = (
        base.with_adapters(jax.tree.map(lambda x, by=by: x + by, neutral)) for by in (0.1, 0.2)
    )
    assert len({base.fingerprint, first.fingerprint, second.fingerprint}) == 3
    pickled = pickle.dumps(first)
    np.testing.assert_array_equal(
        pickle.loads(pickled).states([("A:", ["b"])], LIMIT), first.states([("A:", ["b"])], LIMIT)
    )
    save_checkpoint(tmp_path, seed=1)
    with pytest.raises(InputError, match="has changed since this model was pickled"):
        pickle.loads(pickled)


def test_a_cache_of_version_1_opens_and_agrees_with_todays_states(tmp_path, encoded):
    """The fixture is what `states(COLUMNS)` stored. If they disagree, raise `CACHE_VERSION`."""
    backbone = load_backbone(FIXTURES / "format_1/calm/base", attention="reference")
    shutil.copytree(FIXTURES / "mean-states-v1", tmp_path / "mean-states-v1")
    stored = read(backbone, COLUMNS, cache=tmp_path)
    assert encoded == []
    np.testing.assert_allclose(stored, read(backbone, COLUMNS), atol=1e-5)


@pytest.mark.parametrize(("seconds_a_row", "messages"), [(0.1, 0), (60, 1)])
def test_a_long_read_says_once_how_long_it_will_take(
    decoder, small_blocks, monkeypatch, caplog, seconds_a_row, messages
):
    def a_row_a_text(network, variables, tree, budget):
        for segment in range(len(tree.lengths)):
            clock.append(clock[-1] + seconds_a_row)
            yield np.array([segment]), np.zeros((1, 32))

    clock = [0]
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock[-1]))
    monkeypatch.setattr(encoder, "encode", a_row_a_text)
    with caplog.at_level(logging.INFO):
        read(decoder, MANY)
    assert caplog.text.count("will take") == messages
    assert caplog.text.count("about 38 more minutes. To shorten it, use fewer layers") == messages


@pytest.mark.parametrize("asked", [False, True])
def test_a_terminal_gets_a_bar_if_asked(decoder, monkeypatch, asked):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    read(decoder, COLUMNS, progress=asked)
    assert ("Reading 8 texts" in sys.stderr.getvalue()) == asked
