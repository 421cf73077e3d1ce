"""Another program's predictions, read so that they can be scored like a rival's."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from common_jax.data.admissions.tidy import Admissions
from common_jax.data.icd.code_systems import AS_WRITTEN
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError
from thcm_jax.evaluation.metrics import CUTS, Scores

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class OutsidePredictions:
    """`rows` has `patient_id`, `code` and `score`."""

    path: Path
    rows: pd.DataFrame

    @classmethod
    def read(cls, path: Path, cohort: Admissions) -> Self:
        """A row a patient and code, with a `score`; or a row a patient, with `ranked_codes`."""
        table = read_table(path).without_blank_rows()
        patients = table.ids("patient_id")
        if table.has("ranked_codes"):
            codes = table.filled("ranked_codes").str.split().explode()
            scores = -codes.groupby(level=0).cumcount()
        else:
            codes, written = table.filled("code"), table.filled("score")
            scores = pd.to_numeric(written, errors="coerce")
            table.refuse(written, scores.isna() | np.isinf(scores), "Write a finite number.")
        if cohort.code_rule.system != AS_WRITTEN:
            own = codes.isin(cohort.table["codes"].explode())
            codes = codes.where(own, codes.str.upper().str.replace(".", ""))
        rows = pd.DataFrame({"patient_id": patients[codes.index], "code": codes, "score": scores})
        table.refuse(codes, rows.duplicated(["patient_id", "code"]), "Give a patient's code once.")

        needed = min(max(CUTS), cohort.part("train").table["codes"].explode().nunique())
        listed = (
            rows["patient_id"].value_counts().reindex(cohort.part("test").patients, fill_value=0)
        )
        if len(short := listed[listed < needed]):
            raise InputError(
                f"{path} has under {needed} codes for {len(short):,} test patient(s), such as "
                f"{short.index[0]!r}. Give that many or more for each of them."
            )
        return cls(path, rows)

    def scores(self, patients: Sequence[str], vocabulary: Sequence[str]) -> Scores:
        """NaN where the file has none."""
        if strange := sorted(set(self.rows["code"]) - set(vocabulary)):
            logger.warning(
                f"{self.path}: {len(strange):,} codes are outside the training vocabulary, such as "
                f"{strange[0]!r}. They are passed over, and the next codes take their places."
            )
        wide = self.rows.pivot_table(index="patient_id", columns="code", values="score")
        return wide.reindex(index=patients, columns=vocabulary).to_numpy(float)
