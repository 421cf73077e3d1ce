"""Trains, recalibrates and calibrates, each on its own patients."""

import dataclasses
import logging
import os

import numpy as np

from common_jax.stored_model import Base
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import run_identity
from common_jax.training.loop import Trained, train
from common_jax.training.step import TrainStep, adamw
from thcm_jax.conformal import Calibration
from thcm_jax.node_inputs import Encode
from thcm_jax.node_reading import NodeReader
from thcm_jax.objective import Objective
from thcm_jax.patient_roles import Roles
from thcm_jax.propositions.extraction import rule_propositions
from thcm_jax.recalibration import fit_recalibration, recalibrate
from thcm_jax.settings import Settings, node_caps
from thcm_jax.storage import stored_settings
from thcm_jax.task import ThcmTask
from thcm_jax.trained_model import TrainedModel, make_scorer

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A model, its calibration, and what training has to report."""

    model: TrainedModel
    calibration: Calibration
    trained: Trained
    counts: dict[str, int]
    warnings: list[str]


def fit_model(settings: Settings, roles: Roles, encode: Encode | None, base: Base | None) -> Fitted:
    """Stages 1 to 4. `encode` is BERT and `base` its description; both are None without it."""
    checkpoints = _checkpoints(settings, roles, base)
    vocabulary = sorted({code for codes in roles.training.table["codes"] for code in codes})
    caps, extractor = node_caps(settings), settings.extractor or rule_propositions
    keywords = None if settings.keywords is None else tuple(settings.keywords)
    unfitted = NodeReader(caps, extractor, keywords, encode, vocabulary)
    reader, histories, counts = unfitted.fit(roles.training)
    warnings = roles.warnings + [
        f"The training histories have no {kind}, so the model will never read any."
        for kind in caps
        if kind not in reader.caps
    ]
    for warning in warnings:
        logger.warning(warning)
    logger.info(
        f"Training on {len(histories.depth):,} admissions of {len(histories.lengths):,} patients, "
        f"for {len(vocabulary):,} codes; {len(roles.stopping.patients):,} patients choose "
        f"the epoch and {len(roles.calibration.patients):,} calibrate."
    )
    # All are read before training, so that a note which cannot be read costs no epoch.
    stopping = reader.read(roles.stopping.history())
    calibrating = reader.read(roles.calibration.history()) if len(roles.calibration) else None
    present = reader.marks(roles.stopping.targets().tolist()).toarray()

    scorer = make_scorer(settings, reader)
    penalties = settings.acyclicity_weight, settings.sparsity_weight, settings.parent_fit_weight
    objective = Objective(
        settings.focal_alpha, settings.focal_gamma, *(weight or None for weight in penalties)
    )
    epochs, batch_size, seed = settings.epochs, settings.batch_size, settings.seed
    task = ThcmTask(scorer, objective, histories, (stopping, present), batch_size, epochs, seed)
    rates = task.learning_rates(settings.learning_rate)
    optimizer = adamw(rates, settings.weight_decay, epochs * task.steps_per_epoch)
    trained = train(
        task,
        TrainStep(task.loss, optimizer, task.mesh),
        task.params,
        epochs=epochs,
        patience=settings.patience,
        checkpoints=checkpoints,
        profile_dir=os.fspath(settings.profile_dir) if settings.profile_dir else None,
        progress_bar=settings.verbose,
    )

    params, temperature = trained.params, task.temperature_after(trained.selected_epoch)
    recalibration = fit_recalibration(scorer.logits(params, temperature, stopping), present)
    probabilities = np.zeros((0, len(vocabulary)))
    if calibrating is not None:
        probabilities = recalibrate(scorer.logits(params, temperature, calibrating), recalibration)
    true_codes = roles.calibration.targets().tolist()
    calibration = Calibration.from_scores(probabilities, true_codes, vocabulary)
    model = TrainedModel(reader, scorer, params, temperature, recalibration)
    return Fitted(model, calibration, trained, counts, warnings)


def _checkpoints(settings: Settings, roles: Roles, base: Base | None) -> Checkpoints | None:
    if settings.checkpoint_dir is None:
        return None
    # What BERT's folder holds decides the result, not where it is.
    bert = {
        "backbone": base and base.weights_fingerprint,
        "tokenizer": base and base.tokenizer_fingerprint,
    }
    data = (part.fingerprint() for part in (roles.training, roles.stopping, roles.calibration))
    identity = run_identity(stored_settings(settings) | bert, *data)
    return Checkpoints(settings.checkpoint_dir, identity, seconds=settings.checkpoint_seconds)
