"""Where text may be sent, and one call over HTTP, with a time-out and retries."""

import datetime
import email.utils
import ipaddress
import json
import logging
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from typing import Any, NoReturn

import httpx2

from common_jax.errors import InputError, UserError
from common_jax.language_model.replies import Reply
from common_jax.language_model.settings import KEY_VARIABLE, Settings

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_LONGEST_RETRY_AFTER = 3600.0
_MOST_BYTES = 8 * 2**20
_MOST_QUOTED = 300
# A word, or an escape such as \n or \u00e9, which JSON and Python write for part of a text.
_WORD = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|\w)|\w+")
_BUSY = (408, 409, 425, 429)
_BAD_REQUEST = (400, 413, 422)
_RESUME = "A run, or any job with a cache folder, keeps its finished calls and goes on from here."
_EXAMPLE = "http://127.0.0.1:8000/v1"
_OPT_IN = (
    "Run a model on this machine or, if your data's terms allow it, set allow_remote. "
    "PhysioNet's forbid sending MIMIC to most hosted services."
)

logger = logging.getLogger(__name__)


class ServerError(UserError):
    """The server cannot be used at all, so the job stops."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} {_RESUME}")


class Rejected(Exception):
    """The server will not take this call, as when a note exceeds its context. Others may pass."""


class Unanswered(Exception):
    """The server failed on this call. It may not fail on the next try."""


class Connection:
    """Shared by a job's threads. It uses no proxy and follows no redirect."""

    def __init__(self, url: httpx2.URL, settings: Settings) -> None:
        self._url, self._settings = url, settings
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=settings.timeout,
            limits=httpx2.Limits(max_connections=settings.concurrency),
            trust_env=False,
            follow_redirects=False,
        )
        self._quiet_until = 0.0
        self._may_send, self._checking = settings.allow_remote, threading.Lock()
        self.stopping = threading.Event()

    def close(self) -> None:
        self._http.close()

    def call(self, body: Mapping[str, Any]) -> Reply:
        """The model's reply, or `Rejected`, `Unanswered` or `ServerError`."""
        attempts, pause = self._settings.attempts, 0.0
        for attempt in range(attempts):
            self._wait(pause)
            try:
                self._refuse_forwarded_model()
                return self._post(body)
            except (Unanswered, httpx2.RequestError) as error:
                failure = error
            pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
        if isinstance(failure, httpx2.ConnectError | httpx2.ConnectTimeout):
            raise ServerError(
                f"Cannot connect to {self._url} ({failure}). Start the server, or correct endpoint."
            )
        if isinstance(failure, httpx2.TimeoutException):
            raise Unanswered(f"no reply within the timeout of {self._settings.timeout:g} s")
        if isinstance(failure, httpx2.RequestError):
            raise Unanswered(f"the connection broke ({type(failure).__name__})")
        raise failure

    def _wait(self, pause: float) -> None:
        """Another thread may be told to wait longer meanwhile, and that holds for all."""
        earliest = time.monotonic() + pause
        while not self.stopping.is_set():
            left = max(earliest, self._quiet_until) - time.monotonic()
            if left <= 0:
                return
            self.stopping.wait(left)
        raise Unanswered("the job was stopped")

    def _refuse_forwarded_model(self) -> None:
        """Ollama forwards any model that it lists with a remote host. Others have no such list."""
        with self._checking:
            if self._may_send:
                return
            root = self._url.path.removesuffix("/chat/completions").removesuffix("/v1")
            _, listing = self._exchange("GET", self._url.copy_with(path=f"{root}/api/tags"))
            if _ollama_name(str(self._settings.model)) in _forwarded_models(listing):
                raise _forwarding_error(self._settings)
            self._may_send = True

    def _post(self, body: Mapping[str, Any]) -> Reply:
        response, text = self._exchange("POST", self._url, json.dumps(body))
        if not response.is_success:
            text = text.replace(self._key, "[key]") if self._key else text
            self._raise_for(response, _without_notes(text, body))
        try:
            return Reply.from_completion(json.loads(text))
        except (ValueError, LookupError, TypeError):
            raise Unanswered("the reply is not a chat completion") from None

    def _exchange(
        self, method: str, url: httpx2.URL, body: str | None = None
    ) -> tuple[httpx2.Response, str]:
        # The library's time-out is for each read, which a trickle of bytes never reaches.
        deadline = time.monotonic() + self._settings.timeout
        content = bytearray()
        headers = {"Content-Type": "application/json"}
        with self._http.stream(method, url, content=body, headers=headers) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("The reply took too long.")
                if len(content) > _MOST_BYTES:
                    raise Unanswered(f"the reply exceeds {_MOST_BYTES // 2**20} MiB")
        return response, content.decode(errors="replace")

    def _raise_for(self, response: httpx2.Response, text: str) -> NoReturn:
        status = response.status_code
        said = f"HTTP {status} {text}".strip()
        if status in _BUSY or response.is_server_error:
            self._honour(response.headers.get("Retry-After", ""))
            raise Unanswered(said)
        if status in _BAD_REQUEST:
            raise Rejected(said)
        if status < 400:
            raise ServerError(
                f"{self._url} redirects (HTTP {status}). Redirects are not followed, since they "
                "could lead notes off this machine. Set endpoint to the server's final address."
            )
        if status in (401, 403):
            raise ServerError(
                f"{self._url} refuses access (HTTP {status}). Put its key in {KEY_VARIABLE}."
            )
        raise ServerError(f"{self._url} answers {said}. Check endpoint and model.")

    def _honour(self, retry_after: str) -> None:
        seconds = retry_seconds(retry_after)
        if seconds > _LONGEST_RETRY_AFTER:
            raise ServerError(f"{self._url} asks to wait {seconds / 60:,.0f} minutes. Try then.")
        if seconds >= 10 and time.monotonic() > self._quiet_until:
            logger.info("The server asks to wait %.0f s.", seconds)
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)


