"""Penalised regression by Newton's method, for several weightings of the records at once.

Each fit minimises  sum_r weight_r loss(z_r) + |v|² / 2,  where z = design(scales * v). So a scale
is the prior standard deviation of its coefficient. Folds and bags differ only in their weights,
and share every pass over the design.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from calm_jax.frozen.preconditioner import Sketch, inverse, low_rank_root
from calm_jax.outcomes import Outcome

Coefficients = Float[np.ndarray, "coefficients fits outputs"]
Logits = Float[np.ndarray, "records fits outputs"]
ByRecord = Float[np.ndarray, "records fits"]
Offset = Float[np.ndarray, "outputs"] | Float[np.ndarray, "records 1 outputs"]
ByFit = Float[np.ndarray, "fits"]

_MOST_NEWTON_STEPS, _MOST_GRADIENT_STEPS, _MOST_HALVINGS = 30, 60, 20
# Relative errors of the linear solves. Looser ones lead the search for penalties astray.
_STEP_ACCURACY, _ADJOINT_ACCURACY, _RESPONSE_ACCURACY = 0.1, 0.07, 0.02
_STALE = 0.7  # A sketch is made anew when the records' second derivatives have moved by this share.
_INTERCEPT_SCALE = 10.0


class Design(Protocol):
    """A linear map from coefficients to logits."""

    @property
    def not_negative(self) -> Bool[np.ndarray, "coefficients"]: ...

    def forward(self, coefficients: Coefficients) -> Logits: ...

    def backward(self, residuals: Logits) -> Coefficients: ...


@dataclasses.dataclass(frozen=True)
class Loss:
    """The outcome's loss; with a `teacher`'s logits, the distillation loss of `network.py`.

    Each method gives a value a record, which is still to be multiplied by the record's weight. It
    takes the weights because Cox's risk sets depend on them.
    """

    outcome: Outcome
    targets: Float[np.ndarray, "records _"]
    teacher: Float[np.ndarray, "records outputs"] | None = None
    temperature: float = 1.0
    alpha: float = 0.0

    def values(self, z: Logits, weights: ByRecord) -> ByRecord:
        return total(w * t**2 * self.outcome.losses(z / t, y, weights) for w, t, y in self._parts())

    def gradient(self, z: Logits, weights: ByRecord) -> Logits:
        return total(w * t * self.outcome.residuals(z / t, y, weights) for w, t, y in self._parts())

    def curvature(self, z: Logits, weights: ByRecord) -> Callable[[Logits], Logits]:
        """The product of the second derivative at `z` with a change of logits."""
        parts = [(w, self.outcome.curvature(z / t, y, weights)) for w, t, y in self._parts()]
        return lambda change: total(w * product(change) for w, product in parts)

    def _parts(self) -> list[tuple[float, float, Float[np.ndarray, "records _"]]]:
        if self.teacher is None:
            return [(1.0, 1.0, self.targets)]
        soft = self.outcome.risks(self.teacher / self.temperature)
        return [(1 - self.alpha, 1.0, self.targets), (self.alpha, self.temperature, soft)]


class Solver:
    """Several fits in progress. `v` and `logits` are those of the last step.

    Args:
        offset: added to every logit.
        start: a `v` for all the fits to begin from.
        centre: what the penalty pulls each fit's `v` towards.
        sketch: that of fits near these. It is made anew when it no longer suits them.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        weights: Float[np.ndarray, "records fits"],
        offset: Offset,
        scales: Float[np.ndarray, "coefficients"],
        start: Float[np.ndarray, "coefficients outputs"] | None = None,
        centre: Coefficients | float = 0.0,
        sketch: Sketch | None = None,
    ) -> None:
        self._centre = centre
        self.sketch = sketch or Sketch.empty(len(scales), len(weights))
        self._design, self._loss, self._offset = design, loss, offset
        self._weights = weights.astype(np.float32)
        self.v = np.zeros((len(scales), weights.shape[1], offset.shape[-1]), np.float32)
        self.v += 0 if start is None else start[:, None]
        self._adjoint = np.zeros_like(self.v)  # the last solution of `scale_gradient`
        self.rescale(scales)

    @property
    def coefficients(self) -> Coefficients:
        return self._scales * self.v

    @property
    def state(self) -> dict[str, np.ndarray]:
        """All that its next steps depend on, beside the scales."""
        return {"v": self.v, "adjoint": self._adjoint, **self.sketch._asdict()}

    def resume(
        self, state: dict[str, np.ndarray], scales: Float[np.ndarray, "coefficients"]
    ) -> None:
        self.v, self._adjoint = state["v"], state["adjoint"]
        self.sketch = Sketch(state["root"], state["bends"])
        self.rescale(scales)

    def rescale(self, scales: Float[np.ndarray, "coefficients"]) -> None:
        self._scales = scales.astype(np.float32)[:, None, None]
        self.logits = self._logits(self.v)
        self._inverse = inverse(self.sketch.root, self._scales[:, 0, 0])

    def converge(self, tolerance: float) -> bool:
        """Steps until none would lower a fit's objective by `tolerance`. False if it gave up."""
        return any(self.step() < tolerance for _ in range(_MOST_NEWTON_STEPS))

    def step(self) -> float:
        """One Newton step. Returns the most that it promised."""
        gradient = (
            self._pull(self._loss.gradient(self.logits, self._weights)) + self.v - self._centre
        )
        bounded = self._design.not_negative[:, None, None]
        held = bounded & (self.v <= 0) & (gradient > 0)
        self._refresh_sketch()
        direction = self._solve(-gradient, _STEP_ACCURACY, held)
        before, length = self._objective(self.v, self.logits), np.ones(self.v.shape[1], np.float32)
        for _ in range(_MOST_HALVINGS):
            v = self.v + length[:, None] * direction
            v = np.where(bounded, np.maximum(v, 0), v) if bounded.any() else v
            logits = self._logits(v)
            worse = ~(self._objective(v, logits) <= before + 1e-6 * np.abs(before))  # Or NaN.
            if not worse.any():
                break
            length[worse] /= 2
        v[:, worse], logits[:, worse] = self.v[:, worse], self.logits[:, worse]
        self.v, self.logits = v, logits
        return float(np.max(-_dots(gradient, direction) / 2))

    def scale_gradient(self, residuals: Logits) -> Float[np.ndarray, "coefficients"]:
        """The gradient in log(scales) of a held-out loss, from its gradient in the logits.

        At an optimum, raising log(scale_j) moves the solution by H⁻¹ 2 v_j e_j, where H is the
        objective's second derivative. So one linear solve serves all the scales.
        """
        pulled = self._scales * self._design.backward(residuals.astype(np.float32))
        held = self._design.not_negative[:, None, None] & (self.v <= 0)
        self._adjoint = self._solve(pulled, _ADJOINT_ACCURACY, held, self._adjoint)
        return 2 * np.einsum("cfo,cfo->c", self._adjoint, self.v)

    def response(self, change: Coefficients) -> Coefficients:
        """How far `coefficients` would move, to first order, with a `change` of the centre."""
        return self._scales * self._solve(change, _RESPONSE_ACCURACY, np.zeros(change.shape, bool))

    def _refresh_sketch(self) -> None:
        """Sketches the mean second derivative of the fits and outputs, if it has moved far."""
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.logits.shape)
        bent = self._loss.curvature(self.logits, self._weights)(signs) * self._weights[..., None]
        now, then = (bent * signs).mean(axis=(1, 2)).clip(0).astype(np.float32), self.sketch.bends
        if np.abs(now - then).sum() <= _STALE * min(now.sum(), then.sum()):
            return

        def second_derivative(x: np.ndarray) -> np.ndarray:
            changes = now[:, None, None] * self._design.forward(x[..., None])
            return self._design.backward(changes)[..., 0]

        scales = self._scales[:, 0, 0]
        self.sketch = Sketch(low_rank_root(second_derivative, scales, len(now)), now)
        self._inverse = inverse(self.sketch.root, scales)

    def _logits(self, v: Coefficients) -> Logits:
        return self._design.forward(self._scales * v) + self._offset

    def _pull(self, residuals: Logits) -> Coefficients:
        weighted = self._weights[..., None] * residuals
        pulled = self._design.backward(weighted.astype(np.float32, copy=False))
        pulled *= self._scales
        return pulled

    def _objective(self, v: Coefficients, logits: Logits) -> ByFit:
        losses = (self._weights * self._loss.values(logits, self._weights)).sum(axis=0)
        pull = v - self._centre
        return losses + np.einsum("cfo,cfo->f", pull, pull, dtype=np.float64) / 2

    def _solve(
        self,
        wanted: Coefficients,
        accuracy: float,
        held: Bool[np.ndarray, "coefficients fits outputs"],
        start: Coefficients | None = None,
    ) -> Coefficients:
        """H⁻¹ `wanted` by conjugate gradients, with the coefficients that are `held` at zero."""
        curvature = self._loss.curvature(self.logits, self._weights)
        free = (lambda x: x * ~held) if held.any() else (lambda x: x)

        def product(x: Coefficients) -> Coefficients:
            found = self._pull(curvature(self._design.forward(self._scales * x)))
            found += x
            return free(found)

        x = np.zeros_like(wanted) if start is None else free(start.copy())
        residual = free(wanted - product(x) if x.any() else wanted.copy())
        direction, squares = np.zeros_like(x), np.ones(x.shape[1], np.float32)
        for _ in range(_MOST_GRADIENT_STEPS):
            eased = free(self._inverse(residual))
            earlier, squares = squares, _dots(residual, eased)
            # H is at least the preconditioner, so `squares` bounds the error in x. Beside a long
            # `wanted` that may still be all of the answer, so the answer's length sets the goal.
            if (squares <= accuracy**2 * _dots(x, wanted) + 1e-12).all():
                break
            direction *= (squares / (earlier + 1e-30))[:, None]
            direction += eased
            bent = product(direction)
            length = (squares / (_dots(direction, bent) + 1e-30))[:, None]
            x += length * direction
            residual -= length * bent
        return x


