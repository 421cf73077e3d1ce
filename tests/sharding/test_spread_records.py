import json

import numpy as np
import pytest

from tests.packed_problem import largest_relative_error
from tests.processes import finish, free_port, start
from tests.sharding.test_meshes import parse

WORKER = "tests.sharding.spread_on_virtual_devices"


@pytest.mark.slow
def test_records_spread_over_two_hosts_give_one_devices_gradients(tiny_checkpoint):
    (alone,) = finish(start(WORKER, tiny_checkpoint, json.dumps([1, 1, 1]), devices=1))
    arguments = WORKER, tiny_checkpoint, json.dumps([2, 2, 1]), free_port()
    for output in finish(*(start(*arguments, process, devices=2) for process in (0, 1))):
        found, expected = ([np.array(x) for x in parse(each)] for each in (output, alone))
        assert largest_relative_error(found, expected) < 1e-5
