"""The training step and the convex fit, compiled for several accelerators and not run."""

import dataclasses

import jax
import pytest

from calm_jax.frozen.language import products
from common_jax.backbones import execution
from common_jax.training.mesh import make_mesh
from common_jax.training.topologies import ACCELERATORS
from experiments.benchmarks.hlo import count_collectives
from experiments.benchmarks.plan import abstract_step, plan_program
from experiments.benchmarks.settings import Settings

# Qwen3-0.6B's embedding table, and the matrices of two of its layers.
TABLE_BYTES, MATRIX_BYTES = 2 * 151936 * 1024, 2 * 2 * 15 * 1024 * 1024


@pytest.mark.parametrize("accelerator", ["h100", "v5e"])
def test_four_devices_split_the_weights_and_gather_only_the_layers(devices, accelerator):
    devices(accelerator, 4)
    step = abstract_step(
        Settings(
            model="Qwen3-0.6B",
            layers=2,
            dtype="bfloat16",
            token_budget=256,
            records=2,
            accelerator=accelerator,
            devices=4,
            fsdp=4,
        )
    )
    capacity = ACCELERATORS[accelerator].memory_bytes
    accumulate, apply = (plan_program(step, name, capacity) for name in ("accumulate", "apply"))
    assert accumulate["fits"]
    assert accumulate["weight_bytes"] == pytest.approx((TABLE_BYTES + MATRIX_BYTES) / 4, rel=0.01)
    gathered = accumulate["collectives"]["all-gather"]["bytes"]
    # Once for the forward pass, and at most once more for the backward pass.
    assert MATRIX_BYTES <= gathered <= 2.05 * MATRIX_BYTES
    assert apply["collectives"] == {}


def test_a_deep_step_on_h100s_with_mosaic_and_remat_stays_within_its_estimate(devices, monkeypatch):
    devices("h100", 2)
    monkeypatch.setattr(execution, "choose_implementation", lambda *_, **__: "mosaic_gpu")
    settings = Settings(model="Qwen3-0.6B", layers=6, dtype="bfloat16", pooling="mean")
    step = abstract_step(dataclasses.replace(settings, devices=2, remat=True))
    found = plan_program(step, "accumulate", ACCELERATORS["h100"].memory_bytes)
    row = execution.Row(16384, remat=True)
    assert found["total_bytes"] < execution.step_bytes(
        step.decoder.spec, "bfloat16", step.mesh.shape, row
    )
    assert set(found["collectives"]) == {"all-reduce"}
    assert found["layer_bytes"] > 16384 * 2 * 22 * 1024  # what the matrices read and write, once


@pytest.mark.parametrize("accelerator", ["h100", "v5e"])
def test_the_convex_fit_keeps_its_states_where_they_are(devices, accelerator):
    """50,000 records of 8 sections, at width 1,024, in 16 bags."""
    mesh, tiles = make_mesh(devices=devices(accelerator, 4)), 1568
    states, owners, heads, of_head, residuals = (
        jax.ShapeDtypeStruct(shape, "int32" if len(shape) == 1 else "float32")
        for shape in [(tiles, 256, 1024), (tiles,), (8, 1024, 16), (8, tiles), (tiles, 256, 16)]
    )
    project, pull = products(mesh)
    forward = project.lower(states, owners, heads).compile()
    backward = pull.lower(states, of_head, residuals).compile()
    for program in forward, backward:
        memory = program.memory_analysis()
        assert memory.argument_size_in_bytes == pytest.approx(states.size * 4 / 4, rel=0.03)
        assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 4
    assert count_collectives([forward.as_text()]) == {}
    gradients = {"all-reduce": {"count": 1, "bytes": 4 * heads.size}}
    assert count_collectives([backward.as_text()]) == gradients


def test_a_gpus_products_go_to_cublas_and_float32_stays_exact(devices):
    """XLA's own kernels for them would each be tuned, which takes minutes on a real GPU."""
    mesh = make_mesh(devices=devices("h100", 1))
    step = abstract_step(Settings(layers=1, dtype="float32", token_budget=256, records=2))
    shapes = ((8, 256, 384), "float32"), ((8,), "int32"), ((2, 384, 16), "float32")
    project = products(mesh)[0].lower(*(jax.ShapeDtypeStruct(*each) for each in shapes))
    for text in *step.compile("accumulate").texts, project.compile().as_text():
        calls = [line for line in text.splitlines() if 'target="__cublas' in line]
        assert calls and "gemm_fusion" not in text
        assert all('"operand_precision":["HIGHEST","HIGHEST"]' in line for line in calls)
