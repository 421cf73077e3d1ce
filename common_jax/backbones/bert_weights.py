"""A BERT checkpoint's tensors, under the names that `BertEncoder` gives them."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from common_jax.backbones.bert import BertSpec
from common_jax.backbones.hub import WEIGHTS, Checkpoint
from common_jax.backbones.torch_file import TORCH_WEIGHTS, read_torch_file
from common_jax.backbones.weights import Weights, absent_tensor, tensor_opener
from common_jax.errors import InputError

_Source = tuple[list[str], tuple[int, ...]]


def read_bert_weights(checkpoint: Checkpoint, spec: BertSpec, dtype: Any) -> Weights:
    """The "params" collection, on the host."""
    read, weights = _tensor_reader(checkpoint), {}
    for path, (names, shape) in _sources(spec).items():
        tensors = [np.asarray(read(name, shape), dtype) for name in names]
        weights[path] = np.stack(tensors) if path[0] == "layers" else tensors[0]
    return unflatten_dict(weights)


def bert_fingerprint(checkpoint: Checkpoint, spec: BertSpec) -> str:
    """A hash of every weight that is used, and of the settings that their shapes do not show."""
    read = _tensor_reader(checkpoint)
    digest = hashlib.sha256(json.dumps([spec.heads, spec.norm_epsilon, spec.activation]).encode())
    stored = {name: shape for names, shape in _sources(spec).values() for name in names}
    for name, shape in sorted(stored.items()):
        digest.update(np.ascontiguousarray(read(name, shape), "<f4").data)
    return digest.hexdigest()


def _sources(spec: BertSpec) -> dict[tuple[str, ...], _Source]:
    """For each parameter, the tensors that it stacks, and the shape of one."""
    hidden, inner = spec.hidden, spec.intermediate
    modules: dict[str, tuple[str, tuple[int, ...]]] = {
        **{n: (f"attention.self.{n}", (hidden, hidden)) for n in ("query", "key", "value")},
        "mix": ("attention.output.dense", (hidden, hidden)),
        "attention_norm": ("attention.output.LayerNorm", (hidden,)),
        "up": ("intermediate.dense", (inner, hidden)),
        "down": ("output.dense", (hidden, inner)),
        "output_norm": ("output.LayerNorm", (hidden,)),
    }
    sources: dict[tuple[str, ...], _Source] = {
        ("words",): (["embeddings.word_embeddings.weight"], (spec.vocab_size, hidden)),
        ("types",): (["embeddings.token_type_embeddings.weight"], (spec.token_types, hidden)),
        ("positions",): (["embeddings.position_embeddings.weight"], (spec.max_positions, hidden)),
    }
    groups = {"layers": range(spec.layers - 1), "last_layer": range(spec.layers - 1, spec.layers)}
    for kind in ("weight", "bias"):
        sources["embedding_norm", kind] = [f"embeddings.LayerNorm.{kind}"], (hidden,)
        for group, indices in groups.items():
            for module, (stored, shape) in modules.items():
                if names := [f"encoder.layer.{index}.{stored}.{kind}" for index in indices]:
                    sources[group, module, kind] = names, shape if kind == "weight" else shape[:1]
    return sources


def _current_name(stored: str) -> str:
    name = stored.removeprefix("bert.")
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _tensor_reader(checkpoint: Checkpoint) -> Callable[[str, tuple[int, ...]], np.ndarray]:
    pickled = None
    if checkpoint.weight_index() is None and checkpoint.find(WEIGHTS) is None:
        pickled = checkpoint.find(TORCH_WEIGHTS)
    if pickled is None:
        open_tensor = tensor_opener(checkpoint, _current_name)
    else:
        tensors = {_current_name(name): x for name, x in read_torch_file(pickled).items()}

        def open_tensor(name: str) -> Any:
            if name not in tensors:
                raise absent_tensor(checkpoint, name)
            return tensors[name]

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        tensor = open_tensor(name)[:]
        if tensor.shape != shape or not re.fullmatch(r"b?float(16|32|64)", tensor.dtype.name):
            raise InputError(
                f"{name} in {checkpoint.name} is {tensor.dtype} {tensor.shape}, but its config.json"
                f" implies floats of shape {shape}. Use an unquantised checkpoint with its config."
            )
        return tensor

    return read
