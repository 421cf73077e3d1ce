from calm_jax.outcomes import Regression, Survival, stored_outcome  # noqa: F401
