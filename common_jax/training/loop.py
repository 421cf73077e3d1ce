"""The training loop: epochs, validation, selection, early stopping and checkpoints."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float
from tqdm import tqdm

from common_jax.errors import TrainingError
from common_jax.files import close_if_empty, close_tree, make_folder
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.mesh import replicate
from common_jax.training.signals import StopRequest, exception_for, sigterm_as_exit
from common_jax.training.step import Params, TrainStep
from common_jax.training.tracking import Callback

logger = logging.getLogger(__name__)

_UNTRACED_STEPS, _TRACED_STEPS = 3, 5


@dataclasses.dataclass(frozen=True)
class Batch:
    """One update's work.

    Attributes:
        microbatches: on their devices. An update that needs passes of its own first gives a
            function from the current parameters to them.
        counts: added up in the history. One of them is the task's `unit`.
    """

    microbatches: Iterable[Any] | Callable[[Params], Iterable[Any]]
    counts: Mapping[str, int]


class Task(Protocol):
    """A model with its data, as the loop sees it."""

    mesh: Mesh
    frozen: Any
    steps_per_epoch: int
    metric: str
    unit: str  # what throughput counts, such as "tokens"

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """An epoch's batches from index `start` on.

        Each depends on the seed, the epoch and its index alone, which is what lets a run resume.
        """

    def validate(self, params: Params, epoch: int) -> float:
        """The validation metric after an epoch; higher is better."""


@dataclasses.dataclass(frozen=True)
class Trained:
    """The best epoch's parameters, on the host, and how training went."""

    params: Params
    history: list[dict[str, float]]
    selected_epoch: int
    resumed_from_step: int


def train(
    task: Task,
    step: TrainStep,
    params: Params,
    *,
    epochs: int,
    patience: int | None,
    checkpoints: Checkpoints | None = None,
    profile_dir: str | None = None,
    progress_bar: bool = True,
    callbacks: Sequence[Callback] = (),
) -> Trained:
    """Trains until `epochs`, or until `patience` epochs in a row have not beaten the best one.

    With `checkpoints` it goes on from the newest, and saves before it yields to SIGTERM or Ctrl-C.
    `callbacks` get each step's loss and each epoch's row of the history.
    """
    run = _Run(task, step, params, checkpoints, callbacks)
    progress, resumed_from_step = run.progress, run.progress.step
    bar = tqdm(
        total=epochs * task.steps_per_epoch,
        initial=resumed_from_step,
        unit="step",
        smoothing=0.05,
        mininterval=1,
        disable=not progress_bar or jax.process_index() > 0,
    )
    with bar, run.keeping_saves():
        while not progress.is_over(epochs, patience):
            bar.set_description(f"epoch {progress.epoch}/{epochs}", refresh=False)
            if len(progress.losses) < task.steps_per_epoch:
                batches = task.batches(progress.epoch, len(progress.losses))
                if profile_dir:
                    batches, profile_dir = _trace_steps(batches, profile_dir), None
                run.take_steps(batches, bar)
            run.end_epoch()
    logger.info(f"Selected epoch {progress.selected_epoch} of {len(progress.history)}.")
    return Trained(run.best, progress.history, progress.selected_epoch, resumed_from_step)


