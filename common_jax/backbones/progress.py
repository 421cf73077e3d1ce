"""Tells a user how far the reading of texts has come, and how to shorten a long wait."""

import logging
import time

import jax
from tqdm import tqdm

from common_jax.backbones.backbone import Backbone
from common_jax.training.mesh import mesh_platform

logger = logging.getLogger(__name__)

_SECONDS_TO_ESTIMATE, _SECONDS_WORTH_SAYING = 3.0, 90.0


class Progress:
    """The bar, and one early estimate of the time. Work is counted in characters."""

    def __init__(self, backbone: Backbone, texts: int, total: int, show: bool) -> None:
        self._backbone, self._texts, self._total = backbone, texts, total
        self._done, self._block = 0.0, 0
        self._first: tuple[float, float] | None = None
        self._estimated = False
        self.bar = tqdm(
            desc=f"Reading {texts:,} texts",
            total=total,
            leave=False,
            disable=None if show and total and jax.process_index() == 0 else True,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        )

    def begin(self, done: int, block: int) -> None:
        self._done, self._block = done, block

    def advance(self, share_of_block: float) -> None:
        self._done += share_of_block * self._block
        self.bar.update(int(self._done) - self.bar.n)
        # The first row's time is mostly compilation, so the clock starts after it.
        self._first = self._first or (time.monotonic(), self._done)
        seconds, work = time.monotonic() - self._first[0], self._done - self._first[1]
        if self._estimated or seconds < _SECONDS_TO_ESTIMATE or work <= 0:
            return
        left = seconds * (self._total - self._done) / work
        if left > _SECONDS_WORTH_SAYING:
            self._estimated = True
            with tqdm.external_write_mode():
                logger.info(self._advice(left))

    def _advice(self, seconds: float) -> str:
        backbone = self._backbone
        cures = "fewer layers (num_layers), a smaller backbone, or "
        on_cpu = mesh_platform(backbone.execution.mesh) == "cpu"
        cures += "a GPU or TPU" if on_cpu else "more devices"
        return (
            f"Reading {self._texts:,} distinct texts with {backbone.spec.depth} layers of "
            f"{backbone.name} will take about {seconds / 60:,.0f} more minutes. "
            f"To shorten it, use {cures}."
        )
