"""The attention contenders that run in torch, each with its arrays in the order it likes."""

import abc
from typing import Any

import numpy as np
import torch
from torch.nn.attention import flex_attention

from experiments.benchmarks.attention.job import AttentionJob
from experiments.benchmarks.timing.torch_device import causal_varlen, torch_device, wait_for
from experiments.benchmarks.timing.worker import Contender


class _Attention(Contender):
    """The mask is built once, as for a batch."""

    heads_first = True

    def __init__(self, job: AttentionJob) -> None:
        self._job, self._device = job, torch_device(job.settings.platform)
        self._dtype = getattr(torch, job.settings.dtype)
        arrays = [torch.from_numpy(x).to(self._device, self._dtype) for x in job.arrays()]
        if self.heads_first:
            arrays = [x.transpose(0, 1)[None].contiguous() for x in arrays]
        self._inputs = [x.requires_grad_(job.backward) for x in arrays[:3]]
        self._d_out = arrays[3]
        self._q_stop = torch.from_numpy(job.q_stop).to(self._device)

    @abc.abstractmethod
    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor: ...

    def outputs(self) -> list[np.ndarray]:
        if self._device.type == "cuda":
            self._passes()  # Compiling and tuning take memory of their own.
            torch.cuda.reset_peak_memory_stats()
        results = [x[0].transpose(0, 1) if self.heads_first else x for x in self._passes()]
        return [x.detach()[self._job.compared].float().cpu().numpy() for x in results]

    def run(self, turn: int) -> None:
        for _ in range(self._job.settings.calls):
            self._passes()
        wait_for(self._device)

    def facts(self) -> dict[str, Any]:
        on_gpu = self._device.type == "cuda"
        return {"program_bytes": torch.cuda.max_memory_allocated() if on_gpu else None}

    def _passes(self) -> tuple[torch.Tensor, ...]:
        out = self.attend(*self._inputs)
        if not self._job.backward:
            return (out,)
        return out, *torch.autograd.grad(out, self._inputs, self._d_out)


class Masked(_Attention):
    """`scaled_dot_product_attention` under a dense mask."""

    def __init__(self, job: AttentionJob) -> None:
        tokens = len(job.q_stop)
        job.require_dense(tokens**2 * (2 + getattr(torch, job.settings.dtype).itemsize))
        super().__init__(job)
        place = torch.arange(tokens, device=self._device)
        hidden = (place[:, None] < place).logical_or_(place[:, None] >= self._q_stop)
        # A boolean mask would be converted to this on every call.
        self._mask = torch.zeros_like(hidden, dtype=self._dtype).masked_fill_(hidden, -torch.inf)

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        # A GPU's fused kernels take a mask or grouped heads, but not both.
        if self._device.type == "cuda":
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, self._mask, enable_gqa=q.shape[1] != k.shape[1]
        )


class Varlen(_Attention):
    """FlashAttention over segments of any lengths."""

    heads_first = False

    def __init__(self, job: AttentionJob) -> None:
        offsets = job.offsets()
        super().__init__(job)
        self._offsets = torch.from_numpy(offsets).to(self._device)
        self._longest = int(np.diff(offsets).max())

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return causal_varlen(q, k, v, self._offsets, self._longest)


class Flex(_Attention):
    """FlexAttention, compiled for this row's shape, with a mask of non-empty blocks."""

    def __init__(self, job: AttentionJob) -> None:
        super().__init__(job)
        q_stop, tokens = self._q_stop, len(job.q_stop)

        def visible(batch: Any, head: Any, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            return (key <= query) & (query < q_stop[key])

        # After a few shapes torch would stop compiling, and run the slow definition instead.
        torch.compiler.reset()
        self._mask = torch.compile(flex_attention.create_block_mask, dynamic=False)(
            visible, None, None, tokens, tokens, device=self._device
        )
        self._flex = torch.compile(flex_attention.flex_attention, dynamic=False)

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return self._flex(q, k, v, block_mask=self._mask, enable_gqa=q.shape[1] != k.shape[1])
