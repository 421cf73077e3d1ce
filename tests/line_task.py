"""The smallest task for the training loop: a line fitted by least squares."""

import functools

import numpy as np

from common_jax.training.loop import Batch, train
from common_jax.training.mesh import make_mesh
from common_jax.training.step import TrainStep, adamw

START = {"slope": np.float32([0.5]), "offset": np.float32([-1.0])}
RATES = {"slope": 0.1, "offset": 0.02}


def squared_error(params, frozen, x):
    return ((params["slope"] * x + params["offset"] - 3 * x) ** 2).sum()


class Line:
    """`scores` are the epochs' validation scores. `events[step]` is called with its data."""

    frozen, steps_per_epoch, metric, unit = None, 10, "score", "points"

    def __init__(self, scores, events=None):
        self.mesh, self.scores, self.events = make_mesh(), scores, events or {}
        self.slopes, self.packed = {}, []

    def inputs(self, epoch):
        return np.float32(np.random.default_rng(epoch).normal(size=(10, 4)))

    def batches(self, epoch, start):
        for step, x in enumerate(self.inputs(epoch)[start:], 10 * (epoch - 1) + start + 1):
            self.packed.append(step)
            if step in self.events:
                self.events[step](x)
            yield Batch([x[:1], x[1:]], {"points": 4})

    def validate(self, params, epoch):
        self.slopes[epoch] = float(params["slope"][0])
        return self.scores[epoch - 1]


@functools.cache
def _step(epochs):
    return TrainStep(squared_error, adamw(RATES, 0.1, 10 * epochs), make_mesh())


def run(task, patience=None, **options):
    epochs = len(task.scores)
    return train(task, _step(epochs), START, epochs=epochs, patience=patience, **options)
