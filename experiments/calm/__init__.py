"""CALM's side of the commands."""
