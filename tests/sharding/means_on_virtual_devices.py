"""Run in a process with virtual devices: mean states, scores and gradients on a mesh.

python -m tests.sharding.means_on_virtual_devices CHECKPOINT AXES FOLDER [PORT PROCESS]

FOLDER is the cache, and gets the results.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from common_jax.backbones import load_backbone
from common_jax.backbones.batching import split_batch
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.training.mesh import make_mesh, place_shards, replicate, shard_count

TEXTS = [f"day {day}: " + "no fever, " * (day % 7) for day in range(12)]


def states(backbone, texts, cache):
    return Encoder(backbone, token_budget=64).states([("Note:", texts)], 40, cache=cache)


def gradients(backbone, own):
    mesh, random = backbone.execution.mesh, np.random.default_rng(0)
    lora = lora_spec(backbone.spec, "all", 2, 4, 0)
    shapes = initial_adapters(backbone.spec, lora, 0)
    adapters = jax.tree.map(lambda x: np.float32(0.1 * random.normal(size=x.shape)), shapes)
    tree = backbone.tree([[7, 8, *range(9 + i, 12 + 2 * i)] for i in range(6)], own=own)
    directions = np.float32(random.normal(size=(6, 32)))
    (part,) = split_batch(tree, np.arange(6)[:, None], shard_count(mesh), 64)

    def pack(shard):
        records, by_slot = part.records[shard], np.zeros((8, 32), np.float32)
        by_slot[tree.slots(records)] = directions[records]
        return tree.pack(records, 64, 8), by_slot

    def objective(adapters, weights, rows, by_slot):
        pooled = backbone.network(lora).apply({"params": weights, "lora": adapters}, rows)
        return (pooled * by_slot).sum()

    arguments = replicate(adapters, mesh), backbone.weights, *place_shards(pack, mesh)
    everywhere = jax.NamedSharding(mesh, jax.P())
    found = jax.jit(jax.grad(objective), out_shardings=everywhere)(*arguments)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(found)])


def results(backbone, cache):
    encoder = Encoder(backbone, token_budget=64)
    scored = encoder.token_scores("Note:", TEXTS, 40, np.eye(32), np.zeros(32))
    return {
        "states": states(backbone, TEXTS, cache),
        "scores": np.concatenate([scores for _, scores in scored]),
        "mean_gradients": gradients(backbone, own=[[1, 4]] * 6),
        "token_gradients": gradients(backbone, own=None),
    }


if __name__ == "__main__":
    checkpoint, axes, folder, *cluster = sys.argv[1:]
    if cluster:
        jax.distributed.initialize(f"127.0.0.1:{cluster[0]}", 2, int(cluster[1]))
    backbone = load_backbone(checkpoint, mesh=make_mesh(*json.loads(axes)), remat=True)
    np.savez(Path(folder, "results.npz"), **results(backbone, folder))
