"""Where results that can be made again are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$CALM_CACHE`, or else `calm-jax` in the user's cache folder."""
    if chosen := os.environ.get("CALM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "calm-jax"
