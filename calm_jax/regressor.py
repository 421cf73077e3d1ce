"""CalmRegressor: CALM for a quantity."""

from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin

from calm_jax.estimator import CalmEstimator
from calm_jax.inputs import RecordTable
from calm_jax.labels import column_name
from calm_jax.outcomes import Outcome, Regression


class CalmRegressor(RegressorMixin, CalmEstimator):
    """Predicts a number, by least squares. Contributions and `intercept_` are in y's unit.

    It has the arguments, explanations and edits of `CalmClassifier`, apart from distillation and
    `class_weight`. `balance` has no effect, and R² chooses the epoch.
    """

    _kind = "regression"

    def predict(self, X: RecordTable) -> Float[np.ndarray, "records"]:
        """`intercept_` plus each record's contributions.

        If no training label was negative, a sum below zero gives zero.
        """
        logits = self._logits(X)
        return self.model_.outcome.risks(logits)[:, 0]

    def _outcome_of(self, y: Any, records: int) -> Outcome:
        return Regression(name=self.outcome_name or column_name(y))
