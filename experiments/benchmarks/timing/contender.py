"""One way of doing a piece of work, as a worker process holds and times it."""

import abc
import time
from typing import Any

import numpy as np


class Unavailable(Exception):
    """A contender cannot do this work here, for the reason given."""

    status = "skipped"


class Contender(abc.ABC):
    """Its methods are called in the order in which they are defined."""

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
