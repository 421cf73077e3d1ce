"""The flags that say how to read a table file."""

from collections.abc import Callable
from typing import Any

from absl import flags

from common_jax.data.reading.read_options import OPTION_HELP, OPTION_TYPES

# The flags then count as the calling command's own, which are those that `--help` lists.
flags.disclaim_key_flags()

_DEFINE: dict[type, Any] = {str: flags.DEFINE_string, int: flags.DEFINE_integer}


def define_reading_flags() -> Callable[[], dict[str, Any]]:
    """Defines a flag an option. Once they are parsed, the returned function gives those set."""
    holders = [_DEFINE[kind](name, None, OPTION_HELP[name]) for name, kind in OPTION_TYPES.items()]
    return lambda: {holder.name: holder.value for holder in holders if holder.value is not None}
