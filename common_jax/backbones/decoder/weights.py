"""A decoder's frozen weights: their shapes and shardings, and reading them from safetensors."""

import hashlib
import json
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import NamedSharding

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.tensors import tensor_opener
from common_jax.backbones.decoder.spec import ATTENTION, MLP, DecoderSpec
from common_jax.backbones.execution import Execution, weight_partition

Weights = dict[str, Any]

_PREFIX = re.compile(r"^(model\.|language_model\.)+")
_HASHED_ROWS = 4096


def weight_shapes(spec: DecoderSpec) -> dict[tuple[str, ...], tuple[int, ...]]:
    """Each weight's shape, by its path in the "params" collection."""
    norms = ["input_layernorm", "post_attention_layernorm"]
    norms += ["pre_feedforward_layernorm", "post_feedforward_layernorm"] * spec.gemma_norms
    layer: dict[tuple[str, ...], tuple[int, ...]] = {(n, "weight"): (spec.hidden,) for n in norms}
    layer |= {(name, "weight"): (spec.head_dim,) for name in ["q_norm", "k_norm"] * spec.qk_norm}
    layer |= {(name, "weight"): spec.shape(name) for name in ATTENTION + MLP}
    layer |= {(name, "bias"): spec.shape(name)[:1] for name in spec.biased}
    shapes: dict[tuple[str, ...], tuple[int, ...]] = {
        ("embed_tokens", "weight"): (spec.vocab_size, spec.hidden),
        ("norm", "weight"): (spec.hidden,),
    }
    for index in range(len(spec.layers)):
        shapes |= {(f"layers_{index}", *path): shape for path, shape in layer.items()}
    return shapes


def abstract_weights(spec: DecoderSpec, execution: Execution) -> Weights:
    """The "params" collection as shapes with their shardings."""

    def describe(path: tuple[str, ...], shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
        sharding = NamedSharding(execution.mesh, weight_partition(path[-2], len(shape)))
        return jax.ShapeDtypeStruct(shape, jnp.dtype(execution.dtype), sharding=sharding)

    return unflatten_dict({path: describe(path, x) for path, x in weight_shapes(spec).items()})


def read_weights(
    checkpoint: Checkpoint, spec: DecoderSpec, execution: Execution
) -> tuple[Weights, str]:
    """The weights, and a fingerprint of them: a hash of every value and of the settings.

    Each device's part of a tensor is read on its own, and only the files that hold the layers
    asked for are downloaded.
    """
    used = {stored_name(path, spec, shape[0])[0] for path, shape in weight_shapes(spec).items()}
    open_tensor, weights = tensor_opener(checkpoint, lambda name: _PREFIX.sub("", name), used), {}
    digest = hashlib.sha256(json.dumps(spec.fingerprinted_settings()).encode())
    for path, wanted in sorted(flatten_dict(abstract_weights(spec, execution)).items()):
        name, first_row, stored_rows = stored_name(path, spec, wanted.shape[0])
        tensor = open_tensor(name, (stored_rows, *wanted.shape[1:]))
        stop = first_row + wanted.shape[0]
        for row in range(first_row, stop, _HASHED_ROWS):
            digest.update(tensor[row : min(row + _HASHED_ROWS, stop)].view(np.uint8).data)
        weights[path] = _read_shards(tensor, first_row, wanted)
    return unflatten_dict(weights), digest.hexdigest()


def random_weights(spec: DecoderSpec, execution: Execution, seed: int) -> Weights:
    """Weights of the right shapes and a usual scale, the same on any mesh."""
    random = np.random.default_rng(seed)

    def draw(wanted: jax.ShapeDtypeStruct) -> jax.Array:
        values = 0.07 * (random.random(wanted.shape, np.float32) - 0.5)
        is_gain = len(wanted.shape) == 1 and not spec.gemma_norms
        return _read_shards(values + 1 if is_gain else values, 0, wanted)

    return jax.tree.map(draw, abstract_weights(spec, execution))


def _read_shards(tensor: Any, first_row: int, wanted: jax.ShapeDtypeStruct) -> jax.Array:
    def read(index: Any) -> np.ndarray:
        bounds = [part.indices(size)[:2] for part, size in zip(index, wanted.shape, strict=True)]
        rows = slice(first_row + bounds[0][0], first_row + bounds[0][1])
        return np.asarray(tensor[rows, *(slice(*pair) for pair in bounds[1:])], wanted.dtype)

    return jax.make_array_from_callback(wanted.shape, wanted.sharding, read)


def stored_name(path: tuple[str, ...], spec: DecoderSpec, rows: int) -> tuple[str, int, int]:
    """A weight's tensor in the checkpoint, the row where it starts, and that tensor's rows."""
    if len(path) == 2:
        return ".".join(path), 0, rows
    layer, module, kind = path
    block = "mlp." if module in MLP else "" if module.endswith("layernorm") else "self_attn."
    matrix, first_row = spec.stored_as(module)
    name = f"{layer.replace('_', '.')}.{block}{matrix}.{kind}"
    return name, first_row, rows if matrix == module else spec.shape(matrix)[0]
