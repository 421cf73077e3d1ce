"""Times contenders in turn, each in a process of its own, after checking that they agree."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.worker import OutOfTime, Unavailable, Worker, WorkerError

logger = logging.getLogger(__name__)

# Of the largest output. In bfloat16 the two sides round at different places in every layer.
TOLERANCES = {"float32": 2e-4, "bfloat16": 0.1, "int8": 0.6}


@dataclasses.dataclass(frozen=True)
class Entry:
    """A contender. A worker calls `maker`, a "module:class", with the job and the `options`."""

    name: str
    label: str
    framework: str
    maker: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    platforms: tuple[str, ...] = ("cpu", "gpu", "tpu")
    dtype: str | None = None  # if not the settings' own
    cores: int = 0  # as for `Worker`
    checkout: str = ""

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.dtype


@dataclasses.dataclass
class Result:
    """How an entry has fared so far. `peak_bytes` covers all the races that its worker ran."""

    entry: Entry
    status: str = "waiting"  # then "ok", "skipped", "failed" or "disagrees"
    reason: str | None = None
    seconds: list[float] = dataclasses.field(default_factory=list)
    work: list[Any] = dataclasses.field(default_factory=list)
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    peak_bytes: int | None = None
    outputs: list[np.ndarray] = dataclasses.field(default_factory=list)

    def row(self) -> dict[str, Any]:
        """The columns that every suite reports."""
        row = {"contender": self.entry.name, "label": self.entry.label, "status": self.status}
        return row | {"reason": self.reason} | self.facts

    def timed_row(self, per_round: int) -> dict[str, Any]:
        """Also the milliseconds of a call or a step, of which a round has `per_round`."""
        if self.status != "ok":
            return self.row()
        return self.row() | {"milliseconds": spread([1000 * s / per_round for s in self.seconds])}


def spread(values: Sequence[float]) -> dict[str, Any]:
    """The median, the extremes, and the values themselves."""
    median = float(np.median(values))
    return {"median": median, "min": min(values), "max": max(values), "rounds": list(values)}


def relative_error(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst array's largest difference, as a share of its largest entry. It may be NaN."""
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def with_earlier(ours: Entry, settings: Settings) -> list[Entry]:
    """Ours and, if the settings name an earlier release, the same on that."""
    if not settings.earlier:
        return [ours]
    label = "calm-jax, the earlier release"
    return [ours, dataclasses.replace(ours, name="earlier", label=label, checkout=settings.earlier)]


def in_new_process(entry: Entry, job: Any, settings: Settings, deadline: float) -> dict[str, Any]:
    """The row that `entry.maker`, here a function, returns for the job and the options."""
    row = {"contender": entry.name, "label": entry.label}
    with contextlib.closing(Worker(entry.framework, checkout=entry.checkout)) as worker:
        try:
            worker.hold(entry.maker, job, entry.options, deadline)
            row |= worker.call(".copy", deadline=deadline)
            peak = "timing.machine:peak_bytes", settings.platform, entry.framework
            return row | {"status": "ok", "peak_bytes": worker.call(*peak, deadline=deadline)}
        except (Unavailable, WorkerError) as error:
            return row | {"status": error.status, "reason": str(error)}


class Track(contextlib.AbstractContextManager):
    """Runs races, and keeps each contender's worker from one race to the next.

    Args:
        settings: the platform, the type and the number of rounds.
        deadline: on the clock of `time.monotonic`.
        in_pairs: a GPU holds only the first entry and one other at a time.
        virtual_devices: as for `Worker`.
    """

    def __init__(
        self,
        settings: Settings,
        deadline: float = math.inf,
        *,
        in_pairs: bool = False,
        virtual_devices: int = 0,
    ) -> None:
        self._settings, self.deadline, self._virtual_devices = settings, deadline, virtual_devices
        self._in_pairs = in_pairs and settings.platform == "gpu"
        self._workers: dict[Any, Worker] = {}
        self._expected: list[np.ndarray] | None = None

    def __exit__(self, *_: object) -> None:
        for name in list(self._workers):
            self._dismiss(name)

    def race(
        self, entries: Sequence[Entry], job: Any, as_before: bool = False
    ) -> Iterator[list[Result]]:
        """Yields all results after each heat.

        Outputs must be the first entry's; with `as_before`, those of the race before this one.
        """
        results = [Result(entry) for entry in entries]
        self._expected = self._expected if as_before else None
        heats = [results]
        if self._settings.platform == "tpu":  # which one process at a time can open
            heats = [[result] for result in results]
        elif self._in_pairs and len(results) > 1:
            heats = [[results[0], rival] for rival in results[1:]]
        for heat, following in zip(heats, [*heats[1:], heats[-1]], strict=True):
            for result in heat:
                if result.status == "waiting":
                    self._attempt(self._prepare, result, job)
            for turn in range(self._settings.repeats):
                for result in heat:
                    if result.status == "ok" and result.reason is None:
                        self._attempt(self._time, result, turn)
            for result in heat:
                if self._settings.platform == "tpu" or not any(result is r for r in following):
                    self._dismiss(result.entry.key)
            yield results

    def _attempt(
        self, action: Callable[[Result, Any], None], result: Result, argument: Any
    ) -> None:
        try:
            action(result, argument)
        except (Unavailable, WorkerError) as error:
            result.reason = str(error)
            if not (isinstance(error, OutOfTime) and result.seconds):
                result.status = error.status
            logger.warning(f"{result.entry.label}: {result.reason}.")
            self._dismiss(result.entry.key)

    def _prepare(self, result: Result, job: Any) -> None:
        entry = result.entry
        if time.monotonic() >= self.deadline:
            raise OutOfTime
        if entry.key not in self._workers:
            self._workers[entry.key] = Worker(entry.framework, self._virtual_devices, entry.cores)
        if entry.dtype:
            job = dataclasses.replace(
                job, settings=dataclasses.replace(job.settings, dtype=entry.dtype)
            )
        self._workers[entry.key].hold(entry.maker, job, entry.options, self.deadline)
        self._call(result, "timing.machine:forget_peak")
        started = time.perf_counter()
        outputs = result.outputs = self._call(result, ".outputs")
        error = relative_error(outputs, self._expected or outputs)
        tolerance = max(TOLERANCES[self._settings.dtype], TOLERANCES.get(entry.dtype or "", 0))
        if not error <= tolerance:
            result.status = "disagrees"
            result.reason = f"outputs differ by {error:.1e}, and may by {tolerance:.0e}"
            return
        self._call(result, ".warm_up")
        result.facts["warm_up_seconds"] = time.perf_counter() - started
        result.facts["relative_error"] = error if self._expected else None
        result.status, self._expected = "ok", self._expected or outputs

    def _time(self, result: Result, turn: int) -> None:
        seconds, work = self._call(result, ".timed", turn)
        arguments = self._settings.platform, result.entry.framework
        result.peak_bytes = self._call(result, "timing.machine:peak_bytes", *arguments)
        result.facts |= self._call(result, ".facts")
        result.seconds.append(seconds)
        result.work.append(work)

    def _call(self, result: Result, name: str, *arguments: Any) -> Any:
        limit = self._settings.call_seconds or math.inf
        deadline = min(self.deadline, time.monotonic() + limit)
        try:
            return self._workers[result.entry.key].call(name, *arguments, deadline=deadline)
        except OutOfTime:
            if deadline == self.deadline:
                raise
            raise Unavailable(f"a compilation or a round took over {limit} s") from None

    def _dismiss(self, name: Any) -> None:
        if worker := self._workers.pop(name, None):
            worker.close()
