"""Checkpoints of a training run: an Orbax folder each, with its progress and a checksum.

Every device holds the whole state, so process 0 writes it alone: any mesh can restore it, and a
failed write cannot leave the other hosts waiting.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from common_jax import migrate
from common_jax.errors import InputError
from common_jax.files import close_if_empty, close_tree, make_folder, plain_value
from common_jax.migrate import FORMAT_VERSION
from common_jax.settings import Folder, declarations
from common_jax.training.identity import Identity, as_json, differences

logger = logging.getLogger(__name__)

# A step that is saved again, as after a validation, gets a number: Orbax replaces no folder safely.
_NAME = re.compile(r"step-(?P<step>\d{9})(?:-(?P<again>\d+)|(?P<file>\.safetensors))?")
_DRAFT_SUFFIX = ".orbax-checkpoint-tmp"
_KEPT_STEPS = 2
# After one array fails, asyncio reports the others. A failed read names only Orbax's TensorStore.
_OF_ORBAX = re.compile("orbax|tensorstore")

Arrays = dict[str, np.ndarray]
_Content = tuple[Arrays, dict[str, Any]]  # and the notes


class Checkpoints:
    """The last two sound checkpoints in a folder.

    Args:
        folder: where they are kept: a local path, or `gs://BUCKET/PATH`.
        identity: from `run_identity`. Another run's checkpoints are refused.
        seconds: the time after which one is due within an epoch; 0 is after every step.
        settings: the model's `Settings`. One that a checkpoint lacks counts as at its default.
    """

    def __init__(
        self, folder: Folder, identity: Identity, seconds: float = 300, settings: Any = None
    ) -> None:
        self.folder, self._identity = locate(folder), identity
        self._seconds, self._last_attempt = seconds, time.monotonic()
        self._sound: list[epath.Path] = []
        self._writing: Future[bool] | None = None
        declared = {} if settings is None else declarations(settings)
        self._defaults = as_json({name: each.default for name, each in declared.items()})

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_attempt >= self._seconds

    def save(self, step: int, arrays: Any, progress: Mapping[str, Any]) -> None:
        """Copies the arrays to the host, and writes them while training goes on.

        It first waits for the previous checkpoint, so that only one copy is held.
        """
        self.wait()
        if jax.process_index() == 0:
            facts = {"step": step, "identity": self._identity, "progress": progress}
            notes = json.dumps(facts, default=plain_value)
            copies = {name: np.array(x, order="C") for name, x in _named(arrays).items()}
            writer = ThreadPoolExecutor(1, "checkpoint")
            self._writing = writer.submit(self._write, _checkpointer(), step, copies, notes)
            writer.shutdown(wait=False)
        self._last_attempt = time.monotonic()

    def wait(self) -> bool:
        """Returns once the last `save` has ended, and says whether it succeeded."""
        return self._writing is None or self._writing.result()

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The newest sound arrays, on the host and nested as `like` is, and their progress."""
        self.wait()
        paths, content = self._newest_sound()
        stored, notes = content or ({}, {"step": -1})
        self._check_hosts_agree(notes["step"])
        if content is None:
            return None
        if changed := differences(notes["identity"], self._identity, self._defaults):
            raise InputError(
                f"{self.folder} holds checkpoints of a run with other settings or data: another "
                f"{', '.join(changed)}. Give the fit what it began with, or choose another folder."
            )
        wanted = _named(like)
        empty = {name: np.zeros(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
        arrays = empty | stored
        if _shapes(arrays) != _shapes(wanted):
            raise InputError(
                f"{paths[-1]} holds other arrays than this model has. Resume with the release of "
                "calm-jax that wrote it, or choose another folder."
            )
        self._sound = paths
        nested = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])
        return nested, notes["progress"]

    def _write(self, checkpointer: Any, step: int, arrays: Arrays, notes: str) -> bool:
        """A failure costs a warning, not the run: the disk may recover."""
        arrays = {name: x for name, x in arrays.items() if x.size}  # Orbax refuses empty ones
        metadata = {
            "format_version": FORMAT_VERSION,
            "notes": notes,
            "sha256": _checksum(notes, arrays),
        }
        repeats = [again for saved, again in map(_order, self._sound) if saved == step]
        again = max(repeats, default=0) + 1
        path = self.folder / (f"step-{step:09d}" if again == 1 else f"step-{step:09d}-{again}")
        try:
            with _privately(path):
                checkpointer.save(path, arrays, force=True, custom_metadata=metadata)
        except Exception as error:  # Each kind of storage has errors of its own.
            kept = f"the previous checkpoint, {self._sound[-1].name}" if self._sound else "step 0"
            logger.warning(
                f"Cannot write {path}: {_cause(error)}. Step {step} is not saved; a restart would "
                f"use {kept}. Free some space there, or choose another place."
            )
            self._remove([path, path.with_name(path.name + _DRAFT_SUFFIX)])
            return False
        newest_of_step = {_order(each)[0]: each for each in [*self._sound, path]}
        self._sound = list(newest_of_step.values())[-_KEPT_STEPS:]
        self._remove(
            [each for each in _listed(self.folder, drafts=True) if each not in self._sound]
        )
        return True

    def _remove(self, paths: list[epath.Path]) -> None:
        for path in paths:
            with contextlib.suppress(Exception):  # What stays is removed after the next save.
                if path.is_dir():
                    path.rmtree()
                else:
                    path.unlink(missing_ok=True)

    def _newest_sound(self) -> tuple[list[epath.Path], _Content | None]:
        """The checkpoints up to the newest that is sound, and its content."""
        paths, content = _listed(self.folder), None
        while paths and not (content := _read(paths[-1])):
            damaged = paths.pop()
            instead = f"the previous checkpoint, {paths[-1].name}" if paths else "the first step"
            logger.warning(f"{damaged} is cut short or damaged. Going back to {instead}.")
        return paths, content

    def _check_hosts_agree(self, step: int) -> None:
        if jax.process_count() > 1 and np.ptp(multihost_utils.process_allgather(np.int32(step))):
            raise InputError(
                f"The hosts see different checkpoints in {self.folder}. Use a folder that all of "
                "them share."
            )