def _without_notes(complaint: str, body: Mapping[str, Any]) -> str:
    """The start of a server's complaint, less any word of the prompt, which it may have echoed."""
    # The instructions and the example, which come first, are our own.
    sent = " ".join(message["content"] for message in body["messages"][3:]).casefold()

    def masked(word: re.Match[str]) -> str:
        return "…" if word[0].startswith("\\") or word[0].casefold() in sent else word[0]

    start = " ".join(complaint.split())[:_MOST_QUOTED]
    return re.sub(r"…(\W*…)+", "…", _WORD.sub(masked, start))


def retry_seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, as seconds or a date; 0 if it is neither."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        date = email.utils.parsedate_to_datetime(retry_after)
    except ValueError:
        return 0.0
    return max(0.0, date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time())


def chat_url(settings: Settings) -> httpx2.URL:
    """The URL to post to. It is on this machine unless the user has opted in to another."""
    url = _parsed(settings.endpoint)
    if not settings.model:
        raise InputError("No language model is named. Set model to its name on the server.")
    if url.host == "localhost":
        # A hosts file or a name server could point the name elsewhere.
        url = url.copy_with(host="127.0.0.1")
    if not _is_loopback(url.host):
        if not settings.allow_remote:
            raise InputError(
                f"The endpoint's host {url.host} is not loopback (127.x.x.x, [::1] or localhost), "
                f"so notes could leave this machine. Nothing was sent. {_OPT_IN}"
            )
        manner = "unencrypted" if url.scheme == "http" else "over TLS"
        logger.warning("allow_remote is set: text goes to %s, %s.", url.host, manner)
    elif settings.model.lower().endswith(("-cloud", ":cloud")) and not settings.allow_remote:
        # Ollama forwards these even when it does not list them.
        raise _forwarding_error(settings)
    root = url.path.rstrip("/").removesuffix("/chat/completions") if url.path != "/" else "/v1"
    return url.copy_with(path=f"{root}/chat/completions")


def _forwarding_error(settings: Settings) -> InputError:
    return InputError(
        f"Ollama passes calls for the model {settings.model!r} on to another host, so notes could "
        f"leave this machine. Nothing was sent. {_OPT_IN}"
    )


def _forwarded_models(listing: str) -> set[str]:
    try:
        models = json.loads(listing)["models"]
        return {_ollama_name(model["name"]) for model in models if model.get("remote_host")}
    except (ValueError, LookupError, TypeError, AttributeError):
        return set()


def _ollama_name(model: str) -> str:
    """Ollama ignores case, and fills in the registry, the namespace and the tag."""
    name = model.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name.removesuffix(":latest")


def _parsed(endpoint: str | None) -> httpx2.URL:
    """Parses with the library that connects, so that both see one host.

    No message repeats the URL, since it may hold a secret.
    """
    if not endpoint:
        raise InputError(
            "No language-model endpoint is set, and there is no default. Start a server "
            f"(docs/extraction.md has the command) and set endpoint, as in {_EXAMPLE}."
        )
    if any(mark in endpoint for mark in "@?#"):
        raise InputError(
            "The endpoint holds a user name, a query or a fragment. Give the base URL alone, as "
            f"in {_EXAMPLE}, and put a key in the environment variable {KEY_VARIABLE}."
        )
    try:
        url = httpx2.URL(endpoint.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InputError(f"The endpoint is not an http or https URL. Write it as in {_EXAMPLE}.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
