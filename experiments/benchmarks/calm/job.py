"""What every contender on CALM's whole model is given."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from experiments.benchmarks.records import Record
from experiments.benchmarks.settings import Settings

if TYPE_CHECKING:  # The peers' processes have no JAX.
    from common_jax.backbones.lora import LoraSpec
    from common_jax.backbones.spec import Spec

LORA_ALPHA = 32.0
LEARNING_RATES = {"lora": 2e-4, "heads": 3e-3}
WEIGHT_DECAY = 0.01
SCHEDULE_STEPS = 1000

_TYPICAL_BATCHES = 100


@dataclasses.dataclass(frozen=True)
class Job:
    """A checkpoint, the parameters to train or score with, and records."""

    settings: Settings
    checkpoint: Path
    params: dict[str, Any]
    records: list[Record]
    labels: Int[np.ndarray, "records"]
    checked: int = 2  # the first records, whose outputs the contenders must agree on

    def batches(self, turn: int = 0, sample: int | None = None) -> list[Int[np.ndarray, "_"]]:
        """The records of each step of a round. A sample moves through its batch by turns."""
        size = self.settings.records
        taken = min(sample or size, size)
        places = (turn * taken + np.arange(taken)) % size
        epochs = self.settings.epochs if self.settings.tuned_layers else 1
        return [step * size + places for step in range(self.settings.steps)] * epochs

    def take(self, records: Int[np.ndarray, "_"]) -> list[Record]:
        return [self.records[index] for index in records]


def lora_of(spec: "Spec", settings: Settings) -> "LoraSpec":
    """Adapters on every matrix of the tuned layers."""
    from common_jax.backbones.lora import lora_spec

    rank, dropout, layers = settings.lora_rank, settings.lora_dropout, settings.tuned_layers
    return lora_spec(spec, "all", rank, LORA_ALPHA, dropout, layers or None)


def training_records(settings: Settings) -> int:
    """More than are timed, so that row sizes are fitted to many batches, as in a real run."""
    return settings.records * max(_TYPICAL_BATCHES, settings.steps)


def sample_label(taken: int, whole: int, what: str = "records") -> str | None:
    """Says so, if a round does only part of the job."""
    return f"{taken:,} of {whole:,} {what}" if taken < whole else None
