"""Finds the pairs of components that explain what a fit's held-out logits leave.

Every pair is ranked by a score statistic, which takes two products for them all. The best few are
then fitted to the residuals in each fold, and kept if the records left out bear them out.
"""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import ndtri

from calm_jax.evidence import CROSS_VALIDATED, Logits, z_score
from calm_jax.inputs import Labelled
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Block
from calm_jax.model.blocks.block import Matrix, Run, TypedRecords
from calm_jax.model.blocks.curves import curve_knots, curve_scale, shapes_of
from calm_jax.model.blocks.keyed import level_keys
from calm_jax.model.blocks.surfaces import Axis, Places, Surfaces
from calm_jax.model.variants import named_pairs, pair_name
from calm_jax.outcomes import Outcome
from calm_jax.settings import Settings, resolve
from common_jax.privacy import FEWEST_PATIENTS, enough_patients

logger = logging.getLogger(__name__)

Pair = tuple[str, str]

# A product of two shapes has the later one's role. Each pair has a scale for each role.
PAIR_ROLES = ("pair", "stepped pair", "bent pair")
_PLAIN, _STEP, _BEND = range(len(PAIR_ROLES))  # A trend and a level are plain.
PAIR_SIZE = 0.3  # the spread in the logit that is expected of each, before the data are seen

# The chance of keeping any pair where there is none, and the most that one pair may have of it.
_FALSE_ALARMS, _MOST_FOR_A_PAIR = 0.02, 0.001
_MOST_PAIRS, _CANDIDATES = 8, 24
_MOST_SHAPES_RANKED = 768  # Ranking costs the square of this for each record and output.
_MOST_LEVELS, _BENDS, _BENDS_TO_SEARCH, _REACH = 12, 12, 4, 2.0
_RECORDS_AT_ONCE, _PROBES = 4096, 8
_SIDES = {"category": "category", "constant": ""}


class Side(NamedTuple):
    """A component as pairs read it.

    Attributes:
        shapes: heights along the axis. A pair's table is a weighted sum of their products.
        roles: each shape's place in `PAIR_ROLES`.
    """

    axis: Axis
    places: Places
    shapes: Float[np.ndarray, "rows shapes"]
    roles: Int[np.ndarray, "shapes"]

    @classmethod
    def of(cls, name: str, kind: str, typed: TypedRecords, records: Labelled) -> "Side | None":
        """A "number", "category" or "score" on the training records; None if it does not vary."""
        groups = pd.factorize(records.groups)[0]
        axis = _axis(name, kind, typed, groups, records.counts)
        if axis.size < 3:
            return None
        places = axis.places(name, typed)
        masses = records.counts @ (matrix := places.matrix())
        shapes, roles = np.eye(axis.size)[:, :-1], np.full(axis.size - 1, _PLAIN)
        if axis.knots:
            u, shares = curve_scale(np.array(axis.knots), masses[:-1])
            bends = shapes_of(np.exp(-np.abs(u[:, None] - u) / _REACH))[:, ::-1][:, :_BENDS]
            curves = np.c_[u, bends - shares @ bends]
            shapes = np.pad(curves, [(0, 1), (0, 0)])
            roles = np.r_[_PLAIN, np.full(bends.shape[1], _BEND)]
        if enough_patients(groups[matrix[:, [-1]].toarray()[:, 0] > 0]):
            shapes, roles = np.c_[shapes, np.eye(axis.size)[-1]], np.r_[roles, _PLAIN]
        return cls(axis, places, shapes, roles)

    def coarse(self) -> "Side":
        """With only its broadest bends, which are enough to notice a pair."""
        kept = (self.roles != _BEND) | (np.cumsum(self.roles == _BEND) <= _BENDS_TO_SEARCH)
        return self._replace(shapes=self.shapes[:, kept], roles=self.roles[kept])

    def steps(self, weights: Float[np.ndarray, "records"]) -> Float[np.ndarray, "rows steps"]:
        """A centred step between each two knots, or else for each level."""
        size, masses = self.axis.size, weights @ self.places.matrix()
        steps = np.tri(size - 1, size - 2, -1) if self.axis.knots else np.eye(size - 1)
        return np.pad(steps - masses[:-1] @ steps / masses[:-1].sum(), [(0, 1), (0, 0)])

    def with_step(self, step: Float[np.ndarray, "rows"]) -> "Side":
        """With one more shape, unless it has levels, which are steps already."""
        if not self.axis.knots:
            return self
        return self._replace(shapes=np.c_[self.shapes, step], roles=np.r_[self.roles, _STEP])


