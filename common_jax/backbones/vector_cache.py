"""A folder of one model's text vectors, keyed by a hash of each text. It holds no text.

Each batch is a file of its own that appears in one step and never changes, so runs can share the
folder without a lock, on a network disk too, and an interrupted run keeps its finished batches.
"""

import contextlib
import hashlib
import logging
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from jaxtyping import Float, Int, UInt8
from safetensors import SafetensorError, safe_open

from common_jax.errors import InputError
from common_jax.files import write_bytes

Vectors = Float[np.ndarray, "texts hidden"]
LostTokens = Int[np.ndarray, " texts"]

_KEY_BYTES = 16

logger = logging.getLogger(__name__)


class VectorCache:
    """The vectors under `root` of the model whose identity is `model`."""

    def __init__(self, root: Path, model: str) -> None:
        self.folder = root / hashlib.sha256(model.encode()).hexdigest()[:32]
        self._writable = True

    def find(self, texts: Iterable[str]) -> Iterator[tuple[list[int], Vectors, LostTokens]]:
        """Yields indices into `texts`, with what is stored for them. It reads every file's keys."""
        wanted: dict[bytes, list[int]] = {}
        for index, text in enumerate(texts):
            wanted.setdefault(_key(text), []).append(index)
        for path in sorted(self.folder.glob("*.safetensors")):
            if not wanted:
                return
            try:
                with safe_open(path, framework="numpy") as file:
                    keys = file.get_tensor("keys")
                    each = keys.view(f"V{_KEY_BYTES}").tolist()
                    rows = {key: row for row, key in enumerate(each) if key in wanted}
                    if not rows:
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
            taken = [row for key, row in rows.items() for _ in wanted[key]]
            yield [index for key in rows for index in wanted.pop(key)], vectors[taken], lost[taken]

    def add(self, texts: Iterable[str], vectors: Vectors, lost: LostTokens) -> None:
        """Stores a batch. A cache that cannot be written costs time, so it only warns."""
        if not self._writable:
            return
        keys = np.frombuffer(b"".join(map(_key, texts)), np.uint8)
        content = safetensors.numpy.save({"keys": keys, "vectors": vectors, "lost": lost})
        try:
            # Vectors say something about their texts, so only their owner may read them.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_bytes(self.folder / f"{_file_stem(keys, vectors, lost)}.safetensors", content)
        except (OSError, InputError) as error:
            self._writable = False
            logger.warning("Text vectors are not being cached: %s", error)


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest()


def _file_stem(keys: UInt8[np.ndarray, " bytes"], vectors: Vectors, lost: LostTokens) -> str:
    checksum = zlib.crc32(lost.tobytes(), zlib.crc32(vectors.tobytes()))
    return f"{hashlib.sha256(keys.tobytes()).hexdigest()[:24]}-{checksum:08x}"
