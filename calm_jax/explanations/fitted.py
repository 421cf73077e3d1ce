"""What the explanations and the edits need of the estimator."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from calm_jax.explanations.scored import ScoredRecords
from calm_jax.inputs import RecordTable
from calm_jax.metrics import read_groups
from common_jax.errors import InputError


class FittedTerms:
    """The estimator supplies these attributes and methods."""

    seed: int
    variant_: str
    classes_: np.ndarray
    feature_names_in_: np.ndarray
    intercept_: float | np.ndarray
    terms_: Mapping[str, tuple[str, ...]]
    history_: Sequence[Mapping[str, Any]]
    selected_epoch_: int
    texts: Callable[..., pd.DataFrame]
    contributions: Callable[..., pd.DataFrame]
    unedited_contributions: Callable[..., pd.DataFrame]
    get_params: Callable[..., dict[str, Any]]

    def _check_fitted(self) -> None:
        check_is_fitted(self, "terms_")

    def _by_term(self, contributions: pd.DataFrame) -> Float[np.ndarray, "records terms outputs"]:
        shape = len(contributions), len(self.terms_), np.size(self.intercept_)
        return contributions.to_numpy(np.float64).reshape(shape)

    def _scored(
        self,
        X: RecordTable,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        edited: bool = True,
    ) -> ScoredRecords:
        self._check_fitted()
        texts = self.texts(X)
        if texts.empty:
            raise InputError("X has no records to explain.")
        labels = None if y is None else self._class_indices(y, len(texts))
        patients = read_groups(groups, len(texts))
        # A later edit or fit must not reach explanations that were made before it.
        model = copy.copy(self)
        contributions = model.contributions if edited else model.unedited_contributions

        def score(others: pd.DataFrame) -> np.ndarray:
            return model._by_term(contributions(others))

        return ScoredRecords(
            texts=texts,
            terms=self.terms_,
            values=score(texts),
            intercept=np.atleast_1d(self.intercept_),
            classes=self.classes_.tolist(),
            score=score,
            groups=patients,
            labels=labels,
            black_box=self.variant_ == "black_box",
        )

    def _class_indices(self, y: ArrayLike, records: int) -> Int[np.ndarray, "records"]:
        labels = np.asarray(y, dtype=object)
        if labels.shape != (records,):
            raise InputError(f"y has shape {labels.shape}, but X has {records} records.")
        known = {name: index for index, name in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels if label not in known]:
            raise InputError(f"The label {unknown[0]!r} is not among the classes {list(known)}.")
        return np.array([known[label] for label in labels])
