"""Matches the names of columns, in which case and spacing play no part."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from common_jax.errors import InputError


def matching_columns(header: Iterable[str], name: str) -> list[str]:
    """Returns `name` itself, or else the columns that differ from it only in case and spacing."""
    header, key = list(header), _key(name)
    return [name] if name in header else [column for column in header if _key(column) == key]


def find_column(header: Sequence[str], name: str, origin: object) -> str:
    """Returns the one column of `header` that `name` refers to."""
    matches = matching_columns(header, name)
    if len(matches) > 1:
        raise InputError(f"{origin}: {name!r} could mean any of {matches}. Rename all but one.")
    if not matches:
        listed = ", ".join(repr(column[:40]) for column in header[:50])
        raise InputError(
            f"{origin} has no column {name!r}. Its columns are {listed}"
            f"{', ...' if len(header) > 50 else ''}. Correct the name or add the column."
        )
    return matches[0]


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
