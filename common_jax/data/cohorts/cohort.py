"""Records as the models take them: one text a component, with labels and a split for training."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from common_jax.data.splits import check_split_name


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """Records to score. `texts` has a column a component, with "" where one is missing."""

    ids: Shaped[np.ndarray, " records"]
    texts: pd.DataFrame

    def __len__(self) -> int:
        return len(self.ids)


@dataclasses.dataclass(frozen=True, eq=False)
class Cohort:
    """Labelled records, split for training.

    Attributes:
        ids: A distinct string a record.
        texts: A column a component, with "" where one is missing.
        labels: Indices into `classes`.
        classes: The names of the classes. Of two, the second is the positive one.
        groups: Each record's patient, or its id where the source names none.
        split: "train", "validation" or "test".
        subgroups: Text columns by which to break results down.
        counts: Each filter's name, and the number of records left after it.
        description: What the data are, for logs and reports.
        synthetic: Whether the records are generated.
        prompts: What the language model reads before a column's text, if not the column's name.
        section_report: Where the notes' text went, if they were split into sections.
        warnings: What the checks found that could flatter the scores.
    """

    ids: Shaped[np.ndarray, " records"]
    texts: pd.DataFrame
    labels: Int[np.ndarray, " records"]
    classes: tuple[str, ...]
    groups: Shaped[np.ndarray, " records"]
    split: Shaped[np.ndarray, " records"]
    subgroups: pd.DataFrame
    counts: tuple[tuple[str, int], ...] = ()
    description: str = ""
    synthetic: bool = False
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    section_report: str = ""
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def part(self, name: str) -> "Cohort":
        """Returns the records of one split."""
        check_split_name(name)
        rows = np.flatnonzero(self.split == name)
        return dataclasses.replace(
            self,
            ids=self.ids[rows],
            texts=self.texts.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows],
            groups=self.groups[rows],
            split=self.split[rows],
            subgroups=self.subgroups.iloc[rows].reset_index(drop=True),
        )

    def fingerprint(self) -> str:
        """Returns a hash of all that training reads; the file's name and format play no part."""
        digest = hashlib.sha256()
        digest.update(json.dumps([self.classes, list(self.texts), self.prompts]).encode())
        columns = [self.texts[name] for name in self.texts]
        for values in (self.ids, self.labels, self.groups, self.split, *columns):
            digest.update(json.dumps(values.tolist()).encode())
        return digest.hexdigest()[:16]


def strings(values: Iterable[object]) -> Shaped[np.ndarray, " records"]:
    """Returns a NumPy array of strings."""
    return np.array([str(value) for value in values], dtype=str)
