"""A classic checkpoint's tensors, under the names that `ClassicTransformer` gives them."""

import hashlib
import json
import re
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.tensors import OpenTensor, tensor_opener
from common_jax.backbones.classic.spec import ClassicSpec
from common_jax.backbones.decoder.weights import Weights

_Source = tuple[str, tuple[int, ...]]


def read_classic_weights(checkpoint: Checkpoint, spec: ClassicSpec, dtype: Any) -> Weights:
    """The "params" collection, on the host."""
    open_tensor, weights = _opener(checkpoint, spec), {}
    for path, (name, shape) in _sources(spec).items():
        tensor = np.asarray(open_tensor(name, shape)[:], dtype)
        weights[path] = tensor.T if spec.family.transposed and len(path) == 3 else tensor
    return unflatten_dict(weights)


def classic_fingerprint(checkpoint: Checkpoint, spec: ClassicSpec) -> str:
    """A hash of every weight that is used, and of the settings that their shapes do not show."""
    open_tensor = _opener(checkpoint, spec)
    digest = hashlib.sha256(json.dumps(spec.fingerprinted_settings()).encode())
    for name, shape in sorted(_sources(spec).values()):
        digest.update(np.ascontiguousarray(open_tensor(name, shape)[:], "<f4").data)
    return digest.hexdigest()


def _sources(spec: ClassicSpec) -> dict[tuple[str, ...], _Source]:
    """For each parameter, its tensor's name and shape."""
    positions = spec.first_position + spec.max_positions
    rows = {"words": spec.vocab_size, "types": spec.token_types, "positions": positions}
    sources: dict[tuple[str, ...], _Source] = {
        (table,): (f"{stored}.weight", (rows[table], spec.hidden))
        for table, stored in spec.family.tables.items()
    }
    order = -1 if spec.family.transposed else 1
    for path, (stored, shape) in _modules(spec).items():
        sources[*path, "weight"] = f"{stored}.weight", shape[::order]
        if path[-1] not in spec.unbiased:
            sources[*path, "bias"] = f"{stored}.bias", shape[:1]
    return sources


def _modules(spec: ClassicSpec) -> dict[tuple[str, ...], _Source]:
    """For each matrix and norm, the checkpoint's name for it, and its weight's shape."""
    family, width = spec.family, (spec.hidden,)
    modules: dict[tuple[str, ...], _Source] = {("outer_norm",): (family.outer_norm, width)}
    if family.embedding_norm:
        modules["embedding_norm",] = family.embedding_norm, width
    for index in range(spec.layers):
        ours, theirs = f"layers_{index}", f"{family.layers}.{index}"
        for matrix, stored in family.matrices.items():
            modules[ours, matrix] = f"{theirs}.{stored}", spec.shape(matrix)
        if spec.has_attention_norm(index):
            modules[ours, "attention_norm"] = f"{theirs}.{family.attention_norm}", width
        modules[ours, "output_norm"] = f"{theirs}.{family.output_norm}", width
    return modules


def _opener(checkpoint: Checkpoint, spec: ClassicSpec) -> OpenTensor:
    def current_name(stored: str) -> str:
        name = stored.removeprefix(spec.family.prefix)
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))

    used = {name for name, _ in _sources(spec).values()}
    return tensor_opener(checkpoint, current_name, used, pickled=True)
