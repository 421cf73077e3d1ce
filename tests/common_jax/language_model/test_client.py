import email.utils
import itertools
import json
import pickle
import re
import socket
import stat
import threading
import time

import pytest

from common_jax.errors import InputError
from common_jax.language_model import connection
from common_jax.language_model.client import Client, Failure, Request
from common_jax.language_model.connection import ServerError, retry_seconds
from common_jax.language_model.replies import object_schema
from common_jax.language_model.settings import KEY_VARIABLE, Settings
from tests.mock_server import MockServer, Response, completion, in_turn

SCHEMA = object_schema({"echo": {"type": "string"}})
GOOD = completion({"echo": "good"})
NUMBERS = [str(number) for number in range(40)]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_PAUSE", 0.001)


def echo(call):
    return completion({"echo": call.prompt})


def ask(settings, prompts=("a private note",)):
    return Client(settings).ask(Request("Echo.", ("x", {"echo": "x"}), p, SCHEMA) for p in prompts)


def test_replies_keep_their_order_with_just_the_allowed_calls_in_flight(tmp_path):
    together, in_flight, most = threading.Barrier(4, timeout=60), set(), []

    def respond(call):
        in_flight.add(call.prompt)
        together.wait()
        most.append(len(in_flight))
        time.sleep(0.005)
        in_flight.remove(call.prompt)
        return echo(call)

    with MockServer(respond) as server:
        assert ask(server.settings(tmp_path), NUMBERS) == [{"echo": n} for n in NUMBERS]
    assert max(most) == 4
    assert {call.path for call in server.calls} == {"/v1/chat/completions"}


def test_equal_requests_make_one_call_however_far_apart(tmp_path):
    prompts = ["0", "0", *NUMBERS, *NUMBERS]
    with MockServer(echo) as server:
        assert ask(server.settings(tmp_path, concurrency=1), prompts) == [
            {"echo": p} for p in prompts
        ]
        assert len(server.calls) == len(NUMBERS)
        ask(server.settings(tmp_path), ["new"] * 8)
    assert len(server.calls) == len(NUMBERS) + 1


def test_an_interrupted_job_resumes_on_another_port_and_repeats_no_call(tmp_path):
    started = threading.Event()

    def interrupted():
        yield from NUMBERS[:20]
        started.wait(60)
        raise KeyboardInterrupt

    def slowly(call):
        started.set()
        time.sleep(0.05)
        return echo(call)

    with MockServer(slowly) as first, pytest.raises(KeyboardInterrupt):
        ask(first.settings(tmp_path), interrupted())
    with MockServer(echo) as second:
        assert ask(second.settings(tmp_path), NUMBERS) == [{"echo": n} for n in NUMBERS]
    assert first.calls
    assert sorted(call.prompt for call in first.calls + second.calls) == sorted(NUMBERS)


def test_another_model_or_a_damaged_entry_is_asked_again(tmp_path, caplog):
    with MockServer(echo) as server:
        ask(server.settings(tmp_path))
        (entry,) = tmp_path.rglob("*.json")
        entry.write_text('{"text": "')
        assert ask(server.settings(tmp_path)) == ask(server.settings(tmp_path, model="other"))
    assert [call.body["model"] for call in server.calls] == ["mock", "mock", "other"]
    assert "is damaged" in caplog.text
    assert stat.S_IMODE(entry.parent.parent.stat().st_mode) == 0o700