class Table(NamedTuple):
    """A pair on the training records: `cells @ prior @ coefficients` is its term."""

    cells: sparse.csr_array
    prior: Float[np.ndarray, "cells coefficients"]
    sizes: list[int]  # the coefficients in each of `PAIR_ROLES`

    @classmethod
    def of(
        cls,
        first: Side,
        second: Side,
        weights: Float[np.ndarray, "records"],
        groups: Int[np.ndarray, "records"],
    ) -> "Table":
        """Under these weights it holds no main effect, and each role has a mean square of 1."""
        cells, shapes = first.places.crossed(second.places), np.kron(first.shapes, second.shapes)
        patients = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        in_cell = np.diff((patients @ cells).tocsc().indptr)
        stored = np.where(shapes != 0, in_cell[:, None], 0).max(axis=0) >= FEWEST_PATIENTS
        gram = (cells.T @ cells.multiply(weights[:, None] / weights.sum())).toarray()
        a, b = first.axis.size, second.axis.size
        mains = np.c_[np.kron(np.eye(a), np.ones((b, 1))), np.kron(np.ones((a, 1)), np.eye(b))]
        along = mains.T @ gram
        shapes -= mains @ np.linalg.pinv(along @ mains, 1e-10, hermitian=True) @ along @ shapes
        squares = np.einsum("cs,cs->s", shapes, gram @ shapes)
        role = np.maximum.outer(first.roles, second.roles).ravel()
        roles = [stored & (squares > 1e-8) & (role == own) for own in (_PLAIN, _STEP, _BEND)]
        priors = [shapes[:, own] / np.sqrt(squares[own].sum()) for own in roles]
        return cls(cells, np.hstack(priors), [int(own.sum()) for own in roles])


class PairPart:
    """Some pairs as a part of the design."""

    def __init__(self, sides: Mapping[Pair, tuple[Side, Side]], records: Labelled) -> None:
        groups, pairs = pd.factorize(records.groups)[0], list(sides)
        tables = [Table.of(*both, records.counts, groups) for both in sides.values()]
        axes = [[side.axis._asdict() for side in both] for both in sides.values()]
        self.block: Block = Surfaces(pairs=pairs, axes=axes)
        self.terms = {pair_name(pair): pair for pair in pairs}
        self.runs: Sequence[Run] = [
            Run(role, "", pair_name(pair), size)
            for pair, table in zip(pairs, tables, strict=True)
            for role, size in zip(PAIR_ROLES, table.sizes, strict=True)
            if size
        ]
        self._cells = sparse.hstack([x.cells for x in tables], format="csr", dtype=np.float32)
        self._prior = sparse.csr_array(sparse.block_diag([x.prior for x in tables]), dtype="f4")

    def weights(self, coefficients: Matrix) -> Float[np.ndarray, "size n"]:
        return self._prior @ coefficients

    def forward(self, coefficients: Matrix) -> Float[np.ndarray, "records n"]:
        return self._cells @ self.weights(coefficients)

    def backward(self, residuals: Float[np.ndarray, "records n"]) -> Matrix:
        return self._prior.T @ (self._cells.T @ residuals)


