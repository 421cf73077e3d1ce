"""Running out of memory, as a message that names the setting to lower."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from common_jax.errors import OutOfMemoryError

_EXHAUSTED = re.compile(r"RESOURCE_EXHAUSTED|out of memory|std::bad_alloc", re.IGNORECASE)
_ASSUMED_FREE = 2**32  # where the system does not say
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


@contextlib.contextmanager
def memory_advice(cure: str) -> Iterator[None]:
    """Turns a failed allocation, on a device or the host, into an error that ends with `cure`.

    It also works as a decorator. Where blocks nest, the innermost gives the cure.
    """
    try:
        yield
    except OutOfMemoryError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        # A program that has run before reports XLA's status as a plain ValueError.
        jax = sys.modules.get("jax")  # A model without a backbone never imports it.
        from_xla = jax and type(error) in (jax.errors.JaxRuntimeError, ValueError)
        if not (isinstance(error, MemoryError) or (from_xla and _EXHAUSTED.search(str(error)))):
            raise
        cause = str(error).partition("\n")[0].removeprefix("RESOURCE_EXHAUSTED: ").rstrip(". ")
        detail = f" ({cause})" if cause else ""
        raise OutOfMemoryError(f"Ran out of memory{detail}. {cure}") from error


def host_room(needed: int) -> int:
    """How many steps of so many bytes may run at once on this host. `MemoryError` if none fits.

    Linux grants more than it has and kills the process later, which leaves no time for a message.
    """
    if (memory := _room_on_host()) is None:
        return max(1, _ASSUMED_FREE // max(needed, 1))
    room, free = memory
    if needed > room:
        raise MemoryError(
            f"a step needs {needed / 1e9:,.1f} GB, and this process can have {room / 1e9:,.1f} GB"
        )
    return max(1, free // 2 // max(needed, 1))


def _room_on_host() -> tuple[int, int] | None:
    """The most that this process could add if it were alone, and beside the others, if known."""
    try:
        facts = (_PROC / "meminfo").read_text() + (_PROC / "self/status").read_text("latin-1")
        sizes = {name: 1024 * int(kb) for name, kb in re.findall(r"(\w+):\s+(\d+) kB", facts)}
        unused = min([sizes["MemTotal"], *_cgroup_limits()]) - sizes["RssAnon"]
        return unused + sizes["SwapTotal"], min(unused, sizes.get("MemAvailable", 0))
    except (OSError, KeyError):
        return None


def _cgroup_limits() -> Iterator[int]:
    """What a container or a Slurm job allows, under either version of cgroups."""
    limit_files = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller in limit_files:
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                path = _CGROUPS / controller / level / limit_files[controller]
                if path.is_file() and (limit := path.read_text().strip()).isdigit():
                    yield int(limit)
