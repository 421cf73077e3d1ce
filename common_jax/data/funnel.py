"""The count of what each filter leaves."""

import logging

from common_jax.errors import InputError

logger = logging.getLogger(__name__)


class Funnel:
    """Logs how many records each filter leaves, and stops at the one that leaves none."""

    def __init__(self, origin: object, counts: tuple[tuple[str, int], ...] = ()) -> None:
        self._origin = origin
        self.counts = counts

    def count(self, step: str, left: int, cure: str = "Check that this is the right file.") -> None:
        if left == 0:
            before = f", from {self.counts[-1][1]:,} before it" if self.counts else ""
            raise InputError(
                f"{self._origin}: the cohort is empty. The step {step!r} left no records{before}. "
                f"{cure}"
            )
        logger.info("%s: %s", step, f"{left:,}")
        self.counts += ((step, left),)
