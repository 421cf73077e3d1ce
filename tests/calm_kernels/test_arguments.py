"""How arguments are read, and the messages that refuse bad ones."""

import contextlib
import functools
import importlib.machinery
import re
import sys
import types

import jax
import numpy as np
import pytest

from calm_kernels import (
    attention,
    attention_layout,
    choose_implementation,
    packed_attention,
    reference,
)
from tests.calm_kernels import masks

TRITON = "jax.experimental.pallas.triton"


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": zeros(1, 3, 4, 8)}, "Expected q [tokens, heads, dim]"),
        ({"q": zeros(3, 4, 16)}, "got (3, 4, 16), (3, 2, 8) and (3, 2, 8)"),
        ({"v": zeros(3, 1, 8)}, "got (3, 4, 8), (3, 2, 8) and (3, 1, 8)"),
        ({"q": zeros(3, 3, 8)}, "2 key-value heads do not divide 3 query heads"),
        ({"k": zeros(3, 2, 8, dtype=np.float16)}, "not float32, float16, float32"),
        (dict.fromkeys("qkv", zeros(3, 2, 8, dtype=np.float16)), "all float32 or all bfloat16"),
        ({"q": zeros(5, 4, 8)}, "describes 3 queries and 3 keys, but q has 5"),
        ({"window": 0}, "window must be None or at least 1, not 0"),
        ({"implementation": "flash"}, "'flash'; choose auto, reference, xla, pallas_gpu"),
    ],
)
def test_attention_refuses(change, message):
    good = {"q": zeros(3, 4, 8), "k": zeros(3, 2, 8), "v": zeros(3, 2, 8)}
    with pytest.raises(ValueError, match=re.escape(message)):
        packed_attention(**good | change, layout=attention_layout([0, 1, 2], [3, 3, 3]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [2, 2, 2]), "one entry a token, but have 2, 3 and 2"),
        (([0, 1], [2, 2], [0]), "one entry a token, but have 2, 2 and 1"),
        (([0.0, 1.0], [2, 2]), "q_start must be a non-empty vector of integers, not float32[2]"),
        (([0, 1], [[2, 2]]), "q_stop must be a non-empty vector"),
        ((zeros(0, dtype=int),) * 2, "q_start must be a non-empty vector"),
        (([0, 1], [2, 3]), "Key 1 has the interval [1, 3)"),
        (([0, 2], [2, 1]), "Key 1 has the interval [2, 1)"),
        (([-1, 1], [2, 2]), "Key 0 has the interval [-1, 2)"),
    ],
)
def test_layout_refuses(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        attention_layout(*arguments)


def test_a_row_too_long_for_a_tpus_scalar_memory_is_refused():
    def attend(x, *row):
        return packed_attention(x, x, x, attention_layout(*row), implementation="pallas_tpu")

    with pytest.raises(ValueError, match=r"481 by 481 tiles is too large.*shorter rows"):
        jax.eval_shape(attend, zeros(61441, 1, 8), *masks.one_record(None, 61441))


@pytest.fixture
def triton(monkeypatch):
    module = types.ModuleType(TRITON)
    module.__spec__ = importlib.machinery.ModuleSpec(TRITON, None)
    return lambda present: monkeypatch.setitem(sys.modules, TRITON, module if present else None)


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("cpu", "xla"), ("gpu", "pallas_gpu"), ("cuda", "pallas_gpu"), ("tpu", "pallas_tpu")],
)
def test_auto_picks_the_platforms_kernel(platform, expected, triton):
    triton(True)
    assert choose_implementation("auto", platform) == expected


@pytest.mark.parametrize(
    ("capability", "dtype", "dim", "with_triton", "without"),
    [
        ("9.0", "bfloat16", 256, "pallas_gpu", "mosaic_gpu"),
        ("9.0", "float32", 128, "pallas_gpu", "xla_batched"),
        ("9.0", "bfloat16", 512, "xla_batched", "xla_batched"),
        ("8.0", "bfloat16", 256, "pallas_gpu", "xla_batched"),
        ("8.9", "bfloat16", 128, "pallas_gpu", "xla_batched"),
        ("8.9", "bfloat16", 256, "xla_batched", "xla_batched"),
        ("7.5", "float32", 64, "xla_batched", "xla_batched"),
        ("10.0", "bfloat16", 128, "pallas_gpu", "xla_batched"),
        ("gfx90a", "bfloat16", 128, "xla_batched", "xla_batched"),
    ],
)
def test_auto_follows_the_gpu_the_type_the_head_and_jax(
    capability, dtype, dim, with_triton, without, triton
):
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    for present, expected in ((True, with_triton), (False, without)):
        triton(present)
        assert choose_implementation(device=device, dtype=dtype, head_dim=dim) == expected


@pytest.mark.parametrize("fault", [None, "wrong by", "RuntimeError: no such instruction"])
def test_a_kernel_is_checked_once_on_its_device_and_replaced_if_it_fails(
    fault, monkeypatch, triton
):
    def attend(q, k, v, layout, scale, window, kernel, interpret):
        used.append(kernel)
        if kernel == "pallas_gpu" and fault and "Error" in fault:
            raise RuntimeError("no such instruction")
        out = reference.attend(q, k, v, layout, scale, window)
        return 1.01 * out if kernel == "pallas_gpu" and fault else out

    triton(True)
    used, x, layout = [], zeros(3, 1, 16), attention_layout([0, 1, 2], [3, 3, 3])
    monkeypatch.setattr(attention, "unchecked_attention", attend)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    call = functools.partial(packed_attention, layout=layout, implementation="pallas_gpu")
    with pytest.warns(UserWarning, match=fault) if fault else contextlib.nullcontext():
        jax.jit(call)(x, x, x)
    call(x, x, x)
    assert used == ["reference", "pallas_gpu", *["xla_batched" if fault else "pallas_gpu"] * 2]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_mosaic_refuses_float32(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    x, layout = zeros(3, 1, 16), attention_layout([0, 1, 2], [3, 3, 3])
    with pytest.raises(ValueError, match="mosaic_gpu takes bfloat16"):
        packed_attention(x, x, x, layout, implementation="mosaic_gpu")


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_gpu_kernel_asked_for_by_name_says_what_it_lacks(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setitem(sys.modules, TRITON, None)
    x, layout = zeros(3, 1, 16), attention_layout([0, 1, 2], [3, 3, 3])
    with pytest.raises(ImportError, match=r"Triton.*jax\[cuda13\]<0\.12\.2"):
        packed_attention(x, x, x, layout, implementation="pallas_gpu")
