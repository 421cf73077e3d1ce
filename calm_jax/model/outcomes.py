from calm_jax.outcomes import Classes, Labels, Outcome, outcome_of  # noqa: F401
