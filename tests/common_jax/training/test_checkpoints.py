"""Stopping and resuming the loop, against the same run left alone."""

import dataclasses
import errno
import gc
import logging
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from orbax.checkpoint import PyTreeCheckpointHandler

from common_jax.errors import InputError, TrainingError
from common_jax.settings import setting
from common_jax.training import checkpoints, signals
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import run_identity
from tests.line_task import Line, run
from tests.tiny_runs import halve_arrays, saved_steps, snapshot

SCORES = [0.1, 0.5, 0.2, 0.3, 0.9, 0.9]
PATIENCE = 2  # so the run ends after step 40, and keeps the second epoch
IDENTITY = run_identity({"seed": 0}, "data")


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


class NearEvents(Checkpoints):
    """Due after each of the last steps before an event: a save at every step would be slow."""

    def __init__(self, folder, seconds, task):
        super().__init__(folder, IDENTITY, seconds)
        self.task = task

    @property
    def due(self):
        return super().due and any(
            0 <= step - self.task.packed[-1] <= 2 for step in self.task.events
        )


def attempt(folder, events=None, seconds=0, task=None):
    task = task or Line(SCORES, events)
    return run(task, PATIENCE, checkpoints=NearEvents(folder, seconds, task), progress_bar=False)


def outcome(trained):
    history = [(row["step"], row["loss"], row["points"]) for row in trained.history]
    return {name: x.tobytes() for name, x in trained.params.items()}, history


@pytest.fixture(scope="module")
def unbroken():
    trained = run(Line(SCORES), PATIENCE)
    assert (len(trained.history), trained.selected_epoch, trained.resumed_from_step) == (4, 2, 0)
    return outcome(trained)


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    with pytest.raises(Crash):
        attempt(folder, {26: crash})
    return folder


@pytest.fixture
def crashed(crashed_once, tmp_path):
    """Holds steps 24 and 25."""
    return shutil.copytree(crashed_once, tmp_path / "copy")


@pytest.mark.parametrize("step", [1, 2, 10, 11, 17, 21, 31, 40])
def test_a_run_goes_on_from_any_step_without_packing_the_earlier_ones(tmp_path, unbroken, step):
    with pytest.raises(Crash):
        attempt(tmp_path, {step: crash})
    task = Line(SCORES)
    resumed = attempt(tmp_path, task=task)
    assert (resumed.resumed_from_step, task.packed) == (step - 1, list(range(step, 41)))
    assert outcome(resumed) == unbroken
    assert len(list(tmp_path.iterdir())) == 2
    assert max(saved_steps(tmp_path)) == 40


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


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, unbroken, monkeypatch):
    orbax, next_step_began = checkpoints._checkpointer(), threading.Event()
    save = orbax.save

    def held_back(*arguments, **options):
        if next_step_began.wait(30):
            save(*arguments, **options)

    monkeypatch.setattr(orbax, "save", held_back)
    task = Line(SCORES, {2: lambda _: next_step_began.set(), 3: crash})
    with pytest.raises(Crash):
        run(task, PATIENCE, checkpoints=Checkpoints(tmp_path, IDENTITY, 0))
    # Step 1 is whole, though step 2 took over its buffers before it was written.
    shutil.rmtree(saved_steps(tmp_path)[2])
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (1, unbroken)


def test_sigterm_in_validation_lets_the_checkpoint_before_it_be_finished(tmp_path):
    task = Line(SCORES)
    task.validate = lambda *_: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        attempt(tmp_path, seconds=3600, task=task)
    assert list(saved_steps(tmp_path)) == [10]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def changing(name, change):
    def damage(checkpoint):
        path = checkpoint / name
        path.write_bytes(change(path.read_bytes()))

    return damage


def other_arrays(checkpoint):
    """Sound as far as Orbax can tell."""
    metadata = (checkpoint / "_CHECKPOINT_METADATA").read_bytes()
    shutil.rmtree(checkpoint)
    shutil.copytree(checkpoint.with_name("step-000000024"), checkpoint)
    (checkpoint / "_CHECKPOINT_METADATA").write_bytes(metadata)


def empty_every_file(folder):
    for path in snapshot(folder):
        path.write_bytes(b"")


