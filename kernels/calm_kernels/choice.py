"""Which attention kernel a device gets, and the check that it must pass there before it is used."""

import functools
import importlib.util
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from calm_kernels.compiling import jit_for
from calm_kernels.layout import attention_layout

IMPLEMENTATIONS = ("reference", "xla", "pallas_gpu", "pallas_tpu", "xla_batched", "mosaic_gpu")
PALLAS_PLATFORMS = {"pallas_gpu": "gpu", "mosaic_gpu": "gpu", "pallas_tpu": "tpu"}
NO_TRITON = (
    f"pallas_gpu needs Pallas's Triton backend, which jax {jax.__version__} lacks. Use the "
    'implementation auto, or pip install "jax[cuda13]<0.12.2".'
)

_HOPPER = (9, 0)
# Other GPUs give a program 99 KiB of shared memory, too little for heads wider than 128.
_ROOMY_GPUS = ((8, 0), (9, 0), (10, 0))
# Of the largest entry. bfloat16 keeps 8 bits, and a kernel rounds its weights and its result.
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}


def choose_implementation(
    implementation: str = "auto",
    platform: str | None = None,
    *,
    device: jax.Device | None = None,
    dtype: DTypeLike = "bfloat16",
    head_dim: int = 128,
) -> str:
    """The implementation that a name means on a device, for heads of this type and size.

    The device is JAX's first by default. Given only a `platform` that is not here, it stands for
    an H100 or a TPU.
    """
    if implementation != "auto":
        if implementation not in IMPLEMENTATIONS:
            raise ValueError(
                f"Unknown attention implementation {implementation!r}; "
                f"choose auto, {', '.join(IMPLEMENTATIONS)}."
            )
        return implementation
    platform = "gpu" if platform == "cuda" else platform
    if device is None and platform in (None, jax.default_backend()):
        device = jax.local_devices()[0]
    platform = device.platform if device else platform
    if platform != "gpu":
        return "pallas_tpu" if platform == "tpu" else "xla"
    capability = compute_capability(device) if device else _HOPPER
    # Mosaic's kernels are often faster on Hopper, but cost more to launch, so a step is not.
    able = (n for n in ("pallas_gpu", "mosaic_gpu") if gpu_can_run(n, capability, dtype, head_dim))
    return next(able, "xla_batched")


def compute_capability(device: jax.Device) -> tuple[int, ...]:
    """An NVIDIA GPU's, such as (9, 0); for any other device, (0, 0)."""
    parts = str(getattr(device, "compute_capability", "")).split(".")
    return tuple(map(int, parts)) if all(map(str.isdigit, parts)) else (0, 0)


def gpu_can_run(kernel: str, capability: tuple[int, ...], dtype: DTypeLike, head_dim: int) -> bool:
    """It must be asked before tracing: compiling wgmma for Blackwell ends the process."""
    if kernel == "mosaic_gpu":
        return capability[0] == 9 and jnp.dtype(dtype) == jnp.bfloat16 and head_dim <= 256
    widest = 256 if capability in _ROOMY_GPUS else 128
    return capability >= (8, 0) and head_dim <= widest and has_triton()


def has_triton() -> bool:
    """It imports Pallas, which is slow, so ask only for a GPU."""
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None


def needs_check(kernel: str, dtype: DTypeLike, head_dim: int) -> bool:
    """Whether it is this device's Pallas kernel. One that no GPU could run raises its own error."""
    if (platform := PALLAS_PLATFORMS.get(kernel)) != jax.default_backend():
        return False
    return platform != "gpu" or gpu_can_run(kernel, _HOPPER, dtype, head_dim)


@functools.cache
def checked(attend: Callable, kernel: str, dtype: str, head_dim: int, windowed: bool) -> str:
    """`kernel`, if it matches dense attention on a small case here; else an XLA form."""
    # JAX's traces and meshes belong to a thread, and the caller may be inside either.
    with ThreadPoolExecutor(1) as thread:
        fault = thread.submit(_fault, attend, kernel, dtype, head_dim, windowed).result()
    if fault is None:
        return kernel
    fallback = "xla_batched" if PALLAS_PLATFORMS[kernel] == "gpu" else "xla"
    warnings.warn(
        f"The attention kernel {kernel} failed its check on this device ({fault}), so the slower "
        f"{fallback} runs instead. Please report this, with jax {jax.__version__} and "
        f"{jax.local_devices()[0].device_kind}.",
        stacklevel=2,
    )
    return fallback


def _fault(attend: Callable, kernel: str, dtype: str, head_dim: int, windowed: bool) -> str | None:
    """On a prefix of 140 tokens with two branches, and then a segment of its own."""
    lengths = [140, 70, 130, 44]
    positions = np.r_[0:210, 140:270, 0:44]
    layout = attention_layout(np.arange(384), np.repeat([340, 210, 340, 384], lengths), positions)
    random = np.random.default_rng(0)
    arrays = [
        random.standard_normal((384, n, head_dim)).astype(jnp.dtype(dtype)) for n in (4, 2, 2, 4)
    ]
    try:
        worst = np.max(kernel_errors(attend, kernel, layout, arrays, 100 if windowed else None))
    except Exception as error:  # a compiler or a driver may fail in any way
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line[:200]}"
    return None if worst <= TOLERANCES[dtype] else f"it is wrong by {worst:.1e}"


def kernel_errors(
    attend: Callable, kernel: str, layout: object, arrays: list[np.ndarray], window: int | None
) -> list[float]:
    """The errors of a kernel's output and of its three gradients, as shares of the largest entry.

    They are against dense attention in float32. `arrays` are q, k, v and the output's gradient.
    """

    @functools.partial(jit_for, jax.default_backend(), static_argnums=(0, 1))
    def passes(name: str, dtype: str, layout: object, *arrays: jax.Array) -> tuple:
        *qkv, d_out = (x.astype(dtype) for x in arrays)
        options = d_out.shape[-1] ** -0.5, window, name, False
        out, pull_back = jax.vjp(lambda *qkv: attend(*qkv, layout, *options), *qkv)
        return out, *pull_back(d_out)

    expected = jax.device_get(passes("reference", "float32", layout, *arrays))
    found = jax.device_get(passes(kernel, arrays[0].dtype.name, layout, *arrays))
    pairs = zip(found, expected, strict=True)
    return [float(np.abs(a.astype(np.float32) - b).max() / np.abs(b).max()) for a, b in pairs]
