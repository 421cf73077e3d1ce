"""Runs a config in a folder: afresh, from its last checkpoint, or not at all if it is finished."""

import contextlib
import errno
import importlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import filelock
from ml_collections import ConfigDict

from common_jax.cache_folder import caching_in
from common_jax.errors import InputError
from common_jax.files import close_if_empty, make_folder
from common_jax.training.memory import memory_advice
from experiments.command_line.command import TOO_LITTLE_MEMORY, model_side
from experiments.command_line.outputs import begins, check_folder
from experiments.running.hosts import on_writer, wait_for_hosts
from experiments.running.run_folder import AlreadyFinished, check_outputs, is_finished

logger = logging.getLogger(__name__)

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def run_config(config: ConfigDict, workdir: Path) -> bool:
    """Trains and scores what `config` describes. Returns False if that had been done already."""
    importlib.import_module("tensorboardX")  # If it is missing, that shows before any work.
    run = model_side(config.method, "run").run

    def take_folder(held: contextlib.ExitStack) -> None:
        # Nothing is written in a finished folder, not even a lock, so it may be read-only.
        if not is_finished(workdir):
            held.enter_context(folder_lock(workdir))
            check_outputs(workdir, config)

    with contextlib.ExitStack() as held:
        on_writer(lambda: take_folder(held))
        try:
            # The estimators name the setting for each stage of their own work.
            with memory_advice(TOO_LITTLE_MEMORY), caching_in(workdir, cohorts=False):
                run(config, workdir)
        except AlreadyFinished:
            logger.info(
                f"The run in {workdir} is already finished, and is left as it is. Choose another "
                "--workdir to train again."
            )
            return False
        wait_for_hosts("outputs written")
    return True


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Holds the folder, which is created if need be and removed again if it stays empty.

    The lock is the kernel's, not the file's existence, so it ends with its process however that
    dies. NFS passes it on to other machines.
    """
    path = folder / ".lock"
    # Its holder may empty or remove it while it is being read.
    check_folder(folder, {path.name: begins(r"process \d+ on |$")})
    created = [level for level in (folder, *folder.parents) if not os.path.lexists(level)]
    lock = filelock.FileLock(path, timeout=0, mode=0o600, fallback_to_soft=False, on_acquired=_sign)
    try:
        close_if_empty(folder)
        make_folder(folder)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{folder} is in use by another run ({_holder(path) or 'just starting'}). Wait for it, "
            "stop it, or choose another --workdir."
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise InputError(
                f"Cannot write in {folder}: {error.strerror}. Choose another --workdir."
            ) from error
        logger.warning(
            f"Cannot lock {folder} ({error.strerror}), so a second run on it would not be noticed."
        )
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for level in created:
                level.rmdir()


def _sign(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # only a courtesy, which a full disk may deny
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())


def _holder(path: Path) -> str:
    try:
        return path.read_text(errors="replace")[:200]
    except OSError:
        return ""
