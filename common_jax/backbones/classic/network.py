"""BERT, its relatives and GPT-2 over packed rows, in which each segment sees only itself.

"BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding" (Devlin et al.).
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from calm_kernels import AttentionLayout
from calm_kernels.counter_hash import mix
from common_jax.backbones.classic.spec import ClassicSpec, RotaryLayer
from common_jax.backbones.execution import Execution
from common_jax.backbones.lora import Adapter, LoraSpec, layer_dropout
from common_jax.backbones.packing import PackedRows
from common_jax.backbones.rope import read_rope, rotate, rotations
from common_jax.backbones.spec import ACTIVATIONS
from common_jax.products import frozen_product
from common_jax.training import stages
from common_jax.training.mesh import SHARDS, constrain, take_rows


class Linear(nn.Module):
    outputs: int
    biased: bool

    @nn.compact
    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        shape = (self.outputs, x.shape[-1])
        weight = self.param("weight", nn.initializers.normal(0.02), shape, x.dtype)
        y = frozen_product(x, weight)
        if not self.biased:
            return y
        return y + self.param("bias", nn.initializers.zeros, (self.outputs,), x.dtype)


class LayerNorm(nn.Module):
    epsilon: float
    biased: bool

    @nn.compact
    def __call__(self, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:], x.dtype)
        centred = x.astype(jnp.float32) - jnp.mean(x, -1, jnp.float32, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + self.epsilon)
        y = unit * weight
        if self.biased:
            y += self.param("bias", nn.initializers.zeros, x.shape[-1:], x.dtype)
        return y.astype(x.dtype)


class View(NamedTuple):
    """What a layer's attention is told of the row."""

    layout: AttentionLayout
    rotation: Float[Array, "tokens rotated"] | None  # None where positions are learned
    wanted: Int[Array, "outputs"] | None  # the other tokens are only keys and values


class ClassicLayer(nn.Module):
    """Attention and an MLP, each added to its input, with a norm before or after."""

    spec: ClassicSpec
    lora: LoraSpec
    execution: Execution
    has_attention_norm: bool

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens hidden"],
        view: View,
        seed: UInt32[Array, ""] | None,
        index: UInt32[Array, ""],
    ) -> Float[Array, "outputs hidden"]:
        spec, execution, (layout, rotation, wanted) = self.spec, self.execution, view
        dropout = layer_dropout(spec, self.lora, seed)

        def project(name: str, x: Array) -> Array:
            outputs, inputs = spec.shape(name)
            y = Linear(outputs, name not in spec.unbiased, name=name)(x)
            if name in self.lora.targets:
                y += Adapter(self.lora, outputs, inputs, name=f"{name}_lora")(x, dropout)
            return constrain(y, execution.mesh, SHARDS)

        def norm(name: str, x: Array) -> Array:
            return LayerNorm(spec.norm_epsilon, name not in spec.unbiased, name=name)(x)

        def keep(x: Array) -> Array:
            return x if wanted is None else take_rows(x, wanted, execution.mesh)

        def attention(x: Array) -> Array:
            if "qkv" in spec.family.matrices:
                q, k, v = jnp.split(project("qkv", x), 3, axis=-1)
                q = keep(q)
            else:
                q, k, v = project("query", keep(x)), project("key", x), project("value", x)
            q = q / (index + 1).astype(q.dtype) if spec.scale_by_layer else q
            q, k, v = (y.reshape(len(y), spec.heads, -1) for y in (q, k, v))
            if rotation is not None:
                q, k = rotate(q, keep(rotation)), rotate(k, rotation)
            mixed = execution.attend(q, k, v, layout, scale=None, window=None)
            return project("mix", mixed.reshape(len(q), -1))

        def mlp(x: Array) -> Array:
            activation, up = ACTIVATIONS[spec.activation], project("up", x)
            if not spec.family.gated:
                return project("down", activation(up))
            gate, up = jnp.split(up, 2, axis=-1)
            return project("down", activation(gate) * up)

        if spec.family.norms_first:
            x = keep(x) + attention(norm("attention_norm", x) if self.has_attention_norm else x)
            return x + mlp(norm("output_norm", x))
        x = norm("attention_norm", keep(x) + attention(x))
        return norm("output_norm", x + mlp(x))


