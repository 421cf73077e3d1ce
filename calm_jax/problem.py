"""What one `fit` is given and what it gives back, under either recipe."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.columns import Columns
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.calibration import Calibration, calibrate
from calm_jax.model.states import StateTable
from calm_jax.outcomes import Outcome
from calm_jax.settings import Settings, make_segmenter, resolve, states_cache
from calm_jax.tuning.transfer import Teacher
from calm_jax.weights import class_weights
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import initial_adapters
from common_jax.settings import setting_values
from common_jax.stored_model import StoredModel
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import run_identity

# Of the time between saves. A search is short beside training, and has no save at its end.
_SEARCH_SAVES = 0.1


class TrainedModel(NamedTuple):
    """A model, and how its training went.

    `known` holds records with their logits, from which the outcome estimates any baseline hazard.
    """

    model: AdditiveModel
    history: list[dict[str, float]]
    selected_epoch: int
    resumed_from_step: int
    validation_logits: Float[np.ndarray, "validation outputs"]
    known: tuple[Labelled, Float[np.ndarray, "records outputs"]]
    channel_scores: Mapping[str, float] = {}
    learnt_from_validation: bool = False


@dataclasses.dataclass(frozen=True)
class Problem:
    """The records, how they are read, and any earlier models.

    Attributes:
        use_validation: the frozen fit may learn from the validation records too.
        open_encoder: loads the backbone, which a model of numbers and categories never needs.
        start: the model that `init_from` names.
    """

    settings: Settings
    outcome: Outcome
    columns: Columns
    training: Labelled
    validation: Labelled
    use_validation: bool
    open_encoder: Callable[[], Encoder]
    teacher: Teacher | None = None
    start: StoredModel | None = None

    @property
    def class_weights(self) -> Float[np.ndarray, "classes"] | None:
        """How much more each class counts in the loss, which is all that they change."""
        if (chosen := self.settings.class_weight) is None:
            return None
        labels, counts = self.training.labels, self.training.counts
        by_class = class_weights(chosen, self.outcome.classes, labels, counts)
        return by_class / np.average(by_class[labels], weights=counts)

    def empty_model(self) -> AdditiveModel:
        """A model that has no block yet, with its backbone and the adapters that it starts from."""
        names, kinds = list(self.columns.by_name), self.columns.kinds
        segmenter = make_segmenter(self.settings, names, kinds or None)
        encoder = self.open_encoder().keeping_lower_layers() if any(segmenter.joined) else None
        adapters: Mapping[str, Any] = {}
        if encoder is not None and self.start is not None and "lora" in self.start.arrays:
            adapters = self.start.arrays["lora"]
        elif encoder is not None:
            adapters = initial_adapters(encoder.backbone.spec, encoder.lora, self.settings.seed)
        return AdditiveModel(
            outcome=self.outcome,
            columns=self.columns,
            terms=segmenter.form.terms,
            segmenter=segmenter,
            encoder=encoder,
            adapters=adapters,
            intercept=np.zeros(self.outcome.outputs),
        )

    def states(self, model: AdditiveModel, texts: pd.DataFrame) -> StateTable:
        """The backbone's states for these records, through the cache."""
        return model.states(texts, states_cache(self.settings), self.settings.verbose)

    def calibration(
        self, logits: Float[np.ndarray, "validation _"], with_slope: bool
    ) -> Calibration:
        """What calibrates the validation records' logits, at the training records' prevalence."""
        outcome, held_out = self.outcome, self.validation
        prevalence = outcome.prevalence(self.training.labels, self.training.counts)
        return calibrate(outcome, logits, held_out.labels, prevalence, with_slope, held_out.weights)

    def checkpoints(self, encoder: Encoder | None, search: str = "") -> Checkpoints | None:
        """Those of this very fit, or of its `search` of that name, if there is a folder."""
        settings = self.settings
        if settings.checkpoint_dir is None:
            return None
        # What a folder holds decides the result, not where it is.
        contents = {
            "backbone": encoder and encoder.backbone.fingerprint,
            "tokenizer": encoder and encoder.backbone.tokenizer.fingerprint(),
            "teacher": self.teacher and self.teacher.checksum,
            "init_from": self.start and self.start.checksum,
            "sections": None,  # the texts are already split
        }
        data = [x for part in (self.training, self.validation) for x in (part.texts, part.labels)]
        data += [x.weights for x in (self.training, self.validation) if x.weights is not None]
        if resolve(settings).in_stages:
            data.append(pd.factorize(self.training.groups)[0])
        identity = run_identity(setting_values(settings, machine=False) | contents, *data)
        seconds = settings.checkpoint_seconds * (_SEARCH_SAVES if search else 1)
        return Checkpoints(Path(settings.checkpoint_dir, search), identity, seconds, settings)
