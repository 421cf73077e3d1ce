"""One model's text vectors, in a folder or in memory, keyed by a hash of each text.

On disk, each batch is a file of its own that appears in one step and never changes. So runs can
share the folder without a lock, on a network disk too, and an interrupted run keeps its finished
batches.
"""

import collections
import contextlib
import hashlib
import logging
import threading
import zlib
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.numpy
from jaxtyping import Float, Int, UInt8
from safetensors import SafetensorError, safe_open

from common_jax.errors import InputError
from common_jax.files import write_bytes

Vectors = Float[np.ndarray, "texts hidden"]
LostTokens = Int[np.ndarray, " texts"]
Found = tuple[list[int], Vectors, LostTokens]

_KEY_BYTES = 16
_MOST_BYTES_IN_MEMORY = 2**28

logger = logging.getLogger(__name__)


class VectorCache:
    """The vectors under `root` of the model whose identity is `model`."""

    def __init__(self, root: Path, model: str) -> None:
        self.folder = root / hashlib.sha256(model.encode()).hexdigest()[:32]
        self._writable = True

    def find(self, texts: Iterable[str]) -> Iterator[Found]:
        """Yields indices into `texts`, with what is stored for them. It reads every file's keys."""
        wanted = _places(texts)
        for path in sorted(self.folder.glob("*.safetensors")):
            if not wanted:
                return
            try:
                with safe_open(path, framework="numpy") as file:
                    keys = file.get_tensor("keys")
                    if not (rows := _rows(keys, wanted)):
                        continue
                    vectors, lost = file.get_tensor("vectors"), file.get_tensor("lost")
                if path.stem != _file_stem(keys, vectors, lost):
                    raise ValueError("its checksum differs")
            except (OSError, SafetensorError, ValueError) as error:
                logger.warning("Skipped %s (%s). Its texts are encoded again.", path, error)
                if not isinstance(error, OSError):
                    with contextlib.suppress(OSError):
                        path.unlink()
                continue
            yield _take(rows, wanted, vectors, lost)

    def add(self, texts: Iterable[str], vectors: Vectors, lost: LostTokens) -> None:
        """Stores a batch. A cache that cannot be written costs time, so it only warns."""
        if not self._writable:
            return
        keys = _keys(texts)
        content = safetensors.numpy.save({"keys": keys, "vectors": vectors, "lost": lost})
        try:
            write_bytes(self.folder / f"{_file_stem(keys, vectors, lost)}.safetensors", content)
        except InputError as error:
            self._writable = False
            logger.warning("Text vectors are not being cached: %s", error)


class VectorsInMemory:
    """A `VectorCache` that ends with the process. The oldest batches make room for new ones."""

    _batches: ClassVar = collections.deque[tuple[str, np.ndarray, Vectors, LostTokens]]()
    _lock: ClassVar = threading.Lock()

    def __init__(self, model: str) -> None:
        self._model = model

    def find(self, texts: Iterable[str]) -> Iterator[Found]:
        wanted = _places(texts)
        with self._lock:
            batches = list(self._batches)
        for model, keys, vectors, lost in batches:
            if wanted and model == self._model and (rows := _rows(keys, wanted)):
                yield _take(rows, wanted, vectors, lost)

    def add(self, texts: Iterable[str], vectors: Vectors, lost: LostTokens) -> None:
        with self._lock:
            self._batches.append((self._model, _keys(texts), vectors, lost))
            excess = sum(batch[2].nbytes for batch in self._batches) - _MOST_BYTES_IN_MEMORY
            while excess > 0:
                excess -= self._batches.popleft()[2].nbytes


def _places(texts: Iterable[str]) -> dict[bytes, list[int]]:
    places: dict[bytes, list[int]] = {}
    for index, text in enumerate(texts):
        places.setdefault(_key(text), []).append(index)
    return places


def _rows(keys: UInt8[np.ndarray, " bytes"], wanted: Container[bytes]) -> dict[bytes, int]:
    each = keys.view(f"V{_KEY_BYTES}").tolist()
    return {key: row for row, key in enumerate(each) if key in wanted}


def _take(
    rows: dict[bytes, int], wanted: dict[bytes, list[int]], vectors: Vectors, lost: LostTokens
) -> Found:
    """A batch's `rows`, once for each place that wants them. Their keys leave `wanted`."""
    taken = [row for key, row in rows.items() for _ in wanted[key]]
    return [index for key in rows for index in wanted.pop(key)], vectors[taken], lost[taken]


def _keys(texts: Iterable[str]) -> UInt8[np.ndarray, " bytes"]:
    return np.frombuffer(b"".join(map(_key, texts)), np.uint8)


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest()


def _file_stem(keys: UInt8[np.ndarray, " bytes"], vectors: Vectors, lost: LostTokens) -> str:
    checksum = zlib.crc32(lost.tobytes(), zlib.crc32(vectors.tobytes()))
    return f"{hashlib.sha256(keys.tobytes()).hexdigest()[:24]}-{checksum:08x}"