def pair_part(
    settings: Settings,
    model: AdditiveModel,
    records: Labelled,
    typed: TypedRecords,
    logits: Logits,
    held: Bool[np.ndarray, "records folds"],
) -> PairPart | None:
    """The pairs that the settings name, or else those that the data confirm, if there are any.

    Args:
        typed: with each component's held-out term.
        logits: each record's held-out logits.
        held: what each fold leaves out.
    """
    recipe, names = resolve(settings), list(model.columns.by_name)
    if not recipe.has_found_pairs:
        return None
    searches = settings.pairs is None
    places = () if settings.pairs is None else named_pairs(settings.pairs, names)
    named = [(names[first], names[second]) for first, second in places]
    wanted = [name for name in names if searches or any(name in pair for pair in named)]
    sides = {}
    for name in sorted(wanted, key=lambda name: -typed.own_terms[name].var(axis=0).sum()):
        kind = model.columns.kinds[name]
        kind = "number" if model.columns.has_curve(name) else _SIDES.get(kind, "score")
        if kind and name not in recipe.monotone and (side := Side.of(name, kind, typed, records)):
            sides[name] = side
    chosen = _confirmed_pairs(model.outcome, records, sides, logits, held) if searches else named
    possible = itertools.combinations(sorted(sides, key=names.index), 2)
    pairs = [
        x for x in possible if (x in chosen or x[::-1] in chosen) and pair_name(x) not in names
    ]
    if idle := [pair_name(pair) for pair in named if pair not in pairs]:
        logger.warning(
            f"The pairs {idle} add nothing: a member is monotone or hardly varies, or a component "
            "has the pair's name."
        )
    if pairs and searches:
        logger.info(f"Cross-validation confirms the pairs {list(map(pair_name, pairs))}.")
    if not pairs:
        return None
    slopes = _slopes(model.outcome, records, logits)
    return PairPart(
        {(a, b): _at_thresholds(sides[a], sides[b], *slopes) for a, b in pairs}, records
    )


def _at_thresholds(
    first: Side, second: Side, pulls: Logits, bends: Float[np.ndarray, "records"]
) -> tuple[Side, Side]:
    """Both sides, with the two steps whose product explains most. Bends would blur a threshold."""
    cells, down, across = (
        first.places.crossed(second.places),
        first.steps(bends),
        second.steps(bends),
    )
    leans = down.T @ (pulls.T @ cells).reshape(-1, len(down), len(across)) @ across
    variances = down.T**2 @ (bends @ cells).reshape(len(down), -1) @ across**2
    scores = (leans**2).sum(axis=0) / (variances + PAIR_SIZE**-2)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return first.with_step(down[:, row]), second.with_step(across[:, column])


def _confirmed_pairs(
    outcome: Outcome,
    records: Labelled,
    sides: Mapping[str, Side],
    logits: Logits,
    held: Bool[np.ndarray, "records folds"],
) -> list[Pair]:
    """`sides` has the strongest component first, since very many are not all ranked."""
    sides = {name: side.coarse() for name, side in sides.items()}
    widths = np.cumsum([side.shapes.shape[1] for side in sides.values()])
    if len(names := list(sides)[: int(np.sum(widths <= _MOST_SHAPES_RANKED))]) < len(sides):
        logger.info(f"Pairs are sought among the {len(names)} components with the largest terms.")
    if len(names) < 2:
        return []
    groups, (pulls, bends) = pd.factorize(records.groups)[0], _slopes(outcome, records, logits)
    ranked = _ranked({name: sides[name] for name in names}, pulls, bends)
    needed = -ndtri(min(_FALSE_ALARMS / len(ranked), _MOST_FOR_A_PAIR)) / CROSS_VALIDATED
    # Cleared under the loss's own weights, a table cannot gain by mending the main terms.
    tables = {(a, b): Table.of(sides[a], sides[b], bends, groups) for a, b in ranked[:_CANDIDATES]}
    kept: list[Pair] = []
    while tables and len(kept) < _MOST_PAIRS:
        terms = {pair: _held_out_term(x, pulls, bends, held) for pair, x in tables.items()}
        scores = {pair: z_score(outcome, records, logits + x, x) for pair, x in terms.items()}
        if scores[best := max(scores, key=scores.__getitem__)] < needed:
            break
        kept.append(best)
        tables = {pair: x for pair, x in tables.items() if pair != best and scores[pair] >= needed}
        pulls, bends = _slopes(outcome, records, logits := logits + terms[best])
    return kept


