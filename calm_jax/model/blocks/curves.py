"""The curves of numbers, dates and durations: straight between knots, and flat beyond them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real
from scipy import sparse
from scipy.special import ndtr, ndtri

from calm_jax.model.blocks.block import Items, Run, SparseBlock, SparsePart, TypedRecords
from calm_jax.model.stacked import Stacked
from common_jax.privacy import blurred, enough_patients

DIRECTIONS = {"increasing": 1, "decreasing": -1}

_TAILS = (0.002, 0.005, 0.01, 0.02)
_QUANTILES = np.r_[_TAILS, np.linspace(0, 1, 31)[1:-1], 1 - np.array(_TAILS[::-1])]
_BELOW_TIES = 1 - 1e-9  # So that the rounding of a sum of weights decides no quantile.
# The smooth shapes that a curve is a sum of, and how far they take to turn, in standard deviations.
_BENDS = {"bend": 1.4, "wiggle": 0.5}
SMOOTH_ROLES = ("trend", *_BENDS)
_RAMP_WIDTHS = (0.3, 0.8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curves(SparseBlock):
    """The weights are the curves' heights at their knots, one component after another.

    Attributes:
        knots: near quantiles of each component's training values, and no patient's own.
        directions: 1 for a curve that may only rise, -1 for one that may only fall, or else 0.
    """

    name = "curves"

    knots: Sequence[Sequence[float]]
    directions: Sequence[int]

    @classmethod
    def part(
        cls,
        records: TypedRecords,
        directions: Mapping[str, int],
        groups: Int[np.ndarray, "records"],
        weights: Float[np.ndarray, "records"],
    ) -> SparsePart:
        """The curves to fit for the components in `directions`."""
        all_knots, runs, priors = [], [], []
        for name, direction in directions.items():
            values = records.values[name]
            counts = np.bincount(values.codes, weights)
            knots = curve_knots(values.numbers[values.codes], weights, groups)
            all_knots.append(knots)
            shapes = _shapes(knots, counts @ knot_shares(values.numbers, knots), direction)
            runs += [Run(k, "numbers", name, x.shape[1], k == "ramp") for k, x in shapes.items()]
            priors.append(np.hstack([np.zeros((len(knots), 0)), *shapes.values()]))
        block = cls(
            components=list(directions),
            knots=[knots.tolist() for knots in all_knots],
            directions=list(directions.values()),
        )
        return SparsePart(block, records, runs, sparse.csr_array(sparse.block_diag(priors)))

    def items(self, stack: Stacked, records: TypedRecords) -> Items:
        ends = list(itertools.accumulate(map(len, self.knots)))
        by_name = dict(zip(self.components, zip(self.knots, ends, strict=True), strict=True))
        knots, stops = zip(*(by_name[name] for name in stack.names), strict=True)
        sizes = np.array([len(each) for each in knots])
        firsts, taken = np.cumsum(sizes) - sizes, np.arange(sizes.sum())
        each = zip(stack.spans(), knots, strict=True)
        places = np.concatenate([_among_knots(stack.numbers[own], x) for (_, own), x in each])
        cells = np.ones(len(taken)), taken + np.repeat(stops - firsts - sizes, sizes)
        links = sparse.csr_array((*cells, np.r_[taken, len(taken)]), (len(taken), ends[-1]))
        return Items(_shares(places, firsts[stack.owners], len(taken)), links)


def knot_shares(numbers: Float[np.ndarray, "texts"], knots: Any) -> sparse.csr_array:
    """[texts, knots]: each number as a mean of the two knots around it. NaN has no share."""
    return _shares(_among_knots(numbers, knots), np.zeros(len(numbers), np.int64), len(knots))


def _among_knots(numbers: Float[np.ndarray, "texts"], knots: Any) -> Float[np.ndarray, "texts"]:
    """Each number's place, in which 2.5 is halfway from the third knot to the fourth."""
    if len(knots) < 2:
        return numbers * (0 if len(knots) else np.nan)
    return np.interp(numbers, knots, np.arange(len(knots), dtype=np.float64))


