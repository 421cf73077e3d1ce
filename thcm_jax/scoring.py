"""The network without noise: each patient's logits, and each admission's edge weights."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from common_jax.training.mesh import SHARDS, make_mesh, replicate, shard_count
from common_jax.training.step import Params
from thcm_jax.buckets import scoring_buckets
from thcm_jax.histories import Histories
from thcm_jax.network import Network, Outputs
from thcm_jax.slices import Packer, Slices

# Few shapes, whatever the cohort, so that scoring seldom compiles.
_STEPS, _SLOTS_A_SHARD, _STRINGS = 64, 256, 512

Weights = Float[np.ndarray, "parents children"]


def on_shards(
    network: Network, mesh: Mesh, read: Callable[[Outputs, Slices], Any]
) -> Callable[[Params, Slices], Any]:
    """Runs the network on each shard, and joins what `read` takes from it on the first axis."""

    def run(params: Params, slices: Slices) -> Any:
        # Accelerators would otherwise round float32 inputs to fewer bits.
        with jax.default_matmul_precision("highest"):
            outputs: Any = network.apply({"params": params}, slices)
            return read(outputs, slices)

    if mesh.size == 1:
        return run
    specs = P(), P(SHARDS)
    return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=P(SHARDS), check_vma=False)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A network on a mesh."""

    network: Network
    mesh: Mesh

    def __reduce__(self) -> tuple[Callable, tuple]:
        """Devices cannot be pickled, so a copy runs on those that it finds."""
        return _on_all_devices, (self.network,)

    def logits(
        self, params: Params, temperature: float, histories: Histories
    ) -> Float[np.ndarray, "patients vocabulary"]:
        """The logits of the admission that follows each history."""
        patient_of = np.full(len(histories.depth) + 1, -1)
        patient_of[histories.starts + histories.lengths - 1] = np.arange(len(histories.lengths))
        found = np.empty((len(histories.lengths), self.network.vocabulary), np.float32)
        for slots, _, logits in self._run(_logits, params, temperature, histories):
            patients = patient_of[slots]
            found[patients[patients >= 0]] = logits[patients >= 0]
        return found

    def edges(
        self, params: Params, temperature: float, histories: Histories
    ) -> list[tuple[Weights, Weights]]:
        """Each admission's A, and the edges into it from `histories.earlier`, without padding."""
        found: dict[int, tuple[Weights, Weights]] = {}
        for slots, widths, (intra, inter) in self._run(_edges, params, temperature, histories):
            place_in_kind = np.concatenate([np.arange(width) for width in widths])
            for at in map(tuple, np.argwhere(slots >= 0)):
                admission, earlier = slots[at], histories.earlier[slots[at]]
                own = place_in_kind < np.repeat(histories.sizes[admission], widths)
                sent = place_in_kind < np.repeat(histories.sizes[earlier] * (earlier >= 0), widths)
                found[admission] = intra[at][own][:, own].T, inter[at][own][:, sent].T
        return [found[admission] for admission in range(len(found))]

    def _run(
        self, read: Callable, params: Params, temperature: float, histories: Histories
    ) -> Iterator[tuple[Int[np.ndarray, "rows lanes"], tuple[int, ...], Any]]:
        program, params = _program(self, read), replicate(params, self.mesh)
        for bucket in scoring_buckets(histories, _STEPS, _SLOTS_A_SHARD * shard_count(self.mesh)):
            strings = [_STRINGS] * len(bucket.widths)
            packer = Packer(histories, self.mesh, bucket.lanes, bucket.widths, strings)
            for slots in bucket.batches(histories):
                outputs = jax.device_get(program(params, packer.pack(slots, temperature)))
                yield np.concatenate(packer.shards(slots)), bucket.widths, outputs


def _on_all_devices(network: Network) -> Scorer:
    return Scorer(network, make_mesh())


@functools.lru_cache(maxsize=16)
def _program(scorer: Scorer, read: Callable) -> Callable[[Params, Slices], Any]:
    everywhere = NamedSharding(scorer.mesh, P())
    return jax.jit(on_shards(scorer.network, scorer.mesh, read), out_shardings=everywhere)


def _logits(outputs: Outputs, _: Slices) -> Array:
    return outputs.logits


def _edges(outputs: Outputs, _: Slices) -> tuple[Array | None, Array | None]:
    return outputs.intra, outputs.inter
