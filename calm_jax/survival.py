"""CalmSurvival: CALM for a time to an event, which may be censored or have competing causes."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from sklearn.utils.validation import check_is_fitted

from calm_jax.estimator import CalmEstimator
from calm_jax.inputs import RecordTable, aligned
from calm_jax.labels import describe_survival, read_weights
from calm_jax.outcomes import Outcome, Survival
from calm_jax.outcomes.intervals import LEVEL
from common_jax.data.columns.flags import outcome_name
from common_jax.data.columns.time_units import check_unit


class CalmSurvival(CalmEstimator):
    """A Cox model whose terms are log hazard ratios against the mean training record.

    `y` is (event, time): a structured array as in scikit-survival, two columns, or two arrays. An
    event of 0 or "censored" is none. Events of 1, 2 and so on, or names, are competing causes, and
    each has a model of its own hazard. It has the arguments, explanations and edits of
    `CalmClassifier`, apart from distillation and `class_weight`; `of_class` takes a cause.
    `balance` has no effect, and concordance chooses the epoch.

    Args:
        causes: the events' values, where they would be unclear; or a dict from each to its name.
        times: where risks are given and judged, as [365, 1826] or "1 year, 5 years". By default,
            near the quartiles of the training events.
        time_unit: such as "days" or "years". By default, the one that the times or their name show.

    Attributes:
        causes_: the causes, in the order of every output; [1] for a single kind of event.
        times_, time_unit_: the model's own times, and their unit or "".
    """

    _kind = "survival"

    @property
    def causes_(self) -> Shaped[np.ndarray, "causes"]:
        causes = self._survival.output_names
        return np.array(causes, int if all(isinstance(x, int) for x in causes) else object)

    @property
    def times_(self) -> Float[np.ndarray, "times"]:
        return np.array(self._survival.times, float)

    @property
    def time_unit_(self) -> str:
        return self._survival.time_unit

    def predict(self, X: RecordTable) -> Float[np.ndarray, "records *causes"]:
        """Each record's log hazard ratio, for each cause if they compete. Higher is earlier."""
        return self._survival.squeeze(self._logits(X))

    def predict_survival(
        self, X: RecordTable, times: Any = None
    ) -> Float[np.ndarray, "records times"]:
        """The probability of no event up to and including each time; by default, `times_`.

        A time beyond the follow-up in training is refused.
        """
        return self._survival.survival(self._logits(X), self._at(times).times)

    def predict_incidence(
        self, X: RecordTable, times: Any = None
    ) -> Float[np.ndarray, "records causes times"]:
        """The probability that each cause comes first, by each time. With survival it sums to 1."""
        return self._survival.incidence(self._logits(X), self._at(times).times)

    def predict_interval(
        self, X: RecordTable, level: float = LEVEL, *, times: Any = None
    ) -> Float[np.ndarray, "records *others 2"]:
        """The low and high end of each value of `predict` or, given `times`, `predict_incidence`.

        It allows for the chance in the training records, and not for a model of the wrong form.
        """
        if times is None:
            return super().predict_interval(X, level)
        return self._at(times).incidence_interval(*self._logits_and_errors(X, level), level)

    def score(self, X: RecordTable, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance. With competing causes, the mean of each one's."""
        logits, outcome = self._logits(X), self._survival
        labels = outcome.read(aligned(y, X, "y"), len(logits), "given")
        weights = read_weights(aligned(sample_weight, X, "sample_weight"), len(logits), "given")
        return outcome.concordance(labels, logits, weights)

    def at(self, times: Any) -> Self:
        """A copy whose own times are these, in its explanations, its report and what it saves."""
        return self._with(self._survival.at(times))

    def any_event(self) -> Self:
        """A copy to judge on records that say whether an event came, but not of which cause."""
        return self._with(dataclasses.replace(self._survival, any_event=self._survival.has_causes))

    @property
    def _survival(self) -> Survival:
        check_is_fitted(self)
        outcome = self.model_.outcome
        assert isinstance(outcome, Survival)
        return outcome

    def _at(self, times: Any) -> Survival:
        return self._survival if times is None else self._survival.at(times)

    def _with(self, outcome: Survival) -> Self:
        changed = copy.copy(self)
        changed.model_ = dataclasses.replace(self.model_, outcome=outcome)
        return changed

    def _outcome_of(self, y: Any, records: int) -> Outcome:
        codes, name, shown = describe_survival(y, records, self.causes)
        unit = check_unit(self.time_unit) or shown
        name = name if codes.causes[1:] else outcome_name(name, codes.causes[0])
        outcome = Survival(name=self.outcome_name or name, codes=codes, time_unit=unit)
        return outcome if self.times is None else outcome.at(self.times)
