"""The accuracy suite: test AUC-PR against compute, over depth, training records and fine-tuning."""

import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from calm_jax import CalmClassifier
from calm_jax.evaluation.summary import Judge
from calm_jax.outcomes.class_metrics import ClassMetrics
from calm_jax.settings import is_auto
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.splits import SPLITS
from common_jax.errors import UserError
from experiments.benchmarks.reporting import columns, plots
from experiments.benchmarks.reporting.report import Report, Section
from experiments.calm.run import make_estimator, read_data
from experiments.command_line.config_flag import load_config
from experiments.configs.defaults import SMALL_BACKBONE
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

_COLUMNS = (
    Column("Backbone", "label"),
    Column("Layers", "layers"),
    Column("Training records", "records", "{:,}".format),
    Column("TFLOP", "flops", lambda flops: columns.number(flops / 1e12)),
    Column("Test AUC-PR", "auc_pr", "{:.3f}".format),
    Column("95% interval", "interval", lambda ends: "{:.3f} to {:.3f}".format(*ends)),
    Column("Fine-tuning kept", "kept", lambda kept: "yes" if kept else "no"),
    *columns.OUTCOME,
)
_NOTES = (
    "Each row is one fit with the config's other settings. A smaller share is a subset of the "
    "larger ones' training and validation patients, and all rows have the same test records.",
    "FLOPs are those of the backbone's matrices over the tokens that a fit computes, in reading, "
    "training and validating. They count a text that the cache spares.",
)


def run(report: Report, deadline: float) -> None:
    settings = report.settings
    config = load_config(settings.data)
    config.seed = settings.seed
    if is_auto(config.backbone.name):  # A depth means nothing until the backbone is known.
        config.backbone.name = SMALL_BACKBONE
    cohort = read_data(config)
    report.subject = f"{config.backbone.name} on {Path(settings.data.partition(':')[0]).stem}"
    section = report.sections["accuracy"] = Section(_COLUMNS, _NOTES, {"accuracy": plots.accuracy})
    points = [(layers, share, False) for layers in settings.depths for share in settings.shares]
    points += [(layers, 1.0, True) for layers in settings.tuned_depths]
    for layers, share, tuned in points:
        label = "Fine-tuned with LoRA" if tuned else "Frozen"
        row: Row = {"contender": "ours", "label": label, "layers": layers, "share": share}
        logger.info(f"{label}, {layers} layers, on {share:.0%} of the patients.")
        config.backbone.num_layers, config.lora.targets = layers, "all" if tuned else "none"
        config.train.epochs = settings.epochs
        try:
            if time.monotonic() > deadline:
                row |= {"status": "skipped", "reason": "the deadline came first"}
            else:
                row |= _measure(config, cohort, share)
        except UserError as error:
            row |= {"status": "failed", "reason": str(error)}
        section.cases[layers, share, tuned] = [row]
        report.save()


def _measure(config: ConfigDict, cohort: Cohort, share: float) -> Row:
    train, validation, test = (cohort.part(name) for name in SPLITS)

    def sample(part: Cohort) -> tuple:
        patients = np.random.default_rng(config.seed).permutation(np.unique(part.groups))
        taken = np.isin(part.groups, patients[: max(1, round(share * len(patients)))])
        return part.texts[taken], part.labels[taken], part.groups[taken]

    training, held_out = sample(train), sample(validation)
    model = make_estimator(config, cohort.prompts).set_params(checkpoint_dir=None)
    model.fit(*training, validation=held_out)
    judge = Judge(test.labels, test.groups, config.seed, None, model.model_.outcome)
    metrics, intervals = judge.estimate(ClassMetrics(test.labels, model.predict_proba(test.texts)))
    return {
        "status": "ok",
        "records": len(training[1]),
        "flops": _flops(model, training[0], held_out[0]),
        "auc_pr": metrics["auc_pr"],
        "interval": intervals["auc_pr"],
        "kept": bool(model.selected_epoch_) if config.lora.targets != "none" else None,
    }


def _flops(model: CalmClassifier, training: pd.DataFrame, validation: pd.DataFrame) -> float:
    """Frozen weights need no gradient, so training on a token costs twice what reading it does."""
    if (encoder := model.model_.encoder) is None:
        return 0.0
    backbone, spec = encoder.backbone, encoder.backbone.spec

    def tokens(texts: pd.DataFrame) -> int:
        records = model.model_.segmenter(texts, backbone)
        return backbone.tree(records.segments, own=records.own).size

    read: float = tokens(training) + tokens(validation)
    if encoder.lora.targets:
        read += sum(2 * epoch["computed_tokens"] + tokens(validation) for epoch in model.history_)
        read += tokens(training) if model.selected_epoch_ else 0
    return 2.0 * read * spec.depth * sum(rows * columns for rows, columns in spec.layer_shapes)
