"""The estimator's methods that correct it."""

import dataclasses
import datetime
import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from calm_jax import edits
from calm_jax.edits import Edit
from calm_jax.evaluation.metrics import classification_metrics, paired_difference
from calm_jax.explanations.scored import BLACK_BOX_HAS_NO_TERMS, ScoredRecords, check_component
from calm_jax.inputs import RecordTable
from calm_jax.methods.predicting import PredictMethods
from common_jax.data.reading.cells import component_text
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

_NOT_COMPARED = ("f1", "observed_rate")  # F1's threshold was chosen for the unedited model.


class EditMethods(PredictMethods):
    """Each method changes the model in place, adds an `Edit` to `edits_`, and returns it.

    Given labelled records `X` and `y`, which should be validation records, the edit's `metrics`
    compare the model before and after, with intervals by `groups`. `reason` goes in the log.
    """

    def drop_component(
        self,
        component: str,
        X: RecordTable | None = None,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        reason: str = "",
    ) -> Edit:
        """Sets a component's term and its pairs to zero, so that its text no longer matters."""
        self._check_editable(component)
        return self._log("drop", component, reason, (X, y, groups), factor=0.0)

    def scale_component(
        self,
        component: str,
        factor: float,
        X: RecordTable | None = None,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        reason: str = "",
    ) -> Edit:
        """Multiplies a component's term and its pairs by `factor`."""
        self._check_editable(component)
        factor = _number(factor, "factor")
        return self._log("scale", component, reason, (X, y, groups), factor=factor)

    def set_contribution(
        self,
        component: str,
        value: Any,
        contribution: float | Mapping[Any, float] | None = None,
        X: RecordTable | None = None,
        y: ArrayLike | None = None,
        *,
        like: Any = None,
        groups: ArrayLike | None = None,
        reason: str = "",
    ) -> Edit:
        """Fixes what a component's own term adds where its whole text is `value`.

        Give the `contribution` in log-odds, or a value `like` which it should score. With more
        than two classes, `contribution` maps each class to a logit, and is then centred.
        The component's pair terms stay as they are.
        """
        self._check_editable(component)
        if (contribution is None) == (like is None):
            raise InputError("Give either a `contribution` or a value to score `like`.")
        if like is None:
            amounts = self._amounts(contribution)
        else:
            record = dict.fromkeys(self.feature_names_in_, "") | {component: like}
            scored = self._scored([record])
            amounts = scored.values[0, scored.main_term(component)].tolist()
        fields = {"value": component_text(value), "contribution": amounts}
        return self._log("set", component, reason, (X, y, groups), **fields)

    def undo_edit(
        self,
        number: int | None = None,
        X: RecordTable | None = None,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        reason: str = "",
    ) -> Edit:
        """Takes back the edit with this number, by default the last one in force."""
        check_is_fitted(self)
        active = {edit.number: edit for edit in edits.in_force(self.edits_)}
        if not active:
            raise InputError("The model has no edit in force to undo.")
        chosen = active.get(max(active) if number is None else number)
        if chosen is None:
            raise InputError(f"Edit {number!r} is not in force. Choose one of {list(active)}.")
        return self._log("undo", chosen.component, reason, (X, y, groups), undoes=chosen.number)

    def edit_log(self) -> pd.DataFrame:
        """A row for every edit and undoing, with its metrics before and after."""
        check_is_fitted(self)
        return edits.log_table(self.edits_)

    def _check_editable(self, component: str) -> None:
        check_is_fitted(self)
        if self.variant_ == "black_box":
            raise InputError(BLACK_BOX_HAS_NO_TERMS)
        check_component(component, list(self.feature_names_in_))
        for edit in edits.in_force(self.edits_):
            if edit.action == "drop" and edit.component == component:
                raise InputError(f"Edit {edit.number} dropped {component!r}. Undo it first.")

    def _amounts(self, contribution: Any) -> list[float]:
        classes = self.classes_.tolist()
        if len(classes) == 2:
            return [_number(contribution, "contribution")]
        if not isinstance(contribution, Mapping) or set(contribution) != set(classes):
            raise InputError(f"contribution must be a dict with a number for each of {classes}.")
        amounts = np.array([_number(contribution[name], "contribution") for name in classes])
        return (amounts - amounts.mean()).tolist()

    def _log(
        self, action: str, component: str, reason: str, data: tuple[Any, Any, Any], **fields: Any
    ) -> Edit:
        time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        edit = Edit(len(self.edits_) + 1, action, str(component), time, str(reason), **fields)
        X, y, groups = data
        if (X is None) != (y is None):
            raise InputError("To judge an edit, give both the records X and their labels y.")
        if X is not None:
            edit = _judged(edit, self.edits_, self._scored(X, y, groups, edited=False), self.seed)
        self.edits_ = (*self.edits_, edit)
        change = edit.scores.get("auc_pr")
        effect = " AUC-PR {before:.3f} -> {after:.3f}.".format(**change) if change else ""
        logger.info(f"Edit {edit.number}: {edit.describe(with_text=False)}.{effect}")
        return edit


def _judged(edit: Edit, earlier: Sequence[Edit], unedited: ScoredRecords, seed: int) -> Edit:
    labels, texts = unedited.labels, unedited.texts
    assert labels is not None
    before, after = (
        unedited.probabilities(edits.apply_edits(log, unedited.values, texts, unedited.terms))
        for log in (earlier, [*earlier, edit])
    )
    if edit.action == "set" and not (texts[edit.component] == edit.value).any():
        logger.warning(f"No record of X has that value of {edit.component!r}. Check its spelling.")
    old, new = (classification_metrics(labels, each) for each in (before, after))
    paired = paired_difference(labels, after, before, unedited.groups, seed=seed)
    scores = {
        name: {"before": old[name], "after": new[name], "difference": new[name] - old[name]}
        | paired.get(name, {})
        for name in old
        if name in new and name not in _NOT_COMPARED
    }
    changed = int((before != after).any(axis=1).sum())
    return dataclasses.replace(edit, records=len(labels), changed_records=changed, scores=scores)


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)
