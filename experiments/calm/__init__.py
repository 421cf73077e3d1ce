"""CALM's side of the `run` and `predict` commands."""
