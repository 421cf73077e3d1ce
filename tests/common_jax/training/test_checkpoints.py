"""Stopping and resuming the loop, against the same run left alone."""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from common_jax.errors import InputError, TrainingError
from common_jax.training import checkpoints, signals
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import run_identity
from tests.line_task import Line, run

SCORES = [0.1, 0.5, 0.2, 0.3, 0.9, 0.9]
PATIENCE = 2  # so the run ends after step 40, and keeps the second epoch
IDENTITY = run_identity({"seed": 0}, "data")


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


def attempt(folder, events=None, seconds=0, task=None):
    saving = Checkpoints(folder, IDENTITY, seconds)
    return run(task or Line(SCORES, events), PATIENCE, checkpoints=saving, progress_bar=False)


def outcome(trained):
    history = [(row["step"], row["loss"], row["points"]) for row in trained.history]
    return {name: x.tobytes() for name, x in trained.params.items()}, history


@pytest.fixture(scope="module")
def unbroken():
    trained = run(Line(SCORES), PATIENCE)
    assert (len(trained.history), trained.selected_epoch, trained.resumed_from_step) == (4, 2, 0)
    return outcome(trained)


@pytest.fixture
def crashed(tmp_path):
    """Holds steps 24 and 25."""
    with pytest.raises(Crash):
        attempt(tmp_path, {26: crash})
    return tmp_path


@pytest.mark.parametrize("step", [1, 2, 10, 11, 17, 21, 31, 40])
def test_a_run_goes_on_from_any_step_without_packing_the_earlier_ones(tmp_path, unbroken, step):
    with pytest.raises(Crash):
        attempt(tmp_path, {step: crash})
    task = Line(SCORES)
    resumed = attempt(tmp_path, task=task)
    assert (resumed.resumed_from_step, task.packed) == (step - 1, list(range(step, 41)))
    assert outcome(resumed) == unbroken
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["step-000000039", "step-000000040"]


def test_a_crash_in_validation_loses_no_step(tmp_path, unbroken):
    task = Line(SCORES)
    task.validate = crash
    with pytest.raises(Crash):
        attempt(tmp_path, seconds=3600, task=task)
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (10, unbroken)


def test_a_finished_run_trains_and_validates_no_more(tmp_path, unbroken):
    attempt(tmp_path)
    task = Line(SCORES)
    assert outcome(attempt(tmp_path, task=task)) == unbroken
    assert (task.packed, task.slopes) == ([], {})


@pytest.mark.parametrize(("seconds", "saved"), [(0, 29), (3600, 20)])
def test_a_non_finite_step_is_never_saved(tmp_path, unbroken, seconds, saved):
    with pytest.raises(TrainingError, match=r"non-finite loss.* at step 30"):
        attempt(tmp_path, {30: lambda x: x.fill(np.nan)}, seconds)
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (saved, unbroken)


@pytest.mark.parametrize("step", [13, 20])
@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_first_even_if_it_comes_twice(tmp_path, unbroken, number, ending, step):
    handler = signal.getsignal(number)
    with pytest.raises(ending):
        attempt(tmp_path, {step: lambda _: [signal.raise_signal(number) for _ in "12"]}, 3600)
    assert signal.getsignal(number) == handler
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (step, unbroken)


def test_a_later_second_ctrl_c_stops_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        attempt(tmp_path, {13: lambda _: [signal.raise_signal(signal.SIGINT) for _ in "12"]}, 3600)
    assert attempt(tmp_path).resumed_from_step == 10


def test_training_with_checkpoints_works_off_the_main_thread(tmp_path, unbroken):
    with ThreadPoolExecutor() as pool:
        assert outcome(pool.submit(attempt, tmp_path).result()) == unbroken


DAMAGES = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:100],
    "cut in the arrays": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "a bit in the arrays": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "a digit in the notes": lambda content: content.replace(b'points\\": 20', b'points\\": 21'),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_gives_way_to_the_previous_one(crashed, unbroken, damage, caplog):
    newest = crashed / "step-000000025.safetensors"
    newest.write_bytes(DAMAGES[damage](newest.read_bytes()))
    resumed = attempt(crashed)
    assert (resumed.resumed_from_step, outcome(resumed)) == (24, unbroken)
    assert "damaged. Going back to the previous checkpoint, step-000000024" in caplog.text


def test_with_every_checkpoint_damaged_the_run_starts_again_and_keeps_new_ones(crashed, caplog):
    for path in crashed.iterdir():
        path.write_bytes(b"")
    with pytest.raises(Crash):
        attempt(crashed, {4: crash})
    assert "Going back to the first step" in caplog.text
    assert attempt(crashed).resumed_from_step == 3


def test_on_a_full_disk_training_goes_on_and_the_previous_checkpoint_stays(
    tmp_path, unbroken, monkeypatch, caplog
):
    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(Crash):
        attempt(tmp_path, {15: lambda _: monkeypatch.setattr(os, "fsync", no_room), 33: crash})
    monkeypatch.undo()
    assert "No space left on device" in caplog.text
    assert "would use the previous checkpoint, step-000000014" in caplog.text
    assert len(list(tmp_path.iterdir())) == 2
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (14, unbroken)


@pytest.mark.parametrize(
    ("identity", "message"),
    [
        (run_identity({"seed": 1}, "data"), r"another seed \(it was 0, and is now 1\)"),
        (run_identity({"seed": 0}, "other"), "another data set"),
    ],
)
def test_another_runs_checkpoints_are_refused_and_kept(crashed, identity, message):
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    with pytest.raises(InputError, match=message):
        run(Line(SCORES), checkpoints=Checkpoints(crashed, identity))
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before


def test_a_newer_format_and_other_shapes_are_refused(tmp_path, monkeypatch):
    saving = Checkpoints(tmp_path, IDENTITY)
    saving.save(1, {"a": np.zeros(2)}, {})
    with pytest.raises(InputError, match="other arrays"):
        saving.restore({"a": np.zeros(3)})
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer calm-jax"):
        saving.restore({"a": np.zeros(2)})
