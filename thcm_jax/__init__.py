"""THCM-CAL: calibrated sets of a patient's next diagnoses, from a graph over earlier admissions."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thcm_jax.predictor import ThcmPredictor

__all__ = ["ThcmPredictor"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the metrics, the sets and the report load without JAX.
    if name == "ThcmPredictor":
        from thcm_jax.predictor import ThcmPredictor

        return ThcmPredictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
