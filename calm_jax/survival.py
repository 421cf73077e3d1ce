"""CalmSurvival: CALM for a time to an event, which may be censored."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from calm_jax.estimator import CalmEstimator
from calm_jax.inputs import RecordTable, aligned
from calm_jax.labels import read_weights
from calm_jax.outcomes import Outcome, Survival


class CalmSurvival(CalmEstimator):
    """A Cox model whose terms are log hazard ratios against the mean training record.

    `y` is (event, time): a structured array as in scikit-survival, two columns, or two arrays.
    It has the arguments, explanations and edits of `CalmClassifier`, apart from distillation and
    `class_weight`. `balance` has no effect, and concordance chooses the epoch.
    """

    _kind = "survival"

    def predict(self, X: RecordTable) -> Float[np.ndarray, "records"]:
        """Each record's log hazard ratio. A higher one means an earlier event."""
        return self._logits(X)[:, 0]

    def predict_survival(
        self, X: RecordTable, times: ArrayLike
    ) -> Float[np.ndarray, "records times"]:
        """The probability of no event up to and including each time.

        A time beyond the follow-up in training is refused.
        """
        logits, outcome = self._logits(X), self.model_.outcome
        assert isinstance(outcome, Survival)
        return outcome.survival(logits, outcome.at(times).times)

    def score(self, X: RecordTable, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance."""
        logits, outcome = self._logits(X), self.model_.outcome
        assert isinstance(outcome, Survival)
        labels = outcome.read(aligned(y, X, "y"), len(logits), "given")
        weights = read_weights(aligned(sample_weight, X, "sample_weight"), len(logits), "given")
        return outcome.concordance(labels, logits, weights)

    def _outcome_of(self, y: Any, records: int) -> Outcome:
        return Survival()
