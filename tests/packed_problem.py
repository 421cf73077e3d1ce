"""A small CALM problem with non-trivial parameters, the same on any mesh."""

import jax
import numpy as np

from calm_jax.model.segments import Segmented
from calm_jax.tuning import network
from calm_jax.tuning.batches import BatchPacker, cohort_targets
from calm_jax.tuning.spreading import Spreader
from common_jax.backbones.lora import lora_spec
from common_jax.training.mesh import replicate
from common_jax.training.step import TrainStep, adamw


class Problem:
    """Three components and three classes. With an `objective`, the records have a teacher."""

    def __init__(self, backbone, records=11, objective=None, targets="all"):
        random = np.random.default_rng(0)
        self.backbone, self.lora = backbone, lora_spec(backbone.spec, targets, 4, 8, 0.1)
        names = [random.integers(2, 300, length) for length in (3, 9, 5)]
        segments = [
            np.concatenate([name, random.integers(2, 5, length), [0]])
            for name in names
            for length in (0, 1, 2, 3, 12, 70 if len(name) == 9 else 20)
        ]
        index = (np.arange(records)[:, None] * [1, 5, 2] + [0, 1, 3]) % 6 + [0, 6, 12]
        self.records = Segmented(segments, index).take(np.arange(records))
        self.labels = random.integers(0, 3, records)
        decoder, self.objective = backbone.network(self.lora), objective or network.Objective()
        params = network.initial_params(decoder, 3, np.ones(3) / 3, 0, self.objective.form)
        self.params = jax.tree.map(lambda x: np.float32(0.1 * random.normal(size=x.shape)), params)
        sample = np.float32(random.normal(size=(4, 3, backbone.spec.hidden)))
        self.teacher = objective and random.normal(size=(records, 3))
        self.standardiser = network.fit_standardiser(sample)
        standardiser = replicate(self.standardiser, backbone.execution.mesh)
        self.frozen = {"weights": backbone.weights, "standardiser": standardiser}
        self.spreader = Spreader(decoder, self.objective)
        optimizer = adamw(dict.fromkeys(params, 1.0), 0, 1)
        self.step = TrainStep(self.spreader, optimizer, backbone.execution.mesh)

    def packer(self, budget=2048, share=True, spread=False):
        targets = cohort_targets(self.labels, teacher=self.teacher)
        data = self.backbone, self.records, targets, [np.arange(len(self.labels))]
        return BatchPacker(*data, budget, share, self.spreader if spread else None, self.frozen)

    def batch(self, budget=2048, share=True, spread=False, dropout=None):
        return self.packer(budget, share, spread).pack(np.arange(len(self.labels)), dropout)

    def loss_and_gradients(self, batch, params=None):
        state = self.step.initial_state(params or self.params)
        sums, microbatches = state.sums, batch.microbatches
        for microbatch in microbatches(state.params) if callable(microbatches) else microbatches:
            sums = self.step.accumulate(sums, state.params, self.frozen, microbatch)
        return jax.device_get(sums)


def largest_relative_error(found, expected):
    """Over the arrays of two trees, each measured against its own largest entry."""
    errors = jax.tree.map(lambda a, b: np.abs(a - b).max() / np.abs(b).max(), found, expected)
    return np.max(jax.tree.leaves(errors))


def head_outputs(table, params, standardiser):
    """[records, columns, classes]: each head's logits, as a model's language block finds them."""
    heads = params["heads"]["weights"] / standardiser.scales[:, None, None]
    each = enumerate(zip(standardiser.means, heads, strict=True))
    return np.stack([table.project(column, *own) for column, own in each], axis=1)
