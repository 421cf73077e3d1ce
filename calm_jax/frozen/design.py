"""The blocks of some training records, as one linear map for the solver.

Coefficients come in runs, such as a curve's trend or the words that all components share. Runs of
one role share a scale, which cross-validation chooses.
"""

from collections.abc import Sequence

import jax
import numpy as np

from calm_jax.frozen.language import LanguagePart
from calm_jax.frozen.solver import Coefficients, Logits
from calm_jax.labels import Weights
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Curves, Levels, Words
from calm_jax.model.blocks.block import Block, Part, Run, TypedRecords
from calm_jax.model.blocks.keyed import Groups, level_keys
from calm_jax.model.channels import channels_of
from calm_jax.settings import Recipe
from common_jax.data.columns.column import MOST_CATEGORIES
from common_jax.training.mesh import make_mesh

_MOST_RARE = 0.05


class Design:
    """An intercept, then the parts' coefficients. Each part's logits are centred."""

    def __init__(self, parts: Sequence[Part], weights: Weights) -> None:
        self.parts, self._shares = parts, (weights / weights.sum()).astype(np.float32)
        self.runs = [Run("intercept", "", "", 1)]
        self.slices, start = [], 1
        for part in parts:
            self.runs += part.runs
            self.slices.append(slice(start, start := start + sum(run.size for run in part.runs)))
        self.not_negative = self.spread(np.array([run.not_negative for run in self.runs]))

    def spread(self, by_run: np.ndarray) -> np.ndarray:
        """A value for each coefficient, from one for each of `runs`."""
        return np.repeat(by_run, [run.size for run in self.runs], axis=0)

    def forward(self, coefficients: Coefficients) -> Logits:
        flat = coefficients.reshape(len(coefficients), -1)
        z = np.zeros((len(self._shares), flat.shape[1]), flat.dtype)
        for part, own in zip(self.parts, self.slices, strict=True):
            z += part.forward(flat[own])
        return (z - self._shares @ z + flat[0]).reshape(-1, *coefficients.shape[1:])

    def backward(self, residuals: Logits) -> Coefficients:
        flat = residuals.reshape(len(residuals), -1)
        # Cox's residuals cancel, and what float32 left of them would move the intercept.
        level = flat.sum(axis=0, keepdims=True, dtype=np.float64).astype(flat.dtype)
        centred = flat - self._shares[:, None] * level
        pulled = np.concatenate([level, *(part.backward(centred) for part in self.parts)])
        return pulled.reshape(-1, *residuals.shape[1:])


def block_parts(
    model: AdditiveModel, records: TypedRecords, groups: Groups, weights: Weights, recipe: Recipe
) -> list[Part]:
    """A part for each block that some component of `model` needs."""
    channels, monotone, form = recipe.channels, recipe.monotone, model.segmenter.form
    used = {name: channels_of(kind, channels) for name, kind in model.columns.kinds.items()}
    parts: list[Part] = []
    if first := {name: own[0] for name, own in used.items() if own}:
        parts.append(Levels.part(records, first, groups, monotone))
    if curves := {name: monotone.get(name, 0) for name, own in used.items() if "numbers" in own}:
        parts.append(Curves.part(records, curves, groups, weights))
    worded = [name for name, own in used.items() if "words" in own]
    if worded and "text" not in model.columns.kinds.values():
        worded = [name for name in worded if not _is_listed(model, name, records, parts[0].block)]
    if worded:
        parts.append(Words.part(records, worded, groups))
    if (records.states.index[:, list(form.headed)] >= 0).any():
        # Each host solves the whole problem, so none waits for another that rounds otherwise.
        devices = model.encoder and model.encoder.backbone.execution.mesh.local_devices
        mesh = make_mesh(devices=devices or jax.local_devices())
        layers = 1 + len(model.encoder.taps) if model.encoder else 1
        parts.append(LanguagePart(records.states, form, weights, mesh, layers))
    return parts


def _is_listed(model: AdditiveModel, name: str, records: TypedRecords, levels: Block) -> bool:
    """Whether a category's levels are enough, so that a table can hold a model without text.

    They are not for a column with many rare codes, whose letters are all that there is to go by.
    """
    assert isinstance(levels, Levels)
    values = records.values[name]
    rare = (levels.places(level_keys(name, values.levels)) < 0) & (values.levels != "")
    few = len(set(values.levels)) <= MOST_CATEGORIES or rare[values.codes].mean() <= _MOST_RARE
    return model.columns.kinds[name] == "category" and bool(few)
