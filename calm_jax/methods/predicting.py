"""The estimator's methods that add its terms up, with any edits."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from calm_jax.edits import Edit, apply_edits, in_force
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.inputs import RecordTable, class_indices, read_groups
from calm_jax.predictions import class_probabilities
from common_jax.errors import InputError


class PredictMethods:
    """The estimator supplies the attributes and methods that are only annotated here."""

    seed: int
    variant_: str
    classes_: Shaped[np.ndarray, "classes"]
    feature_names_in_: Shaped[np.ndarray, "components"]
    intercept_: float | Float[np.ndarray, "classes"]
    terms_: Mapping[str, tuple[str, ...]]
    edits_: tuple[Edit, ...]
    history_: Sequence[Mapping[str, Any]]
    selected_epoch_: int
    get_params: Callable[..., dict[str, Any]]
    texts: Callable[..., pd.DataFrame]
    _trained_terms: Callable[..., Float[np.ndarray, "records terms *classes"]]

    def contributions(self, X: RecordTable) -> pd.DataFrame:
        """What each term adds to the logit: a row's sum plus `intercept_` is its logit.

        The terms are the components, then any pairs, named "a & b". Before edits, each averages
        zero over the training records. With more than two classes the columns are (term, class).
        """
        texts = self.texts(X)
        return self._tabulate(self._term_values(texts), texts)

    def unedited_contributions(self, X: RecordTable) -> pd.DataFrame:
        """The contributions as they were trained."""
        texts = self.texts(X)
        return self._tabulate(self._trained_terms(texts), texts)

    def decision_function(self, X: RecordTable) -> Float[np.ndarray, "records *classes"]:
        """The log-odds of the second class; with more classes, logits that sum to zero."""
        return self.logits_from(self.contributions(X))

    def logits_from(self, contributions: pd.DataFrame) -> Float[np.ndarray, "records *classes"]:
        """Adds contributions up, for a caller that wants both without a second pass."""
        shape = len(contributions), len(self.terms_), *np.shape(self.intercept_)
        return contributions.to_numpy().reshape(shape).sum(axis=1) + self.intercept_

    def predict_proba(self, X: RecordTable) -> Float[np.ndarray, "records classes"]:
        """Each class's probability, at the training records' natural prevalence."""
        return class_probabilities(self.decision_function(X))

    def predict(self, X: RecordTable) -> Shaped[np.ndarray, "records"]:
        """The most probable class."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def _term_values(self, texts: pd.DataFrame) -> Float[np.ndarray, "records terms outputs"]:
        shape = len(texts), len(self.terms_), np.size(self.intercept_)
        values = self._trained_terms(texts).reshape(shape)
        if in_force(self.edits_):
            return apply_edits(self.edits_, values, texts, self.terms_)
        return values

    def _tabulate(
        self, values: Float[np.ndarray, "records terms *outputs"], texts: pd.DataFrame
    ) -> pd.DataFrame:
        columns = pd.Index(list(self.terms_), dtype=object)
        if len(self.classes_) > 2:
            columns = pd.MultiIndex.from_product(
                [columns, self.classes_], names=["component", "class"]
            )
        return pd.DataFrame(values.reshape(len(texts), len(columns)), texts.index, columns)

    def _scored(
        self,
        X: RecordTable,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        edited: bool = True,
    ) -> ScoredRecords:
        texts = self.texts(X)
        if texts.empty:
            raise InputError("X has no records to explain.")
        labels = None if y is None else class_indices(y, len(texts), self.classes_, "given")
        patients = read_groups(groups, len(texts))
        # A later edit or fit must not reach explanations that were made before it.
        model = copy.copy(self)
        model.edits_ = self.edits_ if edited else ()
        return ScoredRecords(
            texts=texts,
            terms=self.terms_,
            values=model._term_values(texts),
            intercept=np.atleast_1d(self.intercept_),
            classes=self.classes_.tolist(),
            score=model._term_values,
            groups=patients,
            labels=labels,
            black_box=self.variant_ == "black_box",
        )
