"""What the contenders on a real table are given."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from experiments.benchmarks.settings import Settings

BATCH_SIZE = 16
MAX_TOKENS = 2048

Columns = list[tuple[str, list[str]]]  # each column's lead, with its distinct texts


class Part(NamedTuple):
    texts: pd.DataFrame
    labels: Int[np.ndarray, "records"]
    groups: np.ndarray


@dataclasses.dataclass(frozen=True)
class TableJob:
    """A backbone's folder and a labelled table. `adapters` are LoRA's before training."""

    settings: Settings
    checkpoint: Path
    train: Part
    validation: Part
    test: Part
    adapters: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ReadingJob:
    """A backbone's folder, and texts that it can read in one piece."""

    settings: Settings
    checkpoint: Path
    columns: Columns
