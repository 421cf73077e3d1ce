"""The matrix ceiling: the best rate that JAX or torch reaches on a large product."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.worker import Unavailable, Worker, WorkerError

logger = logging.getLogger(__name__)

# The side of the matrices, and the products between two readings of the clock.
_SIZES = {"cpu": (2048, 1), "gpu": (8192, 10), "tpu": (8192, 10)}
_TRIES = 6
_SLOWEST_PRODUCT = 2.0  # seconds


def measure_ceiling(settings: Settings, deadline: float, dtype: str = "") -> dict[str, float]:
    """FLOP/s, for each framework that can run here, in `dtype` or else the settings' own."""
    rates, (side, products) = {}, _SIZES[settings.platform]
    for framework in ("jax", "torch"):
        task = f"timing.ceiling:{framework}_rate", settings.platform, dtype or settings.dtype
        with contextlib.closing(Worker(framework)) as worker:
            try:
                rates[framework] = worker.call(*task, side // 8, products, deadline=deadline)
                # Without instructions for the type, a large product could take minutes.
                if 2 * side**3 / rates[framework] < _SLOWEST_PRODUCT:
                    rates[framework] = worker.call(*task, side, products, deadline=deadline)
            except (Unavailable, WorkerError) as error:
                logger.warning(f"No matrix ceiling from {framework}: {error}.")
    return rates


def jax_rate(platform: str, dtype: str, side: int, products: int) -> float:
    import jax
    import jax.numpy as jnp

    from calm_kernels.compiling import jit_for

    a, b = jax.random.normal(jax.random.key(0), (2, side, side), dtype)
    precision = "highest" if dtype == "float32" else None
    # A CPU's fast bfloat16 product has a float32 result.
    result = "float32" if platform == "cpu" else dtype
    product = functools.partial(jnp.matmul, precision=precision, preferred_element_type=result)
    plain, transposed = jit_for(platform, product), jit_for(platform, lambda a, b: product(a, b.T))
    forms = [lambda: plain(a, b), lambda: transposed(a, b)]
    return _best_rate(forms, jax.block_until_ready, side, products)


def torch_rate(platform: str, dtype: str, side: int, products: int) -> float:
    import torch

    from experiments.benchmarks.timing.torch_device import torch_device, wait_for

    device = torch_device(platform)
    a, b = torch.randn(2, side, side, dtype=getattr(torch, dtype), device=device)
    return _best_rate([lambda: a @ b, lambda: a @ b.T], lambda _: wait_for(device), side, products)


def _best_rate(
    forms: list[Callable[[], Any]], wait: Callable[[Any], Any], side: int, products: int
) -> float:
    seconds = []
    for multiply in forms * _TRIES:
        started = time.perf_counter()
        wait([multiply() for _ in range(products)])
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 * products / min(seconds)
