"""Run in a process with virtual devices: steps of many programs, which nothing waits for.

python -m tests.sharding.deep_on_virtual_devices CHECKPOINT
"""

import os
import sys

if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # XLA has a thread for each core.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    import jax

    from common_jax.backbones import load_backbone
    from tests.packed_problem import Problem

    problem = Problem(load_backbone(sys.argv[1]), records=400)
    batch, state = problem.batch(share=False), problem.step.initial_state(problem.params)
    figures = []
    for _ in range(3):
        state, found = problem.step(state, problem.frozen, batch.microbatches)
        figures.append(found)
    print(f"{len(jax.block_until_ready(figures))} steps ended")
