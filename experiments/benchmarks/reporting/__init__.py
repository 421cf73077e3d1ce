"""A suite's results as JSON, Markdown tables and plots."""
