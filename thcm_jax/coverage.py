"""How the sets' coverage varies: with the level, a code's frequency, and who calibrates."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from thcm_jax.conformal import CONFORMAL_METHODS, Calibration
from thcm_jax.metrics import Scores, Truth, set_metrics

_CALIBRATED = tuple(method for method in CONFORMAL_METHODS if method != "none")
_EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
_FREQUENCY_BANDS = {"1 to 9": 1, "10 to 99": 10, "100 to 999": 100, "1,000 or more": 1000}
_SPLITS, _SPLIT_EPSILONS = 200, (0.05, 0.1, 0.2)


def coverage_by_level(
    calibration: Calibration, scores: Scores, truth: Truth, epsilon: float
) -> list[dict[str, Any]]:
    """Each method's coverage and set size at a range of levels, `epsilon` among them."""
    return [
        {"method": method, "epsilon": level}
        | set_metrics(calibration.sets(scores, level, method), truth)
        for method in _CALIBRATED
        for level in sorted({*_EPSILONS, epsilon})
    ]


def coverage_by_frequency(
    calibration: Calibration,
    scores: Scores,
    truth: Truth,
    epsilon: float,
    frequencies: Int[np.ndarray, "codes"],
) -> list[dict[str, Any]]:
    """The share of true codes that each method's sets hold, by their training admissions."""
    true = truth.present.sum(axis=0)
    caught = {
        method: (calibration.sets(scores, epsilon, method) & truth.present).sum(axis=0)
        for method in _CALIBRATED
    }
    unseen = int(truth.counts.sum() - true.sum())
    rows = [{"training_admissions": "0", "true_codes": unseen} | dict.fromkeys(caught, 0.0)]
    bands = np.digitize(np.maximum(frequencies, 1), list(_FREQUENCY_BANDS.values()))
    for band, name in enumerate(_FREQUENCY_BANDS, 1):
        total = int(true[bands == band].sum())
        shares = {key: float(n[bands == band].sum() / max(total, 1)) for key, n in caught.items()}
        rows.append({"training_admissions": name, "true_codes": total} | shares)
    return [row for row in rows if row["true_codes"]]


def coverage_over_splits(
    scores: Scores,
    true_codes: Sequence[Collection[str]],
    vocabulary: Sequence[str],
    calibrating: int,
    seed: int,
) -> list[dict[str, float]]:
    """Risk control's coverage when random patients calibrate, and the others are scored.

    Its promise is the mean over such splits; the 5th and 95th percentiles show how far one
    calibration can stray. At most half of the patients calibrate.
    """
    calibrating = min(calibrating, len(scores) // 2)
    truth, rng = Truth.of(true_codes, vocabulary), np.random.default_rng(seed)
    rows, columns = np.nonzero(truth.present)
    true_scores = scores[rows, columns]
    coverages: dict[float, list[float]] = {epsilon: [] for epsilon in _SPLIT_EPSILONS}
    for _ in range(_SPLITS):
        held, rest = np.split(rng.permutation(len(scores)), [calibrating])
        codes = [true_codes[row] for row in held]
        calibration = Calibration.from_scores(scores[held], codes, vocabulary)
        for epsilon, values in coverages.items():
            inside = true_scores >= calibration.thresholds(epsilon)[columns]
            values.append(np.mean((np.bincount(rows, inside, len(scores)) / truth.counts)[rest]))
    return [
        {
            "epsilon": epsilon,
            "splits": _SPLITS,
            "calibration_patients": calibrating,
            "mean": float(np.mean(values)),
            "standard_error": float(np.std(values, ddof=1) / np.sqrt(_SPLITS)),
            "low": float(np.percentile(values, 5)),
            "high": float(np.percentile(values, 95)),
        }
        for epsilon, values in coverages.items()
    ]
