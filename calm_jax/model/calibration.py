"""Fits the intercept, and the slope, to logits of records that a model has not learnt from.

AUC-PR, which chooses an epoch, is blind to both, and a penalty pulls risks towards the mean.
"""

import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from calm_jax.labels import Weights
from calm_jax.outcomes import Labels, Outcome

logger = logging.getLogger(__name__)

_FEWEST_OF_A_CLASS = 10
# The slope's logarithm has this prior spread, so a few records cannot move it far.
_SLOPE_SPREAD, _FREE = 0.3, 5.0
# A trial step can overshoot where the logits separate the labels, and must not overflow.
_LARGEST_LOG_SLOPE = 30.0


class Calibration(NamedTuple):
    """Calibrated logits are `slope * logits + shift`."""

    slope: float
    shift: Float[np.ndarray, "outputs"]


def calibrate(
    outcome: Outcome,
    logits: Float[np.ndarray, "*repeats records outputs"],
    labels: Labels,
    prevalence: Float[np.ndarray, "classes"] | None,
    with_slope: bool,
    weights: Weights | None = None,
    slope_spread: float = _SLOPE_SPREAD,
) -> Calibration:
    """The best fit to `labels`.

    Given the classes' `prevalence`, records are weighted to it, so their own mix plays no part.
    """
    counts = np.ones(len(labels)) if weights is None else weights
    shares = counts / counts.sum()
    if outcome.classes and prevalence is not None:
        totals = np.bincount(labels, counts, len(prevalence))
        if not totals.all() or (not with_slope and totals.min() < _FEWEST_OF_A_CLASS):
            logger.warning(
                f"A class has {totals.min():g} validation records, and fitting the intercept takes "
                f"{_FEWEST_OF_A_CLASS}. Ranks are unaffected, but all risks may be too high or low."
            )
            return Calibration(1.0, np.zeros(outcome.outputs))
        shares = counts * (prevalence / totals)[labels]
    repeats = logits.reshape(-1, *logits.shape[-2:]).astype(np.float64).swapaxes(0, 1)
    by_fit = np.broadcast_to(shares[:, None] / repeats.shape[1], repeats.shape[:2])
    targets, stiffness = outcome.targets(labels), 1 / (slope_spread**2 * counts.sum())

    def loss(unknowns: Float[np.ndarray, "1+outputs"]) -> tuple[float, np.ndarray]:
        log_slope = unknowns[0]
        scaled = np.exp(min(log_slope, _LARGEST_LOG_SLOPE)) * repeats
        z = scaled + unknowns[1:]
        residuals = by_fit[..., None] * outcome.residuals(z, targets, by_fit)
        by_slope = (residuals * scaled).sum() + stiffness * log_slope if with_slope else 0.0
        value = (by_fit * outcome.losses(z, targets, by_fit)).sum() + stiffness * log_slope**2 / 2
        return value, np.r_[by_slope, residuals.sum(axis=(0, 1))]

    found = minimize(loss, np.zeros(1 + outcome.outputs), jac=True, tol=1e-9).x
    return Calibration(float(np.exp(min(found[0], _LARGEST_LOG_SLOPE))), found[1:])


def recalibration(
    outcome: Outcome, logits: Float[np.ndarray, "records outputs"], labels: Labels, weights: Weights
) -> Calibration:
    """For a new site. The slope is all but free: its prior only keeps it finite and positive."""
    origin, unit = outcome.scale(labels, weights)
    scaled = (labels - origin) / unit if unit != 1 or origin else labels
    slope, shift = calibrate(outcome, (logits - origin) / unit, scaled, None, True, weights, _FREE)
    shift = unit * shift + origin * (1 - slope)
    return Calibration(slope, shift + outcome.level(labels, slope * logits + shift, weights))
