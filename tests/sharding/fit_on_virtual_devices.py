"""Run in a process with virtual devices: whole fits, as a user with several devices makes them.

python -m tests.sharding.fit_on_virtual_devices CHECKPOINT FILE
"""

import sys

import numpy as np

from calm_jax import CalmClassifier
from calm_jax.frozen import design
from tests.tiny_checkpoint import toy_cohort

X, Y, _ = toy_cohort(700)
X["note"] = [f"{state} on day {day}" for day, state in enumerate(X["state"])]
X = X[["note", "colour"]]


def results(checkpoint):
    parts, make = [], design.LanguagePart
    design.LanguagePart = lambda *arguments: parts.append(make(*arguments)) or parts[-1]
    try:
        frozen = dict(lora_targets="none", channels="language", kinds="colour=text", bags=2)
        convex = CalmClassifier(checkpoint, **frozen).fit(X, Y)
    finally:
        design.LanguagePart = make
    top = dict(recipe="paper", tuned_layers=1, lora_dropout=0, epochs=2, batch_size=16)
    tuned = CalmClassifier(checkpoint, learning_rate=0.003, **top).fit(X[:200], Y[:200])
    tiles = parts[0]._tiles
    return {
        "convex": convex.decision_function(X[:100]),
        "losses": [epoch["loss"] for epoch in tuned.history_],
        "tiles": [len(shard.data) for shard in getattr(tiles, "addressable_shards", [])],
    }


if __name__ == "__main__":
    np.savez(sys.argv[2], **results(sys.argv[1]))
