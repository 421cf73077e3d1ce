"""A job's checkpoint and records, as calm-jax wants them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calm_jax.model.segments import Segmented
from calm_jax.tuning import network
from common_jax.backbones import load_decoder
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import lora_spec
from common_jax.backbones.packing import Segment
from common_jax.training.mesh import make_mesh
from experiments.benchmarks.calm.job import LORA_ALPHA, Job
from experiments.benchmarks.records import Record, token_ids

# Dense attention is quadratic in the row, so a user would keep its rows short.
_DENSE_ROW = 2048


def load_encoder(job: Job, attention: str, mesh: tuple[int, int, int] = (1, 1, 1)) -> Encoder:
    """The backbone on a mesh of these sizes, with LoRA on every matrix."""
    settings = job.settings
    backbone = load_decoder(
        job.checkpoint,
        mesh=make_mesh(*mesh),
        dtype=settings.dtype,
        attention=attention,
        remat=settings.remat,
        token_budget=settings.token_budget or None,
    )
    lora = lora_spec(backbone.spec, "all", settings.lora_rank, LORA_ALPHA, settings.lora_dropout)
    dense_row = _DENSE_ROW if attention == "reference" else None
    return Encoder(backbone, lora, settings.token_budget or dense_row)


def segmented(records: Sequence[Record]) -> Segmented:
    """What `Segmenter` does, less the tokenising, which no contender is timed on."""
    segments: list[Segment] = []
    index = np.empty((len(records), len(records[0])), np.int64)
    for component, column in enumerate(zip(*records, strict=True)):
        codes, texts = pd.factorize(np.array(column, object))
        index[:, component] = len(segments) + codes
        segments += map(token_ids, texts)
    return Segmented(segments, index)


def no_standardising(job: Job) -> network.Standardiser:
    """Fitted to states of mean 0 and spread 1, it changes nothing, so the peers need none."""
    ones = np.ones(job.params["heads"]["weights"].shape[:2], np.float32)
    return network.fit_standardiser(np.stack([ones, -ones]))
