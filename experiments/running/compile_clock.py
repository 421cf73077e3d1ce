"""The time that JAX spends tracing, lowering and compiling."""

import contextlib
import time
from collections.abc import Iterator

import jax.monitoring

_COMPILING = "/jax/core/compile/"


class CompileClock:
    """Follows JAX's own reports, within `running` blocks.

    Attributes:
        seconds: on the wall clock.
        thread_seconds: the CPU time that the calling thread took meanwhile.
    """

    def __init__(self) -> None:
        self.seconds = self.thread_seconds = 0.0
        self._starts: list[tuple[float, float]] = []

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
        if event.startswith(_COMPILING):
            self._starts.append((time.perf_counter(), time.thread_time()))

    def _stop(self, event: str, duration_secs: float, **_: str | int) -> None:
        if event.startswith(_COMPILING) and self._starts:
            wall, thread = self._starts.pop()
            # Spans nest, as when one traced function calls another, and count once.
            if not self._starts:
                self.seconds += time.perf_counter() - wall
                self.thread_seconds += time.thread_time() - thread