def _shares(
    places: Float[np.ndarray, "texts"], firsts: Int[np.ndarray, "texts"], knots: int
) -> sparse.csr_array:
    """`firsts` are the columns from which each text's place is counted."""
    known = ~np.isnan(places)
    below, above = np.floor(places[known]), np.ceil(places[known])
    shares = np.stack([1 - (places[known] - below), places[known] - below], axis=1)
    columns = np.stack([below, above], axis=1).astype(np.int64) + firsts[known, None]
    ends = np.r_[0, np.cumsum(2 * known)]
    return sparse.csr_array((shares.ravel(), columns.ravel(), ends), (len(places), knots))


def _quantiles(
    numbers: Float[np.ndarray, "records"], counts: Real[np.ndarray, "records"]
) -> Float[np.ndarray, "points"]:
    """All the numbers if they are few, and else quantiles, of which there are more in the tails."""
    known = ~np.isnan(numbers)
    distinct, places = np.unique(numbers[known], return_inverse=True)
    if len(distinct) <= len(_QUANTILES):
        return distinct
    reached = np.cumsum(np.bincount(places, counts[known]))
    inner = np.unique(
        distinct[np.searchsorted(reached[:-1], _QUANTILES * reached[-1] * _BELOW_TIES)]
    )
    return inner if len(inner) > 1 else distinct[[0, -1]]


def curve_knots(
    numbers: Float[np.ndarray, "records"],
    weights: Real[np.ndarray, "records"],
    groups: Int[np.ndarray, "records"],
) -> Float[np.ndarray, "knots"]:
    """Quantiles, blurred, and thinned until several patients lie between each and the next."""
    found, knots = blurred(_quantiles(numbers, weights), numbers, groups), list[float]()
    for knot in np.unique(found[~np.isnan(found)]):
        since = (numbers > knots[-1]) & (numbers <= knot) if knots else None
        if since is None or enough_patients(groups[since]):
            knots.append(knot)
        elif len(knots) > 1 and knot == found[-1]:  # The curve keeps its whole range.
            knots[-1] = knot
    return np.array(knots)


def curve_scale(
    knots: Float[np.ndarray, "knots"], masses: Float[np.ndarray, "knots"]
) -> tuple[Float[np.ndarray, "knots"], Float[np.ndarray, "knots"]]:
    """The knots on the standard scale along which curves are smooth, and each one's share.

    It is a mean of two scales: the values' own, and their ranks', which draws a long tail in.
    """
    shares = (masses + 0.5) / (masses + 0.5).sum()

    def standard(x: np.ndarray) -> np.ndarray:
        x = (x - x.min()) / np.ptp(x)
        return (x - shares @ x) / np.sqrt(shares @ (x - shares @ x) ** 2)

    ranks = standard(ndtri(np.cumsum(shares) - shares / 2))
    return standard(np.clip(standard(knots), -4, 4) + ranks), shares


def shapes_of(covariance: Float[np.ndarray, "knots knots"]) -> Float[np.ndarray, "knots shapes"]:
    """Smallest first, the shapes whose random sum has this covariance."""
    sizes, shapes = np.linalg.eigh(covariance)
    return shapes[:, sizes > 1e-3] * np.sqrt(sizes[sizes > 1e-3])


def _shapes(
    knots: Float[np.ndarray, "knots"], masses: Float[np.ndarray, "knots"], direction: int
) -> dict[str, Float[np.ndarray, "knots curves"]]:
    """By role, the centred curves that a component's own is a weighted sum of.

    A monotone curve is a sum of ramps, with no negative weight.
    """
    if len(knots) < 2:
        return {}
    u, shares = curve_scale(knots, masses)
    if direction:
        centres = np.linspace(u[0], u[-1], 12)
        ramps = [ndtr((u[:, None] - centres) / width) for width in _RAMP_WIDTHS]
        curves = {"ramp": direction * np.hstack([u[:, None], *ramps])}
    else:
        curves = {"trend": u[:, None]}
        for role, reach in _BENDS.items():
            curves[role] = shapes_of(np.exp(-0.5 * ((u[:, None] - u) / reach) ** 2))
    return {role: each - shares @ each for role, each in curves.items()}
