"""The flags that several commands take: how to read a table, and a language-model server."""

from collections.abc import Callable
from typing import Any

from absl import flags

from common_jax.data.reading.read_options import OPTION_HELP, OPTION_TYPES
from common_jax.language_model.settings import KEY_VARIABLE, Settings

# The flags then count as the calling command's own, which are those that `--help` lists.
flags.disclaim_key_flags()

_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
}
_SERVER_HELP = {
    "endpoint": "An OpenAI-compatible server, as in http://127.0.0.1:8000/v1. If it needs a key, "
    f"put that in the environment variable {KEY_VARIABLE}.",
    "model": "The language model's name on that server.",
    "allow_remote": "Let the notes be sent to another machine.",
    "concurrency": "The most calls in flight.",
    "timeout": "Seconds to wait for one reply.",
    "attempts": "Tries for a failed call, and for an invalid reply.",
    "max_tokens": "The longest first reply; doubled if it is cut off.",
    "cache": "A folder in which to keep the replies, which quote the notes.",
    "reasoning_effort": "For a model that thinks: none, low, medium or high.",
}


def define_language_model_flags(prefix: str = "") -> Callable[[], dict[str, Any]]:
    """Defines a flag a setting. Once they are parsed, the returned function gives their values."""
    holders = {
        name: _DEFINE[str if x is None else type(x)](prefix + name, x, _SERVER_HELP[name])
        for name, x in vars(Settings()).items()
    }
    return lambda: {name: holder.value for name, holder in holders.items()}


def define_reading_flags() -> Callable[[], dict[str, Any]]:
    """Defines a flag an option. Once they are parsed, the returned function gives those set."""
    holders = [_DEFINE[kind](name, None, OPTION_HELP[name]) for name, kind in OPTION_TYPES.items()]
    return lambda: {holder.name: holder.value for holder in holders if holder.value is not None}
