"""Reports to the US Vaccine Adverse Event Reporting System, labelled by death."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.table import RecordSource
from common_jax.data.columns.notation import pointed_column
from common_jax.data.funnel import Funnel
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table, read_table

FILE_NAME = "vaers_2021_patients.csv.gz"
PROMPTS = {
    "HISTORY": "Medical history",
    "OTHER_MEDS": "Medications",
    "CUR_ILL": "Current illness",
    "ALLERGIES": "Allergies",
    "PRIOR_VAX": "Earlier vaccine reactions",
    "AGE_YRS": "Age",
    "SEX": "Sex",
}
_PUBLISHED = re.compile(r"(?:^vaers_2021_patients|vaersdata).*\.csv", re.IGNORECASE)
_SEXES = {"f": "female", "m": "male", "female": "female", "male": "male", "u": "", "": ""}


@dataclasses.dataclass(frozen=True)
class VaersSource(RecordSource):
    """Five free-text fields, age and sex. The other columns follow the outcome, and leak it."""

    usual_ids = "VAERS_ID", "id"

    def cohort(self, path: Path) -> Cohort:
        table = read_table(*self.locate(path)).without_blank_rows()
        funnel = Funnel(table.path)
        funnel.count("reports", len(table))
        column = table.column("VAERS_ID")
        table.refuse(
            column, ~column.str.isdecimal(), "Write the report's number or remove the row."
        )
        # Spreadsheets drop the leading zero, on which the split depends.
        ids = strings(column.str.zfill(7))
        died = table.column("DIED")
        table.refuse(died, ~died.str.upper().isin(["Y", "N", ""]), "Write Y or N.")
        texts = self.texts(table, list(PROMPTS))
        return Cohort.ungrouped(
            ids=ids,
            texts=texts,
            labels=(died.str.upper() == "Y").to_numpy(dtype=np.int64),
            classes=("survived", "died"),
            outcome_name="a reported death",
            subgroups=pd.DataFrame({"sex": texts["SEX"]}),
            counts=funnel.counts,
            description=(
                "Reports to VAERS (US CDC and FDA), labelled by whether the patient died. They "
                "are unverified, and are no evidence that a vaccine caused an event."
            ),
            prompts=dict(PROMPTS),
        )

    def locate(self, path: Path) -> tuple[Path, ReadOptions]:
        path = path / FILE_NAME if path.is_dir() else path
        # The published files are Latin-1. Any bytes decode as Latin-1, so assuming it for a
        # user's own table would garble UTF-8 without an error.
        published = _PUBLISHED.search(path.name)
        encoding = self.encoding or ("latin-1" if published else None)
        return path, dataclasses.replace(self, encoding=encoding)

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        table = dataclasses.replace(table, cells=table.cells.replace("NA", ""))
        texts = table.select(components)
        if "AGE_YRS" in texts:
            column = pointed_column(table, "AGE_YRS")
            years = pd.to_numeric(column, errors="coerce")
            table.refuse(column, (column != "") & ~years.between(0, 150), "Write the age in years.")
            texts["AGE_YRS"] = strings("" if np.isnan(age) else int(age) for age in years)
        if "SEX" in texts:
            column = table.column("SEX")
            sexes = column.str.lower().map(_SEXES)
            table.refuse(column, sexes.isna(), "Write F or M, or leave it empty.")
            texts["SEX"] = strings(sexes)
        return texts
