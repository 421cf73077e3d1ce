import numpy as np
import pytest

from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing import worker
from experiments.benchmarks.timing.race import Entry, Track
from experiments.benchmarks.timing.worker import Contender, OutOfTime, Unavailable


class Scripted(Contender):
    def __init__(self, log, name, output=1.0, error=None, at_turn=0):
        self.log, self.name, self.output = log, name, output
        self.error, self.at_turn = error, at_turn

    def outputs(self):
        return [np.array([2.0, self.output])]

    def run(self, turn):
        if self.error and turn == self.at_turn:
            raise self.error
        self.log.append(self.name)


@pytest.fixture
def race(local_workers, monkeypatch):
    found = {
        "scripted": Scripted,
        "timing.machine:forget_peak": int,
        "timing.machine:peak_bytes": lambda *_: 1,
    }
    monkeypatch.setattr(worker, "_find", found.__getitem__)

    def run(platform="cpu", deadline=np.inf, **scripts):
        entries = [Entry(n, n, "jax", "scripted", {"name": n} | s) for n, s in scripts.items()]
        log = []
        with Track(Settings(platform=platform, repeats=2), deadline, in_pairs=True) as track:
            *_, results = track.race(entries, log)
        return "".join(log), {result.entry.name: result for result in results}

    return run


@pytest.mark.parametrize(
    ("platform", "order"), [("cpu", "abcabc"), ("gpu", "ababacac"), ("tpu", "aabbcc")]
)
def test_rounds_are_interleaved_as_far_as_the_device_allows(race, platform, order):
    assert race(platform, a={}, b={}, c={})[0] == order


@pytest.mark.parametrize("output", [1.001, np.nan])
def test_a_contender_that_disagrees_is_not_timed(race, output):
    log, results = race(a={}, b={"output": output}, c={"output": 1.0001})
    assert log == "acac"
    assert results["b"].status == "disagrees"
    assert results["c"].facts["relative_error"] == pytest.approx(5e-5)


@pytest.mark.parametrize(
    ("error", "status", "reason"),
    [
        (MemoryError("no room"), "failed", "MemoryError: no room"),
        (Unavailable("no GPU"), "skipped", "no GPU"),
        (ModuleNotFoundError(name="peft"), "skipped", "peft is not installed"),
    ],
)
def test_a_peer_that_fails_is_reported_and_the_others_go_on(race, error, status, reason):
    log, results = race(a={}, b={"error": error}, c={})
    assert (log, results["b"].status, results["b"].reason) == ("acac", status, reason)


def test_rounds_before_the_deadline_are_kept(race):
    _, results = race(a={"error": OutOfTime(), "at_turn": 1})
    assert (results["a"].status, len(results["a"].seconds)) == ("ok", 1)
    assert "deadline" in results["a"].reason


def test_nothing_starts_after_the_deadline(race):
    log, results = race(deadline=0, a={})
    assert (log, results["a"].status) == ("", "skipped")


@pytest.mark.parametrize(("as_before", "status"), [(False, "ok"), (True, "disagrees")])
def test_a_race_can_be_held_to_the_outputs_of_the_one_before(race, as_before, status):
    with Track(Settings()) as track:
        for output in (1.0, 1.5):
            entry = Entry("a", "a", "jax", "scripted", {"name": "a", "output": output})
            *_, (result,) = track.race([entry], [], as_before)
    assert result.status == status
