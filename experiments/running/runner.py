"""Runs a config in a folder: afresh, from its last checkpoint, or not at all if it is finished."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from common_jax.training.memory import memory_advice
from experiments.running.folder_lock import folder_lock
from experiments.running.hosts import on_writer
from experiments.running.run_folder import AlreadyFinished, is_finished

logger = logging.getLogger(__name__)


def run_config(config: ConfigDict, workdir: Path) -> bool:
    """Trains and scores what `config` describes. Returns False if that had been done already."""
    run = _run_function(config.method)
    with contextlib.ExitStack() as held:
        # Nothing is written in a finished folder, not even a lock, so it may be read-only.
        on_writer(lambda: is_finished(workdir) or held.enter_context(folder_lock(workdir)))
        try:
            # The estimators name the setting for each stage of their own work.
            with memory_advice("Use fewer records, or a machine with more memory."):
                run(config, workdir)
        except AlreadyFinished:
            logger.info(
                f"The run in {workdir} is already finished, and is left as it is. Choose another "
                "--workdir to train again."
            )
            return False
    return True


def _run_function(method: str) -> Callable[[ConfigDict, Path], None]:
    if method == "thcm":
        from experiments.thcm.run import run_thcm

        return run_thcm
    from experiments.calm.run import run_calm

    return run_calm
