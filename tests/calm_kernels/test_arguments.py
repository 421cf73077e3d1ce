"""How arguments are read, and the messages that refuse bad ones."""

import importlib.machinery
import re
import sys
import types

import jax
import numpy as np
import pytest

from calm_kernels import attention_layout, choose_implementation, packed_attention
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


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("cpu", "xla"), ("gpu", "pallas_gpu"), ("cuda", "pallas_gpu"), ("tpu", "pallas_tpu")],
)
def test_auto_picks_the_platforms_kernel(platform, expected, monkeypatch):
    triton = types.ModuleType(TRITON)
    triton.__spec__ = importlib.machinery.ModuleSpec(TRITON, None)
    monkeypatch.setitem(sys.modules, TRITON, triton)
    assert choose_implementation("auto", platform) == expected


def test_a_gpu_whose_jax_has_no_triton_gets_xla_and_is_told_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, TRITON, None)
    with pytest.warns(UserWarning, match=r"runs as xla.*Triton.*jax\[cuda13\]<0\.12\.2"):
        assert choose_implementation("auto", "gpu") == "xla"


def test_the_gpu_kernel_asked_for_by_name_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, TRITON, None)
    x, layout = zeros(3, 1, 16), attention_layout([0, 1, 2], [3, 3, 3])
    with pytest.raises(ImportError, match=r"Triton.*jax\[cuda13\]<0\.12\.2"):
        packed_attention(x, x, x, layout, implementation="pallas_gpu")
