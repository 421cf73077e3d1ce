import numpy as np
import pytest

from common_jax.training.checkpoints import Checkpoints
from tests.line_task import Line, run
from tests.processes import finish, start
from tests.sharding import resume_on_virtual_devices as worker
from tests.sharding.test_meshes import parse


def test_a_run_resumed_on_three_devices_ends_where_an_unbroken_one_does(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(Line(worker.SCORES, {14: lambda _: 1 / 0}), checkpoints=Checkpoints(tmp_path, {}, 0))
    devices, step, params = parse(*finish(start(worker.__name__, tmp_path, devices=3)))
    assert (devices, step) == (3, 13)
    for name, expected in run(Line(worker.SCORES)).params.items():
        np.testing.assert_allclose(params[name], expected, rtol=1e-6)
