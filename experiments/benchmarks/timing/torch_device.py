"""The device that the torch peers run on, which is JAX's, and their kernel for packed rows."""

import inspect

import torch
from jaxtyping import Float, Int
from torch.nn.attention import varlen

from experiments.benchmarks.timing.worker import Unavailable

_TAKES_GROUPED_HEADS = "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters


def torch_device(platform: str) -> torch.device:
    if platform == "cpu":
        return torch.device("cpu")
    if platform != "gpu" or not torch.cuda.is_available():
        raise Unavailable(f"torch {torch.__version__} cannot use this {platform.upper()}")
    return torch.device("cuda")


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def causal_varlen(
    q: Float[torch.Tensor, "tokens heads dim"],
    k: Float[torch.Tensor, "tokens kv_heads dim"],
    v: Float[torch.Tensor, "tokens kv_heads dim"],
    offsets: Int[torch.Tensor, "bounds"],
    longest: int,
    scale: float | None = None,
    window: int | None = None,
) -> Float[torch.Tensor, "tokens heads dim"]:
    """`varlen_attn`. In torch 2.11 each query head needs its own copy of the keys and values."""
    group, options = q.shape[1] // k.shape[1], {}
    if _TAKES_GROUPED_HEADS:
        options["enable_gqa"] = group > 1
    elif group > 1:
        k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
    sizes = (window - 1 if window else -1, 0)
    return varlen.varlen_attn(
        q, k, v, offsets, offsets, longest, longest, scale=scale, window_size=sizes, **options
    )
