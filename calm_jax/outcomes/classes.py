"""Classes, fitted by cross-entropy.

Two classes have one logit, the log-odds of the second. More have one each, and those sum to zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logsumexp, softmax

from calm_jax.labels import Weights, class_indices
from calm_jax.outcomes.class_metrics import ClassMetrics, auc_pr, check_predictions
from calm_jax.outcomes.intervals import LogitErrors, risk_interval
from calm_jax.outcomes.metrics import Predictions, Statistics
from calm_jax.outcomes.protocol import ByClass, ByFit, Labels, Logits, Outcome
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_PATIENTS

if TYPE_CHECKING:
    from jaxtyping import Array

    from calm_jax.outcomes.reporting import Reporting


class Classes(Outcome):
    """Labels are indices into `classes`. Build one with `outcome_of`."""

    kind, measure = "classes", ("auc_pr", "AUC-PR")

    def read(self, given: Any, records: int, where: str) -> Labels:
        return class_indices(given, records, self.classes, where)

    def check(self, labels: Labels, where: str) -> None:
        if len(found := [self.classes[label] for label in np.unique(labels)]) < 2:
            name = f", {found[0]!r}" if len(labels) >= FEWEST_PATIENTS else ""
            held = f"a single class{name}" if found else "no records"
            raise InputError(f"The {where} labels hold {held}. At least two classes are needed.")
        if where == "training" and (lacking := set(self.classes) - set(found)):
            raise InputError(f"No training record of the class {lacking.pop()!r} has a weight.")

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return labels

    def targets(self, labels: Labels) -> Float[np.ndarray, "records outputs"]:
        return np.eye(len(self.classes))[labels][:, -self.outputs :]

    def interval(
        self, logits: Logits, errors: LogitErrors, level: float
    ) -> Float[np.ndarray, "records outputs 2"]:
        return risk_interval(self.risks, logits, errors, level)

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        return auc_pr(labels, self.probabilities(logits), weights)

    def statistics(self, labels: Labels, model: Predictions, complete: bool) -> Statistics:
        if complete:
            check_predictions(labels, model.probabilities)
        return ClassMetrics(labels, model.probabilities, model.threshold, calibration=complete)

    @property
    def reporting(self) -> "Reporting":
        from calm_jax.outcomes.class_report import ManyClassReporting, TwoClassReporting

        return TwoClassReporting(self) if self.outputs == 1 else ManyClassReporting(self)

    def description(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "outcome_name": self.name}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records classes"], labels: Int[Array, "records"]
    ) -> Float[Array, "records"]:
        import optax

        return optax.softmax_cross_entropy_with_integer_labels(class_logits, labels)

    def prevalence(self, labels: Labels, weights: Weights) -> Float[np.ndarray, "classes"]:
        return np.bincount(labels, weights, len(self.classes)) / weights.sum()


class _TwoClasses(Classes):
    unit = "log-odds"

    def risks(self, logits: Logits) -> Logits:
        return expit(logits)

    def probabilities(self, logits: Logits) -> ByClass:
        return expit(logits * [-1, 1])

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        return (np.logaddexp(0, logits) - targets[:, None] * logits)[..., 0]

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        risks = self.risks(logits).astype(np.float32)
        return lambda change: risks * (1 - risks) * change


class _ManyClasses(Classes):
    unit = "logit"

    @property
    def output_names(self) -> tuple[Any, ...]:
        return self.classes

    def risks(self, logits: Logits) -> Logits:
        return softmax(logits, axis=-1)

    def contrast(self, by_class: ByClass) -> Logits:
        return by_class - by_class.mean(axis=-1, keepdims=True)

    def class_logits(self, logits: Logits) -> ByClass:
        return logits

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        return logsumexp(logits, axis=-1) - (targets[:, None] * logits).sum(axis=-1)

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        risks = self.risks(logits).astype(np.float32)
        return lambda step: risks * (step - np.einsum("...o,...o->...", risks, step)[..., None])


def outcome_of(classes: Sequence[Any] | np.ndarray, name: str = "") -> Classes:
    """The outcome with these classes, in this order."""
    names = tuple(classes.tolist() if isinstance(classes, np.ndarray) else classes)
    return _TwoClasses(names, name) if len(names) == 2 else _ManyClasses(names, name)
