"""Run in a process with virtual devices: a distilled CALM² step on spread records, as JSON.

python -m tests.sharding.spread_on_virtual_devices CHECKPOINT AXES [PORT PROCESS]
"""

import json
import sys

import jax

from calm_jax.model.variants import choose_form
from calm_jax.tuning.network import Objective
from common_jax.backbones import load_decoder
from common_jax.training.mesh import make_mesh
from experiments.running.hosts import join_hosts
from tests.packed_problem import Problem

if __name__ == "__main__":
    checkpoint, axes, *cluster = sys.argv[1:]
    if cluster:
        join_hosts(False, f"127.0.0.1:{cluster[0]}", 2, int(cluster[1]))
    backbone = load_decoder(checkpoint, 1, mesh=make_mesh(*json.loads(axes)))
    objective = Objective(choose_form("calm2", "abc", pair_rank=2), temperature=2, alpha=0.4)
    problem = Problem(backbone, objective=objective, targets="v_proj")
    step = problem.loss_and_gradients(
        problem.batch(budget=64, spread=backbone.execution.mesh.size > 1)
    )
    print("RESULTS", json.dumps([x.tolist() for x in jax.tree.leaves(step)]))
