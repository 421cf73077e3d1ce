"""What is predicted. An outcome owns the labels, the link from logits, the loss and the score.

A model has one logit for each of its outcome's `outputs`. Two classes have one, the log-odds of
the second. More classes have one each, and those sum to zero. `continuous.py` has the outcomes
that are no classes.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import expit, logsumexp, softmax

from calm_jax.evaluation.metrics import auc_pr, classification_metrics, f1_threshold
from calm_jax.labels import Weights, class_indices
from common_jax.errors import InputError
from common_jax.reporting.page import percent

Labels = Shaped[np.ndarray, "records *parts"]
Logits = Float[np.ndarray, "... outputs"]
ByClass = Float[np.ndarray, "... classes"]
ByFit = Float[np.ndarray, "records fits"]


@dataclasses.dataclass(frozen=True)
class Outcome(abc.ABC):
    """Its defaults suit one output. A network then has two logits, and that is their difference.

    Attributes:
        classes: labels are indices into them. A continuous outcome has none.
        kind: "classes", "regression" or "survival".
        measure: the key and the name of the score by which models are chosen.
        predicted: the column and the name of what `risks` gives.
    """

    classes: tuple[Any, ...] = ()
    kind: ClassVar[str]
    unit: ClassVar[str]
    binary: ClassVar[bool] = False
    measure: ClassVar[tuple[str, str]]
    predicted: ClassVar[tuple[str, str]]

    @abc.abstractmethod
    def read(self, given: Any, records: int, where: str) -> Labels:
        """Labels from a user's `y`. `where` names them in an error."""

    @abc.abstractmethod
    def check(self, labels: Labels, where: str) -> None:
        """Refuses labels from which nothing can be learnt or judged."""

    @abc.abstractmethod
    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        """What folds and hold-outs deal out evenly."""

    @abc.abstractmethod
    def risks(self, logits: Logits) -> Logits:
        """The prediction for each output, such as the probability of its class."""

    @abc.abstractmethod
    def probabilities(self, logits: Logits) -> ByClass:
        """All that metrics judge, such as each class's probability."""

    @abc.abstractmethod
    def format_prediction(self, risk: float) -> str:
        """One of `risks`, for a reader."""

    @abc.abstractmethod
    def targets(self, labels: Labels) -> Float[np.ndarray, "records _"]:
        """The labels as the next three methods take them."""

    @abc.abstractmethod
    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        """Each record's loss in each of several fits, before it is weighted."""

    @abc.abstractmethod
    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        """From a small change of the logits to that of the `residuals`."""

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        """The gradient of the weighted loss in each record's logits, over the record's weight."""
        return self.risks(logits) - targets[:, None]

    @abc.abstractmethod
    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        """The `measure`; higher is better."""

    @abc.abstractmethod
    def metrics(
        self,
        labels: Labels,
        logits: Logits,
        threshold: float | None = None,
        weights: Weights | None = None,
    ) -> dict[str, float]: ...

    @abc.abstractmethod
    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        """Labels as a file of predictions has them."""

    @abc.abstractmethod
    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        """The same for predictions."""

    @abc.abstractmethod
    def description(self) -> dict[str, Any]:
        """What a stored model keeps of it."""

    @staticmethod
    @abc.abstractmethod
    def training_loss(
        class_logits: Float[Array, "records classes"], labels: Shaped[Array, "records *parts"]
    ) -> Float[Array, "records"]:
        """The loss on a device, against `training_labels`."""

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        """For a network whose logits are `start` when training begins."""
        return labels.astype(np.float32)

    def prevalence(self, labels: Labels, weights: Weights) -> Float[np.ndarray, "classes"]:
        """The shares that a network's first logits give."""
        return np.full(2, 0.5)

    def scale(self, labels: Labels, weights: Weights) -> tuple[float, float]:
        """The origin and the unit in which labels are trained on."""
        return 0.0, 1.0

    def dispersion(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        """The noise's variance, over that which the loss assumes."""
        return 1.0

    def with_baseline(self, labels: Labels, logits: Logits, weights: Weights) -> Self:
        """With all that it estimates once the logits are known."""
        return self

    def level(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        """The shift that calibrates the logits, where the loss is blind to one."""
        return 0.0

    def threshold(
        self, labels: Labels, probabilities: ByClass, weights: Weights | None = None
    ) -> float | None:
        """The risk from which F1 flags a record. None flags the likeliest class."""
        return None

    @property
    def explained(self) -> tuple[Any, ...]:
        """The class of each output."""
        return self.classes[1:] or (None,)

    @property
    def outputs(self) -> int:
        return len(self.explained)

    def contrast(self, by_class: ByClass) -> Logits:
        """The outputs of a network that has a logit a class."""
        return by_class[..., 1:] - by_class[..., :1]

    def class_logits(self, logits: Logits) -> ByClass:
        """A logit a class, of which `contrast` gives `logits` back."""
        return logits * [0, 1]

    def squeeze(self, values: Logits) -> Any:
        """`values` as users get them: without the last axis, if it has one place."""
        return values[..., 0] if values.ndim > 1 else float(values[0])

    def columns(self, terms: Sequence[str]) -> pd.Index:
        """The columns of a table with a value for each term and output."""
        return pd.Index(list(terms), dtype=object)

    def suffixes(self) -> list[str]:
        """What ends the name of each output's column in a file."""
        return [""]


class Classes(Outcome):
    """Build one with `outcome_of`."""

    kind, measure, predicted = "classes", ("auc_pr", "AUC-PR"), ("probability", "Probability")

    @abc.abstractmethod
    def cross_entropy(self, logits: Logits, targets: Logits) -> Float[np.ndarray, "..."]:
        """Against `targets`, or any risks."""

    @abc.abstractmethod
    def risk_change(self, risks: Logits, change: Logits) -> Logits:
        """How `risks` move with a small `change` of their logits."""

    def read(self, given: Any, records: int, where: str) -> Labels:
        return class_indices(given, records, self.classes, where)

    def check(self, labels: Labels, where: str) -> None:
        if len(found := [self.classes[label] for label in np.unique(labels)]) < 2:
            held = f"a single class, {found[0]!r}" if found else "no records"
            raise InputError(f"The {where} labels hold {held}. At least two classes are needed.")
        if where == "training" and (lacking := set(self.classes) - set(found)):
            raise InputError(f"No training record of the class {lacking.pop()!r} has a weight.")

    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        return labels

    def format_prediction(self, risk: float) -> str:
        return percent(risk)

    def targets(self, labels: Labels) -> Float[np.ndarray, "records outputs"]:
        """1 where a record has the output's class."""
        return np.eye(len(self.classes))[labels][:, -self.outputs :]

    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        return self.cross_entropy(logits, targets[:, None])

    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        risks = self.risks(logits).astype(np.float32)
        return lambda change: self.risk_change(risks, change)

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        return auc_pr(labels, self.probabilities(logits), weights)

    def metrics(
        self,
        labels: Labels,
        logits: Logits,
        threshold: float | None = None,
        weights: Weights | None = None,
    ) -> dict[str, float]:
        return classification_metrics(labels, self.probabilities(logits), threshold, weights)

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        return {"label": labels if self.binary else np.array(self.classes)[labels]}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        return {"probability": self.risks(logits), "logit": logits}

    def description(self) -> dict[str, Any]:
        return {"classes": list(self.classes)}

    @staticmethod
    def training_loss(
        class_logits: Float[Array, "records classes"], labels: Int[Array, "records"]
    ) -> Float[Array, "records"]:
        import optax  # Reports are made without JAX.

        return optax.softmax_cross_entropy_with_integer_labels(class_logits, labels)

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        return labels.astype(np.int32)

    def prevalence(self, labels: Labels, weights: Weights) -> Float[np.ndarray, "classes"]:
        return np.bincount(labels, weights, len(self.classes)) / weights.sum()


class _TwoClasses(Classes):
    unit, binary = "log-odds", True

    def risks(self, logits: Logits) -> Logits:
        return expit(logits)

    def probabilities(self, logits: Logits) -> ByClass:
        return expit(logits * [-1, 1])

    def cross_entropy(self, logits: Logits, targets: Logits) -> Float[np.ndarray, "..."]:
        return (np.logaddexp(0, logits) - targets * logits)[..., 0]

    def risk_change(self, risks: Logits, change: Logits) -> Logits:
        return risks * (1 - risks) * change

    def threshold(
        self, labels: Labels, probabilities: ByClass, weights: Weights | None = None
    ) -> float | None:
        return f1_threshold(labels, probabilities, weights)


class _ManyClasses(Classes):
    unit = "logit"

    @property
    def explained(self) -> tuple[Any, ...]:
        return self.classes

    def risks(self, logits: Logits) -> Logits:
        return softmax(logits, axis=-1)

    def probabilities(self, logits: Logits) -> ByClass:
        return self.risks(logits)

    def contrast(self, by_class: ByClass) -> Logits:
        return by_class - by_class.mean(axis=-1, keepdims=True)

    def class_logits(self, logits: Logits) -> ByClass:
        return logits

    def cross_entropy(self, logits: Logits, targets: Logits) -> Float[np.ndarray, "..."]:
        return logsumexp(logits, axis=-1) - (targets * logits).sum(axis=-1)

    def risk_change(self, risks: Logits, change: Logits) -> Logits:
        return risks * (change - np.einsum("...o,...o->...", risks, change)[..., None])

    def squeeze(self, values: Logits) -> Any:
        return values

    def columns(self, terms: Sequence[str]) -> pd.Index:
        levels = [pd.Index(list(terms), dtype=object), list(self.classes)]
        return pd.MultiIndex.from_product(levels, names=["component", "class"])

    def suffixes(self) -> list[str]:
        return [f":{name}" for name in self.classes]


def outcome_of(classes: Sequence[Any] | np.ndarray) -> Classes:
    """The outcome with these classes, in this order."""
    names = tuple(classes.tolist() if isinstance(classes, np.ndarray) else classes)
    return _TwoClasses(names) if len(names) == 2 else _ManyClasses(names)
