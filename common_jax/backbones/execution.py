"""How a backbone runs: on which devices, in which type, with which kernel, and split how."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from calm_kernels import (
    AttentionLayout,
    attention_layout,
    choose_implementation,
    packed_attention,
    prepare_layout,
)
from calm_kernels.choice import PALLAS_PLATFORMS, compute_capability, gpu_can_run
from calm_kernels.flash import kept
from common_jax.backbones.classic.spec import ClassicSpec
from common_jax.backbones.decoder.spec import REDUCING, DecoderSpec
from common_jax.backbones.packing import PackedRows
from common_jax.backbones.spec import Spec
from common_jax.errors import InputError
from common_jax.products import folded_product, frozen_product, matmul, thin_product
from common_jax.training.mesh import SHARDS, constrain, make_mesh, mesh_platform
from common_jax.training.topologies import usable_bytes

Lows = Mapping[str, Float[Array, "tokens rank"]]  # A x, by the adapted matrix's name
Ups = Sequence[tuple[str, Float[Array, "_ rank"]] | None]  # for each weight, that name and B

_TABLE = P(None, ("tensor", "fsdp"))

# An accelerator needs long rows to be busy. Remat costs a third more work, so down to 4,096
# tokens a shorter row is the better way to save memory.
_ROWS = {False: (16384, 8192, 4096), True: (16384, 8192, 4096, 2048, 1024)}
_FILLED = 0.9  # the rest is for the adapters, the optimizer, and gaps between arrays
_WORKING_LAYERS = 4  # a layer's own passes need this many times what it stores
_WITH_DROPPED = 1.5  # a step takes so many times the memory if it `keeps_dropped`
_CLASSIC_BYTES = 12  # for each number that `Decoder` would store: these store more, and in float32


@dataclasses.dataclass(frozen=True)
class Execution:
    """The settings that change speed and memory. Build it with `choose_execution`."""

    mesh: Mesh
    dtype: str
    attention: str
    remat: bool = False
    joins_products: bool = False  # projections of one input, and their adapters, are one product
    token_budget: int | None = None  # on an accelerator, by default the row that fits its memory
    keeps_dropped: bool = False  # the adapters' inputs after dropout are stored, and not made again

    @property
    def activation_dtype(self) -> str:
        """`dtype`, but float32 on a CPU, whose fast bfloat16 product has a float32 result."""
        return "float32" if mesh_platform(self.mesh) == "cpu" else self.dtype

    def __str__(self) -> str:
        devices = f"{self.mesh.size} {mesh_platform(self.mesh).upper()} device(s)"
        rows = f", in rows of {self.token_budget:,} tokens" if self.token_budget else ""
        remat = ", with remat" if self.remat else ""
        return f"in {self.dtype}; attention runs as {self.attention} on {devices}{rows}{remat}"

    def look_up(
        self, table: Float[Array, "vocabulary hidden"], tokens: Int[Array, "tokens"]
    ) -> Float[Array, "tokens hidden"]:
        """Embeds tokens. The rows that are read cross devices; the table never does."""

        def local(table: Array, tokens: Array) -> Array:
            found = table[jax.lax.all_gather(tokens, "fsdp", tiled=True)]
            return jax.lax.all_to_all(found, "fsdp", 0, 1, tiled=True)

        specs = {"in_specs": (_TABLE, P(SHARDS)), "out_specs": P(SHARDS, "tensor")}
        return constrain(self._per_device(local, **specs)(table, tokens), self.mesh, SHARDS)

    def project(
        self,
        reducing: bool,
        x: Float[Array, "tokens inputs"],
        weights: Sequence[Float[Array, "_ inputs"]],
        lows: Lows,
        ups: Ups,
    ) -> list[Float[Array, "tokens _"]]:
        """`x W^T + low up^T` for each frozen weight.

        A weight is gathered over `fsdp` only while it is in use. A `reducing` one reads features
        that the tensor axis splits; the others write such features.
        """
        inputs, outputs = ("tensor", None) if reducing else (None, "tensor")
        weights = [constrain(weight, self.mesh, outputs, inputs) for weight in weights]
        # Joining copies the input once, to spare two passes over the output.
        joins = self.joins_products and lows and sum(map(len, weights)) > x.shape[1]
        ys = (_as_one_product if joins else _as_many_products)(x, weights, lows, ups)
        return [constrain(y, self.mesh, SHARDS, outputs) for y in ys]

    def layouts(
        self,
        rows: PackedRows,
        wanted: Int[Array, "outputs"] | None,
        head_dim: int,
        windows: Sequence[int | None],
        causal: bool,
        reach: int | None = None,
    ) -> tuple[AttentionLayout, AttentionLayout]:
        """Each shard's tile lists: for all its tokens, and for the last layer's `wanted` ones.

        `windows` only hide earlier keys. An encoder's token sees `reach` tokens on each side.
        """

        def prepared(layout: AttentionLayout) -> AttentionLayout:
            for window in dict.fromkeys(windows):
                layout = prepare_layout(
                    layout, head_dim, self.activation_dtype, window, self.attention
                )
            return layout

        def local(rows: PackedRows, wanted: Array | None) -> tuple[AttentionLayout, ...]:
            places = jnp.arange(len(rows.q_stop))
            q_start, q_stop = places if causal else places - rows.positions, rows.q_stop
            if reach is not None:
                # An encoder's segment is contiguous in its row, so the band is an interval too.
                q_start = jnp.maximum(q_start, places - reach)
                q_stop = jnp.minimum(q_stop, places + reach + 1)
            every = prepared(attention_layout(q_start, q_stop, rows.positions))
            return every, every if wanted is None else prepared(every.select_queries(wanted))

        return self._per_device(local, in_specs=P(SHARDS), out_specs=P(SHARDS))(rows, wanted)

    def attend(
        self,
        q: Float[Array, "queries heads dim"],
        k: Float[Array, "tokens kv_heads dim"],
        v: Float[Array, "tokens kv_heads dim"],
        layout: AttentionLayout,
        scale: float | None,
        window: int | None,
    ) -> Float[Array, "queries heads dim"]:
        """Attention on each device's own tokens and heads, with no traffic between devices."""

        def local(q: Array, k: Array, v: Array, layout: AttentionLayout) -> Array:
            stream, (q, k, v) = q.dtype, (x.astype(self.activation_dtype) for x in (q, k, v))
            return packed_attention(q, k, v, layout, scale, window, self.attention).astype(stream)

        heads = P(SHARDS, None if k.shape[1] % self.mesh.shape["tensor"] else "tensor")
        specs = {"in_specs": (heads, heads, heads, P(SHARDS)), "out_specs": heads}
        return self._per_device(local, **specs)(q, k, v, layout)

    def means(
        self, states: Float[Array, "tokens hidden"], rows: PackedRows
    ) -> Float[Array, "pooled hidden"]:
        """For each slot, the mean state of the tokens on its path that lie in its own range."""

        def local(states: Array, rows: PackedRows, own: Int[Array, "pooled 2"]) -> Array:
            ends, start, stop = rows.pooled[:, None], own[:, :1], own[:, 1:]
            on_path = (jnp.arange(len(states)) <= ends) & (ends < rows.q_stop)
            taken = on_path & (start <= rows.positions) & (rows.positions < stop)
            # Some features are huge and nearly constant, and summing them would lose digits.
            used = taken.any(axis=0)[:, None]
            centre = jnp.where(used, states, 0).sum(axis=0) / jnp.maximum(used.sum(), 1)
            centre = jax.lax.stop_gradient(centre)
            sums = matmul(taken.astype(states.dtype), states - centre)
            return jnp.where(start < stop, centre + sums / jnp.maximum(stop - start, 1), 0)

        per_device = self._per_device(local, in_specs=P(SHARDS), out_specs=P(SHARDS))
        return per_device(states, rows, rows.own)

    def _per_device(self, function: Callable, in_specs: Any, out_specs: Any) -> Callable:
        # Pallas calls do not declare which mesh axes their outputs vary over.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )


