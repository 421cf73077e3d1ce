"""A CALM experiment, from a config to a run folder."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from ml_collections import ConfigDict

from calm_jax import estimator_for
from calm_jax.columns import Columns
from calm_jax.estimator import CalmEstimator
from calm_jax.settings import (
    check_named_components,
    check_outcome,
    check_settings,
    fit_columns,
    states_cache,
)
from calm_jax.tuning.transfer import EARLIER_MODELS
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.cohorts.table import outcome_kind
from common_jax.data.reading.cells import component_text
from common_jax.data.source_options import logged_warnings, stored_options, without_warnings
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError
from common_jax.files import read_json
from experiments.calm.comparison import read_probabilities
from experiments.calm.config_cohort import config_cohort
from experiments.calm.results import check_report_settings, write_results
from experiments.configs.defaults import chosen_fold, estimator_arguments
from experiments.running.hosts import is_writer, wait_for_hosts
from experiments.running.run_folder import checkpoint_folder, claim_folder, run_callbacks

logger = logging.getLogger(__name__)


def make_estimator(config: ConfigDict, prompts: dict[str, str], workdir: Path) -> CalmEstimator:
    """The estimator that a config describes."""
    return estimator_for(config_outcome(config))(
        **estimator_arguments(config, CalmEstimator),
        prompts=prompts,
        check_leaks=False,  # The run checks all three splits itself.
        profile_dir=workdir / "profile" if config.profile else None,
    ).set_params(checkpoint_dir=checkpoint_folder(config, workdir))


def check_config(config: ConfigDict) -> None:
    """Refuses a bad setting before the data take minutes to read."""
    check_settings(settings := make_estimator(config, {}, Path()))
    check_outcome(settings, outcome := config_outcome(config))
    options, _ = check_report_settings(config.report.to_dict())
    if options.times and outcome != "survival":
        raise InputError("report.times has no effect without a survival outcome. Unset it.")
    if config.model.compare_with is not None and outcome != "classes":
        raise InputError("model.compare_with compares the probabilities of classes. Unset it.")


def config_outcome(config: ConfigDict) -> str:
    return outcome_kind(config.data.get("outcome"), config.data.get("time"))


def read_data(config: ConfigDict) -> Cohort:
    """The config's cohort, split for its fold if it names one."""
    return config_cohort(config.data.to_dict(), config.seed, chosen_fold(config))


def cohort_columns(settings: CalmEstimator, cohort: Cohort) -> Columns:
    """The columns as `fit` will read them. It refuses now what testing would refuse hours later."""
    check_named_components(settings, list(cohort.texts))
    parts = SPLITS[: 1 + settings.learn_from_validation]
    columns = fit_columns(
        settings, [_by_id(cohort.part(name)).map(component_text) for name in parts]
    )
    columns.read(columns.spelt(_by_id(cohort)))
    return columns


def run_calm(config: ConfigDict, workdir: Path) -> None:
    """Trains on the train split, selects on validation, and scores test once."""
    check_config(config)
    cohort = _with_sorted_classes(read_data(config))
    train, validation, test = (cohort.part(name) for name in SPLITS)
    black_box = None
    if config.model.compare_with is not None:
        black_box = read_probabilities(Path(config.model.compare_with).expanduser(), test)
    fingerprint = cohort.fingerprint()
    claim_folder(workdir, config, fingerprint)
    model = make_estimator(config, cohort.prompts, workdir)
    with logged_warnings() as said:
        cohort_columns(model, cohort)
    cohort = dataclasses.replace(cohort, warnings=(*cohort.warnings, *said))
    for warning in earlier_model_warnings(config, fingerprint):
        logger.warning(warning)
        cohort = dataclasses.replace(cohort, warnings=(*cohort.warnings, warning))

    model.set_params(callbacks=run_callbacks(workdir, model.callbacks))
    if isinstance(model.class_weight, str) and len(cohort.classes) == 2:
        model.set_params(class_weight=_by_number(model.class_weight, cohort.classes))
    held_out = _by_id(validation), _labels(validation), validation.groups, validation.weights
    with without_warnings(said):
        model.fit(_by_id(train), _labels(train), train.groups, held_out, train.weights)
    if black_box is None and model.teacher_ is not None:
        black_box = model.teacher_.predict_proba(test.texts)
    if is_writer():
        _save(model, workdir / "model", config)
        if model.teacher_ is not None and model.teacher is None:
            _save(model.teacher_, workdir / "teacher", config)
    # Runs with other seeds or channels score the same test records.
    model.model_ = dataclasses.replace(model.model_, cache=states_cache(model))
    write_results(workdir, model, cohort, report=config.report.to_dict(), black_box=black_box)
    wait_for_hosts("outputs written")


def earlier_model_warnings(config: ConfigDict, data_fingerprint: str) -> list[str]:
    """A teacher or a start is known not to have seen the held-out records only from its run."""
    return [
        f"model.{name} does not come from a run on the same data and split. If that model was "
        "trained on any of these validation or test records, the scores on them are too high."
        for name in EARLIER_MODELS
        if config.model[name] is not None and _trained_on(config.model[name]) != data_fingerprint
    ]


def _trained_on(folder: str) -> str | None:
    """The fingerprint of a run's data, from its folder or from that of a model in it."""
    path = Path(folder).expanduser().resolve()
    stored = (path.parent if path.name in ("model", "teacher") else path) / "config.json"
    config = read_json(stored) if stored.is_file() else None
    return config.get("data_fingerprint") if isinstance(config, dict) else None


def _with_sorted_classes(cohort: Cohort) -> Cohort:
    """Named classes in the estimator's order. Of two, the positive one stays second."""
    if len(cohort.classes) <= 2:
        return cohort
    classes, places = np.unique(cohort.classes, return_inverse=True)
    return dataclasses.replace(
        cohort, classes=tuple(classes.tolist()), labels=places[cohort.labels]
    )


def _by_id(cohort: Cohort) -> pd.DataFrame:
    """Its texts, so that a message names a record by its id."""
    return cohort.texts.set_axis(pd.Index(cohort.ids))


def _labels(part: Cohort) -> Shaped[np.ndarray, "records"]:
    """Two classes are 0 and 1, as in predictions.csv. More go by name."""
    return part.labels if len(part.classes) <= 2 else np.array(part.classes)[part.labels]


def _by_number(class_weight: str, classes: tuple[str, ...]) -> str:
    """The estimator knows two classes as 0 and 1, and a config by their names."""
    numbers = {name: str(number) for number, name in enumerate(classes)}
    pairs = (each.rpartition("=") for each in class_weight.split(","))
    return ",".join(numbers.get(name.strip(), name) + equals + x for name, equals, x in pairs)


def _save(model: CalmEstimator, folder: Path, config: ConfigDict) -> None:
    """With how its file was read, so that new records are prepared alike."""
    options = stored_options(config.data.to_dict())
    model.file_reader_ = {"source": config.data.source, "options": options}
    model.save(folder)
