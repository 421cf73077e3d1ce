"""The 64-bit keys under which weights are stored, so that a model holds no record's words.

Stored models depend on every bit of these functions.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import UInt64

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
    return joined(keys_of("component", [component]), keys)
