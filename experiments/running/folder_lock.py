"""Keeps a second run out of a folder that is in use."""

import contextlib
import errno
import fcntl
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from common_jax.errors import InputError

logger = logging.getLogger(__name__)

LOCK_FILE = ".lock"


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Holds the folder, which is created if need be and removed again if it stays empty.

    The lock is the kernel's, not the file's existence, so it ends with its process however that
    dies. NFS passes it on to other machines.
    """
    path = folder / LOCK_FILE
    created = [level for level in (folder, *folder.parents) if not os.path.lexists(level)]
    descriptor = _acquire(path)
    try:
        with contextlib.suppress(OSError):  # only a courtesy, which a full disk may deny
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        os.close(descriptor)
        with contextlib.suppress(OSError):
            for level in created:
                level.rmdir()


def _acquire(path: Path) -> int:
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(
                f"Cannot write in {path.parent}: {error.strerror}. Choose another --workdir."
            ) from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                logger.warning(
                    f"Cannot lock {path.parent} ({error.strerror}), so a second run on it would "
                    "not be noticed."
                )
                return descriptor
            holder = os.read(descriptor, 200).decode(errors="replace") or "just starting"
            os.close(descriptor)
            raise InputError(
                f"{path.parent} is in use by another run ({holder}). Wait for it, stop it, or "
                "choose another --workdir."
            ) from None
        # The last holder may have removed the file between our opening and our locking it.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
