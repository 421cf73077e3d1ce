"""The software that a result came from."""

import platform
from importlib import metadata

_PACKAGES = (
    *("calm-jax", "jax", "jaxlib", "flax", "optax", "transformers", "tokenizers", "safetensors"),
    *("numpy", "pandas", "scikit-learn"),
)


def package_versions(*others: str) -> dict[str, str]:
    """Those of Python, of the packages that training stands on, and of `others`."""
    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, *others):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return versions