class ClassicTransformer(nn.Module):
    """Packed rows to a state for each pooled slot: BERT's first token's, GPT-2's last, or a mean.

    Variables and attributes are as for `Decoder`.
    """

    spec: ClassicSpec
    lora: LoraSpec
    execution: Execution
    stop: int | None = None
    taps: tuple[int, ...] = ()

    def __call__(
        self, rows: PackedRows, seed: UInt32[Array, ""] | None = None, by_token: bool = False
    ) -> Float[Array, "pooled hidden"]:
        """`seed` turns LoRA's dropout on. `by_token` gives the states that a mean would pool."""
        spec, execution = self.spec, self.execution
        wanted = None if by_token or rows.own is not None else rows.pooled
        if wanted is not None and not spec.family.causal:
            wanted -= take_rows(rows.positions, rows.pooled, execution.mesh)
        dtype = "float32" if wanted is None else execution.activation_dtype
        views = self._views(rows, wanted)

        def final(x: Array) -> Array:
            return self._norm("outer_norm", x) if spec.family.norms_first else x

        if rows.states is None:
            first, tapped, x = 0, list[Array](), self._embed(rows, dtype)
        else:
            first, (*tapped, x) = self.lora.first_layer, rows.by_layer(spec.hidden, dtype)
        x = constrain(x, execution.mesh, SHARDS)
        for index in range(spec.depth)[first : self.stop]:
            if index in self.taps:
                tapped.append(final(x))
            name, lora = f"layers_{index}", self.lora.of_layer(index)
            own = {kind: held[name] for kind, held in self.variables.items() if name in held}
            own_seed = mix(seed) + index if seed is not None and lora.targets else None
            layer = ClassicLayer(spec, lora, execution, spec.has_attention_norm(index), parent=None)
            x = _apply(layer, own, x, views[index], own_seed, np.uint32(index))
        x = jnp.concatenate([*tapped, final(x) if self.stop is None else x], axis=-1)
        return x if by_token or rows.own is None else execution.means(x, rows)

    @nn.nowrap
    def _embed(self, rows: PackedRows, dtype: str) -> Float[Array, "tokens hidden"]:
        spec, tables = self.spec, self.variables["params"]
        x = tables["words"][rows.tokens].astype(dtype)
        if spec.token_types:
            x += tables["types"][0]
        if not spec.rotary:
            x += tables["positions"][spec.first_position + rows.positions]
        if spec.family.embedding_norm:
            return self._norm("embedding_norm", x)
        return x if spec.family.norms_first else self._norm("outer_norm", x)

    @nn.nowrap
    def _norm(self, name: str, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
        norm = LayerNorm(self.spec.norm_epsilon, name not in self.spec.unbiased, parent=None)
        return norm.bind({"params": self.variables["params"][name]})(x)

    @nn.nowrap
    def _views(self, rows: PackedRows, wanted: Int[Array, "outputs"] | None) -> list[View]:
        """One for each layer. They differ only in arrays, so local and global ones share a program.

        The last layer computes only the `wanted` tokens.
        """
        spec = self.spec

        def inner_and_last(kind: RotaryLayer | None) -> tuple[View, View]:
            reach, rotation = None, None
            if kind is not None:
                rope = read_rope({"rope_theta": kind.theta}, spec.head_dim, spec.max_positions)
                reach, rotation = kind.reach, rotations(rope, rows.positions, rows.long)
            every, final = self.execution.layouts(
                rows, wanted, spec.head_dim, [None], spec.family.causal, reach
            )
            return View(every, rotation, None), View(final, rotation, wanted)

        kinds = spec.rotary or (None,) * spec.depth
        views = {kind: inner_and_last(kind) for kind in dict.fromkeys(kinds)}
        return [*(views[kind][0] for kind in kinds[:-1]), views[kinds[-1]][1]]


@stages.layer
def _apply(
    layer: ClassicLayer, variables: dict[str, Any], *inputs: Any
) -> Float[Array, "tokens hidden"]:
    run: Any = jax.checkpoint(layer.apply) if layer.execution.remat else layer.apply
    return constrain(run(variables, *inputs), layer.execution.mesh, SHARDS)
