"""What makes two runs the same run: the settings that decide the result, and the data."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

Identity = dict[str, Any]

# The keys of these are a user's column names, not settings.
_KEYED_BY_COLUMN = ("prompts", "sections")


def run_identity(settings: Mapping[str, Any], *data: Any) -> Identity:
    """The settings that decide a result, as flat JSON, and under "data" a hash of the data.

    Args:
        settings: an estimator's parameters, or a nested config, less those of the machine.
        data: tables, arrays, or anything that JSON holds, such as another fingerprint.
    """
    digest = hashlib.sha256()
    for part in data:
        for piece in _pieces(part):
            digest.update(_dump(piece).encode() + b"\n")
    return as_json(dict(_flat(settings))) | {"data": digest.hexdigest()}


def differences(
    earlier: Identity, later: Identity, lacking: Mapping[str, Any] | None = None
) -> list[str]:
    """What differs, in words. A setting that one side lacks has its value in `lacking`, or None."""
    keys = sorted((earlier.keys() | later.keys()) - {"data"})
    earlier, later = ({**(lacking or {}), **side} for side in (earlier, later))
    found = [
        f"{key} (it was {earlier.get(key)!r}, and is now {later.get(key)!r})"
        for key in keys
        if earlier.get(key) != later.get(key)
    ]
    if earlier.get("data") != later.get("data"):
        found.append("data set (the data have changed, or this release reads them otherwise)")
    return found


def as_json(value: Any) -> Any:
    """A value as it reads back from an identity that was stored."""
    return json.loads(_dump(value))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key.rpartition(".")[2] not in _KEYED_BY_COLUMN:
            yield from _flat(value, f"{key}.")
        else:
            yield key, value


def _pieces(part: Any) -> Iterator[Any]:
    """Values alone: neither the index, the dtype nor pandas' version plays a part."""
    if isinstance(part, pd.DataFrame):
        yield list(part.columns)
        yield from (column.tolist() for _, column in part.items())
    else:
        yield part


def _dump(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):  # its text would leave most rows out
        return list(_pieces(value))
    if isinstance(value, pd.Series | pd.Index | np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    # The default text of an object holds its address, which differs between runs.
    unprintable = type(value).__repr__ is object.__repr__ and type(value).__str__ is object.__str__
    return type(value).__qualname__ if unprintable else str(value)
