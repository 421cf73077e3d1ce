"""Reads `pytorch_model.bin` without torch. Most clinical BERTs are published in no other form.

The file is a pickle, which could name any function. This reader knows only those that describe
a tensor, and runs its own versions of them.
"""

import collections
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from common_jax.errors import InputError

_STORAGE_TYPES = {
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "DoubleStorage": "float64",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
    "UntypedStorage": "uint8",
}
# These have no storage type of their own, so each tensor names its type.
_NEWER_TYPES = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")


class _View(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str | None = None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.types: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.storage") and name in (*_STORAGE_TYPES, *_NEWER_TYPES):
            return _STORAGE_TYPES.get(name, name)
        known = {
            "collections.OrderedDict": collections.OrderedDict,
            "torch._utils._rebuild_tensor": _View,
            "torch._utils._rebuild_tensor_v2": lambda *parts: _View(*parts[:4]),
            "torch._utils._rebuild_tensor_v3": lambda *parts: _View._make([*parts[:4], parts[6]]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        if f"{module}.{name}" not in known:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not a plain tensor")
        return known[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> str:
        _, dtype, key, *_ = pid
        self.types[key] = jnp.dtype(dtype)
        return key


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a state dict, in the zip format of `torch.save` or in its older one."""
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
            file.seek(0)
            views, storages = _read_zip(file) if zipped else _read_stream(file)
        tensors = {name: view for name, view in views.items() if isinstance(view, _View)}
        return {name: _tensor(view, storages[view.storage]) for name, view in tensors.items()}
    except Exception as error:  # a damaged pickle can raise any type
        raise InputError(
            f"Cannot read {path}: {error}. Download it again, or convert it to safetensors with "
            "transformers' save_pretrained."
        ) from error


def _read_zip(file: IO[bytes]) -> tuple[dict[str, _View], dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as description:
            unpickler = _Unpickler(description)
            views = unpickler.load()
        return views, {
            key: np.frombuffer(archive.read(f"{root}/data/{key}"), dtype)
            for key, dtype in unpickler.types.items()
        }


def _read_stream(file: IO[bytes]) -> tuple[dict[str, _View], dict[str, np.ndarray]]:
    for _ in ("magic number", "protocol", "system"):
        _Unpickler(file).load()
    unpickler, storages = _Unpickler(file), {}
    views = unpickler.load()
    for key in _Unpickler(file).load():
        dtype, count = unpickler.types[key], int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return views, storages


def _tensor(view: _View, storage: np.ndarray) -> np.ndarray:
    # Unlike as_strided, this constructor refuses a view that reaches outside its buffer.
    dtype = jnp.dtype(view.dtype or storage.dtype)
    strides = [stride * dtype.itemsize for stride in view.strides]
    start = view.offset * dtype.itemsize
    return np.ndarray(view.shape, dtype, storage.view(np.uint8), start, strides)
