"""What a model predicts: classes, a quantity, or a time to an event."""

from calm_jax.outcomes.continuous import Regression, Survival, stored_outcome
from calm_jax.outcomes.protocol import Classes, Labels, Outcome, outcome_of

__all__ = ["Classes", "Labels", "Outcome", "Regression", "Survival", "outcome_of", "stored_outcome"]
