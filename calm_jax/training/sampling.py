"""Which records an epoch trains on, and what that does to the prior."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Shuffles the training records, after subsampling every class to the rarest one's size.

    Attributes:
        balance: False keeps every record.
        redraw: draw a new subsample each epoch. The paper draws one.
    """

    labels: Int[np.ndarray, "records"]
    balance: bool
    redraw: bool
    seed: int

    @property
    def kept(self) -> Int[np.ndarray, "classes"]:
        """Each class's records in an epoch."""
        counts = np.bincount(self.labels)
        return np.full_like(counts, counts.min()) if self.balance else counts

    @property
    def prior_correction(self) -> Float[np.ndarray, "classes"]:
        """Added to trained logits, it restores natural prevalence: -log(share of a class kept)."""
        return np.log(np.bincount(self.labels) / self.kept)

    def epoch(self, epoch: int) -> Int[np.ndarray, "kept"]:
        """The records of an epoch, counted from 1, in their order."""
        draw = np.random.default_rng([self.seed, 0, epoch if self.redraw else 1])
        records = [
            draw.permutation(np.flatnonzero(self.labels == label))[:count]
            for label, count in enumerate(self.kept)
        ]
        return np.random.default_rng([self.seed, 1, epoch]).permutation(np.concatenate(records))