class _Run:
    """The state on the devices, the best parameters on the host, and the progress to match."""

    def __init__(
        self,
        task: Task,
        step: TrainStep,
        params: Params,
        checkpoints: Checkpoints | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self._callbacks = callbacks
        self._task, self._step, self._checkpoints = task, step, checkpoints
        self._state, self.best = step.initial_state(params), jax.tree.map(np.asarray, params)
        self._stop = StopRequest(task.mesh)
        self.progress = Progress(f"validation_{task.metric}")
        if checkpoints and (restored := checkpoints.restore(self._arrays())):
            arrays, progress = restored
            self.best, self.progress = arrays.pop("best"), Progress(**progress)
            self._state = dataclasses.replace(self._state, **replicate(arrays, task.mesh))
            logger.info(f"Resuming from step {self.progress.step:,}, in {checkpoints.folder}.")

    @contextlib.contextmanager
    def keeping_saves(self) -> Iterator[None]:
        """However the block ends, the checkpoint that is being written is finished first."""
        with contextlib.ExitStack() as stack:
            if self._checkpoints is not None:
                stack.enter_context(sigterm_as_exit())
                stack.callback(self._checkpoints.wait)
            yield

    def take_steps(self, batches: Iterator[Batch], bar: tqdm) -> None:
        """Saves at the end too, so that whatever stops a long validation loses no step."""
        with self._stop.listening() if self._checkpoints else contextlib.nullcontext():
            self._update_on(batches, bar)
            self._save()
        if self._checkpoints and (number := self._stop.settle()):
            bar.close()
            with self._stop.listening():
                if self._checkpoints.wait():
                    logger.info(f"Saved a checkpoint at step {self.progress.step:,}.")
                self._stop.settle()  # No host leaves before the one that writes is done.
            raise exception_for(number)

    def end_epoch(self) -> None:
        task, progress = self._task, self.progress
        params = self._step.candidate(self._state)
        row = progress.end_epoch(task.validate(params, progress.epoch), task.unit)
        if progress.selected_epoch == row["epoch"]:
            # A copy: on a CPU a view would share the buffer that the next step takes over.
            self.best = jax.tree.map(np.array, params)
        renamed = {"epoch_loss" if name == "loss" else name: x for name, x in row.items()}
        self._report({name: x for name, x in renamed.items() if name != "step"})
        computed = row.get(f"computed_{task.unit}")
        sharing = f" (sharing saves {row[task.unit] / computed:.1f}x)" if computed else ""
        with tqdm.external_write_mode():
            logger.info(
                f"Epoch {row['epoch']}: loss {row['loss']:.4f}, validation {task.metric} "
                f"{row[progress.score_key]:.4f}, {row[f'{task.unit}_per_second']:,.0f} "
                f"{task.unit}/s{sharing}."
            )
        self._save()

    def _update_on(self, batches: Iterator[Batch], bar: tqdm) -> None:
        task, progress, checkpoints = self._task, self.progress, self._checkpoints
        unread: list[tuple[Float[Array, "2"], Mapping[str, int]]] = []
        clock = time.perf_counter()

        def read_figures(leave: int) -> None:
            nonlocal clock
            while len(unread) > leave:
                figures, counts = unread.pop(0)
                loss, norm = np.asarray(figures).tolist()
                started, clock = clock, time.perf_counter()
                progress.add_step(loss, norm, counts, clock - started)
                self._report({"loss": loss, "gradient_norm": norm})
                rate = progress.counts[task.unit] / progress.seconds
                recent = np.mean(progress.losses[-50:])
                bar.set_postfix_str(f"{rate:,.0f} {task.unit}/s, loss {recent:.3f}", False)
                bar.update()

        for batch in batches:
            parts = batch.microbatches
            parts = parts(self._state.params) if callable(parts) else parts
            self._state, figures = self._step(self._state, task.frozen, parts)
            unread.append((figures, batch.counts))
            # Figures are read a step late, so the devices work while the host packs the next batch.
            read_figures(leave=1)
            if checkpoints and self._stop.poll():
                break
            if checkpoints and checkpoints.due:
                read_figures(leave=0)
                self._save()
        read_figures(leave=0)

    def _report(self, figures: Mapping[str, float]) -> None:
        for callback in self._callbacks:
            callback(self.progress.step, figures)

    def _save(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.save(self.progress.step, self._arrays(), vars(self.progress))

    def _arrays(self) -> dict[str, Any]:
        return {"params": self._state.params, "optimizer": self._state.optimizer, "best": self.best}


@dataclasses.dataclass
class Progress:
    """The finished epochs, and the steps so far of the one under way.

    Data order and random keys follow from the seed and the step, so they need no state.
    """

    score_key: str
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    losses: list[float] = dataclasses.field(default_factory=list)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0

    @property
    def epoch(self) -> int:
        """The one under way, counted from 1."""
        return len(self.history) + 1

    @property
    def step(self) -> int:
        """Updates so far, over all epochs."""
        return (int(self.history[-1]["step"]) if self.history else 0) + len(self.losses)

    @property
    def selected_epoch(self) -> int:
        """The first with the best validation score; 0 while there is none."""
        scores = [epoch[self.score_key] for epoch in self.history]
        return 1 + int(np.argmax(scores)) if scores else 0

    def is_over(self, epochs: int, patience: int | None) -> bool:
        waited = len(self.history) - self.selected_epoch
        return len(self.history) >= epochs or (patience is not None and waited >= patience)

    def add_step(
        self, loss: float, gradient_norm: float, counts: Mapping[str, int], seconds: float
    ) -> None:
        if not np.isfinite([loss, gradient_norm]).all():
            raise TrainingError(
                f"Training reached a non-finite loss or gradient at step {self.step + 1} (loss "
                f"{loss}, gradient norm {gradient_norm}). Lower learning_rate and any other rate, "
                "or use dtype float32."
            )
        self.losses.append(loss)
        self.seconds += seconds
        for name, count in counts.items():
            self.counts[name] = self.counts.get(name, 0) + int(count)

    def end_epoch(self, score: float, unit: str) -> dict[str, float]:
        """Adds the epoch to the history, and returns its row."""
        if not np.isfinite(score):
            raise TrainingError(
                f"{self.score_key} is {score} after epoch {self.epoch}, so no epoch can be "
                "selected. Check the validation data, or lower learning_rate."
            )
        row = {
            "epoch": self.epoch,
            "step": self.step,
            "loss": float(np.mean(self.losses)),
            "seconds": self.seconds,
            f"{unit}_per_second": self.counts[unit] / self.seconds,
            **self.counts,
            self.score_key: float(score),
        }
        self.history.append(row)
        self.losses, self.counts, self.seconds = [], {}, 0.0
        return row


def _trace_steps(batches: Iterator[Batch], folder: str) -> Iterator[Batch]:
    """Passes batches through, tracing five steps after the first three, which mostly compile.

    A shorter epoch has its last steps traced.
    """
    early = list(itertools.islice(batches, _UNTRACED_STEPS + _TRACED_STEPS))
    yield from early[:-_TRACED_STEPS]
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # every Python call of a compilation would swamp the trace
    perfetto = jax.process_count() == 1  # Its writer refuses a folder with several hosts' traces.
    traces = Path(folder, "plugins", "profile")
    close_if_empty(Path(folder))
    make_folder(traces)
    with jax.profiler.trace(folder, create_perfetto_trace=perfetto, profiler_options=options):
        yield from early[-_TRACED_STEPS:]
        jax.block_until_ready(jax.live_arrays())
    close_tree(traces)
    viewers = "XProf or Perfetto" if perfetto else "XProf"
    logger.info(f"Wrote a trace to {folder}. Open it with {viewers}.")
    yield from batches
