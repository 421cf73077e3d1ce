"""Generated cohorts in MIMIC-III's file layout, whose true models are known.

One has discharge summaries and deaths, for CALM. The other has repeat admissions, for THCM-CAL.
"""

from common_jax.data.synthetic.admissions import (
    planted_pairs,
    shuffled_admissions,
    synthetic_admissions,
    write_synthetic_admissions,
)
from common_jax.data.synthetic.tables import TRUTH_FILE, write_synthetic_mimic
from common_jax.data.synthetic.truth import INTERACTING_PAIR, NOISE_SECTION, PLANTED_SECTIONS

__all__ = [
    "INTERACTING_PAIR",
    "NOISE_SECTION",
    "PLANTED_SECTIONS",
    "TRUTH_FILE",
    "planted_pairs",
    "shuffled_admissions",
    "synthetic_admissions",
    "write_synthetic_admissions",
    "write_synthetic_mimic",
]
