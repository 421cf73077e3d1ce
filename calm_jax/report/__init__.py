"""What a report shows of a CALM model, and its page. The markup is in `calm_jax/templates`."""
