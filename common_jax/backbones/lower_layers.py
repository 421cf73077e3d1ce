"""Keeps what the layers below the adapters make of each segment, so that a fit computes it once."""

import tempfile
import threading
import weakref
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from common_jax.backbones.backbone import Backbone
from common_jax.backbones.encoding import encode_tokens
from common_jax.backbones.packing import Segment
from common_jax.backbones.spec import state_width
from common_jax.errors import InputError

_MOST_BYTES_IN_MEMORY = 2**28


class LowerLayers:
    """Each token's float32 state after a backbone's first `depth` layers, and any `taps` below.

    The states stay in memory while they are few, and then move to an unlinked temporary file.
    """

    def __init__(
        self, backbone: Backbone, depth: int, token_budget: int, taps: tuple[int, ...] = ()
    ) -> None:
        self._backbone, self._budget = backbone, token_budget
        self._network = backbone.network().clone(stop=depth, taps=taps)
        self.width = state_width(backbone.spec, tuple(tap for tap in taps if tap < depth))
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._starts: dict[bytes, int] = {}
        self._size, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, segments: Sequence[Segment]) -> None:
        """Computes those that it lacks. With several hosts, all must make the same calls."""
        new = [key for key in dict.fromkeys(map(_key, segments)) if key not in self._starts]
        if not new:
            return
        tree = self._backbone.tree([np.frombuffer(key, np.int32) for key in new])
        variables = {"params": self._backbone.weights}
        for segment, states in encode_tokens(self._network, variables, tree, self._budget):
            self._append(new[segment], states)

    def clear(self) -> None:
        """Forgets every segment."""
        self._starts, self._size = {}, 0

    def states(self, segment: Int[np.ndarray, "tokens"]) -> Float[np.ndarray, "tokens hidden"]:
        """Those of a segment that has been added."""
        states = np.empty((len(segment), self.width), np.float32)
        with self._lock:
            self._file.seek(self._starts[_key(segment)])
            self._file.readinto(states.data)
        return states

    def _append(self, key: bytes, states: Float[np.ndarray, "tokens hidden"]) -> None:
        try:
            with self._lock:
                self._file.seek(self._size)
                self._file.write(states.data)
                self._file.flush()
        except OSError as error:
            raise InputError(
                f"The states below the tuned layers need more than {self._size / 2**30:.1f} GiB in "
                f"{tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a folder with room."
            ) from error
        self._starts[key] = self._size
        self._size += states.nbytes


def _key(segment: Segment) -> bytes:
    return np.asarray(segment, np.int32).tobytes()