@dataclasses.dataclass(frozen=True)
class _Matrix:
    features: sparse.csr_matrix
    not_negative: Bool[np.ndarray, "coefficients"]

    def forward(self, coefficients: Coefficients) -> Logits:
        return (self.features @ coefficients[..., 0])[..., None]

    def backward(self, residuals: Logits) -> Coefficients:
        return (self.features.T @ residuals[..., 0])[..., None]


def penalised_logits(
    outcome: Outcome,
    features: sparse.csr_matrix,
    labels: Float[np.ndarray, "records *parts"],
    weights: Float[np.ndarray, "records"],
) -> Float[np.ndarray, "records 1"]:
    """Ridge or Cox regression with a penalty of 1, centred on the records that have a weight."""
    rows, size = weights > 0, features.shape[1] + 1
    origin, unit = outcome.scale(labels[rows], weights[rows])
    matrix = sparse.hstack([np.ones((len(rows), 1)), features], format="csr", dtype=np.float32)
    loss = Loss(outcome, outcome.targets((labels[rows] - origin) / (unit or 1)))
    scales = np.r_[_INTERCEPT_SCALE, np.ones(size - 1)]
    fit = Solver(
        _Matrix(matrix[rows], np.zeros(size, bool)), loss, weights[rows, None], np.zeros(1), scales
    )
    fit.converge(1e-3)
    logits = (matrix @ fit.coefficients[:, 0]).astype(np.float64)
    return unit * (logits - np.average(logits, axis=0, weights=weights)) + origin


def total(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """The sum of one array or more."""
    return functools.reduce(np.add, arrays)


def _dots(a: Coefficients, b: Coefficients) -> ByFit:
    return np.einsum("cfo,cfo->f", a, b)
