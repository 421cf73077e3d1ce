"""A sentence-transformers checkpoint's own prompt and length limit."""

import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.tokenizing import BertTokenizer
from common_jax.errors import InputError
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import save_checkpoint

COMMIT = "a" * 40
PROMPTS = {"query": "query: ", "document": "passage: "}


def describe(folder, limit=48, **settings):
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": limit}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    return folder


def usage_of(name):
    return load_without_weights(name)[1].usage


@pytest.mark.parametrize("save", [save_bert, save_checkpoint])
def test_every_segment_has_the_default_prompt_and_keeps_to_the_limit(tmp_path, save):
    (save(tmp_path) / "model.safetensors").unlink()
    plain, text = load_without_weights(tmp_path)[1], "no chest pain " * 20
    assert plain.usage == ("", None)
    describe(tmp_path, 24, prompts=PROMPTS, default_prompt_name="document")
    described = load_without_weights(tmp_path)[1]
    assert described.usage == ("passage: ", 24)
    (expected,), _ = plain.tokenize([f"passage: {text}"], 24)
    assert described.tokenize([text], 64)[0][0].tolist() == expected.tolist()
    pieces = described.pieces("note:", [text], 64), plain.pieces("passage: note:", [text], 24)
    ours, theirs = ([(x.tokens.tolist(), x.offsets.tolist()) for x in each] for (each,) in pieces)
    assert ours == theirs


@pytest.mark.parametrize(("name", "prompt"), [("e5-small-v2", "query: "), ("tiny", "")])
def test_e5_has_the_prompt_that_its_model_card_asks_for(tmp_path, name, prompt):
    assert usage_of(save_bert(tmp_path / name)) == (prompt, None)


def test_prompts_without_a_default_are_not_used(tmp_path):
    describe(save_bert(tmp_path), None, prompts=PROMPTS, default_prompt_name=None)
    assert usage_of(tmp_path) == ("", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"limit": "long"}, "max_seq_length = 'long'"), ({"prompts": ["a"]}, "names to texts")],
)
def test_unusable_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        usage_of(describe(save_bert(tmp_path), **settings))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves one checkpoint as org/model to an empty cache. `asked` lists the files asked for."""
    folder = describe(save_bert(tmp_path / "hub"), prompts=PROMPTS, default_prompt_name="query")
    (folder / "tokenizer_config.json").write_text("{}")

    class Files(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = folder / self.path.rpartition("/")[2]
            server.asked.append(path.name)
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = http.server.HTTPServer(("127.0.0.1", 0), Files)
    server.asked = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    yield server
    server.shutdown()
    server.server_close()


def download_the_tokenizer_alone():
    checkpoint = Checkpoint("org/model")
    for file in ("tokenizer_config.json", "tokenizer.json"):
        checkpoint.file(file)


@pytest.mark.parametrize("had_the_tokenizer", [False, True])
def test_after_one_load_it_is_known_offline(hub, monkeypatch, had_the_tokenizer):
    if had_the_tokenizer:
        download_the_tokenizer_alone()
    load_without_weights("org/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert usage_of("org/model") == ("query: ", 48)


def test_a_cache_without_the_files_opens_offline(hub, monkeypatch):
    download_the_tokenizer_alone()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert usage_of("org/model") == ("", None)


def test_a_pinned_revision_asks_the_hub_for_nothing(hub):
    download_the_tokenizer_alone()
    hub.asked.clear()
    assert BertTokenizer(Checkpoint("org/model", COMMIT), 128).usage == ("", None)
    assert not hub.asked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit"),
    [("sentence-transformers/all-MiniLM-L6-v2", 256), ("FacebookAI/roberta-base", None)],
)
def test_a_published_checkpoints_limit_is_its_model_cards(name, limit):
    assert usage_of(name) == ("", limit)