def _axis(
    name: str,
    kind: str,
    typed: TypedRecords,
    groups: Int[np.ndarray, "records"],
    weights: Float[np.ndarray, "records"],
) -> Axis:
    """Each of its knots and levels rests on several patients."""
    if kind == "category":
        values = typed.values[name]
        patients = (
            pd.Series(groups).groupby(level_keys(name, values.levels)[values.codes]).nunique()
        )
        common = patients[patients >= FEWEST_PATIENTS].nlargest(_MOST_LEVELS)
        return Axis(levels=sorted(map(int, common.index)))
    axis = Axis()
    if kind == "score":
        term = typed.own_terms[name] - typed.own_terms[name].mean(axis=0)
        axis = Axis(direction=np.linalg.eigh(term.T @ term)[1][:, -1].tolist())
    return axis._replace(knots=curve_knots(axis.numbers(name, typed), weights, groups).tolist())


def _slopes(
    outcome: Outcome, records: Labelled, logits: Logits
) -> tuple[Logits, Float[np.ndarray, "records"]]:
    """How fast the loss falls with each record's logits, and about how fast that slows."""
    given = logits[:, None], outcome.targets(records.labels), records.counts[:, None]
    weights = records.counts / outcome.dispersion(records.labels, logits, records.counts)
    curvature, random = outcome.curvature(*given), np.random.default_rng(0)
    signs = random.choice([-1.0, 1.0], (_PROBES, *given[0].shape))
    bends = np.mean([curvature(each) * each for each in signs], axis=(0, 2, 3)).clip(1e-9)
    return -weights[:, None] * outcome.residuals(*given)[:, 0], weights * bends


def _ranked(
    sides: Mapping[str, Side], pulls: Logits, bends: Float[np.ndarray, "records"]
) -> list[Pair]:
    """All pairs, by how far the residuals lean on their shapes' products, in standard errors."""
    matrices = [side.places.matrix() for side in sides.values()]
    shapes = [
        side.shapes - bends @ matrix @ side.shapes / bends.sum()
        for side, matrix in zip(sides.values(), matrices, strict=True)
    ]
    places, heights = sparse.hstack(matrices, format="csr"), sparse.block_diag(shapes, format="csr")
    size = heights.shape[1]
    leans, variances = np.zeros((pulls.shape[1], size, size)), np.zeros((size, size))
    for start in range(0, len(pulls), _RECORDS_AT_ONCE):
        some = slice(start, start + _RECORDS_AT_ONCE)
        x = (places[some] @ heights).toarray().astype(np.float32)
        for lean, pull in zip(leans, pulls[some].T.astype(np.float32), strict=True):
            lean += x.T @ (pull[:, None] * x)
        squares = x**2 * np.sqrt(bends[some, None], dtype=np.float32)
        variances += squares.T @ squares
    owners = np.repeat(np.eye(len(sides)), [each.shape[1] for each in shapes], axis=1)
    excess = owners @ ((leans**2).mean(axis=0) - variances) @ owners.T
    scores = excess / np.sqrt(owners @ variances**2 @ owners.T + 1e-30)
    pairs = sorted(itertools.combinations(range(len(sides)), 2), key=lambda pair: -scores[pair])
    names = list(sides)
    return [(names[first], names[second]) for first, second in pairs]


def _held_out_term(
    table: Table,
    pulls: Logits,
    bends: Float[np.ndarray, "records"],
    held: Bool[np.ndarray, "records folds"],
) -> Logits:
    """The pair's term after one Newton step in each fold, from those that left a record out."""
    x, term = table.cells @ (PAIR_SIZE * table.prior), np.zeros_like(pulls)
    second, first = x.T @ (bends[:, None] * x) + np.eye(x.shape[1]), x.T @ pulls
    for aside in held.T:
        own = x[aside]
        left = second - own.T @ (bends[aside, None] * own), first - own.T @ pulls[aside]
        term[aside] += own @ np.linalg.solve(*left)
    return term / held.sum(axis=1, keepdims=True)