FAULTS = {
    "500": (Response(b"out of memory", 500), "HTTP 500 out of memory"),
    "429": (Response(status=429), "HTTP 429"),
    "cut off in transit": (Response(b'{"choi', headers={"Content-Length": 99}), "connection broke"),
    "a web page": (Response(b"<html>"), "not a chat completion"),
    "no choice": (Response(b'{"choices": []}'), "not a chat completion"),
    "endless": (Response(b" " * (9 * 2**20)), "exceeds 8 MiB"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_the_server_is_retried_then_reported_and_not_cached(tmp_path, name):
    fault, reason = FAULTS[name]
    with MockServer(in_turn(fault, fault, fault, GOOD)) as server:
        (failure,) = ask(server.settings(tmp_path, attempts=2))
        assert reason in failure.reason
        assert len(server.calls) == 2
        assert ask(server.settings(tmp_path, attempts=2)) == [{"echo": "good"}]


@pytest.mark.parametrize(
    "slow", [Response(hang=True), Response(trickle=True)], ids=["mute", "drip"]
)
def test_a_reply_that_never_ends_times_out(tmp_path, slow):
    with MockServer(in_turn(slow)) as server:
        replies = ask(server.settings(tmp_path, timeout=0.3, attempts=2))
    assert replies == [Failure("no reply within the timeout of 0.3 s")]


def test_retry_after_holds_back_the_retry_and_other_requests(tmp_path):
    busy = Response(status=429, headers={"Retry-After": "0.3"})
    with MockServer(in_turn(busy, busy, busy, GOOD)) as server:
        replies = ask(server.settings(tmp_path, concurrency=1, attempts=2), ["a", "b"])
    assert replies == [Failure("HTTP 429"), {"echo": "good"}]
    assert min(b.time - a.time for a, b in itertools.pairwise(server.calls)) >= 0.3


def test_retry_after_may_be_seconds_or_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    dates = [email.utils.formatdate(1e9 + shift, usegmt=True) for shift in (90, -90)]
    assert list(map(retry_seconds, ["7", *dates, "", "soon", "nan"])) == [7, 90, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(status=401), KEY_VARIABLE),
        (Response(b"no such model", 404), "no such model. Check endpoint and model"),
        (Response(status=429, headers={"Retry-After": "86400"}), "1,440 minutes"),
        (Response(status=500), "25 requests in a row"),
    ],
)
def test_a_server_that_cannot_work_stops_the_job_early(tmp_path, response, message):
    with MockServer(in_turn(response)) as server, pytest.raises(ServerError, match=message):
        ask(server.settings(tmp_path, attempts=1, concurrency=1), map(str, range(1000)))
    assert len(server.calls) < 100


