"""Mean pooling, and BERT with LoRA, on meshes and on two hosts, against one device."""

import json

import numpy as np
import pytest

from common_jax.backbones import load_backbone
from tests.processes import finish, free_port, start
from tests.sharding.means_on_virtual_devices import TEXTS, results, states
from tests.tiny_bert import save_bert

WORKER = "tests.sharding.means_on_virtual_devices"

pytestmark = pytest.mark.slow


def assert_agrees(folder, expected):
    found = np.load(folder / "results.npz")
    for name, values in expected.items():
        assert np.abs(found[name] - values).max() < 1e-5 * np.abs(values).max(), name


@pytest.mark.parametrize("kind", ["decoder", "bert"])
def test_every_axis_gives_one_devices_results(kind, tiny_checkpoint, tmp_path):
    checkpoint = save_bert(tmp_path / "bert", layers=3) if kind == "bert" else tiny_checkpoint
    (output,) = finish(start(WORKER, checkpoint, json.dumps([2, 2, 2]), tmp_path, devices=8))
    assert_agrees(tmp_path, results(load_backbone(checkpoint), None))
    assert ("repeat each other's work" in output) == (kind == "bert")


def test_hosts_with_different_caches_get_the_same_states(tmp_path):
    bert = load_backbone(save_bert(tmp_path / "bert", layers=1))
    folders, port = [tmp_path / "first", tmp_path / "second"], free_port()
    states(bert, TEXTS[:3], folders[0])
    states(bert, TEXTS[2:], folders[1])
    finish(*(start(WORKER, bert.name, "[2, 1, 1]", folders[i], port, i) for i in (0, 1)))
    assert_agrees(folders[1], results(bert, None))
    first, second = (np.load(folder / "results.npz")["states"] for folder in folders)
    np.testing.assert_array_equal(first, second)
