import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common_jax.errors import InputError, OutOfMemoryError
from common_jax.training import memory
from common_jax.training.memory import memory_advice
from common_jax.training.mesh import make_mesh
from common_jax.training.step import TrainStep, adamw

BEYOND_ANY_ADDRESS_SPACE = 2**58


@pytest.mark.parametrize("library", [np, jnp])
def test_a_refused_allocation_gets_the_innermost_cure(library):
    with (
        pytest.raises(OutOfMemoryError, match=r"Ran out of memory \(.+\)\. Lower this\.$"),
        memory_advice("Lower that."),
        memory_advice("Lower this."),
    ):
        jax.block_until_ready(library.zeros(BEYOND_ANY_ADDRESS_SPACE, np.float32))


@pytest.mark.parametrize(
    "error", [InputError("No column 'out of memory'"), jax.errors.JaxRuntimeError("INTERNAL: no")]
)
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, memory_advice("Lower this."):
        raise error
    assert caught.value is error


@pytest.mark.parametrize(
    ("line", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_step_beyond_a_containers_limit_is_refused_before_it_runs(
    tmp_path, monkeypatch, line, limit_file
):
    files = {
        "meminfo": "MemTotal: 64000000 kB\nSwapTotal: 0 kB\n",
        "self/status": "RssAnon:\t1000 kB\n",
        "self/cgroup": f"1:cpu:/\n{line}\n",
        "job/step/memory.max": "max\n",
        limit_file: "3000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    def loss(params, frozen, x):
        square = jnp.outer(params["w"] * x, x)
        return (square @ square).sum()

    step = TrainStep(loss, adamw({"w": 0.1}, 0, 2), make_mesh())
    state, _ = step(step.initial_state({"w": np.float32(1)}), None, [np.ones(10, np.float32)])
    with pytest.raises(MemoryError, match="a step needs"):
        step(state, None, [np.ones(1000, np.float32)])
