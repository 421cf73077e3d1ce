"""Records and what a model made of them, in the one form that every explanation reads."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from scipy.special import stdtrit

from calm_jax.columns import Columns
from calm_jax.outcomes import Labels, Outcome
from common_jax.errors import InputError

TermValues = Float[np.ndarray, "records terms outputs"]

BLACK_BOX_HAS_NO_TERMS = (
    "A black box reads the whole record at once, so it has no terms to explain or edit. "
    "Use `what_if`, or train another variant."
)


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredRecords:
    """Some records, with the model's terms for them.

    Attributes:
        texts: a column a component. Its index names the records.
        terms: each term's components, by its name. A black box's one term explains nothing.
        values: what each term adds to each output.
        columns: how the model reads each component.
        score: gives `values` for other texts, from the model.
        labels: as the outcome reads them, if they are known.
        groups: each record's patient.
        errors: for a model with bags, how far each bag's `values` lie from these. It has the
            first terms only, where pairs have no bags.
        confirmed: the model's, if it has that.
        spans: `span_table` for the model, if it reads any text in parts.
        weights: how much each record counts in metrics and curves.
        drift: how the records differ from training's, if the model stores that.
        problems: likewise what `check` finds, under each record's place.
    """

    texts: pd.DataFrame
    terms: Mapping[str, tuple[str, ...]]
    values: TermValues
    intercept: Float[np.ndarray, "outputs"]
    outcome: Outcome
    columns: Columns
    score: Callable[[pd.DataFrame], TermValues]
    groups: Shaped[np.ndarray, "records"]
    labels: Labels | None = None
    black_box: bool = False
    errors: Float[np.ndarray, "records terms bags outputs"] | None = None
    confirmed: Float[np.ndarray, "terms"] | None = None
    spans: Callable[..., pd.DataFrame] | None = None
    weights: Float[np.ndarray, "records"] | None = None
    drift: pd.DataFrame | None = None
    problems: pd.DataFrame | None = None

    @property
    def counts(self) -> Float[np.ndarray, "records"]:
        return np.ones(len(self.texts)) if self.weights is None else self.weights

    @property
    def single(self) -> bool:
        """Whether there is one output, and so no class to choose."""
        return self.outcome.outputs == 1

    @property
    def unit(self) -> str:
        return self.outcome.unit

    @property
    def components(self) -> list[str]:
        return list(self.texts.columns)

    @property
    def text_components(self) -> list[str]:
        return [name for name in self.components if self.columns.kinds.get(name, "text") == "text"]

    @property
    def pairs(self) -> dict[int, tuple[str, ...]]:
        """The components of each pair term, by the term's place."""
        terms = () if self.black_box else self.terms.values()
        return {place: parts for place, parts in enumerate(terms) if len(parts) == 2}

    def logits(self, values: TermValues | None = None) -> Float[np.ndarray, "records outputs"]:
        """The intercept plus the terms, of these records or of others."""
        return (self.values if values is None else values).sum(axis=1) + self.intercept

    def probabilities(self, values: TermValues | None = None) -> Float[np.ndarray, "records all"]:
        """The predictions that metrics are computed from, of these records or of others."""
        return self.outcome.probabilities(self.logits(values))

    def require_terms(self) -> None:
        if self.black_box:
            raise InputError(BLACK_BOX_HAS_NO_TERMS)

    def main_term(self, component: str) -> int:
        """The place of a component's own term."""
        self.require_terms()
        check_component(component, self.components)
        return list(self.terms.values()).index((component,))

    def row(self, record: Any) -> int:
        """The place of the record with this label in the index."""
        rows = np.flatnonzero(self.texts.index == record)
        if len(rows) != 1:
            raise InputError(
                f"{len(rows)} records have the label {record!r}. Give a label that occurs once in "
                f"the index of X, which starts {self.texts.index[:3].tolist()}."
            )
        return int(rows[0])

    def output(self, of_class: Any, weights: Float[np.ndarray, "outputs"]) -> int:
        """The output of `of_class` or, if that is None, the one with the greatest weight."""
        if of_class is None:
            return int(np.argmax(weights))
        names = list(self.outcome.output_names)
        if of_class not in names:
            raise InputError(f"of_class must be one of {names}, not {of_class!r}.")
        return names.index(of_class)

    def class_of(self, output: int) -> Any:
        return self.outcome.output_names[output]

    def titled(self, title: str, output: int) -> str:
        """`title`, with the class that it concerns where there is a choice."""
        noun = self.outcome.reporting.output.capitalize()
        return title if self.single else f"{noun} “{self.class_of(output)}” · {title}"

    def with_class(self, table: pd.DataFrame, output: int) -> pd.DataFrame:
        """`table`, with a column for the class that it concerns where there is a choice."""
        return table if self.single else table.assign(**{"class": self.class_of(output)})


def half_width(errors: Float[np.ndarray, "... bags"]) -> Float[np.ndarray, "..."]:
    """Half the width of an estimate's 95% interval, from each bag's deviation from it."""
    return stdtrit(errors.shape[-1] - 1, 0.975) * np.sqrt(np.mean(errors**2, axis=-1))


def check_component(name: str, components: Sequence[str]) -> None:
    """Refuses a name that is not a component's, and suggests the nearest."""
    if name not in components:
        nearest = difflib.get_close_matches(str(name), components, n=1)
        cure = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {list(components)}."
        raise InputError(f"The model has no component {name!r}. {cure}")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Refuses a number of rows that cannot be shown."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
