"""CALM: additive large language models, for classes, quantities and times to an event."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calm_jax.classifier import CalmClassifier
    from calm_jax.regressor import CalmRegressor
    from calm_jax.survival import CalmSurvival

__all__ = ["CalmClassifier", "CalmRegressor", "CalmSurvival"]

ESTIMATORS = {
    "classes": "CalmClassifier",
    "regression": "CalmRegressor",
    "survival": "CalmSurvival",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the metrics and the report load without JAX.
    if name in __all__:
        module = importlib.import_module(f"calm_jax.{name.removeprefix('Calm').lower()}")
        return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def estimator_for(kind: str) -> Any:
    """The class that predicts "classes", "regression" or "survival"."""
    return __getattr__(ESTIMATORS[kind])
