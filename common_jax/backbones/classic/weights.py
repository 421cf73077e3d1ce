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
    options = [spec.heads, spec.norm_epsilon, spec.activation, *["by layer"] * spec.scale_by_layer]
    digest = hashlib.sha256(json.dumps(options).encode())
    for name, shape in sorted(_sources(spec).values()):
        digest.update(np.ascontiguousarray(open_tensor(name, shape)[:], "<f4").data)
    return digest.hexdigest()


def _sources(spec: ClassicSpec) -> dict[tuple[str, ...], _Source]:
    """For each parameter, its tensor's name and shape."""
    hidden, family = spec.hidden, spec.family
    order = -1 if family.transposed else 1
    modules: dict[str, tuple[str, tuple[int, ...]]] = {
        **{matrix: (stored, spec.shape(matrix)) for matrix, stored in family.matrices.items()},
        "attention_norm": (family.attention_norm, (hidden,)),
        "output_norm": (family.output_norm, (hidden,)),
    }
    rows = {"words": spec.vocab_size, "types": spec.token_types, "positions": spec.max_positions}
    sources: dict[tuple[str, ...], _Source] = {
        (table,): (f"{stored}.weight", (rows[table], hidden))
        for table, stored in family.tables.items()
    }
    for kind in ("weight", "bias"):
        sources["outer_norm", kind] = f"{family.outer_norm}.{kind}", (hidden,)
        for index in range(spec.layers):
            for module, (stored, shape) in modules.items():
                name = f"{family.layers}.{index}.{stored}.{kind}"
                stored_shape = shape[::order] if kind == "weight" else shape[:1]
                sources[f"layers_{index}", module, kind] = name, stored_shape
    return sources


def _opener(checkpoint: Checkpoint, spec: ClassicSpec) -> OpenTensor:
    def current_name(stored: str) -> str:
        name = stored.removeprefix(spec.family.prefix)
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))

    used = {name for name, _ in _sources(spec).values()}
    return tensor_opener(checkpoint, current_name, used, pickled=True)
