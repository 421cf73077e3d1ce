"""Run in a process with virtual devices: finishes a line's training from its checkpoints.

python -m tests.sharding.resume_on_virtual_devices FOLDER
"""

import json
import sys

from common_jax.training.checkpoints import Checkpoints
from tests.line_task import Line, run

SCORES = [1, 2]

if __name__ == "__main__":
    task = Line(SCORES)
    trained = run(task, checkpoints=Checkpoints(sys.argv[1], {}), progress_bar=False)
    params = {name: x.tolist() for name, x in trained.params.items()}
    print("RESULTS", json.dumps([task.mesh.size, trained.resumed_from_step, params]))
