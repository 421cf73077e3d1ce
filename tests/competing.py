"""Simulated patients with two competing causes, whose true cumulative incidences are known."""

import numpy as np
import pandas as pd

WARDS = {"north": 0.0, "south": 0.4, "west": -0.4}


def hazards(X):
    """Relapse follows the tumour and the ward, and death follows age."""
    relapse = 0.15 * np.exp(0.5 * (X["grade"] - 2) + 0.6 * np.log(X["size"]) + X["ward"].map(WARDS))
    return np.c_[relapse, 0.08 * np.exp((X["age"] - 60) / 12)]


def true_incidence(X, times):
    rates = hazards(X)
    total = rates.sum(axis=1, keepdims=True)
    return (rates / total)[..., None] * -np.expm1(-total[..., None] * np.asarray(times))


def followed(count, seed=0, yearly=False):
    """The inputs, the events and the times. Some are lost to follow-up, and all by year 8."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.normal(60, 12, count).round(),
            "grade": random.integers(1, 4, count),
            "size": random.lognormal(0, 0.7, count).round(2),
            "ward": random.choice(list(WARDS), count),
        }
    )
    waited, lost = random.exponential(1 / hazards(X)), random.exponential(12, count).clip(max=8)
    first = waited.min(axis=1)
    if yearly:
        first, lost = np.ceil(first), np.ceil(lost)
    return X, np.where(first <= lost, 1 + waited.argmin(axis=1), 0), np.minimum(first, lost)
