"""Groups patients by history length and node count, and lays their histories end to end in lanes.

The network walks a batch's lanes side by side, an admission a step. Nothing here depends on the
devices, so a batch holds the same patients on any mesh.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from thcm_jax.histories import Histories

# The shortest histories go in at least this many lanes a batch, so that devices can share them.
_LANES = 8
_LENGTH_RATIO = 8
_WIDTH_STEP = 4
# Another shape is another program to compile. It must save this share of an epoch, and this
# much of `_work`, which is about a second on a CPU core.
_LEAST_SHARE_SAVED, _LEAST_WORK_SAVED = 0.05, 100_000
# The node count at which an admission's edges cost as much as its nodes.
_EDGES_MATCH_NODES = 128


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Patients whose batches have one shape: `steps` by `lanes` admissions of `widths` nodes.

    `places` says where each patient's history starts, in all the lanes joined end to end.
    """

    patients: Int[np.ndarray, "patients"]
    places: Int[np.ndarray, "patients"]
    steps: int
    lanes: int
    widths: tuple[int, ...]

    @property
    def filled_lanes(self) -> int:
        return int(self.places.max()) // self.steps + 1

    @property
    def batch_count(self) -> int:
        return -(-self.filled_lanes // self.lanes)

    def batches(
        self, histories: Histories, rng: np.random.Generator | None = None
    ) -> list[Int[np.ndarray, "steps _"]]:
        """The admission in each slot of each batch, or -1.

        With `rng`, patients of equal length change places and the lanes are dealt anew.
        """
        patients, lengths = self.patients.copy(), histories.lengths[self.patients]
        order = np.arange(self.filled_lanes)
        if rng is not None:
            drawn = np.lexsort((rng.random(len(lengths)), lengths))
            patients[np.argsort(lengths, kind="stable")] = self.patients[drawn]
            rng.shuffle(order)
        depth = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        slots = np.full(self.filled_lanes * self.steps, -1)
        admissions = np.repeat(histories.starts[patients], lengths) + depth
        slots[np.repeat(self.places, lengths) + depth] = admissions
        by_lane = slots.reshape(-1, self.steps)[order]
        return [lanes.T for lanes in np.array_split(by_lane, self.batch_count)]


def training_buckets(histories: Histories, batch_size: int) -> list[Bucket]:
    """Buckets whose batches each have about the admissions of `batch_size` average patients."""
    lengths = histories.lengths
    slots = batch_size * float(lengths.mean())
    everyone = np.arange(len(lengths))
    least_saving = max(_LEAST_WORK_SAVED, _LEAST_SHARE_SAVED * _work(histories, everyone))
    buckets = []
    for _, similar in _by_length(lengths, max(2, int(slots) // _LANES)):
        for patients in _by_width(histories, similar, least_saving):
            steps = int(lengths[patients].max())
            places = _fill_lanes(lengths[patients], steps)
            filled = int(places.max()) // steps + 1
            # Batches of equal size, since a short last one would make a noisy update.
            lanes = -(-filled // max(1, round(filled * steps / max(slots, steps))))
            buckets.append(Bucket(patients, places, steps, lanes, _widths(histories, patients)))
    return buckets


def scoring_buckets(histories: Histories, shortest: int, slots: int) -> list[Bucket]:
    """Buckets of about `slots` admissions a batch, in shapes that other cohorts often share."""
    buckets = []
    for steps, patients in _by_length(histories.lengths, shortest):
        places = _fill_lanes(histories.lengths[patients], steps)
        widths = tuple(1 << (width - 1).bit_length() for width in _widths(histories, patients))
        buckets.append(Bucket(patients, places, steps, max(1, slots // steps), widths))
    return buckets


def _by_length(
    lengths: Int[np.ndarray, "patients"], shortest: int
) -> Iterator[tuple[int, Int[np.ndarray, "_"]]]:
    above, up_to = 0, shortest
    while above < lengths.max(initial=0):
        if (patients := np.flatnonzero((above < lengths) & (lengths <= up_to))).size:
            yield up_to, patients
        above, up_to = up_to, up_to * _LENGTH_RATIO


def _by_width(
    histories: Histories, patients: Int[np.ndarray, "patients"], least_saving: float
) -> list[Int[np.ndarray, "_"]]:
    """Cuts the patients in two at the node count that saves most, again while a cut pays."""
    best, parts = _work(histories, patients) - least_saving, []
    for widths in _rounded(histories.widest[patients]).T:
        for width in np.unique(widths)[:-1]:
            halves = [patients[widths <= width], patients[widths > width]]
            if (work := sum(_work(histories, half) for half in halves)) < best:
                best, parts = work, halves
    cut_again = (_by_width(histories, part, least_saving) for part in parts)
    return list(itertools.chain(*cut_again)) or [patients]


def _rounded(counts: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return np.maximum(1, -(-counts // _WIDTH_STEP) * _WIDTH_STEP)


def _widths(histories: Histories, patients: Int[np.ndarray, "patients"]) -> tuple[int, ...]:
    return tuple(np.maximum(1, histories.widest[patients].max(axis=0)).tolist())


def _work(histories: Histories, patients: Int[np.ndarray, "patients"]) -> float:
    nodes = sum(_widths(histories, patients))
    return float(histories.lengths[patients].sum()) * nodes * (1 + nodes / _EDGES_MATCH_NODES)


def _fill_lanes(lengths: Int[np.ndarray, "patients"], steps: int) -> Int[np.ndarray, "patients"]:
    """Puts each history in the fullest lane with room for it.

    The order is shuffled, not sorted by length, so that each lane is a fair sample of the bucket.
    """
    with_room: list[list[int]] = [[] for _ in range(steps + 1)]
    places, lanes = np.empty(len(lengths), int), 0
    for patient in np.random.default_rng(0).permutation(len(lengths)).tolist():
        length = int(lengths[patient])
        room = next((room for room in range(length, steps) if with_room[room]), steps)
        if room == steps:
            lane, lanes = lanes, lanes + 1
        else:
            lane = with_room[room].pop()
        places[patient] = (lane + 1) * steps - room
        with_room[room - length].append(lane)
    return places
