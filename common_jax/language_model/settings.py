"""The client's settings, in a module light enough for configs and `--help`."""

import dataclasses
import math
import re

from common_jax.errors import InputError

KEY_VARIABLE = "CALM_LLM_API_KEY"


@dataclasses.dataclass(frozen=True)
class Settings:
    """Which model to ask, and how. A server's key is no setting: it is read from `KEY_VARIABLE`.

    Attributes:
        endpoint: The server's base URL, as in http://127.0.0.1:8000/v1.
        model: The name by which the server knows the model.
        allow_remote: Whether text may go to another machine.
        concurrency: The most calls in flight.
        timeout: Seconds to wait for one reply.
        attempts: How often to send a call that the server fails, and how many replies to ask for
            before giving up on a valid one.
        max_tokens: The longest first reply. It is doubled after one that is cut off.
        cache: The folder of replies. By default it is in `$CALM_CACHE` or the run's folder, and
            with neither they stay in memory.
        reasoning_effort: How much a reasoning model thinks before it answers: "none", "low",
            "medium", "high" or another level that its server knows. None leaves it to the server.
    """

    endpoint: str | None = None
    model: str | None = None
    allow_remote: bool = False
    concurrency: int = 4
    timeout: float = 120.0
    attempts: int = 4
    max_tokens: int = 1024
    cache: str | None = None
    reasoning_effort: str | None = None

    def __post_init__(self) -> None:
        # The string "false" is true, and must not be taken for consent.
        if not isinstance(self.allow_remote, bool):
            raise InputError(f"allow_remote is {self.allow_remote!r}. Give True or False.")
        for name in ("concurrency", "attempts", "max_tokens"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{name} is {value!r}. Give a whole number, 1 or more.")
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < math.inf:
            raise InputError(f"timeout is {self.timeout!r}. Give a positive number of seconds.")
        effort = self.reasoning_effort
        if effort is not None and not (isinstance(effort, str) and re.fullmatch("[a-z]+", effort)):
            raise InputError(
                f"reasoning_effort is {effort!r}. Give a level in lower case, such as none, low, "
                "medium or high."
            )
