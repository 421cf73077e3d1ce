"""Run in a process with virtual devices: one step's results on several meshes, as JSON.

python -m tests.sharding.on_virtual_devices CHECKPOINT MESHES [PORT PROCESS]
"""

import dataclasses
import functools
import json
import re
import sys

import jax

from calm_jax.model.states import state_table
from calm_jax.tuning import batches
from calm_kernels import packed_attention
from common_jax.backbones import execution, load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.packing import PrefixTree
from common_jax.training.mesh import make_mesh
from experiments.running.hosts import join_hosts
from tests.packed_problem import Problem, head_outputs

MOVES = r"= (.*?) (?:all-gather|all-to-all|collective-permute)(?:-start)?\("


def results(checkpoint, axes, attention="auto", **options):
    backbone = load_backbone(checkpoint, mesh=make_mesh(*axes), **options)
    if attention != "auto":
        forced = dataclasses.replace(backbone.execution, attention=attention)
        backbone = dataclasses.replace(backbone, execution=forced)
    problem = Problem(backbone, records=23)
    packed_rows.clear()
    batch = problem.batch(budget=64)
    rows_packed_here = len(packed_rows)
    state = problem.step.initial_state(problem.params)
    first = batch.microbatches[0]
    program = problem.step.accumulate.compile(state.sums, state.params, problem.frozen, first)
    encoder = Encoder(backbone, problem.lora, 64).with_adapters(problem.params["lora"])
    table = state_table(encoder, problem.records, problem.records.index.shape[1])
    scores = head_outputs(table, problem.params, problem.standardiser)
    query = backbone.weights["layers_0"]["q_proj"]["weight"]
    return {
        "step": [x.tolist() for x in jax.tree.leaves(problem.loss_and_gradients(batch))],
        "scores": scores.tolist(),
        "microbatches": len(batch.microbatches),
        "rows_packed_here": rows_packed_here,
        "query_shard": query.addressable_shards[0].data.shape,
        "row_length": len(first.rows.tokens.addressable_shards[0].data),
        "moved": moved_arrays("\n".join(program.texts)),
    }


def moved_arrays(program):
    """Shapes of the floats that cross devices other than in a sum, bar the token table's rows."""
    lines = [line for line in program.splitlines() if "embed_tokens" not in line]
    outputs = [match[1] for line in lines if (match := re.search(MOVES, line))]
    return [json.loads(shape) for shape in re.findall(r"f32(\[[\d,]*\])", " ".join(outputs))]


def counting(pack):
    def counted(*arguments):
        packed_rows.append(None)
        return pack(*arguments)

    return counted


if __name__ == "__main__":
    checkpoint, meshes, *cluster = sys.argv[1:]
    packed_rows, PrefixTree.pack = [], counting(PrefixTree.pack)
    execution.packed_attention = functools.partial(packed_attention, interpret=True)
    # Rows of one size make one program a mesh, and transformers would take seconds to import torch.
    batches.bucket_for = lambda size, buckets: buckets[-1]
    sys.modules["torch"] = None
    if cluster:
        join_hosts(False, f"127.0.0.1:{cluster[0]}", 2, int(cluster[1]))
    found = {name: results(checkpoint, **mesh) for name, mesh in json.loads(meshes).items()}
    print("RESULTS", json.dumps(found))
