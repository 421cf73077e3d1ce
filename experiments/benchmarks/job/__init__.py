"""The suites on a real backbone and a real table: reading, the convex fit, latency, whole jobs."""
