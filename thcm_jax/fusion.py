"""Stage 3's message passing: from the earlier admission, then twice within this one."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from common_jax.products import matmul

_LAYERS = 2
_NORM_EPSILON = 1e-5


class Fusion(nn.Module):
    """Walks the lanes an admission at a time, and pools each admission's nodes.

        X ← X + Sᵀ X̃ W              X̃: the earlier admission's nodes after their own fusion
        X ← LayerNorm(X + ReLU(Aᵀ X W))      twice

    Without edges only the layer norms are left.
    """

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "steps lanes nodes hidden"],
        intra: Float[Array, "steps lanes nodes nodes"] | None,
        inter: Float[Array, "steps lanes nodes nodes"] | None,
        pooling: Float[Array, "steps lanes kinds nodes"],
        skipped: Bool[Array, "steps lanes"],
    ) -> Float[Array, "steps lanes kinds hidden"]:
        """A `skipped` slot, which has no node, repeats the slot before it."""
        hidden, start = x.shape[-1], nn.initializers
        scales = self.param("scale", start.ones, (_LAYERS, hidden))
        biases = self.param("bias", start.zeros, (_LAYERS, hidden))
        if intra is not None:
            across = self.param("inter_kernel", start.lecun_normal(), (hidden, hidden))
            within = self.param("intra_kernel", start.lecun_normal(), (_LAYERS, hidden, hidden))

        def step(before: tuple[Array, Array], slot: tuple) -> tuple[tuple[Array, Array], Array]:
            x, intra, inter, pooling, skipped = slot
            if inter is not None:
                x = x + matmul(matmul(inter, before[0]), across)
            for layer in range(_LAYERS):
                if intra is not None:
                    x = x + jax.nn.relu(matmul(matmul(intra, x), within[layer]))
                x = _normalise(x) * scales[layer] + biases[layer]
            kept = skipped[:, None, None]
            after = jnp.where(kept, before[0], x), jnp.where(kept, before[1], pooling @ x)
            return after, after[1]

        nothing = jnp.zeros_like(x[0]), jnp.zeros((*pooling.shape[1:3], hidden))
        return jax.lax.scan(step, nothing, (x, intra, inter, pooling, skipped))[1]


def _normalise(x: Float[Array, "*nodes hidden"]) -> Float[Array, "*nodes hidden"]:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + _NORM_EPSILON)