def test_a_server_that_is_not_up_is_named(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings = Settings(f"http://127.0.0.1:{deaf.getsockname()[1]}", "m", cache=str(tmp_path))
        with pytest.raises(ServerError, match=r"Cannot connect to http://127.*Start the server"):
            ask(settings)


def test_a_rejected_note_fails_alone_and_at_once(tmp_path):
    def respond(call):
        return Response(b"context length exceeded", 400) if call.prompt == "long" else echo(call)

    with MockServer(respond) as server:
        replies = ask(server.settings(tmp_path), ["long", "short"])
    assert replies == [Failure("HTTP 400 context length exceeded"), {"echo": "short"}]
    assert len(server.calls) == 2


@pytest.mark.parametrize("status", [422, 500])
@pytest.mark.parametrize("quote", [json.dumps, ascii, lambda note: note[:13] + "..."])
def test_a_note_that_the_server_echoes_is_not_repeated(tmp_path, status, quote):
    def respond(call):
        return Response(f"Exceeds 4096 tokens: {quote(call.prompt)}".encode(), status)

    with MockServer(respond) as server:
        (failure,) = ask(server.settings(tmp_path), ["Zoë\nQuillfeather, born 1931-07-02"])
    assert re.findall(r"\w+", failure.reason) == ["HTTP", str(status), "Exceeds", "4096", "tokens"]


def test_unasked_replies_stay_in_memory_and_out_of_a_pickle(home_without_a_cache, monkeypatch):
    monkeypatch.chdir(home_without_a_cache)
    with MockServer(echo) as server:
        client = Client(server.settings(None))
        for _ in range(2):
            request = Request("Echo.", ("x", {"echo": "x"}), "Quillfeather", SCHEMA)
            assert client.ask([request]) == [{"echo": "Quillfeather"}]
    assert len(server.calls) == 1
    assert b"Quillfeather" not in pickle.dumps(client)
    assert not list(home_without_a_cache.iterdir())


def test_a_cut_off_reply_is_never_used_and_gets_twice_the_room(tmp_path):
    cut = completion({"echo": "whole by chance"}, "length")
    with MockServer(in_turn(cut, cut, GOOD)) as server:
        assert ask(server.settings(tmp_path, max_tokens=10)) == [{"echo": "good"}]
    assert [call.body["max_tokens"] for call in server.calls] == [10, 20, 40]


@pytest.mark.parametrize(
    "text",
    [
        "private",
        "",
        '{"echo": "private"',
        '["private"]',
        "{}",
        '{"echo": ["private"]}',
        '{"echo": "a", "private": "b"}',
        '{"echo": "private", "echo": "b"}',
        '{"echo": "private", "ECHO": "b"}',
        '{"echo": NaN}',
        '{"echo": "\\ud83d"}',
    ],
)
def test_a_malformed_reply_is_reported_unquoted_and_more_attempts_go_on_from_it(tmp_path, text):
    with MockServer(in_turn(completion(text), completion(text), GOOD)) as server:
        (failure,) = ask(server.settings(tmp_path, attempts=2))
        assert "private" not in failure.reason
        assert ask(server.settings(tmp_path, attempts=2)) == [failure]
        assert ask(server.settings(tmp_path, attempts=3)) == [{"echo": "good"}]
    assert [len(call.body["messages"]) for call in server.calls] == [4, 6, 8]
    assert failure.reason in server.calls[1].body["messages"][-1]["content"]


@pytest.mark.parametrize(
    "text",
    [
        '{"echo": 1.10}',
        '{"Echo": "1.10"}',
        'Here it is:\n```json\n{"echo": "1.10"}\n```',
        '<think>Perhaps {"echo": "2"}.</think>\n{"echo": "1.10"}',
    ],
)
def test_fences_thoughts_and_case_are_passed_over_and_numbers_keep_their_digits(tmp_path, text):
    with MockServer(in_turn(completion(text))) as server:
        assert ask(server.settings(tmp_path)) == [{"echo": "1.10"}]


@pytest.mark.parametrize("status", [302, 307, 308])
def test_a_redirect_is_not_followed(tmp_path, status):
    with MockServer(echo) as elsewhere:
        moved = Response(status=status, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with MockServer(in_turn(moved)) as server, pytest.raises(ServerError, match="redirects"):
            ask(server.settings(tmp_path))
    assert elsewhere.calls == []


def test_proxy_variables_are_ignored(tmp_path, monkeypatch):
    with MockServer(echo) as proxy, MockServer(echo) as server:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        ask(server.settings(tmp_path))
    assert (len(proxy.calls), len(server.calls)) == (0, 1)


def test_the_key_is_sent_but_neither_it_nor_a_prompt_is_written(tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv(KEY_VARIABLE, "s3cret\n")
    with MockServer(in_turn(GOOD, Response(b"bad key s3cret", 400))) as server:
        replies = ask(server.settings(tmp_path, concurrency=1), ["a private note", "b"])
    assert server.calls[0].headers["Authorization"] == "Bearer s3cret"
    (entry,) = tmp_path.rglob("*.json")
    written = f"{replies} {caplog.text} {entry.read_text()}"
    assert "s3cret" not in written
    assert "private" not in written


def test_another_services_key_is_not_sent_and_a_garbled_key_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with MockServer(echo) as server:
        ask(server.settings(tmp_path))
        assert "Authorization" not in server.calls[0].headers
        monkeypatch.setenv(KEY_VARIABLE, "s3\ncret")
        with pytest.raises(InputError, match=KEY_VARIABLE):
            ask(server.settings(tmp_path))


OLLAMA_MODELS = [
    {"name": "tiny:latest"},
    {"name": "helper:8b"},
    {"name": "helper:latest", "remote_host": "https://llm.invalid"},
    {"name": "team/Big:70b", "remote_host": "https://llm.invalid"},
]


@pytest.mark.parametrize("model", ["helper", "Helper:latest", "library/helper", "team/big:70b"])
def test_a_model_that_ollama_lists_as_remote_gets_no_note_whatever_its_name(tmp_path, model):
    with MockServer(echo, OLLAMA_MODELS) as server:
        with pytest.raises(InputError, match=r"on to another host.*allow_remote"):
            ask(server.settings(tmp_path, model=model), NUMBERS)
        assert server.calls == []
        assert ask(server.settings(tmp_path, model=model, allow_remote=True), "a") == [
            {"echo": "a"}
        ]


@pytest.mark.parametrize("model", ["tiny", "helper:8b"])
def test_a_local_model_is_looked_up_once_and_a_cached_job_needs_no_server(tmp_path, model):
    with MockServer(echo, OLLAMA_MODELS) as server:
        for _ in range(2):
            replies = ask(server.settings(tmp_path, model=model), "abcdef")
            assert replies == [{"echo": letter} for letter in "abcdef"]
    assert server.asked_for == ["/api/tags"]


@pytest.mark.parametrize("thoughts", ["", "<think>First, the private", "<think>Done.</think>\n"])
def test_a_model_that_only_thinks_is_named_with_the_setting_that_stops_it(tmp_path, thoughts):
    def respond(call):
        thinks = call.body.get("reasoning_effort") != "none"
        return completion(thoughts, "length") if thinks else GOOD

    with MockServer(respond) as server:
        (failure,) = ask(server.settings(tmp_path, attempts=1))
        assert "set reasoning_effort to none" in failure.reason
        assert ask(server.settings(tmp_path, reasoning_effort="none")) == [{"echo": "good"}]
    # A call without the setting keeps its body, and so its place in the cache.
    assert "reasoning_effort" not in server.calls[0].body
