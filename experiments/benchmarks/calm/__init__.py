"""The suites on CALM's whole model: training, scoring, scaling and pairs."""
