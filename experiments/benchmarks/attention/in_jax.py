"""The attention contenders that run in JAX."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from calm_kernels import attention_layout, packed_attention, prepare_layout
from calm_kernels.choice import compute_capability, gpu_can_run
from calm_kernels.compiling import jit_for
from experiments.benchmarks.attention.job import AttentionJob
from experiments.benchmarks.timing.worker import Contender, Unavailable

Heads = Float[Array, "tokens heads dim"]


class _Attention(Contender):
    """`attend(q, k, v, mask)`, compiled ahead of time. The mask is built once, as for a batch."""

    def __init__(
        self, job: AttentionJob, attend: Callable[..., Array], arrays: list[np.ndarray], mask: Any
    ) -> None:
        def passes(q: Heads, k: Heads, v: Heads, d_out: Heads, mask: Any) -> tuple[Heads, ...]:
            if not job.backward:
                return (attend(q, k, v, mask),)
            out, pull_back = jax.vjp(lambda *qkv: attend(*qkv, mask), q, k, v)
            return out, *pull_back(d_out)

        self._job = job
        self._arguments = *(jnp.asarray(x, job.settings.dtype) for x in arrays), mask
        started = time.perf_counter()
        self._program = jit_for(job.settings.platform, passes).lower(*self._arguments).compile()
        self._compile_seconds = time.perf_counter() - started
        memory: Any = self._program.memory_analysis()
        self._bytes = (
            memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        )
        job.require(self._bytes)

    def outputs(self) -> list[np.ndarray]:
        results = self._program(*self._arguments)
        return [np.asarray(x)[self._job.compared].astype(np.float32) for x in results]

    def run(self, turn: int) -> None:
        for _ in range(self._job.settings.calls):
            results = self._program(*self._arguments)
        jax.block_until_ready(results)

    def facts(self) -> dict[str, Any]:
        return {"compile_seconds": self._compile_seconds, "program_bytes": self._bytes}


class Packed(_Attention):
    """`packed_attention`, in one of its implementations."""

    def __init__(self, job: AttentionJob, kernel: str = "auto") -> None:
        def attend(q: Heads, k: Heads, v: Heads, layout: Any) -> Heads:
            return packed_attention(q, k, v, layout, implementation=kernel)

        if kernel == "reference":
            job.require_dense(4 * job.heads * len(job.q_stop) ** 2)
        if kernel == "mosaic_gpu":
            capability = compute_capability(jax.local_devices()[0])
            if not gpu_can_run(kernel, capability, job.settings.dtype, job.head_dim):
                raise Unavailable("it needs a Hopper GPU and bfloat16")
        layout = attention_layout(np.arange(len(job.q_stop)), job.q_stop)
        layout = prepare_layout(layout, job.head_dim, job.settings.dtype, None, kernel)
        super().__init__(job, attend, job.arrays(), layout)


class Cudnn(_Attention):
    """cuDNN's packed layout, which JAX offers only in a private module.

    Before jax 0.11.2 it scales the keys' offsets by the number of query heads, so each query head
    gets its own copy of k and v. Making the copies and summing their gradients are not timed.
    """

    def __init__(self, job: AttentionJob) -> None:
        from jax._src.cudnn import fused_attention_stablehlo as cudnn

        def attend(q: Heads, k: Heads, v: Heads, bounds: tuple[Array, Array]) -> Heads:
            lengths, offsets = bounds
            return cudnn.dot_product_attention(
                *(q[None], k[None], v[None]),
                q_seqlen=lengths,
                kv_seqlen=lengths,
                q_offsets=offsets,
                kv_offsets=offsets,
                scale=job.head_dim**-0.5,
                mask_type=cudnn.MaskType.PADDING_CAUSAL,
            )[0]

        offsets = job.offsets()
        q, k, v, d_out = job.arrays()
        if jax.__version_info__ < (0, 11, 2):
            k, v = (np.repeat(x, job.heads // job.kv_heads, axis=1) for x in (k, v))
        bounds = jnp.asarray(np.diff(offsets)[None]), jnp.asarray(offsets[None])
        super().__init__(job, attend, [q, k, v, d_out], bounds)

    def outputs(self) -> list[np.ndarray]:
        job, results = self._job, super().outputs()
        copies = (x.reshape(len(x), job.kv_heads, -1, job.head_dim) for x in results[2:])
        return results[:2] + [x.sum(axis=2) for x in copies]
