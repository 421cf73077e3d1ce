"""Visits to two Korean emergency departments, labelled by whether triage experts found urgency."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.table import RecordSource, chosen_rows
from common_jax.data.columns.notation import pointed_column
from common_jax.data.funnel import Funnel
from common_jax.data.reading.cells import SPREADSHEET_ERROR, component_text
from common_jax.data.reading.component_columns import component_columns
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import Table, read_table

FILE_NAME = "data.csv"
PROMPTS = {
    "Sex": "Sex",
    "Age": "Age",
    "Arrival mode": "Arrival mode",
    "Injury": "Injury",
    "Chief_complain": "Chief complaint",
    "Mental": "Mental state",
    "NRS_pain": "Pain score",
    "SBP": "Systolic blood pressure",
    "DBP": "Diastolic blood pressure",
    "HR": "Heart rate",
    "RR": "Respiratory rate",
    "BT": "Body temperature",
    "Saturation": "Oxygen saturation",
}
# Level 1 is the most urgent.
_URGENT, _NOT_URGENT = ("1", "2", "3"), ("4", "5")
# The file marks a missing number with ??, and has lost some complaints to a ? for each character.
_MISSING = rf"\?[? ]*|{SPREADSHEET_ERROR}"


@dataclasses.dataclass(frozen=True)
class KtasSource(RecordSource):
    """What is known at triage. The nurse's level and all that follows it leak the label."""

    where: str | None = None  # "Group=1" is the first hospital.

    def cohort(self, path: Path) -> Cohort:
        table = read_table(*self.locate(path)).without_blank_rows()
        funnel = Funnel(table.path)
        funnel.count("visits", len(table))
        numbers = pd.Series(range(1, len(table) + 1), table.cells.index)
        table = chosen_rows(table, self.where, funnel)
        levels = table.column("KTAS_expert").map(component_text)
        table.refuse(levels, ~levels.isin(_URGENT + _NOT_URGENT), "Write a level from 1 to 5.")
        return Cohort.ungrouped(
            ids=strings(numbers[table.cells.index]),
            texts=self.texts(table, list(PROMPTS)),
            labels=levels.isin(_URGENT).to_numpy(dtype=np.int64),
            classes=("not urgent", "urgent"),
            outcome_name="an urgent visit",
            subgroups=component_columns(table, ["Group"]).set_axis(["hospital"], axis=1),
            counts=funnel.counts,
            description=(
                "Adult visits to two Korean emergency departments (Moon, Shim, Park and Park, CC "
                "BY 4.0), labelled by whether triage experts assigned KTAS level 1, 2 or 3."
            ),
            prompts=dict(PROMPTS),
        )

    def locate(self, path: Path) -> tuple[Path, ReadOptions]:
        """A folder holds the file as it circulates. A file's own path may be a user's table."""
        if not path.is_dir():
            return path, self
        return path / FILE_NAME, dataclasses.replace(self, encoding=self.encoding or "cp1254")

    def texts(self, table: Table, components: Sequence[str]) -> pd.DataFrame:
        cells = table.cells.replace(f"^(?:{_MISSING})$", "", regex=True)
        options = dataclasses.replace(table.options, decimal=table.options.decimal or "comma")
        table = dataclasses.replace(table, cells=cells, options=options)
        texts = component_columns(table, components)
        pointed = {name: pointed_column(table, name).to_numpy() for name in texts}
        return pd.DataFrame(pointed, dtype=object).mask(texts == "", "")
