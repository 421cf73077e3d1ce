"""The graph over codes that ZAGCNN and DKEC read: ICD's hierarchy, or one that the user gives."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from common_jax.data.admissions.tidy import Admissions
from common_jax.data.reading.table_file import read_table
from common_jax.errors import InputError

Triple = tuple[str, str, str]  # source, target and relation


@dataclasses.dataclass(frozen=True)
class KnowledgeGraph:
    """The first nodes are the vocabulary's. Each edge has a reverse, of a relation of its own."""

    texts: list[str]
    edges: Int[np.ndarray, "3 edges"]  # sources, targets and relations

    @classmethod
    def of(cls, triples: Sequence[Triple], cohort: Admissions, vocabulary: Sequence[str]) -> Self:
        sources, targets, relations = zip(*triples, strict=True)
        names = pd.Index(dict.fromkeys([*vocabulary, *sources, *targets]))
        kinds = 2 * pd.factorize(pd.Series(relations))[0]
        start, end = (names.get_indexer(pd.Index(ends)) for ends in (sources, targets))
        texts = [f"{code} {cohort.describe(code)}" for code in vocabulary]
        edges = np.hstack([[start, end, kinds], [end, start, kinds + 1]]).astype(np.int32)
        return cls([*texts, *names[len(vocabulary) :]], edges)


def hierarchy(cohort: Admissions, vocabulary: Sequence[str]) -> list[Triple]:
    """Each code under its category."""
    categories = map(cohort.category, vocabulary)
    return [
        (f"Category {category} {cohort.describe(category)}", code, "parent")
        for category, code in zip(categories, vocabulary, strict=True)
    ]


def read_graph(path: str, cohort: Admissions) -> list[Triple]:
    """A table of `source`, `target` and an optional `relation`. An end is a code or any text."""
    table = read_table(Path(path).expanduser()).without_blank_rows()
    codes = set(cohort.table["codes"].explode().dropna())

    def ends(column: str) -> list[str]:
        plain = ((text, text.upper().replace(".", "")) for text in table.filled(column))
        return [code if text not in codes and code in codes else text for text, code in plain]

    sources, targets = ends("source"), ends("target")
    if codes.isdisjoint([*sources, *targets]):
        raise InputError(f"{path}: no source or target is one of the cohort's codes. Check them.")
    relations = table.filled("relation") if table.has("relation") else [""] * len(table)
    return list(zip(sources, targets, relations, strict=True))
