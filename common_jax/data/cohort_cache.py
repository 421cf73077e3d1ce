"""Keeps a cohort that took long to build, so that the next run on the same files reads it back."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.cache_folder import cohorts_folder
from common_jax.data.funnel import Funnel
from common_jax.errors import InputError, UserError
from common_jax.files import atomic_file

FORMAT_VERSION = 1

_KEY_DIGITS = 32
_ANY_KEY = "[0-9a-f]" * _KEY_DIGITS

logger = logging.getLogger(__name__)


def cached_frame(
    name: str,
    files: Sequence[Path],
    settings: Any,
    funnel: Funnel,
    build: Callable[[], pd.DataFrame],
) -> pd.DataFrame:
    """Returns `build()`, with its `attrs` and what it counts in `funnel`.

    An entry serves only files with the same bytes, the same `settings`, and the same code in this
    package, so it cannot go stale. Writing one deletes those that other code wrote.
    """
    if (folder := cohorts_folder()) is None:
        return build()
    code = _key(sorted(Path(__file__).parent.rglob("*.py")), FORMAT_VERSION)
    path = folder / f"{name}-{_key(files, settings)}-{code}.parquet"
    frame = _read(path)
    if frame is not None:
        logger.info("Read the cohort from the cache %s", path)
        for step, left in frame.attrs.pop("counts"):
            funnel.count(step, left)
        return frame
    earlier = len(funnel.counts)
    frame = build()
    for entry in folder.glob(f"{name}-{_ANY_KEY}-{_ANY_KEY}.parquet"):
        if not entry.stem.endswith(code):
            with contextlib.suppress(OSError):  # as on a read-only disk
                entry.unlink()
    _write(path, frame, funnel.counts[earlier:])
    return frame


def _key(files: Sequence[Path], settings: Any) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from None
    return digest.hexdigest()[:_KEY_DIGITS]


def _read(path: Path) -> pd.DataFrame | None:
    import pyarrow

    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
        if frame.attrs.pop("format_version", None) != FORMAT_VERSION:
            raise ValueError("it has another format")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        logger.warning("Cannot use the cache %s (%s), so the cohort is built again.", path, error)
        return None
    return frame


def _write(path: Path, frame: pd.DataFrame, counts: Sequence[tuple[str, int]]) -> None:
    stored = frame.copy(deep=False)
    numbers = [(step, int(left)) for step, left in counts]
    stored.attrs = {**frame.attrs, "counts": numbers, "format_version": FORMAT_VERSION}
    try:
        with atomic_file(path) as file:
            stored.to_parquet(file, write_page_checksum=True)
    except (OSError, UserError) as error:
        logger.warning("The cohort is not cached: %s", error)
    else:
        logger.info("Cached the cohort, with its text, in %s. data.cache=False keeps none.", path)
