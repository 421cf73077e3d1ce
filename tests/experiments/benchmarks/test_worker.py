import contextlib
import mmap
import sys
import time

import numpy as np
import pytest

from experiments.benchmarks.timing.machine import forget_peak, peak_bytes
from experiments.benchmarks.timing.worker import OutOfTime, Unavailable, Worker, WorkerError

MIB = 2**20


@pytest.fixture
def worker():
    with contextlib.closing(Worker("jax")) as started:
        yield started


def test_an_error_is_reported_and_the_worker_goes_on(worker):
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        worker.call("operator.truediv", 1, 0)
    assert worker.call("os.path.basename", "a/b") == "b"


def test_a_worker_for_jax_cannot_import_torch(worker):
    with pytest.raises(Unavailable, match="torch is not installed"):
        worker.call("timing.torch_device:torch_device", "cpu")


def test_a_worker_for_jax_can_import_scipy_which_looks_for_torch(worker):
    assert worker.call("scipy.stats.gmean", [1, 4]) == pytest.approx(2)


def test_a_dead_process_is_reported_with_its_status(worker):
    with pytest.raises(WorkerError, match="status 3"):
        worker.call("os._exit", 3)


def test_the_deadline_ends_work_that_would_go_on(worker):
    with pytest.raises(OutOfTime):
        worker.call("time.sleep", 3600, deadline=time.monotonic() + 0.5)
    with pytest.raises(WorkerError, match="ended"):
        worker.call("os.getpid")


def test_peak_memory_is_the_workers_own(worker):
    in_parent = np.ones(200 * MIB, np.uint8)
    before = worker.call("timing.machine:peak_bytes", "cpu", "jax")
    worker.hold("numpy.ones", 100 * MIB, {"dtype": "uint8"})
    worker.hold("numpy.ones", 1, {})
    peak = worker.call("timing.machine:peak_bytes", "cpu", "jax")
    assert before < in_parent.nbytes
    assert peak - before == pytest.approx(100 * MIB, rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lower a process's peak")
def test_a_peak_from_before_can_be_forgotten():
    with mmap.mmap(-1, 100 * MIB) as pages:
        np.frombuffer(pages, np.uint8).fill(1)
    peak = peak_bytes("cpu", "jax")
    forget_peak()
    assert peak_bytes("cpu", "jax") < peak - 90 * MIB
