"""Chooses the design's scales, which are its penalties, by cross-validation over groups.

The held-out loss has a gradient in every scale, so a few steps tune them all. A grid could not.
"""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from calm_jax.frozen.design import Design
from calm_jax.frozen.pairs import PAIR_ROLES, PAIR_SIZE
from calm_jax.frozen.solver import Coefficients, Logits, Loss, Offset, Solver
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.tracking import Callback

logger = logging.getLogger(__name__)

FOLDS = 5
# One draw of the folds would leave a small cohort's penalties, and so its risks, to the seed.
# So they are drawn as often as this much work allows, where a record costs about 20 coefficients.
_WORK_IN_REPEATS, _WORK_OF_RECORD, _MOST_REPEATS = 500_000, 20, 16
_STEPS, _FIRST_RATE, _LAST_RATE = 12, 0.7, 0.2
# How far, in natural logarithms, a scale is expected to lie from its start.
_ROLE_SPREAD, _WIGGLE_SPREAD, _COMPONENT_SPREAD = 1.5, 1.2, 0.4
# Fewer records than this may move the scales less far, since they would follow chance.
_FEW_RECORDS = 200
# Scales are rounded to this, so that another machine's arithmetic seldom changes them.
_GRID = 0.05
_INTERCEPT_SCALE = 1.0
# A role that few records have would need huge weights to move the logit as much as the others.
_LARGEST_GAIN = 10.0
_PROBES = 16
TOLERANCE = 1e-4


@dataclasses.dataclass(frozen=True)
class Penalties:
    """Scales, and what the folds made of them.

    Attributes:
        logs: the logarithms of the factors that make up the scales, by their names.
        folds: a fit for each fold.
    """

    logs: pd.Series
    scales: Float[np.ndarray, "coefficients"]
    folds: Solver


