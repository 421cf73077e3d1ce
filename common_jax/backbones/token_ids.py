"""The check of the token ids that a caller gives to a backbone."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from common_jax.backbones.packing import Segment
from common_jax.errors import InputError


def checked_token_ids(
    segments: Sequence[Segment], model: str, vocab_size: int
) -> list[Int[np.ndarray, "_"]]:
    """The segments as arrays, if each is a non-empty list of the model's ids."""
    if not len(segments):
        raise InputError("There are no segments to encode.")
    arrays = [np.asarray(segment) for segment in segments]
    for index, ids in enumerate(arrays):
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise InputError(f"Segment {index} must be a non-empty list of token ids.")
    joined = np.concatenate(arrays)
    if joined.min() < 0 or joined.max() >= vocab_size:
        raise InputError(
            f"Token ids run from {joined.min()} to {joined.max()}, but {model} has ids 0 to "
            f"{vocab_size - 1}. Use the checkpoint's own tokenizer."
        )
    return arrays
