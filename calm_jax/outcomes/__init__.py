"""What a model predicts: classes, a quantity, or a time to an event.

Each outcome's files hold all that depends on it: its loss, metrics, curves, rivals and wording.
"""

from collections.abc import Mapping
from typing import Any

from calm_jax.outcomes.classes import Classes, outcome_of
from calm_jax.outcomes.protocol import Labels, Outcome
from calm_jax.outcomes.regression import Regression
from calm_jax.outcomes.survival import Survival

__all__ = ["Classes", "Labels", "Outcome", "Regression", "Survival", "outcome_of", "stored_outcome"]


def stored_outcome(described: Mapping[str, Any]) -> Outcome:
    """The outcome whose `description` a stored model holds."""
    name = described["outcome_name"]
    if "outcome" not in described:
        return outcome_of(described["classes"], name)
    if "survival" in described:
        return Survival.restored(described["survival"] | {"name": name})
    return Regression(name=name, floor=described.get("floor"))