def affordable_repeats(design: Design, records: float, outputs: int) -> int:
    """How many times to draw the folds."""
    work = outputs * (len(design.not_negative) + _WORK_OF_RECORD * records)
    return int(np.clip(_WORK_IN_REPEATS // work, 1, _MOST_REPEATS))


def draw_folds(
    labels: Int[np.ndarray, "records"],
    groups: Int[np.ndarray, "records"],
    seed: int,
    repeats: int = 1,
    weights: Float[np.ndarray, "records"] | None = None,
) -> Bool[np.ndarray, "records folds"]:
    """Marks what each fold holds out: whole groups, with each class dealt out evenly."""
    counts = np.bincount(labels, weights)
    rarest = pd.Series(counts[labels] + labels / len(counts)).groupby(groups).min().to_numpy()
    folds, held = min(FOLDS, len(rarest)), []
    for repeat in range(repeats):
        chance = np.random.default_rng([seed, 5, repeat]).random(len(rarest))
        fold_of_group = np.argsort(np.lexsort((chance, rarest))) % folds
        held.append(fold_of_group[groups, None] == np.arange(folds))
    return np.hstack(held)


class Search:
    """The scales of one design on one set of folds."""

    def __init__(
        self,
        design: Design,
        loss: Loss,
        held: Bool[np.ndarray, "records folds"],
        offset: Offset,
        weights: Float[np.ndarray, "records"],
    ) -> None:
        self.design, self._loss, self._held, self._offset = design, loss, held, offset
        self._weights = weights[:, None]
        runs = pd.DataFrame(design.runs)
        # Each curve earns its own wiggles, since a step in one is no reason for a step in another.
        is_wiggle = (runs["role"] == "wiggle").to_numpy()
        is_pair = runs["role"].isin(PAIR_ROLES).to_numpy()
        in_role = pd.get_dummies(runs["role"].mask(is_pair | (runs.index == 0)))
        in_component = pd.get_dummies(runs["component"].replace("", None).mask(is_pair))
        by_pair = pd.get_dummies((runs["role"] + ": " + runs["component"]).where(is_pair))
        by_wiggle = pd.get_dummies(runs["component"].where(is_wiggle))
        # The layers mostly help or fail together. Moved one by one, each would be held back.
        of_layers = pd.get_dummies(runs["channel"].where(runs["channel"] == "language"))
        kinds = {
            "role": (in_role.drop(columns="wiggle", errors="ignore"), _ROLE_SPREAD),
            "wiggle": (by_wiggle, _WIGGLE_SPREAD),
            "component": (in_component, _COMPONENT_SPREAD),
            "pair": (by_pair, _WIGGLE_SPREAD),
            "channel": (of_layers, _ROLE_SPREAD),
        }
        names = [(kind, name) for kind, (inside, _) in kinds.items() for name in inside]
        self._names = pd.Index(names, tupleize_cols=False)
        self._factors = np.hstack([x.to_numpy(float) for x, _ in kinds.values()])  # [runs, factors]
        self._spreads = np.array([kinds[kind][1] for kind, _ in names])
        self._spreads *= min(1, weights.sum() / _FEW_RECORDS) ** 0.5
        self._starts = np.cumsum(runs["size"].to_numpy()) - runs["size"].to_numpy()
        self._channels = runs["channel"].to_numpy()

        # At the start every role moves the logit equally, and together by about 1.5.
        random, self._base = np.random.default_rng(0), np.full(len(runs), _INTERCEPT_SCALE)
        for inside in in_role.to_numpy(bool).T:
            mask = design.spread(inside)
            probe = np.zeros((len(mask), _PROBES, 1), np.float32)
            probe[mask] = random.choice([-1, 1], (mask.sum(), _PROBES, 1))
            squares = np.average((design.forward(probe) ** 2).mean(axis=(1, 2)), weights=weights)
            gains = np.minimum(max(float(squares), 1e-12) ** -0.5, _LARGEST_GAIN * runs["room"])
            self._base[inside] = 1.5 / np.sqrt(in_role.shape[1]) * gains[inside]
        self._base[is_wiggle] /= 4  # A curve is smooth until the data object.
        self._base[is_pair] = PAIR_SIZE

    def out_of_fold(self, logits: Logits) -> Float[np.ndarray, "repeats records outputs"]:
        """Of the folds' logits, those of the records that each left out."""
        return logits[self._held].reshape(len(logits), -1, logits.shape[2]).swapaxes(0, 1)

    def nested(self) -> Float[np.ndarray, "records outputs"]:
        """Each record's logit from fits whose penalties, too, were chosen without it.

        Each fold of the first draw is set aside in turn, and a search is run on the others.
        """
        first = self._held[:, : self._held.shape[1] // self._held[0].sum()]
        logits = np.zeros((len(first), self._offset.shape[-1]))
        for fold, aside in enumerate(first.T):
            inner, weights = np.delete(first, fold, axis=1), self._weights[:, 0] * ~aside
            search = Search(self.design, self._loss, inner, self._offset, weights)
            logits[aside] = search.run().folds.logits[aside].mean(axis=1)
        return logits

    def run(
        self, callbacks: Sequence[Callback] = (), checkpoints: Checkpoints | None = None
    ) -> Penalties:
        """Tunes the scales. With `checkpoints` it goes on from the newest, to the same result."""
        logs = np.zeros(len(self._spreads))
        fits = self._fits(self._scales(self._base, logs))
        return self._tuned(fits, self._base, logs, _STEPS, TOLERANCE, callbacks, checkpoints)

    def without(self, channel: str, found: Penalties) -> Penalties:
        """Retunes the scales that a search `found`, with one channel's at zero."""
        base, logs = self._base * (self._channels != channel), found.logs.to_numpy()
        fits = self._fits(scales := self._scales(base, logs))
        fits.v = found.folds.v * (scales > 0)[:, None, None]
        fits.rescale(scales)
        return self._tuned(fits, base, logs, _STEPS // 3, 1.0)

    def beside(self, found: Penalties, design: Design) -> "Search":
        """The search of another design, for what the held-out logits of this one leave."""
        offset = self.out_of_fold(found.folds.logits).mean(axis=0)[:, None]
        return Search(design, self._loss, self._held, offset, self._weights[:, 0])

    def bags(
        self, found: Penalties, factors: Float[np.ndarray, "records bags"], centre: Coefficients
    ) -> Solver:
        """Fits to all the records, whose weights each bag multiplies by its own `factors`."""
        problem = self.design, self._loss, self._weights * factors, self._offset, found.scales
        return Solver(*problem, found.folds.v.mean(axis=1), centre, found.folds.sketch)

    def keeping(self, found: Penalties) -> Penalties:
        """The folds under the factors that a search `found` on most of these records."""
        logs = found.logs.reindex(self._names, fill_value=0.0)
        fits = self._fits(scales := self._scales(self._base, logs.to_numpy()))
        fits.converge(TOLERANCE)
        return Penalties(logs, scales, fits)

    def _scales(
        self, base: Float[np.ndarray, "runs"], logs: Float[np.ndarray, "factors"]
    ) -> Float[np.ndarray, "coefficients"]:
        return self.design.spread(base * np.exp(self._factors @ logs))

    def _fits(self, scales: Float[np.ndarray, "coefficients"]) -> Solver:
        return Solver(self.design, self._loss, self._weights * ~self._held, self._offset, scales)

    def _tuned(
        self,
        fits: Solver,
        base: Float[np.ndarray, "runs"],
        logs: Float[np.ndarray, "factors"],
        steps: int,
        tolerance: float,
        callbacks: Sequence[Callback] = (),
        checkpoints: Checkpoints | None = None,
    ) -> Penalties:
        squares, path = np.zeros(len(logs)), list[np.ndarray]()
        if checkpoints and (restored := checkpoints.restore(fits.state)):
            state, progress = restored
            squares, path = np.array(progress["squares"]), list(np.array(progress["path"]))
            fits.resume(state, self._scales(base, logs := path[-1]))
            logger.info(f"Resuming the search from step {len(path)}, in {checkpoints.folder}.")
        else:
            fits.converge(10.0)
        judged = self._weights * self._held
        counted = (judged / self._held.sum(axis=1).max())[..., None]
        for rate in np.linspace(_FIRST_RATE, _LAST_RATE, steps)[len(path) :]:
            by_coefficient = fits.scale_gradient(counted * self._loss.gradient(fits.logits, judged))
            gradient = np.add.reduceat(by_coefficient, self._starts) @ self._factors
            gradient += logs / self._spreads**2
            squares = np.maximum(0.5 * squares, gradient**2)
            # A steep slope gives a step of about `rate`, and a gentle one a step in proportion.
            lengths = gradient / np.sqrt(squares + self._spreads**-4)
            logs = logs - rate * np.minimum(self._spreads, 1) * lengths
            fits.rescale(self._scales(base, logs))
            fits.step()
            path.append(logs)
            if checkpoints and checkpoints.due:
                checkpoints.save(len(path), fits.state, {"squares": squares, "path": path})
                checkpoints.wait()
            for callback in callbacks:
                loss = np.average(self._loss.values(fits.logits, judged), weights=judged)
                callback(len(path), {"cross_validated_loss": float(loss)})
        # The last steps swing about the optimum.
        logs = np.round(np.mean(path[-len(path) // 3 :], axis=0) / _GRID) * _GRID
        fits.rescale(scales := self._scales(base, logs))
        fits.converge(tolerance)
        return Penalties(pd.Series(logs, self._names), scales, fits)
