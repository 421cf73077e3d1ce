"""What XLA is told when it compiles one of the project's programs."""

from collections.abc import Callable
from typing import Any

import jax

COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # XLA's default leaves half of AVX-512 idle. Other processors ignore this.
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    # Products go to cuBLAS. XLA would otherwise compile and time many kernels of its own for each,
    # which takes minutes in exact float32, and may choose another rounding in every process.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
}


def jit_for(platform: str, function: Callable, **options: Any) -> Any:
    """`jax.jit` with the platform's compiler options. JAX allows those only outside any other."""
    return jax.jit(function, compiler_options=COMPILER_OPTIONS.get(platform, {}), **options)
