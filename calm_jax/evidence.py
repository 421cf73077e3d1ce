"""Tells a model's terms from chance, by a score test on records that it was not fitted to."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from calm_jax.inputs import Labelled
from calm_jax.outcomes import Outcome

Logits = Float[np.ndarray, "records outputs"]

_BEYOND_CHANCE = 1.96
# A model whose z-score has this square is trusted by half. Noise passes it once in 25 times.
_EVEN_ODDS = 3
# Each fold's records train the other folds, so every chance likeness of two records counts twice.
# That doubles the variance of a cross-validated score.
CROSS_VALIDATED = 2**-0.5


def z_score(outcome: Outcome, records: Labelled, logits: Logits, term: Logits) -> float:
    """In standard errors, how far `term`, a part of `logits`, explains what the rest does not."""
    weights, targets = records.counts[:, None], outcome.targets(records.labels)
    term = term - np.average(term, axis=0, weights=records.counts)
    rest, weighted = (logits - term)[:, None], (weights * term)[:, None]
    gains = -(weighted * outcome.residuals(rest, targets, weights)).sum(axis=(1, 2))
    by_patient = np.bincount(pd.factorize(records.groups)[0], gains)
    # A rare value that met no event has small gains of one sign, whose own spread would flatter it.
    expected = (weighted * outcome.curvature(rest, targets, weights)(term[:, None])).sum()
    expected *= outcome.dispersion(records.labels, rest[:, 0], records.counts)
    variance = max(by_patient @ by_patient, expected)
    return float(gains.sum() / np.sqrt(variance)) if variance > 0 else 0.0


def cause_z_scores(
    outcome: Outcome, records: Labelled, logits: Logits, term: Logits
) -> Float[np.ndarray, "*causes"]:
    """A `z_score` for each competing cause, or else the one of all the outputs."""
    parts = np.eye(outcome.outputs) if outcome.has_causes else np.ones(outcome.outputs)
    return np.apply_along_axis(lambda own: z_score(outcome, records, logits, own * term), -1, parts)


def credence(z: float) -> float:
    """By how much to multiply a whole model's terms: from 0.05 for noise, to 1 for clear signal."""
    return float(expit(max(z, 0) ** 2 - _EVEN_ODDS))


def confirmed_shares(z_scores: Float[np.ndarray, "*terms"]) -> Float[np.ndarray, "*terms"]:
    """The low end of each term's 95% interval, as a share of the term; 0 if it reaches zero."""
    return 1 - _BEYOND_CHANCE / np.maximum(z_scores, _BEYOND_CHANCE)
