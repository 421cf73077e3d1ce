"""Whether this jax can compile the GPU kernel, which is written for Pallas's Triton backend."""

import importlib.util

import jax

MISSING = (
    f"The GPU attention kernel needs Pallas's Triton backend, which jax {jax.__version__} lacks. "
    'Install a jax that has it: pip install "jax[cuda13]<0.12.2".'
)


def available() -> bool:
    """It imports Pallas, which is slow, so ask only for a GPU."""
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None
