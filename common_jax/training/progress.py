"""How far training has come: all that a checkpoint holds beyond arrays."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from common_jax.errors import TrainingError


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
