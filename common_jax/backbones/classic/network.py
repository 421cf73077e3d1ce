"""BERT, Megatron BERT and GPT-2 over packed rows, in which each segment sees only itself.

"BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding" (Devlin et al.).
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from calm_kernels import AttentionLayout
from calm_kernels.counter_hash import mix
from common_jax.backbones.classic.spec import ClassicSpec
from common_jax.backbones.execution import Execution
from common_jax.backbones.lora import Adapter, LoraSpec, layer_dropout
from common_jax.backbones.packing import PackedRows
from common_jax.backbones.spec import ACTIVATIONS
from common_jax.products import frozen_product
from common_jax.training import stages
from common_jax.training.mesh import SHARDS, constrain, take_rows


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        shape = (self.outputs, x.shape[-1])
        weight = self.param("weight", nn.initializers.normal(0.02), shape, x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,), x.dtype)
        return frozen_product(x, weight) + bias


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:], x.dtype)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], x.dtype)
        centred = x.astype(jnp.float32) - jnp.mean(x, -1, jnp.float32, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + self.epsilon)
        return (unit * weight + bias).astype(x.dtype)


class ClassicLayer(nn.Module):
    """Attention and an MLP, each added to its input, with a norm before or after."""

    spec: ClassicSpec
    lora: LoraSpec
    execution: Execution

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens hidden"],
        layout: AttentionLayout,
        wanted: Int[Array, "outputs"] | None,
        seed: UInt32[Array, ""] | None,
        index: UInt32[Array, ""],
    ) -> Float[Array, "outputs hidden"]:
        """With `wanted`, the other tokens serve as keys and values only, and get no output."""
        spec, execution = self.spec, self.execution
        dropout = layer_dropout(spec, self.lora, seed)

        def project(name: str, x: Array) -> Array:
            outputs, inputs = spec.shape(name)
            y = Linear(outputs, name=name)(x)
            if name in self.lora.targets:
                y += Adapter(self.lora, outputs, inputs, name=f"{name}_lora")(x, dropout)
            return constrain(y, execution.mesh, SHARDS)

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
            mixed = execution.attend(q, k, v, layout, scale=None, window=None)
            return project("mix", mixed.reshape(len(q), -1))

        def mlp(x: Array) -> Array:
            return project("down", ACTIVATIONS[spec.activation](project("up", x)))

        first, second = (
            LayerNorm(spec.norm_epsilon, name=name) for name in ("attention_norm", "output_norm")
        )
        if spec.family.norms_first:
            x = keep(x) + attention(first(x))
            return x + mlp(second(x))
        x = first(keep(x) + attention(x))
        return second(x + mlp(x))


class ClassicTransformer(nn.Module):
    """Packed rows to a state for each pooled slot: BERT's first token's, GPT-2's last, or a mean.

    Variables and attributes are as for `Decoder`.
    """

    spec: ClassicSpec
    lora: LoraSpec
    execution: Execution
    stop: int | None = None

    def __call__(
        self, rows: PackedRows, seed: UInt32[Array, ""] | None = None, by_token: bool = False
    ) -> Float[Array, "pooled hidden"]:
        """`seed` turns LoRA's dropout on. `by_token` gives the states that a mean would pool."""
        spec, execution, weights = self.spec, self.execution, self.variables["params"]
        wanted = None if by_token or rows.own is not None else rows.pooled
        if wanted is not None and not spec.family.causal:
            wanted -= take_rows(rows.positions, rows.pooled, execution.mesh)
        dtype = "float32" if wanted is None else execution.activation_dtype
        every, final = execution.layouts(rows, wanted, spec.head_dim, [None], spec.family.causal)

        norm = LayerNorm(spec.norm_epsilon, parent=None).bind({"params": weights["outer_norm"]})
        if rows.states is None:
            first, x = 0, weights["words"][rows.tokens].astype(dtype)
            x += weights["types"][0] if spec.token_types else 0
            x += weights["positions"][rows.positions]
            x = x if spec.family.norms_first else norm(x)
        else:
            first, x = self.lora.first_layer, rows.states.astype(dtype)
        x = constrain(x, execution.mesh, SHARDS)
        for index in range(spec.depth)[first : self.stop]:
            name, lora = f"layers_{index}", self.lora.of_layer(index)
            own = {kind: held[name] for kind, held in self.variables.items() if name in held}
            queries = (final, wanted) if index == spec.depth - 1 else (every, None)
            own_seed = mix(seed) + index if seed is not None and lora.targets else None
            layer = ClassicLayer(spec, lora, execution, parent=None)
            x = _apply(layer, own, x, *queries, own_seed, np.uint32(index))
        x = norm(x) if spec.family.norms_first and self.stop is None else x
        return x if by_token or rows.own is None else execution.means(x, rows)


@stages.layer
def _apply(
    layer: ClassicLayer, variables: dict[str, Any], *inputs: Any
) -> Float[Array, "tokens hidden"]:
    run: Any = jax.checkpoint(layer.apply) if layer.execution.remat else layer.apply
    return constrain(run(variables, *inputs), layer.execution.mesh, SHARDS)
