"""What every outcome supplies: its labels, the link from logits, the loss and the metrics."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from calm_jax.labels import Weights
from calm_jax.outcomes.intervals import LogitErrors, half_width
from calm_jax.outcomes.metrics import Counts, Predictions, Statistics, point_estimates
from common_jax.errors import InputError
from common_jax.privacy import Groups

if TYPE_CHECKING:
    from jaxtyping import Array

    from calm_jax.outcomes.reporting import Reporting

Labels = Shaped[np.ndarray, "records *parts"]
Logits = Float[np.ndarray, "... outputs"]
ByClass = Float[np.ndarray, "... classes"]
ByFit = Float[np.ndarray, "records fits"]

# The parts of the data that a model is only scored on. One of them may leave a metric undefined.
SCORED_PARTS = ("validation", "held-out", "test")


@dataclasses.dataclass(frozen=True)
class Outcome(abc.ABC):
    """A model has a logit for each of its outcome's outputs. The defaults here suit one output.

    Attributes:
        classes: empty unless the outcome is a class.
        name: what is predicted, in the user's words; or "".
        kind: "classes", "regression" or "survival".
        unit: the logit's.
        measure: the key and the name of the metric by which models are chosen.
        output_kind: what each of several outputs is of.
    """

    classes: tuple[Any, ...] = ()
    name: str = ""
    kind: ClassVar[str]
    unit: ClassVar[str]
    measure: ClassVar[tuple[str, str]]
    output_kind: ClassVar[str] = "class"

    @abc.abstractmethod
    def read(self, given: Any, records: int, where: str) -> Labels:
        """Labels from a user's `y`. `where` names them in an error."""

    @abc.abstractmethod
    def check(self, labels: Labels, where: str) -> None:
        """Refuses labels from which nothing can be learnt or judged."""

    def check_times(self, labels: Labels, groups: Groups) -> None:
        """Refuses, before any training, times that these records would support no risk at."""
        return

    def plausible(self, labels: Labels) -> Bool[np.ndarray, "records"]:
        """Marks the labels that a fit may learn from. `read` warns of the others."""
        return np.ones(len(labels), bool)

    @abc.abstractmethod
    def strata(self, labels: Labels) -> Int[np.ndarray, "records"]:
        """Each record's stratum. Folds and hold-outs take an even share of each."""

    @abc.abstractmethod
    def risks(self, logits: Logits) -> Logits:
        """The prediction for each output, such as the probability of its class."""

    def probabilities(self, logits: Logits) -> ByClass:
        """The predictions that metrics are computed from, such as each class's probability."""
        return self.risks(logits)

    def interval(
        self, logits: Logits, errors: LogitErrors, level: float
    ) -> Float[np.ndarray, "records outputs 2"]:
        """That of each logit, or of each probability if the outcome is a class."""
        half = half_width(errors.swapaxes(1, 2), level)
        return np.stack([logits - half, logits + half], axis=-1)

    def targets(self, labels: Labels) -> Float[np.ndarray, "records _"]:
        """The labels in the form that `losses`, `residuals` and `curvature` take."""
        return labels.reshape(len(labels), -1)

    @abc.abstractmethod
    def losses(self, logits: Logits, targets: Logits, weights: ByFit) -> ByFit:
        """Each record's loss in each of several fits, before it is weighted."""

    @abc.abstractmethod
    def curvature(self, logits: Logits, targets: Logits, weights: ByFit) -> Callable:
        """The function that maps a small change of the logits to that of the `residuals`."""

    def residuals(self, logits: Logits, targets: Logits, weights: ByFit) -> Logits:
        """The gradient of the weighted loss in each record's logits, over the record's weight."""
        return self.risks(logits) - targets[:, None]

    @abc.abstractmethod
    def statistics(self, labels: Labels, model: Predictions, complete: bool) -> Statistics:
        """The function that computes a model's metrics. Only `complete` has the costly ones."""

    def score(self, labels: Labels, logits: Logits, weights: Weights | None = None) -> float:
        """The value of `measure`. Higher is better."""
        statistics = self.statistics(labels, Predictions(self.probabilities(logits)), False)
        return point_estimates(statistics, len(labels), weights).get(self.measure[0], np.nan)

    def measurer(
        self, labels: Labels, logits: Logits
    ) -> Callable[[Counts], Float[np.ndarray, "batch"]]:
        """The function that computes `measure` alone on resamples. NaN means undefined."""
        statistics = self.statistics(labels, Predictions(self.probabilities(logits)), False)
        return lambda counts: statistics(counts)[self.measure[0]]

    def at(self, times: Any) -> Self:
        """A copy whose risks and metrics are those at a user's times."""
        raise InputError("times has no effect, since the outcome is no time to an event. Unset it.")

    @property
    @abc.abstractmethod
    def reporting(self) -> "Reporting":
        """Its curves, rivals and wording, which are imported on first use."""

    def description(self) -> dict[str, Any]:
        """The JSON values from which `stored_outcome` rebuilds it."""
        return {"outcome": self.kind, "outcome_name": self.name}

    @staticmethod
    @abc.abstractmethod
    def training_loss(
        class_logits: Float[Array, "records classes"], labels: Shaped[Array, "records *parts"]
    ) -> Float[Array, "records"]:
        """Each record's loss against `training_labels`, in JAX."""

    def training_labels(self, labels: Labels, weights: Weights, start: Logits) -> Labels:
        """The labels that `training_loss` takes, for a network whose first logits are `start`."""
        return labels

    def prevalence(self, labels: Labels, weights: Weights) -> Float[np.ndarray, "classes"]:
        """The classes' shares, which set a network's first logits."""
        return np.full(2, 0.5)

    def scale(self, labels: Labels, weights: Weights) -> tuple[float, float]:
        """The origin and the unit in which labels are trained on."""
        return 0.0, 1.0

    def dispersion(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        """The noise's variance, divided by the variance that the loss assumes."""
        return 1.0

    def bounded(self, labels: Labels) -> Self:
        """A copy whose predictions keep to a bound that all these labels keep to."""
        return self

    def with_baseline(
        self, labels: Labels, logits: Logits, weights: Weights, groups: Groups
    ) -> Self:
        """A copy with what it estimates from the fitted logits, such as a baseline hazard."""
        return self

    def level(self, labels: Labels, logits: Logits, weights: Weights) -> float:
        """The shift that calibrates the logits, if the loss does not depend on a shift."""
        return 0.0

    def absorbed(self, labels: Labels, changes: Logits, weights: Weights) -> Logits | float:
        """What `with_baseline` would take back of some changes to the training records' logits."""
        return 0.0

    @property
    def has_causes(self) -> bool:
        """Whether its outputs are competing causes, each fitted and calibrated on its own."""
        return False

    def of_output(self, output: int) -> Self:
        """The outcome of one competing cause alone. Without causes, it is this one."""
        return self

    def labels_of_output(self, labels: Labels, output: int) -> Labels:
        """The labels as `of_output` takes them."""
        return labels

    @property
    def output_names(self) -> tuple[Any, ...]:
        """What each output is of, such as its class."""
        return self.classes[1:] or (None,)

    @property
    def outputs(self) -> int:
        return len(self.output_names)

    def contrast(self, by_class: ByClass) -> Logits:
        """The outputs, from a network's logits. A network has one more, unless they are classes."""
        return by_class[..., 1:] - by_class[..., :1]

    def class_logits(self, logits: Logits) -> ByClass:
        """A logit a class, of which `contrast` gives `logits` back."""
        return np.insert(logits, 0, 0, axis=-1)

    def squeeze(self, values: Logits) -> Any:
        """`values` as users get them: without the last axis, if it has one place."""
        if self.outputs > 1:
            return values
        return values[..., 0] if values.ndim > 1 else float(values[0])

    def columns(self, terms: Sequence[str]) -> pd.Index:
        """The columns of a table with a value for each term and output."""
        names = pd.Index(list(terms), dtype=object)
        if self.outputs == 1:
            return names
        levels = [names, list(self.output_names)]
        return pd.MultiIndex.from_product(levels, names=["component", self.output_kind])
