"""One run over several hosts."""

import logging
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from common_jax.errors import InputError, UserError

_MESSAGE_BYTES = 2048
# A host that fails alone waits this long for the others, which are waiting for it, then ends them.
_EXIT_SECONDS = 30


def join_hosts(detect: bool, coordinator: str | None, count: int | None, index: int | None) -> None:
    """Connects this process to the others. Unless asked, it looks for no cluster."""
    given = [value is not None for value in (coordinator, count, index)]
    if any(given) and not all(given):
        raise InputError("Give --coordinator, --num_processes and --process_id together.")
    if count is not None and index is not None and not 0 <= index < count:
        raise InputError(f"--process_id is {index}, but must be from 0 to {count - 1}.")
    if not (detect or coordinator):
        return
    # JAX's own handler would swallow SIGTERM, which the training loop answers by saving.
    jax.config.update("jax_enable_preemption_service", False)
    method = "deactivate" if coordinator else None
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method=method,
            shutdown_timeout_seconds=_EXIT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"Could not join the other hosts: {error} Give --coordinator=HOST:PORT, "
            "--num_processes and --process_id."
        ) from error
    if jax.process_index() > 0:
        logging.disable(logging.INFO)


def is_writer() -> bool:
    """Whether this is the one process that writes the run's outputs."""
    return jax.process_index() == 0


def wait_for_hosts(name: str) -> None:
    """Returns once every process has come here."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def on_writer(action: Callable[[], object]) -> None:
    """Has the writer alone do `action`. If that is refused, every process gets the error."""
    if jax.process_count() == 1:
        action()
        return
    message = b""
    try:
        if is_writer():
            action()
    except UserError as error:
        message = str(error).encode(errors="replace")[:_MESSAGE_BYTES]
    padded = np.frombuffer(message.ljust(_MESSAGE_BYTES, b"\0"), np.uint8)
    shared = np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8)
    if shared.any():
        raise InputError(shared.tobytes().rstrip(b"\0").decode(errors="replace"))
