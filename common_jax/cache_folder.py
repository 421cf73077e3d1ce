"""Where results that can be made again are kept.

What comes from records goes to `$CALM_CACHE`, or else to the folder of the run or sweep that is
under way. With neither, it never reaches a disk.
"""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

# Stands for this process's memory, in place of a folder.
MEMORY = Path(":memory:")

_SECONDS_WORTH_KEEPING = 0.03
_OF_THE_JOB: ContextVar[tuple[Path, bool]] = ContextVar("cache", default=(MEMORY, False))


def cache_folder() -> Path:
    """The place for texts' vectors and for a language model's replies. It may be `MEMORY`."""
    return _chosen_folder() or _OF_THE_JOB.get()[0]


def cohorts_folder() -> Path | None:
    """The place for copies of whole cohorts with their notes, if there is one."""
    return cache_folder() / "cohorts" if _chosen_folder() or _OF_THE_JOB.get()[1] else None


def programs_folder() -> Path:
    """The place for compiled programs: in `$CALM_CACHE`, or else in the user's cache."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "calm-jax"
    return (_chosen_folder() or users) / "programs"


def keep_compiled_programs() -> None:
    """Has JAX keep programs for later processes, in `programs_folder` unless it has a folder."""
    import jax

    from common_jax.files import make_folder

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # Without a folder, each process compiles its own.
            make_folder(programs_folder())
            jax.config.update("jax_compilation_cache_dir", str(programs_folder()))
            # A step is many small programs, and JAX would keep only those that took a second.
            jax.config.update("jax_persistent_cache_min_compile_time_secs", _SECONDS_WORTH_KEEPING)


@contextlib.contextmanager
def caching_in(workdir: Path, *, cohorts: bool) -> Iterator[None]:
    """Gives the block a cache in `workdir`, unless it is part of a larger job that has one.

    `cohorts` suits a job that reads the same data many times.
    """
    outer = _OF_THE_JOB.get()
    token = _OF_THE_JOB.set((workdir / "cache", cohorts) if outer[0] == MEMORY else outer)
    try:
        yield
    finally:
        _OF_THE_JOB.reset(token)


def _chosen_folder() -> Path | None:
    chosen = os.environ.get("CALM_CACHE")
    return Path(chosen).expanduser() if chosen else None
