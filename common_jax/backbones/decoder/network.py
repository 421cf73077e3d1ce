"""One decoder for every family, over packed rows. Modules keep the checkpoints' names."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from calm_kernels import AttentionLayout
from calm_kernels.flash import KEPT, kept
from common_jax.backbones.decoder.spec import REDUCING, DecoderSpec
from common_jax.backbones.execution import Execution
from common_jax.backbones.lora import DROPPED, Adapter, Dropout, LoraSpec, layer_dropout
from common_jax.backbones.packing import PackedRows
from common_jax.backbones.rope import rotate, rotations
from common_jax.backbones.spec import ACTIVATIONS
from common_jax.training import stages
from common_jax.training.mesh import SHARDS, constrain, take_rows

_MATRIX = nn.initializers.normal(0.02)


class Norm(nn.Module):
    """x / rms(x) times a weight, over the last axis."""

    spec: DecoderSpec

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        neutral = nn.initializers.zeros if self.spec.gemma_norms else nn.initializers.ones
        weight = self.param("weight", neutral, x.shape[-1:], x.dtype)
        wide = x.astype(jnp.float32)
        scale = jax.lax.rsqrt(kept(jnp.mean(wide**2, -1, keepdims=True)) + self.spec.norm_epsilon)
        if self.spec.gemma_norms:
            return (wide * scale * (1 + weight.astype(jnp.float32))).astype(x.dtype)
        return (wide * scale).astype(x.dtype) * weight


class Embedding(nn.Module):
    """The token table."""

    spec: DecoderSpec
    execution: Execution

    @nn.compact
    def __call__(self, rows: PackedRows, dtype: str) -> Float[Array, "tokens hidden"]:
        shape = (self.spec.vocab_size, self.spec.hidden)
        table = self.param("weight", _MATRIX, shape, self.execution.dtype)
        scale = jnp.array(self.spec.embedding_scale, dtype)
        return scale * self.execution.look_up(table, rows.tokens).astype(dtype)


class Projection(nn.Module):
    """The frozen weight and the bias of the linear map that the module's name stands for."""

    spec: DecoderSpec
    execution: Execution

    @nn.compact
    def __call__(self) -> tuple[Float[Array, "outputs inputs"], Float[Array, "outputs"] | None]:
        shape, dtype = self.spec.shape(str(self.name)), self.execution.dtype
        weight = self.param("weight", _MATRIX, shape, dtype)
        if self.name not in self.spec.biased:
            return weight, None
        return weight, self.param("bias", nn.initializers.zeros, shape[:1], dtype)


class Layer(nn.Module):
    """Attention and a gated MLP, each added to the residual stream. They work in `dtype`."""

    spec: DecoderSpec
    lora: LoraSpec
    execution: Execution
    window: int | None
    dtype: str

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens hidden"],
        rotation: Float[Array, "tokens rotated"],
        layout: AttentionLayout,
        wanted: Int[Array, "outputs"] | None,
        dropout: Dropout | None,
    ) -> Float[Array, "outputs hidden"]:
        """With `wanted`, the other tokens serve as keys and values only, and get no output."""
        spec, execution = self.spec, self.execution
        adapters = {
            name: Adapter(self.lora, *spec.shape(name), name=f"{name}_lora")
            for name in self.lora.targets
        }

        def project(x: Array, *names: str) -> list[Array]:
            return self._project(x.astype(self.dtype), names, adapters, dropout)

        def norm(name: str, x: Array) -> Array:
            return Norm(spec, name=name)(x)

        def keep(x: Array) -> Array:
            return x if wanted is None else take_rows(x, wanted, execution.mesh)

        normed = norm("input_layernorm", x)
        if wanted is None:
            qkv = project(normed, "q_proj", "k_proj", "v_proj")
        else:
            qkv = project(keep(normed), "q_proj") + project(normed, "k_proj", "v_proj")
        q, k, v = (y.reshape(len(y), -1, spec.head_dim) for y in qkv)
        if spec.qk_norm:
            q, k = norm("q_norm", q), norm("k_norm", k)
        q, k = rotate(q, keep(rotation)), rotate(k, rotation)
        mixed = execution.attend(q, k, v, layout, spec.attention_scale, self.window)
        [update] = project(mixed.reshape(len(mixed), -1), "o_proj")

        if spec.gemma_norms:
            x = kept(keep(x) + norm("post_attention_layernorm", update))
            normed = norm("pre_feedforward_layernorm", x)
        else:
            x = kept(keep(x) + update)
            normed = norm("post_attention_layernorm", x)
        gate, up = project(normed, "gate_proj", "up_proj")
        [update] = project(ACTIVATIONS[spec.activation](gate) * up, "down_proj")
        return x + (norm("post_feedforward_layernorm", update) if spec.gemma_norms else update)

    @nn.nowrap
    def _project(
        self,
        x: Float[Array, "tokens inputs"],
        names: Sequence[str],
        adapters: Mapping[str, Adapter],
        dropout: Dropout | None,
    ) -> list[Float[Array, "tokens _"]]:
        """The projections that read `x`, each with its adapter's update."""
        spec, execution = self.spec, self.execution
        weights, biases = zip(*(Projection(spec, execution, name=n)() for n in names), strict=True)
        lows, ups = {}, []
        for name, weight in zip(names, weights, strict=True):
            matrix, start = spec.stored_as(name)
            if matrix in adapters and matrix not in lows:
                lows[matrix] = kept(adapters[matrix].down(x, dropout))
            rows = slice(start, start + len(weight))
            ups.append((matrix, adapters[matrix].up()[rows]) if matrix in adapters else None)
        ys = execution.project(names[0] in REDUCING, x, weights, lows, ups)
        return [y if b is None else y + b for y, b in zip(ys, biases, strict=True)]