def _as_many_products(x: Array, weights: list[Array], lows: Lows, ups: Ups) -> list[Array]:
    ys = [frozen_product(x, weight) for weight in weights]
    return kept(
        [y + thin_product(lows[up[0]], up[1]) if up else y for y, up in zip(ys, ups, strict=True)]
    )


def _as_one_product(x: Array, weights: list[Array], lows: Lows, ups: Ups) -> list[Array]:
    rank = next(iter(lows.values())).shape[1]
    blocks = [
        [up[1] if up and up[0] == name else jnp.zeros((len(weight), rank)) for name in lows]
        for weight, up in zip(weights, ups, strict=True)
    ]
    y = folded_product(x, weights, jnp.concatenate(list(lows.values()), axis=1), jnp.block(blocks))
    # The gradients of slices are written in place, where those of a split are copied together.
    y, bounds = kept(y), np.cumsum([0, *map(len, weights)])
    return [y[:, start:stop] for start, stop in itertools.pairwise(bounds)]


def choose_execution(
    spec: Spec,
    mesh: Mesh | None = None,
    dtype: str = "auto",
    attention: str = "auto",
    remat: bool | None = None,
    token_budget: int | None = None,
) -> Execution:
    """Resolves "auto" and None for the mesh's devices. The mesh must divide a decoder."""
    mesh = make_mesh() if mesh is None else mesh
    platform = mesh_platform(mesh)
    device = min(mesh.devices.flat, key=lambda each: each.process_index != jax.process_index())
    if dtype not in ("auto", "float32", "bfloat16"):
        raise InputError(f"dtype must be auto, float32 or bfloat16, not {dtype!r}.")
    if dtype == "auto":
        # NVIDIA's GPUs have had bfloat16 products since Ampere.
        lacks = platform == "cpu" or (0, 0) < compute_capability(device) < (8, 0)
        dtype = "float32" if lacks else "bfloat16"
    if isinstance(spec, DecoderSpec):
        check_divisible(spec, mesh.shape)
    has_room = False
    if platform != "cpu":
        memory = usable_bytes(device)
        row = fitting_row(spec, dtype, mesh.shape, memory, remat, token_budget)
        token_budget, remat = row.tokens, row.remat
        needed = _WITH_DROPPED * step_bytes(spec, dtype, mesh.shape, row)
        has_room = memory is not None and needed <= _FILLED * memory
    return Execution(
        mesh=mesh,
        dtype=dtype,
        attention=_choose_attention(attention, device, dtype, spec.head_dim),
        remat=bool(remat),
        joins_products=platform != "cpu" and mesh.shape["tensor"] == 1,
        token_budget=token_budget,
        keeps_dropped=has_room,
    )


