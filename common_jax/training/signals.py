"""SIGTERM and Ctrl-C, put off until the loop can save, and agreed between hosts."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A launcher may pass on a signal that the process group has had already.
_ECHO_SECONDS = 1.0


class StopRequest:
    """Whether any process of a run has been asked to stop.

    Every process must call `poll` and `settle` at the same points.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._received, self._received_at = 0, 0.0
        self._mesh, self._vote = mesh, None
        self._highest = jax.jit(jnp.max, out_shardings=NamedSharding(mesh, P()))

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Notes the signals instead of acting on them. A second Ctrl-C acts at once."""
        # A handler that was set outside Python cannot be put back.
        ours = [n for n in _SIGNALS if signal.getsignal(n) not in (signal.SIG_IGN, None)]
        return _handling(ours, self._note)

    def poll(self) -> int:
        """The signal's number, or 0. Hosts learn of it one call late, so that none waits."""
        if jax.process_count() == 1:
            return self._received
        mesh = self._mesh
        own, split = np.array([self._received], np.int32), NamedSharding(mesh, P(mesh.axis_names))
        votes = jax.make_array_from_callback((mesh.size,), split, lambda _: own)
        earlier, self._vote = self._vote, self._highest(votes)
        return 0 if earlier is None else int(earlier)

    def settle(self) -> int:
        """The signal's number, or 0, once every host has been heard."""
        self.poll()
        return self.poll()

    def _note(self, number: int, _: object) -> None:
        if not self._received:
            self._received, self._received_at = number, time.monotonic()
            # The logging module is not safe to enter from a signal handler.
            with contextlib.suppress(OSError):
                os.write(2, b"\nSaving after this step. Ctrl-C stops without saving.\n")
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


def sigterm_as_exit() -> contextlib.AbstractContextManager[None]:
    """Where SIGTERM would kill the process at once, it raises `SystemExit` instead."""

    def leave(number: int, _: object) -> None:
        raise exception_for(number)

    kills = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return _handling([signal.SIGTERM] if kills else [], leave)


def exception_for(number: int) -> BaseException:
    """What ends a program as the signal would have, but lets it clean up."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Sets a handler for the block, if this is the main thread: no other may set one."""
    allowed = numbers if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for number in allowed:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
