"""Asks a language model for JSON, many times over, and keeps its replies."""

import collections
import concurrent.futures
import dataclasses
import hashlib
import json
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from common_jax.cache_folder import MEMORY, cache_folder
from common_jax.errors import InputError
from common_jax.files import close_if_empty, make_folder, write_text
from common_jax.language_model.connection import (
    Connection,
    Rejected,
    ServerError,
    Unanswered,
    chat_url,
)
from common_jax.language_model.replies import InvalidReply, Reply
from common_jax.language_model.settings import Settings

FORMAT_VERSION = 1  # Of the cache.

_MOST_UNANSWERED_IN_A_ROW = 25
_MOST_REPLIES_IN_MEMORY = 2**17

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Failure:
    """Stands where a request got no valid reply."""

    reason: str


def summarise(failures: Iterable[Failure]) -> str:
    """The commonest reasons, with their counts."""
    reasons = collections.Counter(failure.reason for failure in failures)
    listed = [f"{reason} ({count:,})" for reason, count in reasons.most_common(3)]
    if len(reasons) > 3:
        listed.append("...")
    return "; ".join(listed)


@dataclasses.dataclass(frozen=True)
class Request:
    """A prompt, and the JSON Schema that its reply must fit.

    `example` is a prompt and its right reply, which show the form to a model whose server does
    not enforce schemas.
    """

    instructions: str
    example: tuple[str, Any]
    prompt: str
    schema: Mapping[str, Any]


def call_key(body: Mapping[str, Any]) -> str:
    """Names a call by all that decides its reply. The endpoint and the key play no part."""
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


class ReplyCache:
    """Holds no prompt. Replies quote the notes, so only the folder's owner can read them."""

    def __init__(self, root: Path) -> None:
        self._folder = root / f"v{FORMAT_VERSION}"
        try:
            close_if_empty(root)
            make_folder(self._folder)
        except OSError as error:
            raise InputError(
                f"Cannot keep replies in {root}: {error.strerror}. Set cache to another folder."
            ) from error

    def get(self, key: str) -> Reply | None:
        try:
            stored = json.loads(self._path(key).read_bytes())
            return Reply(str(stored["text"]), str(stored["finish_reason"]))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError):
            logger.warning("%s is damaged, so its call is made again.", self._path(key))
            return None

    def put(self, key: str, reply: Reply) -> None:
        write_text(self._path(key), json.dumps(dataclasses.asdict(reply)))

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"


class RepliesInMemory:
    """A `ReplyCache` that ends with the process. No pickle of a client holds its replies."""

    _replies: ClassVar = collections.OrderedDict[str, Reply]()
    _lock: ClassVar = threading.Lock()

    def get(self, key: str) -> Reply | None:
        return self._replies.get(key)

    def put(self, key: str, reply: Reply) -> None:
        with self._lock:
            self._replies[key] = reply
            if len(self._replies) > _MOST_REPLIES_IN_MEMORY:
                self._replies.popitem(last=False)


_Cache = ReplyCache | RepliesInMemory


class Client:
    """Checks the settings at once, and connects only for a reply that is not in the cache."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._url = chat_url(settings)

    def ask(self, requests: Iterable[Request], total: int | None = None) -> list[Any]:
        """For each request, in order, its validated JSON or a `Failure`.

        Raises:
            ServerError: The server is down, refuses access, redirects or fails on every call.
        """
        cache, connection = self._cache(), Connection(self._url, self.settings)
        pool = concurrent.futures.ThreadPoolExecutor(self.settings.concurrency)
        results: list[Any] = []
        unanswered = 0
        try:
            futures = self._submitted(requests, pool, cache, connection)
            for future in tqdm(futures, "Asking", total, leave=False, disable=None):
                try:
                    results.append(future.result())
                    unanswered = 0
                except Unanswered as error:
                    results.append(Failure(str(error)))
                    unanswered += 1
                if unanswered == _MOST_UNANSWERED_IN_A_ROW:
                    raise ServerError(
                        f"{unanswered} requests in a row went unanswered: "
                        f"{summarise(results[-unanswered:])}. Check the server, raise timeout "
                        "or lower concurrency."
                    )
        except KeyboardInterrupt:
            logger.info("Stopping once the calls in flight are answered and cached.")
            raise
        finally:
            connection.stopping.set()
            pool.shutdown(cancel_futures=True)
            connection.close()
        return results

    def _cache(self) -> _Cache:
        if self.settings.cache:
            return ReplyCache(Path(self.settings.cache).expanduser())
        root = cache_folder()
        return RepliesInMemory() if root == MEMORY else ReplyCache(root / "replies")

    def _submitted(
        self,
        requests: Iterable[Request],
        pool: concurrent.futures.Executor,
        cache: _Cache,
        connection: Connection,
    ) -> Iterator[concurrent.futures.Future[Any]]:
        """Runs a bounded way ahead of its reader, so that a cohort's prompts are never all held.

        Equal requests within that way share a future. One further on finds the reply cached.
        """
        ahead: collections.deque[tuple[str, concurrent.futures.Future[Any]]] = collections.deque()
        running: dict[str, concurrent.futures.Future[Any]] = {}
        for request in requests:
            body = self._body(request)
            if (key := call_key(body)) not in running:
                running[key] = pool.submit(self._converse, body, request.schema, cache, connection)
            ahead.append((key, running[key]))
            if len(ahead) > 32 * self.settings.concurrency:
                key, future = ahead.popleft()
                yield future
                running.pop(key, None)
        yield from (future for _, future in ahead)

    def _body(self, request: Request) -> dict[str, Any]:
        shown, answer = request.example
        body = {
            "model": self.settings.model,
            "messages": [
                {"role": "system", "content": request.instructions},
                {"role": "user", "content": shown},
                {"role": "assistant", "content": json.dumps(answer)},
                {"role": "user", "content": request.prompt},
            ],
            "temperature": 0,
            "max_tokens": self.settings.max_tokens,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            },
        }
        if self.settings.reasoning_effort:
            body["reasoning_effort"] = self.settings.reasoning_effort
        return body

    def _converse(
        self,
        body: dict[str, Any],
        schema: Mapping[str, Any],
        cache: _Cache,
        connection: Connection,
    ) -> Any:
        """At temperature 0 the same call gets the same reply, so each retry changes the call."""
        problem = ""
        for _ in range(self.settings.attempts):
            key = call_key(body)
            if (reply := cache.get(key)) is None:
                try:
                    reply = connection.call(body)
                except Rejected as error:
                    return Failure(f"{problem}, and then {error}" if problem else str(error))
                cache.put(key, reply)
            try:
                return reply.value(schema)
            except InvalidReply as error:
                problem = str(error)
            if reply.cut_off:
                body = body | {"max_tokens": 2 * body["max_tokens"]}
            else:
                again = f"That cannot be used: {problem}. Reply again, with JSON alone."
                turns = [
                    {"role": "assistant", "content": reply.text},
                    {"role": "user", "content": again},
                ]
                body = body | {"messages": body["messages"] + turns}
        return Failure(problem)
