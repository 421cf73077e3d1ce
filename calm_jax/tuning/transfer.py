"""What a model takes from one trained before it: a teacher's logits, or a start for its weights."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Language
from calm_jax.settings import Folder, Settings, resolve
from calm_jax.token_cache import remembered
from calm_jax.tuning.batches import Sampler
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import lora_spec
from common_jax.errors import InputError
from common_jax.stored_model import StoredModel, model_folder, read_model

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Teacher:
    """A black box. `checksum` is its folder's, or None where the same `fit` trained it."""

    model: AdditiveModel
    checksum: str | None = None

    def logits(self, texts: pd.DataFrame) -> Float[np.ndarray, "records outputs"]:
        """Its logits for these records, at natural prevalence."""
        model, own = self.model, texts[list(self.model.columns.by_name)]

        def score() -> np.ndarray:
            return model.logits(model.read(own))

        dtype = model.encoder and model.encoder.backbone.execution.dtype
        return remembered(score, self.checksum, dtype, own) if self.checksum else score()

    def soft_targets(
        self, texts: pd.DataFrame, sampler: Sampler, epochs: int
    ) -> Float[np.ndarray, "records classes"]:
        """Logits at the prevalence that the student trains on; 0 for records that it never sees."""
        drawn = sampler.drawn(epochs)
        logger.info(f"Scoring {len(drawn):,} training records with the teacher.")
        logits, targets = self.logits(texts.iloc[drawn]), np.zeros((len(texts), len(sampler.kept)))
        targets[drawn] = self.model.outcome.class_logits(logits) - sampler.prior_correction
        return targets


def read_teacher(folder: Folder, components: Sequence[str], classes: Sequence[Any]) -> StoredModel:
    """A saved black box, checked against the student's data."""
    stored = read_model(model_folder(folder), "calm")
    _require_black_box(stored, "teacher", classes)
    theirs = [column["name"] for column in stored.description["columns"]["by_name"]]
    if set(theirs) != set(components):
        raise InputError(
            f"The teacher in {folder} reads {theirs}, and this model reads {list(components)}. "
            "Train the teacher on the same components."
        )
    return stored


def read_start(settings: Settings, classes: Sequence[Any]) -> StoredModel | None:
    """The saved model that `init_from` names, if it names one."""
    if settings.init_from is None:
        return None
    stored = read_model(model_folder(settings.init_from), "calm")
    if settings.init_head:
        _require_black_box(stored, "init_head", classes)
        if Language.name not in stored.description["blocks"]:
            raise InputError(f"init_head: the model in {stored.folder} has no language head.")
        theirs = resolve(Settings(**stored.description["settings"])).pooled_layers
        if theirs != resolve(settings).pooled_layers:
            raise InputError(
                f"init_head: the head of the model in {stored.folder} reads {theirs} layer(s). "
                f"Set pooled_layers={theirs}, and use the same recipe."
            )
    return stored


def check_adapters(start: StoredModel, encoder: Encoder) -> None:
    """Refuses a saved model whose adapters would not mean the same on this backbone."""
    theirs, spec = start.description["settings"], encoder.backbone.spec
    if start.base is None or start.base.weights_fingerprint != encoder.backbone.fingerprint:
        raise InputError(
            f"init_from: the model in {start.folder} was trained on other base weights, or with "
            f"another num_layers ({theirs['num_layers']}). Use the same backbone and num_layers."
        )
    targets, rank, alpha = theirs["lora_targets"], theirs["lora_rank"], theirs["lora_alpha"]
    layers = theirs.get("tuned_layers")
    if lora_spec(spec, targets, rank, alpha, encoder.lora.dropout, layers) != encoder.lora:
        raise InputError(
            f"init_from: the model in {start.folder} has lora_targets, lora_rank and lora_alpha "
            f"{[targets, rank, alpha]}, and tuned_layers {layers}. Set the same, so that its "
            "adapters fit."
        )


def _require_black_box(stored: StoredModel, setting: str, classes: Sequence[Any]) -> None:
    if (variant := stored.description["settings"]["variant"]) != "black_box":
        raise InputError(
            f"{setting} needs a black box, and the model in {stored.folder} is {variant!r}. Train "
            "one with variant='black_box'."
        )
    if (theirs := stored.description.get("classes", [])) != list(classes):
        raise InputError(
            f"{setting}: the model in {stored.folder} has the classes {theirs}, and these labels "
            f"have {list(classes)}. Train it on the same labels."
        )