def kept_choice(folder: Folder, name: str, identity: Identity, choose: Callable[[], Any]) -> Any:
    """The JSON value that this run chose when it began, or else `choose()`, which is then kept."""
    path, run = locate(folder) / f"chosen-{name}.json", _checksum(json.dumps(identity), {})
    with contextlib.suppress(OSError, ValueError):  # There is none yet, or it was cut short.
        if (kept := json.loads(path.read_text()))["run"] == run:
            return kept["value"]
    value = choose()
    # Another run's checkpoints may be here, which will be refused, and must keep their own choice.
    if jax.process_index() == 0 and not (path.exists() and has_checkpoints(folder)):
        with contextlib.suppress(OSError), _privately(path):  # The checkpoints will warn of it.
            path.write_text(json.dumps({"run": run, "value": value}))
    return value


def check_resumable(folder: Folder) -> None:
    """Refuses a folder whose newest sound checkpoint this release cannot go on from."""
    for path in reversed(_listed(locate(folder))):
        if _read(path):
            return


def has_checkpoints(folder: Folder) -> bool:
    """Whether the folder holds any, itself or in a subfolder such as a teacher's."""
    root = locate(folder)
    return any(_listed(each) for each in (root, *_children(root)))


def locate(folder: Folder) -> epath.Path:
    """A local folder's absolute path, or a bucket's URL."""
    # pathlib folds a URL's two slashes into one.
    url = re.fullmatch(r"([a-z][a-z0-9]+):/+(.*)", os.fspath(folder))
    if url is None:
        return epath.Path(os.path.realpath(Path(folder).expanduser()))
    if url[1] != "gs":
        raise InputError(
            f"checkpoint_dir is {folder}, but Orbax writes only to local paths and gs:// buckets. "
            "Mount that storage, and give its path."
        )
    return epath.Path(f"gs://{url[2]}")


