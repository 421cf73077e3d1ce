"""The convex fit and the tuning of top layers on virtual devices, against one device."""

import numpy as np
import pytest

from tests.processes import finish, start
from tests.sharding.fit_on_virtual_devices import results
from tests.tiny_checkpoint import save_checkpoint


@pytest.fixture(scope="module")
def runs(tiny_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "results.npz"
    process = start("tests.sharding.fit_on_virtual_devices", tiny_checkpoint, path, devices=4)
    one = results(tiny_checkpoint)
    finish(process)
    return np.load(path), one


def test_the_convex_fit_shares_its_states_out_and_equals_one_devices(runs):
    sharded, one = runs
    assert sharded["tiles"].tolist() == [1, 1, 1, 1]
    assert np.abs(sharded["convex"] - one["convex"]).max() < 0.02 < 1 < np.ptp(one["convex"])


def test_top_layers_have_one_devices_losses(runs):
    sharded, one = runs
    np.testing.assert_allclose(sharded["losses"], one["losses"], rtol=1e-3)


def test_a_deep_step_ends_on_two_devices_with_a_users_own_environment(tmp_path, monkeypatch):
    """More programs than a device takes at a time once left its collectives with no thread."""
    for name in ("PJRT_NPROC", "XLA_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    checkpoint = save_checkpoint(tmp_path, layers=24)
    (output,) = finish(start("tests.sharding.deep_on_virtual_devices", checkpoint, devices=2))
    assert "3 steps ended" in output
