"""Our side of the job suite, through the estimator as a user would call it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from calm_jax import CalmClassifier
from common_jax.backbones import load_decoder
from common_jax.backbones.encoder import Encoder
from experiments.benchmarks.job.table import BATCH_SIZE, MAX_TOKENS, TableJob
from experiments.benchmarks.timing.worker import Contender


class Reading(Contender):
    """From distinct texts to their mean states, tokenising included."""

    def __init__(self, job: TableJob) -> None:
        settings = job.settings
        backbone = load_decoder(job.checkpoint, settings.layers or None, dtype=settings.dtype)
        self._job, self._encoder = job, Encoder(backbone)

    def outputs(self) -> list[np.ndarray]:
        return [self._encoder.states(self._job.columns(checked=True), MAX_TOKENS)]

    def warm_up(self) -> None:
        self.run(0)

    def run(self, turn: int) -> None:
        self._encoder.states(self._job.columns(), MAX_TOKENS)


def frozen_job(job: TableJob) -> float:
    """The default recipe, with no cache. Returns test AUC-PR."""
    return _fit_and_report(job, lora_targets="none", cache_dir=False)


def lora_job(job: TableJob) -> float:
    """The paper's recipe. Returns test AUC-PR."""
    return _fit_and_report(job, recipe="paper", epochs=job.settings.epochs, patience=None)


def _fit_and_report(job: TableJob, **options: Any) -> float:
    settings = job.settings
    model = CalmClassifier(
        job.checkpoint,
        settings.layers or None,
        batch_size=BATCH_SIZE,
        seed=settings.seed,
        dtype=settings.dtype,
        verbose=False,
        **options,
    ).fit(*job.train, validation=job.validation)
    with tempfile.TemporaryDirectory() as folder:
        return model.write_report(Path(folder, "report.html"), *job.test)["test"]["auc_pr"]
