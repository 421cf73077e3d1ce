"""ICU stays of the PhysioNet 2012 challenge as questions and answers, with three outcomes."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common_jax.data.cohorts.cohort import Cohort, Records, check_ids, strings
from common_jax.data.cohorts.columns import read_quantities
from common_jax.data.cohorts.datasets.icu_questions import QUESTIONS
from common_jax.data.cohorts.datasets.icu_stays import holds_stays, stream_stays
from common_jax.data.cohorts.table import outcome_kind, read_flags, table_records
from common_jax.data.columns.notation import pointed_column
from common_jax.data.funnel import Funnel
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.reading.table_file import CHUNK_ROWS, Table, read_table, table_chunks
from common_jax.data.splits import hash_split
from common_jax.errors import InputError

_YEAR = 365
_LABELLED_BY = {
    "classes": "death in hospital",
    "regression": "the logarithm of the days in hospital",
    "survival": "the days to a recorded death. All others are taken to have lived for a year",
}


@dataclasses.dataclass(frozen=True)
class IcuSource(ReadOptions):
    """Each parameter's last known value. Rounding lets more stays share an answer's tokens."""

    rounded: bool = True
    id: str | None = None  # The id column of a table to score.
    outcome: str | None = None

    def cohort(self, path: Path) -> Cohort:
        outcome = outcome_kind(self.outcome)
        labels = _read_outcomes(path, self, outcome)
        stays = dict(stream_stays(path))
        if unlabelled := [stay_id for stay_id in stays if stay_id not in labels]:
            raise InputError(
                f"{path}: no Outcomes file lists the stay {unlabelled[0]} ({len(unlabelled):,} "
                "such stays in all). Add the Outcomes file of every set in the folder."
            )
        funnel = Funnel(path)
        funnel.count("stays with an outcome", len(labels))
        funnel.count("with a file of measurements", len(stays))
        if outcome != "classes":
            stays = {name: stay for name, stay in stays.items() if np.isfinite(labels[name]).all()}
            funnel.count("whose outcome is possible", len(stays))
        ids, texts = strings(stays), self._answers(stays, list(QUESTIONS))
        return Cohort(
            ids=ids,
            texts=texts,
            labels=np.array([labels[stay_id] for stay_id in stays]),
            classes=("survived", "died") if outcome == "classes" else (),
            outcome=outcome,
            groups=ids,
            split=hash_split(ids),
            subgroups=pd.DataFrame({"sex": texts["Gender"], "unit": texts["ICUType"]}),
            counts=funnel.counts,
            description=(
                "The first 48 hours of ICU stays, from the PhysioNet/Computing in Cardiology "
                f"Challenge 2012 (ODC-By 1.0), labelled by {_LABELLED_BY[outcome]}."
            ),
            prompts={name: question.text for name, question in QUESTIONS.items()},
        )

    def records(self, path: Path, components: Sequence[str]) -> Iterator[Records]:
        if unknown := [name for name in components if name not in QUESTIONS]:
            raise InputError(
                f"The model's component {unknown[0]!r} is no parameter of the 2012 challenge. "
                "Read the file with the source that the model was trained on."
            )
        if holds_stays(path):
            return self._stay_records(stream_stays(path), components)
        chunks, ids = table_chunks(path, self), ["RecordID", "id"]
        return table_records(chunks, self.texts_of(components), self.id, ids)

    def texts_of(self, components: Sequence[str]) -> Callable[[Table], pd.DataFrame]:
        return lambda table: self._table_texts(table, components)

    def _stay_records(
        self, stream: Iterator[tuple[str, dict[str, float]]], names: Sequence[str]
    ) -> Iterator[Records]:
        while stays := dict(itertools.islice(stream, CHUNK_ROWS)):
            yield Records(strings(stays), self._answers(stays, names))

    def _table_texts(self, table: Table, names: Sequence[str]) -> pd.DataFrame:
        if table.has("Parameter", "Value"):
            raise InputError(
                f"{table.path} has a row a measurement, but not in the challenge's form. Save it "
                "with commas, and with only the columns Time,Parameter,Value in that order."
            )
        return pd.DataFrame({name: self._table_answers(table, name) for name in names})

    def _answers(self, stays: dict[str, dict[str, float]], names: Sequence[str]) -> pd.DataFrame:
        columns = {}
        for name in names:
            values = [stay.get(name) for stay in stays.values()]
            answers = {value: self._answer(name, value) for value in set(values)}
            columns[name] = [answers[value] for value in values]
        return pd.DataFrame(columns, dtype=str)

    def _answer(self, name: str, value: float | None) -> str:
        return "" if value is None else QUESTIONS[name].answer(value, self.rounded)

    def _table_answers(self, table: Table, name: str) -> pd.Series:
        """Accepts raw numbers and finished answers alike, and words both as in training."""
        column, words = pointed_column(table, name), QUESTIONS[name].words
        answers = {"": "", "na": "", "nan": ""} | {word: word for word in (words or {}).values()}
        cells = column.str.lower()
        for cell in set(cells) - set(answers):
            value = float(pd.to_numeric(cell, errors="coerce"))
            if value == -1:
                answers[cell] = ""
            elif value in words if words else math.isfinite(value):
                answers[cell] = self._answer(name, value)
        expected = f"one of {dict(words)}" if words else "a number, such as 7.4"
        table.refuse(column, ~cells.isin(list(answers)), f"Write {expected}, or leave it empty.")
        return cells.map(answers).astype(str).reset_index(drop=True)


def _read_outcomes(folder: Path, options: ReadOptions, outcome: str) -> dict[str, Any]:
    paths = sorted(folder.glob("Outcomes*.txt"))
    tables = [read_table(path, options).without_blank_rows() for path in paths]
    if not tables:
        raise InputError(
            f"{folder} is not a folder with Outcomes-a.txt. Give the folder that holds the "
            "challenge's Outcomes files and its sets of stays."
        )
    ids = np.concatenate([strings(table.filled("RecordID")) for table in tables])
    check_ids(ids, folder / "Outcomes*.txt")
    labels = np.concatenate([_labels(table, outcome) for table in tables])
    return dict(zip(ids.tolist(), labels.tolist(), strict=True))


def _labels(table: Table, outcome: str) -> np.ndarray:
    """NaN where the file's value is impossible. A survival of -1 means no recorded death."""
    if outcome == "classes":
        return read_flags(table, "In-hospital_death")
    days = read_quantities(table, "Length_of_stay" if outcome == "regression" else "Survival")
    if outcome == "regression":
        return np.log(np.where(days > 0, days, np.nan))
    died = (days >= 0) & (days <= _YEAR)
    return np.c_[died, np.where(died, days, np.where(days < -1, np.nan, _YEAR))]
