"""The device mesh, and arrays whose first axis is split into one shard a group of devices.

`data` and `fsdp` both split the records; `fsdp` also splits the frozen weights; `tensor` splits
the heads and the MLP of each record's own computation.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from common_jax.errors import InputError

AXES = ("data", "fsdp", "tensor")
SHARDS = ("data", "fsdp")

Tree = TypeVar("Tree")


def make_mesh(
    data: int | None = None,
    fsdp: int = 1,
    tensor: int = 1,
    devices: Sequence[jax.Device] | None = None,
) -> Mesh:
    """A mesh of `data * fsdp * tensor` devices. By default `data` takes all that are left."""
    devices = list(jax.devices() if devices is None else devices)
    for axis, size in zip(AXES, (1 if data is None else data, fsdp, tensor), strict=True):
        if size < 1:
            raise InputError(f"The mesh's {axis} axis must be at least 1, not {size}.")
    if data is None:
        data, left_over = divmod(len(devices), fsdp * tensor)
        if left_over:
            raise InputError(
                f"fsdp x tensor = {fsdp} x {tensor} does not divide the {len(devices)} device(s) "
                "that JAX sees. Change mesh.fsdp or mesh.tensor."
            )
    size = data * fsdp * tensor
    if size > len(devices) or (size < len(devices) and jax.process_count() > 1):
        raise InputError(
            f"The mesh {data} x {fsdp} x {tensor} has {size} devices, but JAX sees {len(devices)}. "
            "Leave mesh.data unset to use them all."
        )
    shape, types, devices = (data, fsdp, tensor), (AxisType.Auto,) * 3, devices[:size]
    if len(set(map(_slice, devices))) == 1:
        return jax.make_mesh(shape, AXES, types, devices=devices)
    # Each GPU node is a slice, and `jax.make_mesh` refuses several. In this order the data axis,
    # which has the least traffic, is the first to cross between them.
    devices.sort(key=lambda device: (_slice(device), device.process_index, device.id))
    return Mesh(np.array(devices, object).reshape(shape), AXES, types)


def _slice(device: jax.Device) -> int:
    return getattr(device, "slice_index", 0)


def shard_count(mesh: Mesh) -> int:
    """How many ways a batch's records are split."""
    return mesh.shape["data"] * mesh.shape["fsdp"]


def mesh_platform(mesh: Mesh) -> str:
    """The kind of the mesh's devices: "cpu", "gpu" or "tpu"."""
    return str(mesh.devices.flat[0].platform)


def is_one_cpu(mesh: Mesh) -> bool:
    """Whether it is a single CPU device, on which threads may run programs side by side."""
    return mesh.size == 1 and mesh_platform(mesh) == "cpu"


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    """Copies host arrays, which are the same in every process, to every device."""
    everywhere = NamedSharding(mesh, P())

    def place(leaf: Any) -> Array:
        array = np.array(leaf)
        return jax.make_array_from_callback(array.shape, everywhere, lambda _: array)

    return jax.tree.map(place, tree)


def place_shards(make_shard: Callable[[int], Tree], mesh: Mesh) -> Tree:
    """Joins `make_shard(0)`, `make_shard(1)`... on the first axis, each on its own devices.

    A process makes only the shards that its devices hold.
    """
    sharding, count = NamedSharding(mesh, P(SHARDS)), shard_count(mesh)
    owned = sharding.addressable_devices_indices_map((count,))
    shard_of = {device: (index[0].start or 0) if index else 0 for device, index in owned.items()}
    shards = {shard: make_shard(shard) for shard in set(shard_of.values())}

    def join(*pieces: np.ndarray) -> Array:
        shape = (count * len(pieces[0]), *pieces[0].shape[1:])
        placed = jax.device_put(list(pieces), list(shard_of))
        return jax.make_array_from_single_device_arrays(shape, sharding, placed)

    return jax.tree.map(join, *(shards[shard] for shard in shard_of.values()))


def constrain(x: Array, mesh: Mesh, *axes: Any) -> Array:
    """Tells the compiler which mesh axes split each axis of `x`."""
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(*axes)))


def take_rows(
    x: Float[Array, "rows width"], indices: Int[Array, "*taken"], mesh: Mesh
) -> Float[Array, "*taken width"]:
    """`x[indices]`, where each shard's indices count from the start of its own rows."""
    take = jax.shard_map(
        lambda x, rows: x[rows], mesh=mesh, in_specs=P(SHARDS), out_specs=P(SHARDS)
    )
    return take(x, indices)
