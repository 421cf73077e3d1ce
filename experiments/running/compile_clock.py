"""The time that JAX spends tracing, lowering and compiling."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

import jax.monitoring

_COMPILING = "/jax/core/compile/"


class CompileClock:
    """Follows JAX's own reports, within `running` blocks.

    Attributes:
        wall: the time during which any thread was compiling.
        own_thread: the CPU time of compiling in the thread that made the clock.
    """

    def __init__(self) -> None:
        self.wall, self.own_thread = _Spans(time.perf_counter), _Spans(time.thread_time)
        self._owner, self._lock = threading.get_ident(), threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        jax.monitoring.register_scalar_listener(self._start)
        jax.monitoring.register_event_duration_secs_listener(self._stop)
        try:
            yield
        finally:
            jax.monitoring.unregister_scalar_listener(self._start)
            jax.monitoring.unregister_event_duration_listener(self._stop)

    def _start(self, event: str, value: float, **_: str | int) -> None:
        self._note(event, opened=1)

    def _stop(self, event: str, duration_secs: float, **_: str | int) -> None:
        self._note(event, opened=-1)

    def _note(self, event: str, opened: int) -> None:
        if event.startswith(_COMPILING):
            with self._lock:
                self.wall.change(opened)
            if threading.get_ident() == self._owner:
                self.own_thread.change(opened)


class _Spans:
    """Spans nest, as when one traced function calls another, or overlap. A moment counts once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.seconds, self._clock, self._open, self._since = 0.0, clock, 0, 0.0

    def change(self, opened: int) -> None:
        now = self._clock()
        self.seconds += now - self._since if self._open else 0
        self._open, self._since = max(self._open + opened, 0), now
