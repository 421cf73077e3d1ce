"""Finds records that are copies or near copies of one another, and so may be one patient's.

A record is a set of items, the words of its cells, each weighted by its rarity. Weighted MinHash
estimates the share of that weight which two records have in common. Only records whose hashes sort
next to each other are compared, so the work grows in line with the cohort.
"""

import logging
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt64
from scipy import sparse

from common_jax.keys import Keys, joined, keys_of, within

logger = logging.getLogger(__name__)

Hashes = UInt64[np.ndarray, "records hashes"]
Links = Int[np.ndarray, "2 links"]

_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_HASHES, _SORTED_BY = 64, 3
# What a record shares with its neighbour of this rank is put down to a topic or a template. A near
# copy shares this many times as much, and a margin.
_RIVAL, _TIMES, _MARGIN = 30, 1.5, 0.12
_LINKS_AT_ONCE = 2**16


def unnamed_patients(texts: pd.DataFrame) -> Int[np.ndarray, "records"]:
    """The `copy_groups` that stand for patients where none are named. The log counts them."""
    groups = copy_groups(texts)
    sizes = np.bincount(groups)
    if (several := sizes[sizes > 1]).size:
        logger.info(
            f"No patients are named, so {several.sum():,} of {len(groups):,} records, which are "
            f"copies or near copies, count as {len(several):,} patients. Name the patients in "
            "data.group, or in Python as groups."
        )
    return groups


def copy_groups(texts: pd.DataFrame, least: float = 0.0) -> Int[np.ndarray, "records"]:
    """For each record, the place of the first among its copies, which may be itself.

    Near copies must also share at least the share `least`. Records that could be so alike by
    chance stay apart, such as two of one age and sex, and so do those with a common answer.
    """
    size = len(texts)
    most = min(size // 8, max(10, size // 20))  # The records that one patient may have.
    if most < 2:
        return np.arange(size)
    hashes, weights = _signatures(texts, most)
    _, firsts, kinds, repeats = np.unique(
        _row_keys(hashes), return_index=True, return_inverse=True, return_counts=True
    )
    near, shares = _near_links(hashes[firsts], least)
    links = np.hstack([[firsts[kinds], np.arange(size)], firsts[near]])
    shares = np.r_[np.ones(size), shares]
    # An item's weight is -log(its frequency), and chance has size² pairs to find a match among.
    telling = shares / (1 + shares) * weights[links].sum(axis=0) > 2 * np.log(size) + 1
    telling &= (repeats[kinds[links]] <= most).all(axis=0) & (links[0] != links[1])
    return _joined_up(links[:, telling], size, most)


def _signatures(texts: pd.DataFrame, most: int) -> tuple[Hashes, Float[np.ndarray, "records"]]:
    """Each record's winning item under each hash, and the total weight of its items."""
    size = len(texts)
    times, weights = np.full((_HASHES, size), np.inf), np.zeros(size)
    salts = keys_of("copies", map(str, range(_HASHES)))
    for name, cells in texts.items():
        codes, distinct = pd.factorize(cells)
        repeats = np.bincount(codes)
        members, keys = _items(map(str.casefold, distinct), repeats > most)
        rarity, keys = np.log((size + 1) / (repeats @ members)), within(str(name), keys)
        weights += (members @ rarity)[codes]
        for least, salt in zip(times, salts, strict=True):
            # Each item waits for a random time, with its weight as the rate. The first one wins.
            uniform = ((joined(keys ^ salt, keys) >> np.uint64(11)) + 0.5) / 2**53
            waits = (-np.log(uniform) / rarity)[members.indices]
            np.minimum(least, np.minimum.reduceat(waits, members.indptr[:-1])[codes], out=least)
    return np.ascontiguousarray(times.T).view(np.uint64), weights


def _items(
    texts: Iterable[str], common: Bool[np.ndarray, "texts"]
) -> tuple[sparse.csr_array, Keys]:
    """[texts, items], and the items' keys. A `common` text, or one without words, is one item."""
    # Words are numbered text by text: as strings, a cohort's would take gigabytes.
    numbers, found = dict[str, int](), []
    for text, whole in zip(texts, common, strict=True):
        items = [text] if whole else _WORD.findall(text) or [text]
        own = {numbers.setdefault(item, len(numbers)) for item in items}
        found.append(np.fromiter(own, np.int32))
    places, starts = np.concatenate(found), np.cumsum([0, *map(len, found)])
    return sparse.csr_array((np.ones(len(places)), places, starts)), keys_of("word", numbers)


def _near_links(hashes: Hashes, least: float) -> tuple[Links, Float[np.ndarray, "links"]]:
    """The pairs that share far more than their other neighbours do, the closest first."""
    size, whole, pairs = len(hashes), _row_keys(hashes), []
    for start in range(_HASHES):
        keys = hashes.take(range(start, start + _SORTED_BY), axis=1, mode="wrap")
        order = np.lexsort([joined(whole + np.uint64(start), whole), *keys.T])
        pairs.append(np.minimum(order[:-1], order[1:]) * size + np.maximum(order[:-1], order[1:]))
    links = np.stack(np.divmod(np.unique(np.concatenate(pairs)), size))
    pieces = np.array_split(links, 1 + links.shape[1] // _LINKS_AT_ONCE, axis=1)
    shares = np.concatenate([(hashes[a] == hashes[b]).mean(axis=1) for a, b in pieces])

    by_record = pd.Series(np.tile(shares, 2), links.ravel()).sort_values(ascending=False)
    ranked = by_record.groupby(level=0).head(min(_RIVAL, size // 2 + 1))
    usual = ranked.groupby(level=0).min().reindex(range(size)).to_numpy()[links].max(axis=0)
    (near,) = np.nonzero(shares >= np.maximum(_TIMES * usual + _MARGIN, least))
    near = near[np.argsort(-shares[near], kind="stable")]
    return links[:, near], shares[near]


def _row_keys(hashes: Hashes) -> Keys:
    return pd.util.hash_pandas_object(pd.DataFrame(hashes), index=False).to_numpy()


def _joined_up(links: Links, size: int, most: int) -> Int[np.ndarray, "records"]:
    """Follows the links in turn, but for those that would make a group of over `most` records."""
    leaders, members = np.arange(size), dict[int, list[int]]()
    for pair in links.T.tolist():
        low, high = sorted(leaders[pair].tolist())
        both = members.get(low, [low]) + members.get(high, [high]) if low != high else []
        if 0 < len(both) <= most:
            leaders[both], members[low] = low, both
            members.pop(high, None)
    return leaders