class Row(NamedTuple):
    tokens: int
    remat: bool


def fitting_row(
    spec: Spec,
    dtype: str,
    mesh_shape: Mapping[str, int],
    memory: int | None,
    remat: bool | None = None,
    tokens: int | None = None,
) -> Row:
    """The best row for `memory`, given the user's `remat` and `tokens`; else the smallest."""
    rows = [
        Row(tokens or length, recomputes)
        for recomputes, lengths in _ROWS.items()
        for length in lengths
        if remat in (None, recomputes)
    ]
    if memory is None:
        return rows[0]
    fits = (row for row in rows if step_bytes(spec, dtype, mesh_shape, row) <= _FILLED * memory)
    return next(fits, rows[-1])


def step_bytes(spec: Spec, dtype: str, mesh_shape: Mapping[str, int], row: Row) -> int:
    """An estimate of one device's memory in training, which errs on the high side."""
    size, is_classic = jnp.dtype(dtype).itemsize, isinstance(spec, ClassicSpec)
    shapes = spec.layer_shapes
    weights = spec.vocab_size * spec.hidden + spec.depth * sum(a * b for a, b in shapes)
    parts = 1 if is_classic else mesh_shape["fsdp"] * mesh_shape["tensor"]
    # A layer stores about as many numbers a token as its matrices read and write.
    by_layer = sum(a + b for a, b in shapes) * (_CLASSIC_BYTES if is_classic else size)
    stored = 4 * spec.hidden if row.remat else by_layer
    return size * weights // parts + row.tokens * (spec.depth * stored + _WORKING_LAYERS * by_layer)


def _choose_attention(attention: str, device: jax.Device, dtype: str, head_dim: int) -> str:
    try:
        kernel = choose_implementation(attention, device=device, dtype=dtype, head_dim=head_dim)
    except ValueError as error:
        raise InputError(str(error)) from error
    runs = PALLAS_PLATFORMS.get(kernel, device.platform) == device.platform
    if runs and PALLAS_PLATFORMS.get(kernel) == "gpu":
        runs = gpu_can_run(kernel, compute_capability(device), dtype, head_dim)
    if not runs:
        raise InputError(
            f"Attention {kernel!r} cannot run on a {device.platform.upper()} of this kind "
            f"({device.device_kind}) with jax {jax.__version__}, on {dtype} heads of size "
            f"{head_dim}. Use auto."
        )
    return kernel


def check_divisible(spec: DecoderSpec, sizes: Mapping[str, int]) -> None:
    """Refuses mesh axes of sizes that cannot split the model evenly."""
    fsdp, tensor = sizes["fsdp"], sizes["tensor"]
    for axes, size, what, count in (
        ("tensor", tensor, "attention heads", spec.heads),
        ("tensor", tensor, "key-value heads", spec.kv_heads),
        ("tensor", tensor, "MLP features", spec.intermediate),
        ("fsdp x tensor", fsdp * tensor, "hidden features", spec.hidden),
    ):
        if count % size:
            raise InputError(
                f"The mesh has {axes} = {size}, which does not divide the model's {count} {what}. "
                "Choose a size that does, and leave the other devices to the data axis."
            )


def weight_partition(module: str, rank: int) -> P:
    """How the frozen array of `rank` axes in the module of this name is split over the mesh."""
    if rank < 2:
        return P()
    if module == "embed_tokens":
        return _TABLE
    return P("fsdp", "tensor") if module in REDUCING else P("tensor", "fsdp")
