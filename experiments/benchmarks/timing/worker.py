"""A contender, and the process that holds it so that its memory and its failures are its own."""

import abc
import contextlib
import gc
import logging
import math
import multiprocessing
import pkgutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from experiments.command_line.command import huge_page_environment

_ENVIRONMENT = {
    # A cache would hide the time that compiling takes.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
    # Workers share a GPU.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.95",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
_OTHER_FRAMEWORK = {"jax": "torch", "torch": "jax"}
_EXIT_SECONDS = 2


class WorkerError(Exception):
    """The work raised an error, or its process died."""

    status = "failed"


class Unavailable(Exception):
    """A contender cannot do this work here, for the reason given."""

    status = "skipped"


class OutOfTime(Unavailable):
    """The deadline came first."""

    def __str__(self) -> str:
        return "the deadline came first"


class Contender(abc.ABC):
    """One way of doing a piece of work. Its methods are called in the order of definition."""

    @abc.abstractmethod
    def outputs(self) -> list[np.ndarray]:
        """Results with dropout off, which all the contenders in a race must agree on."""

    def warm_up(self) -> None:  # noqa: B027
        """Does whatever only the first round would do, unless `outputs` has done it."""

    @abc.abstractmethod
    def run(self, turn: int) -> None:
        """Does one round's work, and waits until the device has finished."""

    def work(self, turn: int) -> Any:
        """What that round did. It is counted outside the timed region."""
        return None

    def facts(self) -> dict[str, Any]:
        """More columns for the report."""
        return {}

    def timed(self, turn: int) -> tuple[float, Any]:
        """A round's seconds and work."""
        started = time.perf_counter()
        self.run(turn)
        return time.perf_counter() - started, self.work(turn)


class Worker:
    """Runs functions in another process.

    A function is named "module:function" within the benchmarks, or else by its full dotted name.

    Args:
        framework: "jax" or "torch". The other cannot be imported there, and so takes no memory.
        virtual_devices: the CPU devices that JAX should see, if not its usual number.
        cores: how many it may use, if not all. That needs Linux.
        checkout: a folder with another release, from which it imports the libraries.
    """

    def __init__(
        self, framework: str, virtual_devices: int = 0, cores: int = 0, checkout: str = ""
    ) -> None:
        environment = huge_page_environment() | _ENVIRONMENT  # for the peers too
        if virtual_devices:
            environment["JAX_NUM_CPU_DEVICES"] = str(virtual_devices)
        self._connection, theirs = multiprocessing.Pipe()
        folders = [str(Path(checkout, name).expanduser()) for name in ("", "kernels") if checkout]
        start = f"import os, sys, experiments; sys.path[:0] = {folders}; "
        if cores:
            start += f"os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}]); "
        start += f"import {__name__} as w; w.serve({theirs.fileno()}, {framework!r})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", start],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdout=subprocess.DEVNULL,
            )

    def call(self, name: str, *arguments: Any, deadline: float = math.inf) -> Any:
        """Calls a function; or, for ".method", a method of what `hold` made.

        Past `deadline`, on the clock of `time.monotonic`, it ends the process.
        """
        # A process that is still starting reads nothing, so long arguments wait for its answer.
        self._exchange(name, deadline)
        error, value = self._exchange(arguments, deadline)
        if error is not None:
            raise error
        return value

    def hold(
        self, name: str, job: Any, options: Mapping[str, Any], deadline: float = math.inf
    ) -> None:
        """Makes `name(job, **options)`, in place of what was held before."""
        self.call("", name, job, options, deadline=deadline)

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def _exchange(self, message: Any, deadline: float) -> Any:
        left = deadline - time.monotonic()
        try:
            if left > 0:
                self._connection.send(message)
                if self._connection.poll(None if left == math.inf else left):
                    return self._connection.recv()
        except (EOFError, OSError) as cause:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            self.close()
            status = self._process.returncode
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise WorkerError(f"its process ended with status {status}{hint}") from cause
        self.close()
        raise OutOfTime


def call_once(framework: str, name: str, *arguments: Any, deadline: float) -> Any:
    """What `Worker.call` returns, from a process that does nothing else."""
    with contextlib.closing(Worker(framework)) as worker:
        return worker.call(name, *arguments, deadline=deadline)


class Host:
    """The far end of a `Worker`."""

    def __init__(self) -> None:
        self._held: Any = None

    def answer(self, name: str, arguments: tuple) -> tuple[Exception | None, Any]:
        """An error or a value."""
        try:
            if name.startswith("."):
                return None, getattr(self._held, name[1:])(*arguments)
            if name:
                return None, _find(name)(*arguments)
            self._held = None
            gc.collect()
            self._held = _find(arguments[0])(arguments[1], **arguments[2])
            return None, None
        except Unavailable as error:
            return error, None
        except ModuleNotFoundError as error:
            return Unavailable(f"{error.name} is not installed"), None
        except Exception as error:  # a peer may fail in any way, and the run goes on
            logging.exception("A worker failed.")
            first_line = str(error).strip().partition("\n")[0]
            return WorkerError(f"{type(error).__name__}: {first_line[:300]}"), None


def serve(descriptor: int, framework: str) -> None:
    """Answers calls until the parent goes away."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    # Not a None in `sys.modules`, which SciPy would take for the framework itself.
    class WithoutOther(PathFinder):
        @classmethod
        def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
            hidden = name == _OTHER_FRAMEWORK[framework]
            return None if hidden else super().find_spec(name, path, target)

    sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutOther
    host = Host()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            name = connection.recv()
            connection.send(None)
            connection.send(host.answer(name, connection.recv()))


def _find(name: str) -> Any:
    return pkgutil.resolve_name(f"experiments.benchmarks.{name}" if ":" in name else name)