DAMAGES = {
    "empty": empty_every_file,
    "no arrays": lambda checkpoint: shutil.rmtree(checkpoint / "d"),
    "no index": lambda checkpoint: (checkpoint / "manifest.ocdbt").unlink(),
    "no notes": lambda checkpoint: (checkpoint / "_CHECKPOINT_METADATA").unlink(),
    "cut in the notes": changing("_CHECKPOINT_METADATA", lambda content: content[:100]),
    "a digit in the notes": changing(
        "_CHECKPOINT_METADATA", lambda content: content.replace(b'points\\": 20', b'points\\": 21')
    ),
    "a bit in the index": changing(
        "manifest.ocdbt", lambda content: content[:-1] + bytes([content[-1] ^ 1])
    ),
    "other arrays": other_arrays,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_gives_way_to_the_previous_one(crashed, unbroken, damage, caplog):
    DAMAGES[damage](crashed / "step-000000025")
    resumed = attempt(crashed)
    assert (resumed.resumed_from_step, outcome(resumed)) == (24, unbroken)
    assert "damaged. Going back to the previous checkpoint, step-000000024" in caplog.text


def test_a_changed_bit_anywhere_never_gives_other_arrays(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"large": random.normal(size=2000), "count": np.array(7), "none": np.zeros((0, 3))}
    saving, noticed = Checkpoints(tmp_path, IDENTITY), 0
    saving.save(1, arrays, {"losses": [0.5]})
    assert saving.wait()
    assert saving.restore(arrays) is not None
    for path, (_, content) in snapshot(tmp_path).items():
        for place in random.integers(len(content), size=2):
            path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
            if restored := saving.restore(arrays):
                np.testing.assert_equal(restored, (arrays, {"losses": [0.5]}))
            noticed += restored is None
        path.write_bytes(content)
    assert noticed >= 2


def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_a_damaged_one(crashed):
    notes = crashed / "step-000000025/_CHECKPOINT_METADATA"
    notes.unlink()
    notes.symlink_to(notes.name)  # Permissions would not stop a test that runs as root.
    with pytest.raises(InputError, match="Cannot read the checkpoint"):
        attempt(crashed)
    assert list(saved_steps(crashed)) == [24, 25]


def test_with_every_checkpoint_damaged_the_run_starts_again_and_keeps_new_ones(crashed, caplog):
    empty_every_file(crashed)
    with pytest.raises(Crash):
        attempt(crashed, {4: crash})
    assert "Going back to the first step" in caplog.text
    assert attempt(crashed).resumed_from_step == 3


def test_on_a_full_disk_training_goes_on_and_the_previous_checkpoint_stays(
    tmp_path, unbroken, monkeypatch, caplog
):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(_):
        saving.wait()
        monkeypatch.setattr(PyTreeCheckpointHandler, "finalize", no_room)

    task = Line(SCORES, {15: fill_disk, 33: crash})
    saving = NearEvents(tmp_path, 0, task)
    with pytest.raises(Crash):
        run(task, PATIENCE, checkpoints=saving)
    monkeypatch.undo()
    assert "No space left on device" in caplog.text
    assert "would use the previous checkpoint, step-000000014" in caplog.text
    assert len(list(tmp_path.iterdir())) == 2
    resumed = attempt(tmp_path)
    assert (resumed.resumed_from_step, outcome(resumed)) == (14, unbroken)


def test_reads_that_a_damaged_checkpoint_leaves_behind_are_not_logged(tmp_path, caplog):
    """Only some restores leave one behind, about one in seven."""
    arrays = {f"a{place}": np.arange(10.0 ** (1 + place % 4)) for place in range(30)}
    saved = Checkpoints(tmp_path, {})
    saved.save(0, arrays, {})
    assert saved.wait()
    halve_arrays(saved_steps(tmp_path)[0])
    assert all(saved.restore(arrays) is None for _ in range(100))
    gc.collect()
    logging.getLogger("asyncio").error("The user's own task failed.")
    said = [record.getMessage() for record in caplog.records if record.name == "asyncio"]
    assert said == ["The user's own task failed."]


def test_orbax_adds_nothing_to_the_log(crashed, caplog):
    with caplog.at_level(logging.INFO):
        attempt(crashed)
    assert {record.name for record in caplog.records} == {"common_jax.training.loop"}


@pytest.mark.parametrize(
    ("identity", "message"),
    [
        (run_identity({"seed": 1}, "data"), r"another seed \(it was 0, and is now 1\)"),
        (run_identity({"seed": 0}, "other"), "another data set"),
    ],
)
def test_another_runs_checkpoints_are_refused_and_kept(crashed, identity, message):
    before = snapshot(crashed)
    with pytest.raises(InputError, match=message):
        run(Line(SCORES), checkpoints=Checkpoints(crashed, identity))
    assert snapshot(crashed) == before


def test_a_newer_format_and_other_shapes_are_refused(tmp_path, monkeypatch):
    saving = Checkpoints(tmp_path, IDENTITY)
    saving.save(1, {"a": np.zeros(2)}, {})
    with pytest.raises(InputError, match="other arrays"):
        saving.restore({"a": np.zeros(3)})
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer calm-jax"):
        saving.restore({"a": np.zeros(2)})


def test_a_setting_that_a_checkpoint_lacks_counts_as_at_its_default(tmp_path):
    saving = Checkpoints(tmp_path, run_identity({}))
    saving.save(1, {"a": np.ones(1)}, {"step": 1})
    saving.wait()
    later = dataclasses.make_dataclass("Settings", [("bags", int, setting(4))])

    def restore(bags):
        return Checkpoints(tmp_path, run_identity({"bags": bags}), 0, later).restore(
            {"a": np.ones(1)}
        )

    assert restore(4)[1] == {"step": 1}
    with pytest.raises(InputError, match=r"another bags \(it was 4, and is now 2\)"):
        restore(2)
