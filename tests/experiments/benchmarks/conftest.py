import json
from unittest import mock

import pytest

from experiments.benchmarks import accelerator
from experiments.benchmarks.calm.random_model import random_model
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing import ceiling, race, worker
from experiments.benchmarks.timing.worker import Host, Worker

TINY = {
    "model_type": "qwen3",
    "vocab_size": 300,
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}


class LocalWorker(Worker):
    """A worker in this process, which saves importing a framework for each contender."""

    def __init__(self, framework, virtual_devices=0, cores=0, checkout=""):
        self._host = Host()

    def call(self, name, *arguments, deadline=None):
        error, value = self._host.answer(name, arguments)
        if error is not None:
            raise error
        return value

    def close(self):
        pass


@pytest.fixture(scope="package", autouse=True)
def one_torch_thread():
    """On a busy machine, torch's threads spin for far longer than they work."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def local_workers(monkeypatch):
    for module in (accelerator, ceiling, race, worker):
        monkeypatch.setattr(module, "Worker", LocalWorker)
    # A collection takes a second in a process that holds both frameworks and all the tests.
    monkeypatch.setattr(worker, "gc", mock.Mock())
    monkeypatch.setitem(ceiling._SIZES, "cpu", (64, 1))


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shape")
    (folder / "config.json").write_text(json.dumps(TINY))
    return str(folder)


@pytest.fixture(scope="session")
def tiny_model(tiny_config):
    with random_model(Settings(model=tiny_config)) as model:
        yield model
