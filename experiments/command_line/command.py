"""What every command does around its work: start-up, flags, logging and plain errors."""

import importlib
import logging
import os
import platform
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from types import ModuleType
from typing import Any, Literal, TypeVar

from absl import app, flags

from common_jax.errors import InputError, UserError

OUR_LOGGERS = ("calm_jax", "thcm_jax", "calm_kernels", "common_jax", "experiments", "__main__")
_HUGE_PAGES = "glibc.malloc.hugetlb"

TOO_LITTLE_MEMORY = "Use fewer records, or a machine with more memory."

Number = TypeVar("Number", int, float)


def run_command(
    main: Callable[[], None],
    parse_flags: Callable[[list[str]], list[str]] = app.parse_flags_with_usage,
    *,
    huge_pages: bool = False,
) -> None:
    """Parses the flags and runs `main`. A `UserError` ends it with its message and status 1.

    With `huge_pages`, the command first starts again in `huge_page_environment`.
    """
    if huge_pages:
        _restart_with_huge_pages(getattr(main.__globals__["__spec__"], "name", None))

    def checked_main(arguments: list[str]) -> None:
        if arguments[1:]:
            raise InputError(f"Unexpected argument {arguments[1]!r}. Write flags as --name=value.")
        _set_up_logging()
        main()

    try:
        app.run(checked_main, flags_parser=parse_flags)
    except (UserError, flags.Error) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(f"Error: Ran out of memory. {TOO_LITTLE_MEMORY}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except SystemExit:
        # absl ends with status 1 after giving help.
        if {"-?", "--help", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
            sys.exit(0)
        raise


def model_side(kind: str, job: Literal["run", "stored"]) -> ModuleType:
    """The module that does a job for "calm" or "thcm", imported only now since that takes seconds.

    Each model's "run" has `run` and `describe`, and its "stored" has `predict`, `explain` and
    `evaluate`.
    """
    return importlib.import_module(f"experiments.{kind}.{job}")


def _set_up_logging() -> None:
    """Our own progress, and only the warnings of the libraries."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%X", force=True)
    flags.FLAGS["verbosity"].value = -1
    logging.getLogger().setLevel(logging.WARNING)
    for name in OUR_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)


def warning_list(warnings: Iterable[str]) -> str:
    """The last part of a dry run's description."""
    listed = "\n".join(f"- {warning}" for warning in dict.fromkeys(warnings))
    return f"Warnings\n{listed or 'None.'}"


def huge_page_environment() -> dict[str, str]:
    """This process's environment, with malloc told to use huge pages unless the user has chosen.

    XLA's CPU backend allocates a step's whole workspace anew each step. Faulting that in 4 kB at a
    time takes about a seventh of the step.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or _HUGE_PAGES in tunables:
        return dict(os.environ)
    return os.environ | {"GLIBC_TUNABLES": f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")}


def _restart_with_huge_pages(module: str | None) -> None:
    """Starts `python -m module` again in that environment: glibc reads it only at the start."""
    environment = huge_page_environment()
    # Under a debugger or in a notebook, the process is not ours to replace.
    if sys.orig_argv[1:3] == ["-m", module] and environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def check_names(flag: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raises `InputError` if a flag names something unknown."""
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"--{flag} has {unknown[0]!r}. Choose from {', '.join(known)}.")


def numbers(flag: str, given: Sequence[Any], kind: Callable[[Any], Number]) -> list[Number]:
    """A flag's distinct numbers."""
    try:
        return list(dict.fromkeys(map(kind, given)))
    except ValueError as error:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"--{flag} takes {wanted}, not {','.join(given)}.") from error
