import types

import pytest

from common_jax.backbones.decoder.spec import read_spec
from common_jax.backbones.execution import fitting_row
from common_jax.training.topologies import ACCELERATORS, usable_bytes
from experiments.benchmarks.model_configs import model_config


def row(model, accelerator, fsdp=1, **given):
    device = types.SimpleNamespace(device_kind=ACCELERATORS[accelerator].kind)
    mesh = {"fsdp": fsdp, "tensor": 1}
    return fitting_row(
        read_spec(model_config(model)), "bfloat16", mesh, usable_bytes(device), **given
    )


@pytest.mark.parametrize(
    ("model", "accelerator", "expected"),
    [
        ("Qwen3-0.6B", "h100", (16384, False)),
        ("Qwen3-0.6B", "l4", (8192, False)),
        ("gemma-3-4b", "l4", (8192, True)),
        ("Qwen3-8B", "h100", (4096, False)),
        ("Qwen3-8B", "t4", (1024, True)),
    ],
)
def test_rows_shorten_before_layers_are_recomputed(model, accelerator, expected):
    assert row(model, accelerator) == expected


def test_a_users_choice_is_kept_and_the_other_setting_follows():
    assert row("Qwen3-0.6B", "l4", tokens=32768) == (32768, True)
    assert row("Qwen3-0.6B", "l4", remat=True) == (16384, True)
    assert row("gemma-3-4b", "l4", remat=False) == (4096, False)


def test_a_real_devices_limit_comes_before_the_table():
    device = types.SimpleNamespace(device_kind="NVIDIA L4", memory_stats=lambda: {"bytes_limit": 5})
    assert usable_bytes(device) == 5
