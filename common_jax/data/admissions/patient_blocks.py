"""Moved to `sources`."""

from common_jax.data.admissions.sources import BLOCK_ROWS, patient_blocks  # noqa: F401
