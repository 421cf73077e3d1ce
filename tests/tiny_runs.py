"""A small run of each model, and the faults that can be planted in its process."""

import os
import resource
import signal
import time
from pathlib import Path

import numpy as np

from common_jax.data.synthetic import synthetic_admissions
from tests.forked import start
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import save_checkpoint, toy_cohort

RUN, PREDICT = "experiments.run", "experiments.predict"
INPUTS = {"calm": "stays.csv", "thcm": "admissions.csv"}
_EVERY_STEP = ["--config.backbone.num_layers=1", "--config.train.checkpoint_seconds=0"]
FLAGS = {
    "calm": [
        "--config=calm_table.py:stays.csv",
        "--config.data.label=died",
        "--config.data.id=stay",
        "--config.data.group=patient",
        "--config.backbone.name=./decoder",
        "--config.lora.targets=v_proj",
        "--config.model.recipe=paper",
        "--config.report.rivals=tfidf",
        "--config.train.epochs=3",
        "--config.train.batch_size=24",
        *_EVERY_STEP,
    ],
    "thcm": [
        "--config=thcm_table.py:admissions.csv",
        "--config.backbone.name=./bert",
        "--config.model.recipe=paper",
        "--config.report.rivals=none",
        "--config.model.hidden_size=8",
        "--config.model.max_propositions=4",
        "--config.model.max_codes=4",
        "--config.train.epochs=3",
        "--config.train.batch_size=12",
        "--config.report.records=1",
        "--config.report.graph_patients=1",
        *_EVERY_STEP,
    ],
}


def stays(count):
    table, labels, _ = toy_cohort(count)
    ids = [f"{i:05d}" for i in table.index]
    return table.assign(stay=ids, patient=table.index // 2, died=np.where(labels, "yes", "no"))


def admissions(patients):
    """Those of the patients who have three, so that few programs are compiled."""
    table = synthetic_admissions(patients, seed=0).groupby("patient_id").head(3)
    table = table[table.groupby("patient_id")["time"].transform("size") == 3]
    return table.assign(codes=[c if isinstance(c, str) else " ".join(c) for c in table["codes"]])


def furnish(home):
    """Writes both models' data and base checkpoints."""
    save_checkpoint(home / "decoder")
    save_bert(home / "bert")
    stays(600).to_csv(home / INPUTS["calm"], index=False)
    admissions(90).to_csv(home / INPUTS["thcm"], index=False)
    return home


def start_run(kind, home, workdir, *flags, **options):
    return start(RUN, *FLAGS[kind], f"--workdir={workdir}", *flags, cwd=home, **options)


def saved_steps(folder):
    """The whole checkpoints in a folder, by their steps, the oldest first."""
    return {int(p.name[5:14]): p for p in sorted(folder.glob("step-*")) if "tmp" not in p.name}


def halve_arrays(checkpoint):
    for path in checkpoint.glob("**/d/*"):
        os.truncate(path, path.stat().st_size // 2)


def wait_for_checkpoint(command, workdir, step):
    while max(saved_steps(workdir / "checkpoints"), default=0) < step:
        assert command.returncode is None, command.communicate(0)[0]
        time.sleep(0.001)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def die_writing(pattern, count):
    """SIGKILL half way through the bytes of the `count`th file whose path matches."""
    from common_jax.files import _Draft

    write, seen = _Draft.write, []

    def fatal(draft, content):
        if draft._destination.match(pattern) and draft.name not in seen:
            seen.append(draft.name)
        if len(seen) == count:
            write(draft, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(draft, content)

    _Draft.write = fatal


def die_saving(folder_name, count):
    """SIGKILL in the `count`th save to a folder of this name, with half of its arrays' bytes."""
    from orbax.checkpoint import PyTreeCheckpointHandler

    finalize, seen = PyTreeCheckpointHandler.finalize, []

    def fatal(handler, draft):
        if draft.parent.name == folder_name:
            seen.append(draft)
        if len(seen) == count:
            halve_arrays(Path(draft))
            os.kill(os.getpid(), signal.SIGKILL)
        finalize(handler, draft)

    PyTreeCheckpointHandler.finalize = fatal


def _after_saving(step, action):
    from common_jax.training.checkpoints import Checkpoints

    save = Checkpoints.save

    def saving(checkpoints, saved_step, *arguments):
        save(checkpoints, saved_step, *arguments)
        if saved_step == step:
            checkpoints.wait()
            action()

    Checkpoints.save = saving


def signal_after(step, number):
    _after_saving(step, lambda: os.kill(os.getpid(), number))


def fill_disk_after(step):
    """From then on no file may pass 1 kB."""
    _after_saving(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)))


def leave_no_memory():
    from common_jax.training import memory

    memory._room_on_host = lambda: (0, 0)


def trust_few_stopping_patients():
    """Leaves THCM-CAL's probabilities as its network gives them, however tiny the cohort."""
    from thcm_jax import fitting

    fitting._ENOUGH_TO_SCALE = 0