@contextlib.contextmanager
def _privately(checkpoint: epath.Path) -> Iterator[None]:
    """Makes the folder, and closes to others what the block writes. A bucket has its own rules."""
    if os.fspath(checkpoint).startswith("gs://"):
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        yield
        return
    close_if_empty(Path(checkpoint.parent))
    make_folder(Path(checkpoint.parent))
    yield
    close_tree(Path(checkpoint))


def _children(folder: epath.Path) -> list[epath.Path]:
    try:
        return list(folder.iterdir()) if folder.is_dir() else []
    except Exception as error:  # A bucket's client has errors of its own.
        raise InputError(
            f"Cannot read {folder}: {_cause(error)}. Check the path, and your right to read it."
        ) from error


def _listed(folder: epath.Path, drafts: bool = False) -> list[epath.Path]:
    """A folder's checkpoints, the oldest first."""
    suffix = _DRAFT_SUFFIX if drafts else ""
    ours = (each for each in _children(folder) if _NAME.fullmatch(each.name.removesuffix(suffix)))
    return sorted(ours, key=_order)


def _order(path: epath.Path) -> tuple[int, int]:
    """A checkpoint's step, and which save of that step it is. A single file is the 0th."""
    parts = _NAME.match(path.name)
    assert parts is not None
    return int(parts["step"]), 0 if parts["file"] else int(parts["again"] or 1)


def _read(path: epath.Path) -> _Content | None:
    """A checkpoint's content in today's format, or None if it is damaged."""
    metadata: Mapping[str, Any] = {}
    try:
        if path.suffix == ".safetensors":
            metadata, arrays = migrate.checkpoint_file(path.read_bytes())
        else:
            metadata = _checkpointer().metadata(path).custom_metadata or {}
            arrays = _checkpointer().restore(path)
        sound = metadata["sha256"] == _checksum(metadata["notes"], arrays)
    except MemoryError:
        raise
    except Exception:  # Damage fails in many ways, within Orbax and TensorStore.
        _check_readable(path)
        sound = False
    version = str(metadata.get("format_version"))
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer calm-jax. Upgrade to use it.")
    if not sound or not version.isdecimal():
        return None
    notes = migrate.checkpoint_notes(int(version), json.loads(metadata["notes"]), arrays)
    if obstacle := notes.get("obstacle"):
        raise InputError(
            f"{path} cannot be resumed, since {obstacle}. Finish it with the release of calm-jax "
            "that began it, or train again in another folder."
        )
    return arrays, notes


def _check_readable(path: epath.Path) -> None:
    """A checkpoint that is out of reach is not damaged, and must not be trained over."""
    if path.is_dir():
        for child in _children(path):
            _check_readable(child)
        return
    try:
        path.read_bytes()
    except Exception as error:
        raise InputError(
            f"Cannot read the checkpoint {path}: {_cause(error)}. Check its owner."
        ) from error


@functools.cache
def _checkpointer() -> Any:
    """Orbax, for this process alone. It takes a second to import, which scoring need not spend."""
    import orbax.checkpoint as ocp

    # It logs a dozen lines a save. Its failures reach the user as our own warnings.
    logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)
    logging.getLogger("asyncio").addFilter(lambda record: not _OF_ORBAX.search(record.getMessage()))
    sys.unraisablehook = functools.partial(_unless_abandoned, sys.unraisablehook)
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    private = ocp.options.FileOptions(path_permission_mode=0o700)
    return ocp.Checkpointer(handler, multiprocessing_options=alone, file_options=private)


def _unless_abandoned(report: Callable[[Any], object], unraisable: Any) -> None:
    """After one array fails, each that Orbax was still waiting for would print a traceback."""
    if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
        report(unraisable)


def _cause(error: Exception) -> str:
    """TensorStore ends its messages with pages of detail."""
    text = getattr(error, "strerror", None) or str(error)
    return re.split(r"\n| \[(?:source|os_error|tensorstore)", text)[0].rstrip(". ")


def _checksum(notes: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps([notes, _shapes(arrays)], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _shapes(arrays: Mapping[str, Any]) -> dict[str, tuple[tuple[int, ...], str]]:
    return {name: (x.shape, x.dtype.name) for name, x in arrays.items()}
