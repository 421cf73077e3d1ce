"""A CALM experiment, from a config to a run folder."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from calm_jax.classifier import CalmClassifier
from calm_jax.settings import check_settings
from common_jax.data.cohorts.cohort import SPLITS, Cohort
from common_jax.data.cohorts.config import config_cohort
from common_jax.data.cohorts.sources import stored_options
from experiments.calm.results import check_report_settings, read_probabilities, write_results
from experiments.running.hosts import is_writer, wait_for_hosts
from experiments.running.run_folder import claim_folder, write_reader


def make_estimator(config: ConfigDict, prompts: dict[str, str], workdir: Path) -> CalmClassifier:
    """The estimator that a config describes."""
    backbone, model = config.backbone.to_dict(), config.model.to_dict()
    del model["compare_with"]
    return CalmClassifier(
        backbone=backbone.pop("name"),
        seed=config.seed,
        prompts=prompts,
        check_leaks=False,  # the data source has done so, on all three splits
        checkpoint_dir=workdir / "checkpoints",
        profile_dir=workdir / "profile" if config.profile else None,
        **backbone,
        **model,
        **config.train,
        **{f"lora_{key}": value for key, value in config.lora.items()},
        **{f"{axis}_axis": size for axis, size in config.mesh.items()},
    )


def run_calm(config: ConfigDict, workdir: Path) -> None:
    """Trains on the train split, selects on validation, and scores test once."""
    check_settings(make_estimator(config, {}, workdir).get_params())
    check_report_settings(config.report.to_dict())
    cohort = _with_sorted_classes(config_cohort(config.data.to_dict(), config.seed))
    train, validation, test = (cohort.part(name) for name in SPLITS)
    black_box = None
    if config.model.compare_with is not None:
        black_box = read_probabilities(Path(config.model.compare_with).expanduser(), test)
    claim_folder(workdir, config, cohort.fingerprint())

    model = make_estimator(config, cohort.prompts, workdir)
    model.fit(train.texts, _labels(train), validation=(validation.texts, _labels(validation)))
    if black_box is None and model.teacher_ is not None:
        black_box = model.teacher_.predict_proba(test.texts)
    if is_writer():
        _save(model, workdir / "model", config)
        if model.teacher_ is not None and model.teacher is None:
            _save(model.teacher_, workdir / "teacher", config)
    write_results(workdir, model, cohort, report=config.report.to_dict(), black_box=black_box)
    wait_for_hosts("outputs written")


def _with_sorted_classes(cohort: Cohort) -> Cohort:
    """Named classes in the estimator's order. Of two, the positive one stays second."""
    if len(cohort.classes) == 2:
        return cohort
    classes, places = np.unique(cohort.classes, return_inverse=True)
    return dataclasses.replace(
        cohort, classes=tuple(classes.tolist()), labels=places[cohort.labels]
    )


def _labels(part: Cohort) -> np.ndarray:
    """Two classes are 0 and 1, as in predictions.csv. More go by name."""
    return part.labels if len(part.classes) == 2 else np.array(part.classes)[part.labels]


def _save(model: CalmClassifier, folder: Path, config: ConfigDict) -> None:
    model.save(folder)
    write_reader(folder, config.data.source, stored_options(config.data.to_dict()))
