"""What the projections read for a string: its standardised BERT vector, or else its index."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt64

from common_jax.data.icd.cms_tables import describe
from thcm_jax.histories import CODES, NodeTable

Encode = Callable[[Sequence[str]], Float[np.ndarray, "texts features"]]

# Added to each variance, as a share of their mean, so that a constant feature stays small.
_VARIANCE_FLOOR = 1e-3
_MOST_INDEXED = 50_000


@dataclasses.dataclass(frozen=True)
class Strings:
    """One kind of node in some admissions: the distinct strings, and who has which."""

    kind: str
    distinct: list[str]
    ids: Int[np.ndarray, "admissions width"]

    @classmethod
    def of(cls, kind: str, by_admission: Sequence[Sequence[str]]) -> Self:
        flat = np.array(list(itertools.chain(*by_admission)), dtype=object)
        found, distinct = pd.factorize(flat, sort=True)
        sizes = np.array([len(strings) for strings in by_admission], int)
        ids = np.full((len(sizes), sizes.max(initial=1)), -1, np.int32)
        ids[np.arange(ids.shape[1]) < sizes[:, None]] = found
        return cls(kind, distinct.tolist(), ids)

    def vectors(self, encode: Encode) -> Float[np.ndarray, "strings features"]:
        return encode([describe(s) for s in self.distinct] if self.kind == CODES else self.distinct)


@dataclasses.dataclass(frozen=True)
class Standardiser:
    """Centres and scales each feature over the distinct training strings.

    BERT's [CLS] vectors lie close together, so without this they would all project alike.
    """

    mean: Float[np.ndarray, "features"]
    scale: Float[np.ndarray, "features"]

    @classmethod
    def fit(cls, vectors: Float[np.ndarray, "strings features"]) -> Self:
        mean = vectors.mean(axis=0, dtype=np.float64)
        squares = np.einsum("sf,sf->f", vectors, vectors, dtype=np.float64) / len(vectors)
        variance = np.maximum(squares - mean**2, 0) if len(vectors) > 1 else squares
        scale = np.sqrt(variance + _VARIANCE_FLOOR * variance.mean() + 1e-12)
        return cls(mean.astype(np.float32), scale.astype(np.float32))

    def table(self, strings: Strings, vectors: Float[np.ndarray, "strings features"]) -> NodeTable:
        standardised = vectors - self.mean
        standardised /= self.scale
        return NodeTable(strings.ids, standardised)


@dataclasses.dataclass(frozen=True)
class StringIndex:
    """One-hot indexing. Row 0 stands for every string that training met once or never.

    Strings are known by a hash, so that a saved model holds no text.
    """

    hashes: UInt64[np.ndarray, "indexed"]

    @classmethod
    def fit(cls, strings: Strings) -> Self:
        counts = np.bincount(strings.ids[strings.ids >= 0], minlength=len(strings.distinct))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_INDEXED]
        return cls(np.unique(_hashes(strings)[commonest[counts[commonest] > 1]]))

    def table(self, strings: Strings) -> NodeTable:
        rows = pd.Index(self.hashes).get_indexer(_hashes(strings)) + 1
        return NodeTable(strings.ids, rows.astype(np.int32))


def _hashes(strings: Strings) -> UInt64[np.ndarray, "strings"]:
    encoded = (text.encode(errors="surrogatepass") for text in strings.distinct)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, "<u8")
