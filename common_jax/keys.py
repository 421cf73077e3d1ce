"""The 64-bit keys under which weights are stored, so that a model holds no record's words.

Stored models depend on every bit of these functions.
"""

import functools
import hashlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int, UInt64

Keys = UInt64[np.ndarray, "keys"]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def keys_of(kind: str, texts: Iterable[str]) -> Keys:
    """Texts of different kinds, such as a word and a part of a word, get different keys."""
    salt = kind.encode()
    digests = (
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8, salt=salt).digest()
        for text in texts
    )
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def joined(first: Keys, second: Keys) -> Keys:
    """The keys of ordered pairs."""
    mixed = first * _ODD
    return (mixed ^ (mixed >> np.uint64(29))) * _ODD + second


def within(component: str, keys: Keys) -> Keys:
    """The keys of weights that are one component's own."""
    return within_each([component], 0, keys)


def within_each(
    components: Iterable[str], owners: Int[np.ndarray, "keys"] | int, keys: Keys
) -> Keys:
    """`within`, for keys of several components. `owners` are their places among `components`."""
    return joined(_component_keys(tuple(components))[np.atleast_1d(owners)], keys)


@functools.lru_cache(1024)
def _component_keys(components: tuple[str, ...]) -> Keys:
    return keys_of("component", components)


def places_among(known: Keys, keys: Keys) -> Int[np.ndarray, "keys"]:
    """Where `keys` are among the `known` ones, which are in rising order; -1 for any other."""
    if not len(known):
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[places] == keys, places, -1)
