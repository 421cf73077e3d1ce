"""What `backbone="auto"` and `lora_targets="auto"` come to, for this machine and these data.

Times are estimated by counting operations, not by a clock, so that a fit can be repeated.
"""

from __future__ import annotations

import copy
import logging
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import pandas as pd

from calm_jax.settings import PAPERS_BACKBONE, Settings, is_auto
from common_jax.cores import core_count

if TYPE_CHECKING:
    from common_jax.backbones.encoder import Encoder
    from common_jax.stored_model import StoredModel

logger = logging.getLogger(__name__)

ENGLISH_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MOST_FOREIGN_LETTERS = 0.2  # of all letters, for an encoder that knows only the Latin ones
_TEXTS_TO_SAMPLE = 500
_CHARACTERS_IN_A_TOKEN, _TOKENS_AROUND_A_TEXT = 4.5, 5
_WORK_OF_TRAINING = 3  # of a tuned layer in one epoch, where reading takes 1


class _Machine(NamedTuple):
    operations: float  # a second, on each core or device
    tuned_layers: int | None
    patience: float  # the most seconds that fine-tuning may take unasked


_CPU, _ACCELERATOR = _Machine(8e10, 2, 600), _Machine(5e13, None, 7200)


def changed(settings: Settings, **values: Any) -> Settings:
    """A copy of the settings with these values."""
    vars(found := copy.copy(settings)).update(values)
    return found


def settled(settings: Settings, start: StoredModel | None = None) -> Settings:
    """With each "auto" that the other settings decide. `start` is the model of `init_from`."""
    values: dict[str, Any] = {}
    if settings.recipe == "paper":
        values = {"backbone": PAPERS_BACKBONE, "lora_targets": "all"}
    elif settings.tuned_layers is not None:
        values = {"lora_targets": "all"}
    if start is not None and start.base is not None:
        theirs = start.description["settings"]
        values = {"backbone": start.base.name, "lora_targets": theirs["lora_targets"]}
        if is_auto(settings.lora_targets) and settings.tuned_layers is None:
            settings = changed(settings, tuned_layers=theirs.get("tuned_layers"))
    return changed(settings, **{k: x for k, x in values.items() if is_auto(getattr(settings, k))})


def suitable_backbone(texts: pd.DataFrame) -> str:
    """The paper's on an accelerator. On a CPU, a small encoder that knows these texts' script."""
    if _machine() is _ACCELERATOR:
        return PAPERS_BACKBONE
    sample = texts.iloc[:: len(texts) // _TEXTS_TO_SAMPLE + 1]
    letters = pd.Series([*filter(str.isalpha, "".join(sample.to_numpy().ravel()))], dtype=object)
    shares = letters.value_counts(normalize=True)
    foreign = shares[["LATIN" not in unicodedata.name(str(each), "") for each in shares.index]]
    return MULTILINGUAL_ENCODER if foreign.sum() > _MOST_FOREIGN_LETTERS else ENGLISH_ENCODER


def reading_seconds(encoder: Encoder, texts: Iterable[str]) -> float:
    """About how long all the backbone's layers take to read these texts once."""
    spec, mesh = encoder.backbone.spec, encoder.backbone.execution.mesh
    tokens = sum(len(x) / _CHARACTERS_IN_A_TOKEN + _TOKENS_AROUND_A_TEXT for x in texts if x)
    operations = (
        2 * tokens * spec.depth * sum(rows * columns for rows, columns in spec.layer_shapes)
    )
    return operations / _machine().operations / (core_count() if _machine() is _CPU else mesh.size)


def affordable_tuning(
    settings: Settings, encoder: Encoder, epoch: Iterable[str], everything: Iterable[str]
) -> tuple[int | None, float] | None:
    """The `tuned_layers` for this machine and the seconds that they take, unless that is too long.

    Args:
        epoch: the texts that an epoch trains on.
        everything: the distinct texts, which the layers below the adapters read once more.
    """
    machine, depth = _machine(), encoder.backbone.spec.depth
    layers = machine.tuned_layers and min(machine.tuned_layers, depth)
    passes = settings.epochs * _WORK_OF_TRAINING * (layers or depth) / depth
    seconds = reading_seconds(encoder, everything) + passes * reading_seconds(encoder, epoch)
    if seconds <= machine.patience:
        return layers, seconds
    logger.info(
        f"lora_targets='auto' keeps the backbone frozen: fine-tuning would take {about(seconds)}. "
        f"To do it all the same, set lora_targets='all' and tuned_layers={layers}."
    )
    return None


def about(seconds: float) -> str:
    """A rough time, in words."""
    if seconds < 90:
        return f"about {max(round(seconds, -1), 10):.0f} seconds"
    unit, size = ("minutes", 60) if seconds < 7200 else ("hours", 3600)
    return f"about {seconds / size:.0f} {unit}"


def _machine() -> _Machine:
    return _CPU if jax.default_backend() == "cpu" else _ACCELERATOR
