"""The accelerator suite: all that matters most on a device that is lent for a few minutes."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from calm_kernels import attention_layout, choose_implementation
from calm_kernels.attention import unchecked_attention
from calm_kernels.choice import TOLERANCES, compute_capability, gpu_can_run, kernel_errors
from experiments.benchmarks.attention import suite as attention
from experiments.benchmarks.attention.job import row_mask
from experiments.benchmarks.calm import throughput
from experiments.benchmarks.calm.random_model import random_model
from experiments.benchmarks.reporting import columns
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.timing.ceiling import measure_ceiling
from experiments.benchmarks.timing.worker import Unavailable, Worker, WorkerError
from experiments.markdown import Column, Row

logger = logging.getLogger(__name__)

# The share of the time by which each stage must end, so that one that hangs cannot take it all.
_KERNELS_BY, _CEILING_BY, _ATTENTION_BY = 0.2, 0.3, 0.45
_STEP_PEERS = {"cpu": ("grouped", "padded"), "gpu": ("varlen", "compiled", "grouped")}

_COLUMNS = (
    Column("Kernel", "kernel"),
    Column("Case", "label"),
    Column("Errors", "errors", lambda errors: ", ".join(f"{n} {e:.0e}" for n, e in errors.items())),
    Column("Allowed", "tolerance", "{:.0e}".format),
    *columns.OUTCOME,
)
_NOTES = ("Errors are against dense attention in float32, as shares of the largest entry.",)


class KernelCase(NamedTuple):
    """With `pooled`, only some tokens ask, as in the last layer."""

    dtype: str
    mix: str
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None = None
    pooled: bool = False
    kernel: str = "auto"


CASES = (
    KernelCase("bfloat16", "notes", 4, 2, 128),
    KernelCase("bfloat16", "tree", 4, 1, 128, pooled=True),
    KernelCase("bfloat16", "single", 2, 1, 256, window=100),
    KernelCase("bfloat16", "notes", 2, 2, 96),
    KernelCase("float32", "tree", 3, 1, 64, window=8),
)
# Whichever `auto` chooses, a GPU checks the others too.
GPU_CASES = (
    *(case._replace(kernel="mosaic_gpu") for case in CASES if case.dtype == "bfloat16"),
    CASES[0]._replace(kernel="xla_batched"),
)


def run(report: Report, deadline: float) -> None:
    """Stages come in order of importance, and those that the deadline cuts off say so."""
    settings = report.settings

    def by(share: float) -> float:
        return deadline - (1 - share) * settings.deadline

    _check_kernels(report, CASES + GPU_CASES * (settings.platform == "gpu"), by(_KERNELS_BY))
    if report.faults():
        logger.error("The kernel is wrong on this device, so nothing is timed.")
        return
    report.ceiling = measure_ceiling(settings, by(_CEILING_BY))
    cases = [attention.Case("notes", n * settings.row_tokens, backward=True) for n in (1, 10)]
    attention.compare(report, cases, settings.contenders, by(_ATTENTION_BY))
    peers = settings.contenders or _STEP_PEERS.get(settings.platform, ("unshared",))
    stages = [("training", shape) for shape in settings.shapes] + [("scoring", "questions")]
    with random_model(settings, deadline) as model:
        for task, shape in stages:
            throughput.compare(report, task, model, shape, peers, deadline)


def _check_kernels(report: Report, cases: Sequence[KernelCase], deadline: float) -> None:
    """Adds the section "kernels"."""
    section = report.sections["kernels"] = Section(_COLUMNS, _NOTES)
    logger.info("Checking the kernel's results.")
    with contextlib.closing(Worker("jax")) as worker:
        for case in cases:
            section.cases[case] = [_check(report, worker, case, deadline)]
            report.save()


def _check(report: Report, worker: Worker, case: KernelCase, deadline: float) -> Row:
    # Not a whole number of tiles, and short enough for the dense reference.
    tokens = min(report.settings.row_tokens, 4096) - 7
    label = f"{case.dtype}, {case.mix}, {case.heads}/{case.kv_heads} heads of {case.head_dim}"
    label += f", window {case.window}" * bool(case.window) + ", pooled" * case.pooled
    tolerance, seed = TOLERANCES[case.dtype], report.settings.seed
    row = {"contender": "ours", "label": label, "tokens": tokens, "tolerance": tolerance}
    try:
        found = worker.call("accelerator:case_errors", case, tokens, seed, deadline=deadline)
    except (Unavailable, WorkerError) as error:
        return row | {"status": error.status, "reason": str(error)}
    if wrong := [f"{n} by {e:.1e}" for n, e in found["errors"].items() if not e <= tolerance]:
        # JSON cannot hold a NaN, so the errors go in words.
        return row | {"status": "disagrees", "reason": f"it is wrong in {', '.join(wrong)}"}
    return row | found | {"status": "ok"}


def case_errors(case: KernelCase, tokens: int, seed: int) -> dict[str, Any]:
    """The kernel's name, and the errors of its output and its three gradients."""
    kernel = choose_implementation(case.kernel, dtype=case.dtype, head_dim=case.head_dim)
    capability = compute_capability(jax.local_devices()[0])
    if kernel == "mosaic_gpu" and not gpu_can_run(kernel, capability, case.dtype, case.head_dim):
        raise Unavailable("mosaic_gpu needs a Hopper GPU")
    q_stop, positions = row_mask(case.mix, tokens, seed), np.zeros(tokens, np.int32)
    for key, stop in enumerate(q_stop):
        positions[key + 1 : stop] += 1
    layout = attention_layout(np.arange(tokens), q_stop, positions)
    queries = np.arange(0, tokens, 7 if case.pooled else 1)
    if case.pooled:
        layout = layout.select_queries(jnp.asarray(queries))
    random = np.random.default_rng(seed)
    q, k = (len(queries), case.heads, case.head_dim), (tokens, case.kv_heads, case.head_dim)
    arrays = [random.standard_normal(shape).astype(jnp.dtype(case.dtype)) for shape in (q, k, k, q)]
    errors = kernel_errors(unchecked_attention, kernel, layout, arrays, case.window)
    return {"kernel": kernel, "errors": dict(zip(("out", "dq", "dk", "dv"), errors, strict=True))}
