"""PubMed articles whose title asks a question, labelled by whether their answer is no."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from common_jax.data.cohorts.cohort import Cohort, strings
from common_jax.data.cohorts.table import RecordSource
from common_jax.data.funnel import Funnel
from common_jax.data.reading.component_columns import component_columns
from common_jax.data.reading.table_file import Table, read_keyed_table, read_table

FILE_NAME = "ori_pqal.json.gz"
PROMPTS = {"QUESTION": "Question", "LONG_ANSWER": "Conclusion"}
_ID = "pmid"


@dataclasses.dataclass(frozen=True)
class PubmedqaSource(RecordSource):
    """An article's question and its conclusion. The annotators' own guesses leak the label."""

    usual_ids = _ID, "id"

    def cohort(self, path: Path) -> Cohort:
        table = self._published(path) if _is_published(path) else read_table(path, self)
        table = table.without_blank_rows()
        funnel = Funnel(table.path)
        funnel.count("articles", len(table))
        written = table.column("final_decision")
        answers = written.str.lower()
        table.refuse(written, ~answers.isin(["yes", "no", "maybe"]), "Write yes, no or maybe.")
        decided = answers != "maybe"
        table = dataclasses.replace(table, cells=table.cells[decided])
        funnel.count("answered yes or no", len(table))
        return Cohort.ungrouped(
            ids=strings(table.ids(_ID)),
            texts=component_columns(table, PROMPTS),
            labels=(answers[decided] == "no").to_numpy(dtype=np.int64),
            classes=("yes", "no"),
            outcome_name="the answer no",
            counts=funnel.counts,
            description=(
                "Questions and conclusions from PubMedQA's labelled set (Jin, Dhingra, Liu, Cohen "
                "and Lu, MIT licence), labelled by whether its annotators answered no."
            ),
            prompts=dict(PROMPTS),
        )

    def chunks(self, path: Path) -> Iterable[Table]:
        return [self._published(path)] if _is_published(path) else super().chunks(path)

    def _published(self, path: Path) -> Table:
        if path.is_dir():
            unpacked = path / FILE_NAME.removesuffix(".gz")
            path = unpacked if unpacked.exists() else path / FILE_NAME
        return read_keyed_table(path, _ID, self)


def _is_published(path: Path) -> bool:
    return path.is_dir() or path.name in (FILE_NAME, FILE_NAME.removesuffix(".gz"))
