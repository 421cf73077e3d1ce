"""Watching a run: the callbacks that training reports to, and one that writes for TensorBoard."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from common_jax.files import close_if_empty, make_folder, private_opener
from common_jax.settings import Folder, Rule, or_none

logger = logging.getLogger(__name__)

Callback = Callable[[int, Mapping[str, float]], None]  # a step's number, and its figures
CALLBACKS = or_none(
    Rule("a list of functions", lambda x: isinstance(x, list | tuple) and all(map(callable, x)))
)


class TensorBoard:
    """Appends figures to an event file in `folder`. Each process that trains has its own file.

    It writes at once and from the calling thread, so a killed run loses nothing.
    """

    def __init__(self, folder: Folder) -> None:
        self.path = Path(folder, f"events.out.tfevents.{time.time():.0f}.{os.getpid()}")
        self._failed = False
        close_if_empty(self.path.parent)

    def __call__(self, step: int, figures: Mapping[str, float]) -> None:
        from tensorboardX.proto import event_pb2, summary_pb2

        if self._failed:
            return
        values = [{"tag": name, "simple_value": value} for name, value in figures.items()]
        summary: Any = summary_pb2.Summary(value=values)
        event = event_pb2.Event(wall_time=time.time(), step=step, summary=summary)
        try:
            make_folder(self.path.parent)
            with open(self.path, "ab", opener=private_opener) as file:
                file.write(_record(event.SerializeToString()))
        except OSError as error:
            self._failed = True
            logger.warning(
                f"Cannot write {self.path} ({error.strerror}). Training goes on without."
            )


def _record(content: bytes) -> bytes:
    """TFRecord's framing: the length and the content, each with its checksum."""
    from tensorboardX.record_writer import masked_crc32c

    parts = len(content).to_bytes(8, "little"), content
    return b"".join(part + masked_crc32c(part).to_bytes(4, "little") for part in parts)
