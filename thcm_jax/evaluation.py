"""A fitted model on a cohort's test patients, beside the baselines."""

import collections
import dataclasses
import itertools
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from common_jax.data.admissions.tidy import Admissions
from thcm_jax.baselines import baseline_scores
from thcm_jax.conformal import Calibration
from thcm_jax.conformal_warnings import level_warnings
from thcm_jax.coverage import coverage_by_frequency, coverage_by_level, coverage_over_splits
from thcm_jax.metrics import (
    Scores,
    Sets,
    Truth,
    code_metrics,
    metric_intervals,
    paired_differences,
)
from thcm_jax.predictions import listed_scores, prediction_table

if TYPE_CHECKING:
    from thcm_jax.predictor import ThcmPredictor


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`metrics` is what metrics.json holds; the rest have a row a test patient."""

    metrics: dict[str, Any]
    predictions: pd.DataFrame
    probabilities: pd.DataFrame


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Patients' last admissions, and the codes of those before, once for each that has them."""

    patients: list[str]
    targets: list[tuple[str, ...]]
    earlier: list[list[str]]

    @classmethod
    def of(cls, admissions: Admissions) -> Self:
        stays: dict[str, list[tuple[str, ...]]] = {}
        for patient, codes in admissions.table[["patient_id", "codes"]].itertuples(index=False):
            stays.setdefault(patient, []).append(codes)
        return cls(
            list(stays),
            [codes[-1] for codes in stays.values()],
            [list(itertools.chain(*codes[:-1])) for codes in stays.values()],
        )


def evaluate(model: "ThcmPredictor", cohort: Admissions) -> Evaluation:
    """Predicts each test patient's last admission from the earlier ones.

    `model` has just been fitted on the rest of `cohort`. The validation figures are those of its
    stopping patients: coverage on the calibration patients would be right by construction.
    """
    vocabulary = list(model.vocabulary_)
    level = model.epsilon, model.conformal

    def predict(part: Admissions) -> tuple[Outcomes, Scores, Truth, Sets]:
        outcomes = Outcomes.of(part)
        scores = model.predict_proba(part.history()).loc[outcomes.patients].to_numpy()
        truth = Truth.of(outcomes.targets, vocabulary, outcomes.earlier)
        return outcomes, scores, truth, model.calibration_.sets(scores, *level)

    stopping = predict(cohort.of_patients(model.stopping_patients_))[1:]
    test, scores, truth, sets = predict(cohort.part("test"))
    predictions = prediction_table(test.patients, test.targets, scores, sets, vocabulary)
    held_out = {*model.stopping_patients_, *model.calibration_patients_}
    in_train = list(cohort.part("train").patients)
    # A lone training patient also stops the training.
    train = cohort.of_patients([p for p in in_train if p not in held_out] or in_train)
    calibration = Outcomes.of(cohort.of_patients(model.calibration_patients_))

    baselines, differences = {}, {}
    training, earlier = Outcomes.of(train), test.earlier + calibration.earlier
    rivals = baseline_scores(training.earlier, training.targets, earlier, vocabulary)
    for name, both in rivals.items():
        rival, calibrating = both[: len(scores)], both[len(scores) :]
        calibrated = Calibration.from_scores(calibrating, calibration.targets, vocabulary)
        rival_sets = calibrated.sets(rival, *level)
        baselines[name] = code_metrics(rival, truth, rival_sets)
        listed = prediction_table(test.patients, test.targets, rival, rival_sets, vocabulary)
        differences[name] = paired_differences(
            listed_scores(predictions), listed_scores(listed), model.seed
        )
    occurrences = collections.Counter(itertools.chain(*train.table["codes"]))
    frequencies = np.array([occurrences[code] for code in vocabulary])
    metrics = {
        "validation": code_metrics(*stopping),
        "test": code_metrics(scores, truth, sets),
        "intervals": metric_intervals(scores, truth, sets, model.seed),
        "baselines": baselines,
        "differences": differences,
        "epsilon": model.epsilon,
        "conformal": model.conformal,
        "levels": coverage_by_level(model.calibration_, scores, truth, model.epsilon),
        "coverage_by_frequency": coverage_by_frequency(
            model.calibration_, scores, truth, model.epsilon, frequencies
        ),
        "coverage_over_splits": coverage_over_splits(
            scores, test.targets, vocabulary, len(calibration.patients), model.seed
        ),
        "patients": {
            "train": len(training.patients),
            "stopping": len(model.stopping_patients_),
            "calibration": len(calibration.patients),
            "test": len(test.patients),
        },
        "counts": dict(cohort.remarks)
        | {f"training {name}": count for name, count in model.counts_.items()},
        "vocabulary_size": len(vocabulary),
        "warnings": level_warnings(model.calibration_, *level) + model.warnings_,
    }
    return Evaluation(metrics, predictions, pd.DataFrame(scores, test.patients, vocabulary))
