"""Why the sets at a level promise less than one might think."""

import math

import numpy as np

from thcm_jax.conformal import Calibration, Pool, check_level, fewest_cases

_FEW_PATIENTS = 100


def level_warnings(
    calibration: Calibration, epsilon: float, method: str = "risk_control"
) -> list[str]:
    """Sentences for the log and the report; none where the guarantee holds as stated."""
    check_level(epsilon, method)
    if method == "none":
        return [
            "Calibration is off: a set holds the codes of probability 0.5 or more, whatever "
            "epsilon is, and promises no coverage."
        ]
    by_patient, codes = method == "risk_control", calibration.vocabulary_size
    apart = len(calibration.codes_apart(epsilon, method))
    pool, warnings = calibration.shared_pool(epsilon, method), []
    if np.isneginf(pool.threshold(epsilon)) and apart < codes:
        rare = "rare " if apart else ""
        unit = "patients" if by_patient else f"{rare or 'true '}codes"
        warnings.append(_why_every_code(pool, epsilon, unit, rare))
    elif calibration.patients < _FEW_PATIENTS:
        warnings.append(
            f"Only {calibration.patients} patients calibrate the sets, so their coverage can be "
            f"far from {100 * (1 - epsilon):g}%. Use {_FEW_PATIENTS} or more."
        )
    if not by_patient:
        warnings.append(
            f"The {method} method treats a patient's codes as independent, so it gives no "
            "guarantee by patient; risk_control does."
        )
    if method == "per_code":
        warnings.append(
            f"{apart:,} of {codes:,} codes have the {fewest_cases(epsilon):,} calibration cases "
            "that a threshold of their own needs. The rest share one."
        )
    return warnings


def _why_every_code(pool: Pool, epsilon: float, unit: str, rare: str) -> str:
    cases, outcome = pool.cases, f"Every set holds every {rare}code."
    if cases < fewest_cases(epsilon):
        return (
            f"So few patients cannot calibrate: epsilon {epsilon:g} needs at least "
            f"{fewest_cases(epsilon):,} {unit} for calibration, and has {cases:,}. {outcome} Use "
            "more patients or a larger epsilon."
        )
    unseen = pool.weights[np.isneginf(pool.scores)].sum()
    reachable = math.ceil(1000 * (unseen + 1) / (cases + 1)) / 1000
    return (
        f"The level epsilon = {epsilon:g} cannot be met: {unseen / cases:.1%} of the calibration "
        f"patients' {rare}codes never occur in training, so no set can hold them, and a sample of "
        f"{cases:,} {unit} needs a margin on top. {outcome} Train on more patients, or choose an "
        f"epsilon of {reachable:g} or more."
    )
