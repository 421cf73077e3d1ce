"""The grids and tables behind the `sweep` command."""
