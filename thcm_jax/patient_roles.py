"""Which patients train the model, which stop its training, and which calibrate its sets."""

import dataclasses

import numpy as np

from common_jax.data.admissions.tidy import Admissions
from common_jax.errors import InputError

_FEW_STOPPING = 50


@dataclasses.dataclass(frozen=True)
class Roles:
    """No calibration patient has another role, since that would void the sets' guarantee."""

    training: Admissions
    stopping: Admissions
    calibration: Admissions
    warnings: list[str]


def assign_roles(
    cohort: Admissions,
    validation: Admissions | None,
    validation_fraction: float,
    calibration_share: float,
    seed: int,
) -> Roles:
    """Divides `validation`, or else a share of the cohort, between stopping and calibration."""
    rng = np.random.default_rng([seed, 2])
    if validation is None:
        patients = rng.permutation(cohort.patients)
        held = min(round(validation_fraction * len(patients)), len(patients) - 1)
        cohort, validation = (
            cohort.of_patients(patients[held:]),
            cohort.of_patients(patients[:held]),
        )
    elif shared := sorted(set(cohort.patients) & set(validation.patients)):
        raise InputError(
            f"{len(shared):,} patients are in both the training and the validation admissions, "
            f"such as {shared[0]!r}. Split by patient, or the sets' coverage means nothing."
        )
    patients = rng.permutation(validation.patients)
    calibrating = int(calibration_share * len(patients))
    calibration = validation.of_patients(patients[:calibrating])
    stopping = validation.of_patients(patients[calibrating:])

    warnings = []
    if not len(stopping):
        stopping = cohort
        warnings.append(
            "No patient could be held out, so the training patients also choose the epoch and "
            "scale the probabilities, which will be too confident. Use more patients."
        )
    elif (count := len(stopping.patients)) < _FEW_STOPPING:
        warnings.append(
            f"Only {count} patient(s) choose the epoch and scale the probabilities, so both are "
            f"unreliable. Use {_FEW_STOPPING} or more."
        )
    return Roles(cohort, stopping, calibration, warnings)
