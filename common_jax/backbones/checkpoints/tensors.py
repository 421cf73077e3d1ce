"""A checkpoint's stored tensors, by name, each checked against the shape that is expected."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.torch_file import read_torch_file
from common_jax.errors import InputError
from common_jax.files import read_json

# (name, shape) -> something that gives a NumPy array when it is sliced
OpenTensor = Callable[[str, tuple[int, ...]], Any]

_WHOLE, _INDEX, _PICKLE = "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"
_PICKLE_INDEX = "pytorch_model.bin.index.json"
# As safetensors names them, and as NumPy does.
_FLOATS = re.compile(r"(B?F|b?float)(16|32|64)")
# A layer, or the embeddings. Task heads, vision towers and later layers lie outside those we run.
_PART = re.compile(r"(layers|h|(encoder|transformer)\.layer)\.\d+\.|embeddings\.")
# Constants that some releases of transformers stored beside the weights.
_BUFFER = re.compile(r"\.(inv_freq|attn\.(masked_)?bias|(position|token_type)_ids|_extra_state)$")


def tensor_opener(
    checkpoint: Checkpoint,
    rename: Callable[[str], str],
    used: Collection[str],
    *,
    pickled: bool = False,
) -> OpenTensor:
    """Opens the `used` tensors, under the names that `rename` gives the stored ones.

    A sharded checkpoint's file is downloaded when one of its tensors is asked for. With `pickled`,
    a checkpoint that has only torch's `.bin` files is taken too, and is read whole.
    """
    forms = (_WHOLE, _INDEX, _PICKLE, _PICKLE_INDEX) if pickled else (_WHOLE, _INDEX)
    path = checkpoint.find_any(*forms) or checkpoint.file(_WHOLE)
    places: Mapping[str, np.ndarray | str]  # a tensor itself, or the name of its file
    if path.name == _PICKLE:
        places = read_torch_file(path)
    elif path.name == _PICKLE_INDEX:
        shards = map(checkpoint.file, sorted(set(_read_index(path).values())))
        places = {name: x for shard in shards for name, x in read_torch_file(shard).items()}
    elif path.name == _INDEX:
        places = _read_index(path)
    else:
        places = dict.fromkeys(_open_file(path).keys(), _WHOLE)
    stored_names = {rename(name): name for name in places}
    _refuse_unused(checkpoint, stored_names, used)

    def open_tensor(name: str, expected: tuple[int, ...]) -> Any:
        if name not in stored_names:
            raise InputError(
                f"{checkpoint.name} has no tensor {name}, which its config.json implies. "
                "The checkpoint is incomplete, or of another model."
            )
        place = places[stored_names[name]]
        if isinstance(place, str):
            tensor = _open_file(checkpoint.file(place)).get_slice(stored_names[name])
            shape, kind = tuple(tensor.get_shape()), tensor.get_dtype()
        else:
            tensor, shape, kind = place, place.shape, place.dtype.name
        if shape != expected or not _FLOATS.fullmatch(kind):
            raise InputError(
                f"{name} in {checkpoint.name} is {kind} {shape}, but its config.json implies "
                f"floats of shape {expected}. Use an unquantised checkpoint with its own config."
            )
        return tensor

    return open_tensor


def _refuse_unused(checkpoint: Checkpoint, stored: Iterable[str], used: Collection[str]) -> None:
    parts = tuple({found[0] for name in used if (found := _PART.match(name))})
    ours = {name for name in stored if name.startswith(parts) and not _BUFFER.search(name)}
    if unused := ours.difference(used):
        checkpoint.refuse(
            f"it holds the tensor {min(unused)}, for which its config.json has no place",
            "Use an unquantised checkpoint with its own config, and with any adapters merged.",
        )


def _read_index(path: Path) -> dict[str, str]:
    index = read_json(path)
    if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
        raise InputError(f"{path} is damaged: it has no weight_map. Download it again.")
    return index["weight_map"]


def _open_file(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error
