"""THCM-CAL in plain, eager PyTorch, with our parameters. A[i, j] is the edge i → j.

A batch's admissions are one padded tensor, and only the fusion loops over time, on the patients
who have an admission at that step. Every admission has a node of each kind.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.thcm.job import DROPOUT, LOSS

Params = dict[tuple[str, ...], Tensor]


class Nodes(NamedTuple):
    """Projected features `[admissions, nodes, hidden]`, and which of them are not padding."""

    x: Tensor
    real: Tensor


class Batch(NamedTuple):
    """Admissions in order of depth, with the longest histories first at every depth."""

    nodes: list[Nodes]  # propositions, codes
    drawn: list[Tensor]  # each kind's contrast nodes
    active: list[int]  # the admissions at each depth
    earlier: Tensor  # for those past depth 0, the row of the admission before
    present: Tensor  # [admissions, vocabulary]
    targets: Tensor


def whole_penalty(pp: Tensor, cc: Tensor, a: Tensor) -> Tensor:
    """The paper's formula, differentiated by autograd."""
    return trace(torch.linalg.matrix_exp(a * a)) - a.shape[-1]


def block_penalty(pp: Tensor, cc: Tensor, a: Tensor) -> Tensor:
    """The two diagonal blocks, with the gradient in closed form."""
    return _ClosedForm.apply(pp) + _ClosedForm.apply(cc)


class _ClosedForm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor) -> Tensor:
        exponential = torch.linalg.matrix_exp(a * a)
        context.save_for_backward(a, exponential)
        return trace(exponential) - a.shape[-1]

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> Tensor:
        a, exponential = context.saved_tensors
        return 2 * cotangent[:, None, None] * a * exponential.mT


def trace(x: Tensor) -> Tensor:
    return x.diagonal(dim1=-2, dim2=-1).sum(-1)


def adjacency(pp: Tensor, pc: Tensor, cc: Tensor) -> Tensor:
    return torch.cat([torch.cat([pp, pc], 2), torch.cat([torch.zeros_like(pc.mT), cc], 2)], 1)


def dense(params: Params, x: Tensor, *path: str) -> Tensor:
    return functional.linear(x, params[*path, "kernel"].T, params[*path, "bias"])


def loss(params: Params, batch: Batch, penalty: Callable[..., Tensor], noisy: bool) -> Tensor:
    """At temperature 1. `noisy` turns on the Gumbel noise and dropout."""
    (p, c), (drawn_p, drawn_c), first = batch.nodes, batch.drawn, batch.active[0]
    every = Nodes(torch.cat([p.x, c.x], 1), torch.cat([p.real, c.real], 1))
    pp, fit_pp = _edges(params, "PP", p, [p], [drawn_p], noisy)
    pc, fit_pc = _edges(params, "PC", p, [c], [drawn_c], noisy)
    cc, fit_cc = _edges(params, "CC", c, [c], [drawn_c], noisy)
    before = Nodes(every.x[batch.earlier], every.real[batch.earlier])
    later = [Nodes(x[first:], real[first:]) for x, real in batch.nodes]
    inter, fit = _edges(params, "inter", before, later, [x[first:] for x in batch.drawn], noisy)
    a = adjacency(pp, pc, cc)

    fused = _fuse(params, functional.dropout(every.x, DROPOUT, noisy), a, inter, batch.active)
    parts = zip(fused.split([p.x.shape[1], c.x.shape[1]], 1), batch.nodes, strict=True)
    pooled = [(h * real[..., None]).sum(1) / real.sum(1, keepdim=True) for h, (_, real) in parts]
    z = functional.dropout(dense(params, torch.cat(pooled, 1), "mlp").relu(), DROPOUT, noisy)
    logits = dense(params, z, "output") + _seen_before(params, z, batch)

    surprise = functional.binary_cross_entropy_with_logits(logits, batch.targets, reduction="none")
    weight = torch.where(batch.targets > 0, LOSS["focal_alpha"], 1 - LOSS["focal_alpha"])
    total = (weight * (-torch.expm1(-surprise)) ** LOSS["focal_gamma"] * surprise).sum()
    total += LOSS["acyclicity_weight"] * penalty(pp, cc, a).sum()
    total += LOSS["sparsity_weight"] * a.sum()
    total += LOSS["parent_fit_weight"] * (fit_pp + fit_pc + fit_cc + fit)
    return total / len(logits)


def _edges(
    params: Params, name: str, parents: Nodes, kinds: list[Nodes], drawn: list[Tensor], noisy: bool
) -> tuple[Tensor, Tensor]:
    """The weights `[admissions, parents, children]`, and the summed parent-fit loss."""
    keys, same = dense(params, parents.x, name, "key"), name in ("PP", "CC")
    candidates = parents.real.sum(1)[:, None, None]

    def logits_of(children: Tensor, own: bool) -> Tensor:
        queries = dense(params, children, name, "query") / math.sqrt(keys.shape[-1])
        scores = queries @ keys.mT - (candidates - int(own)).clamp(min=1).log()
        closed = ~parents.real[:, None, :]
        if own:
            closed = closed | torch.eye(keys.shape[1], dtype=torch.bool, device=keys.device)
        no_parent = queries @ params[name, "no_parent"].T
        return torch.cat([scores.masked_fill(closed, -math.inf), no_parent], 2)

    weights, fit = [], torch.zeros(len(keys), device=keys.device)
    for (x, real), contrast in zip(kinds, drawn, strict=True):
        logits = logits_of(x, same)
        sampled = logits + _gumbel(logits) if noisy else logits
        weights.append(sampled.softmax(2)[..., :-1] * real[..., None])
        own, other = (x.logsumexp(2) - math.log(2) for x in (logits, logits_of(contrast, False)))
        fit = fit + (functional.softplus(-own) * real).sum(1) / real.sum(1)
        fit = fit + functional.softplus(other).mean(1)
    return torch.cat(weights, 1).mT, (fit * (candidates[:, 0, 0] > int(same))).sum()


def _gumbel(like: Tensor) -> Tensor:
    """On a CPU this is quicker than the draws of `functional.gumbel_softmax`."""
    return torch.rand_like(like).clamp_(min=1e-9).log_().neg_().log_().neg_()


def _fuse(params: Params, x: Tensor, a: Tensor, inter: Tensor, active: list[int]) -> Tensor:
    scale, bias = params["fusion", "scale"], params["fusion", "bias"]
    fused: list[Tensor] = []
    for h, within, between in zip(
        x.split(active), a.split(active), inter.split([0, *active[1:]]), strict=True
    ):
        if fused:
            h = h + between.mT @ fused[-1][: len(h)] @ params["fusion", "inter_kernel"]
        for layer, kernel in enumerate(params["fusion", "intra_kernel"]):
            h = h + (within.mT @ h @ kernel).relu()
            h = functional.layer_norm(h, h.shape[-1:], scale[layer], bias[layer])
        fused.append(h)
    return torch.cat(fused)


def _seen_before(params: Params, z: Tensor, batch: Batch) -> Tensor:
    counts: list[Tensor] = []
    recencies: list[Tensor] = []
    for present in batch.present.split(batch.active):
        counts.append(present + counts[-1][: len(present)] if counts else present)
        recencies.append(present + 0.5 * recencies[-1][: len(present)] if recencies else present)
    count, recency = torch.cat(counts), torch.cat(recencies)
    fact, by_count, by_recency = dense(params, z, "seen", "weights").split(1, 1)
    term = fact + params["seen", "offsets"] + by_count * count.clamp(min=1).log()
    return (term + by_recency * recency) * (count > 0)