class Decoder(nn.Module):
    """Packed rows to a state for each pooled slot: its last token's, or the mean over its range.

    Variables: the frozen weights in "params", and the adapters in "lora". Rows that carry
    `states` start at the first layer with adapters.

    Attributes:
        stop: gives the stream that enters this layer, and runs no further.
        taps: the streams that enter these layers are normed as the last is, and stand before it
            in each state. Only a mean, or states by token, can have them.
    """

    spec: DecoderSpec
    lora: LoraSpec
    execution: Execution
    stop: int | None = None
    taps: tuple[int, ...] = ()

    @nn.compact
    def __call__(
        self, rows: PackedRows, seed: UInt32[Array, ""] | None = None, by_token: bool = False
    ) -> Float[Array, "pooled hidden"]:
        """`seed` turns LoRA's dropout on. `by_token` gives the states that a mean would pool."""
        spec, execution = self.spec, self.execution
        wanted = None if by_token or rows.own is not None else rows.pooled
        # A mean needs a float32 stream. To score, the products' results are kept in float32 too.
        stream = "float32" if wanted is None else execution.activation_dtype
        dtype = "float32" if by_token else execution.activation_dtype
        windows = [layer.window for layer in spec.layers]
        every, final = execution.layouts(rows, wanted, spec.head_dim, windows, causal=True)
        ropes = dict.fromkeys(layer.rope for layer in spec.layers)
        rotation = {rope: rotations(rope, rows.positions, rows.long) for rope in ropes}

        norm, tapped = Norm(spec, name="norm"), list[Array]()
        if rows.states is None:
            first, x = 0, Embedding(spec, execution, name="embed_tokens")(rows, stream)
        else:
            first, (*tapped, x) = self.lora.first_layer, rows.by_layer(spec.hidden, stream)
        for index in range(spec.depth)[first : self.stop]:
            if index in self.taps:
                tapped.append(norm(x))
            name, layer, lora = f"layers_{index}", spec.layers[index], self.lora.of_layer(index)
            fields = spec, lora, execution, layer.window, dtype
            # Where only the last tokens' states are wanted, the last layer skips most of its work.
            queries = (final, wanted) if index == spec.depth - 1 else (every, None)
            dropout = layer_dropout(spec, lora, seed, f"{name}/")
            inputs = x, rotation[layer.rope], *queries, dropout
            if self.is_initializing():
                x = Layer(*fields, name=name)(*inputs)
            else:
                own = {kind: held[name] for kind, held in self.variables.items() if name in held}
                x = _apply(Layer(*fields, parent=None), own, *inputs)
        x = jnp.concatenate([*tapped, norm(x) if self.stop is None else x], axis=-1)
        return x if by_token or rows.own is None else execution.means(x, rows)


@stages.layer
def _apply(layer: Layer, variables: dict[str, Any], *inputs: Any) -> Float[Array, "tokens hidden"]:
    """Only the results of products and attention are stored, and with `remat` not even those.

    The backward pass repeats the rest: norms, activations, dropout, and the gathering of weights.
    """
    wanted = (KEPT, DROPPED) if layer.execution.keeps_dropped else (KEPT,)
    stored = () if layer.execution.remat else wanted
    policy = jax.checkpoint_policies.save_only_these_names(*stored)
    x: Any = jax.checkpoint(layer.apply, policy=policy)(variables, *inputs)
    return constrain(x, layer.execution.mesh, SHARDS)
