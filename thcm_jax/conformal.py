"""Sets of codes that hold a chosen share, 1 - epsilon, of a patient's true codes.

A set is every code whose probability reaches its threshold. Each method takes the highest
threshold at which the calibration codes below it weigh at most `epsilon * (n + 1) - 1`:

| Method | A true code weighs | n counts |
|---|---|---|
| `risk_control` | 1 / the number of its patient's codes | patients |
| `pooled` | 1 | true codes |
| `per_code` | 1 | that code's occurrences; codes too rare for that share one threshold |

The first is Conformal Risk Control (Angelopoulos et al.). With weights of 1 the rule picks the
`ceil((n + 1)(1 - epsilon))`-th smallest `1 - p`, as the THCM-CAL paper does. `none` is that
paper's ablation, with every threshold at one half.
"""

import dataclasses
import logging
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from common_jax.errors import InputError

logger = logging.getLogger(__name__)

CONFORMAL_METHODS = ("risk_control", "pooled", "per_code", "none")

_UNSEEN = -1
_FEW_PATIENTS = 100
# 0.1 * 10 - 1 must count as 0, on whichever side of it floating point lands.
_SLACK = 1e-9


def check_level(epsilon: float, method: str) -> None:
    """Raises `InputError` unless sets can be made at `epsilon` by `method`."""
    if not isinstance(epsilon, numbers.Real) or not 0 < epsilon < 1:
        raise InputError(
            f"epsilon is {epsilon!r}. It is the share of true codes that a set may miss: choose a "
            "number between 0 and 1, such as 0.1."
        )
    if method not in CONFORMAL_METHODS:
        raise InputError(
            f"There is no conformal method {method!r}. Choose one of "
            f"{', '.join(CONFORMAL_METHODS)}."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration patients' true codes, least likely first: enough for any epsilon and method.

    A code outside the vocabulary has the score minus infinity, and no set can hold it.
    """

    scores: Float[np.ndarray, "true"]
    columns: Int[np.ndarray, "true"]
    weights: Float[np.ndarray, "true"]
    vocabulary_size: int
    _logged: set[str] = dataclasses.field(default_factory=set, init=False, repr=False)

    @classmethod
    def from_scores(
        cls,
        probabilities: ArrayLike,
        true_codes: Sequence[Collection[str]],
        vocabulary: Sequence[str],
    ) -> Self:
        """From a row of probabilities a patient. One with no true code tells nothing."""
        table = _checked(probabilities, len(vocabulary))
        if len(table) != len(true_codes):
            raise InputError(
                f"{len(table)} patients have scores, but {len(true_codes)} have codes."
            )
        column_of = {code: column for column, code in enumerate(vocabulary)}
        distinct = [set(codes) for codes in true_codes]
        sizes = np.array([len(codes) for codes in distinct], dtype=int)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        found = [column_of.get(code, _UNSEEN) for codes in distinct for code in codes]
        columns = np.array(found, dtype=np.int64)
        scores = np.where(columns == _UNSEEN, -np.inf, table[rows, columns].astype(np.float64))
        order = np.lexsort((sizes[rows], columns, scores))
        return cls(scores[order], columns[order], 1 / sizes[rows][order], len(vocabulary))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        size = int(arrays["vocabulary_size"][0])
        return cls(arrays["scores"], arrays["columns"], arrays["weights"], size)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What a saved model keeps. It has no ids, and codes are not grouped by patient."""
        return {
            "scores": self.scores,
            "columns": self.columns,
            "weights": self.weights,
            "vocabulary_size": np.array([self.vocabulary_size]),
        }

    @property
    def patients(self) -> int:
        return round(self.weights.sum())

    def sets(
        self,
        probabilities: ArrayLike,
        epsilon: float,
        method: str = "risk_control",
        *,
        warn: bool = True,
    ) -> Bool[np.ndarray, "patients codes"]:
        """Whether each code is in each patient's set."""
        thresholds = self.thresholds(epsilon, method, warn=warn)
        return _checked(probabilities, self.vocabulary_size) >= thresholds

    def thresholds(
        self, epsilon: float, method: str = "risk_control", *, warn: bool = True
    ) -> Float[np.ndarray, "codes"]:
        """The least probability that puts each code in a set. Logs each of `warnings` once."""
        thresholds, warnings = self._solve(epsilon, method)
        for warning in warnings if warn else []:
            if warning not in self._logged:
                self._logged.add(warning)
                logger.warning(warning)
        return thresholds

    def warnings(self, epsilon: float, method: str = "risk_control") -> list[str]:
        """Why sets at this level promise less than one might think."""
        return self._solve(epsilon, method)[1]

    def _solve(self, epsilon: float, method: str) -> tuple[Float[np.ndarray, "codes"], list[str]]:
        check_level(epsilon, method)
        thresholds = np.full(self.vocabulary_size, 0.5)
        if method == "none":
            return thresholds, [
                "Calibration is off: a set holds the codes of probability 0.5 or more, whatever "
                "epsilon is, and promises no coverage."
            ]
        by_patient = method == "risk_control"
        weights = self.weights if by_patient else np.ones_like(self.weights)
        counts = np.bincount(self.columns[self.columns != _UNSEEN], minlength=len(thresholds))
        own = np.flatnonzero((counts >= _fewest(epsilon)) & (method == "per_code"))
        shared = ~np.isin(self.columns, own)
        thresholds[:] = _threshold(self.scores[shared], weights[shared], epsilon)
        warnings = []
        if np.isneginf(thresholds[0]) and len(own) < len(thresholds):
            unit = "patients" if by_patient else "rare codes" if len(own) else "true codes"
            warnings.append(_why_every_code(self.scores[shared], weights[shared], epsilon, unit))
        elif self.patients < _FEW_PATIENTS:
            warnings.append(
                f"Only {self.patients} patients calibrate the sets, so their coverage can be far "
                f"from {100 * (1 - epsilon):g}%. Use {_FEW_PATIENTS} or more."
            )
        for column in own:
            scores = self.scores[self.columns == column]
            thresholds[column] = _threshold(scores, np.ones_like(scores), epsilon)
        if not by_patient:
            warnings.append(
                f"The {method} method treats a patient's codes as independent, so it gives no "
                "guarantee by patient; risk_control does."
            )
        if method == "per_code":
            warnings.append(
                f"{len(own):,} of {len(thresholds):,} codes have the {_fewest(epsilon):,} "
                "calibration cases that a threshold of their own needs. The rest share one."
            )
        return thresholds, warnings


def _threshold(
    ascending: Float[np.ndarray, "true"], weights: Float[np.ndarray, "true"], epsilon: float
) -> float:
    allowed = epsilon * (round(weights.sum()) + 1) - 1 + _SLACK
    if allowed < 0 or not len(ascending):
        return -np.inf
    return ascending[np.searchsorted(np.cumsum(weights[:-1]), allowed, side="right")]


def _fewest(epsilon: float) -> int:
    """The fewest cases that give a threshold."""
    return max(1, math.ceil((1 - _SLACK) / epsilon) - 1)


def _why_every_code(
    scores: Float[np.ndarray, "true"], weights: Float[np.ndarray, "true"], epsilon: float, unit: str
) -> str:
    cases = round(weights.sum())
    outcome = f"Every set holds every {'rare ' if unit == 'rare codes' else ''}code."
    if cases < _fewest(epsilon):
        return (
            f"So few patients cannot calibrate: epsilon {epsilon:g} needs at least "
            f"{_fewest(epsilon):,} {unit} for calibration, and has {cases:,}. {outcome} Use more "
            "patients or a larger epsilon."
        )
    unseen = weights[np.isneginf(scores)].sum() / cases
    reachable = math.ceil(1000 * (unseen * cases + 1) / (cases + 1)) / 1000
    return (
        f"The level epsilon = {epsilon:g} cannot be met: {unseen:.1%} of the calibration patients' "
        f"{'rare ' if unit == 'rare codes' else ''}codes never occur in training, so no set can "
        f"hold them, and a sample of {cases:,} {unit} needs a margin on top. {outcome} Train on "
        f"more patients, or choose an epsilon of {reachable:g} or more."
    )


def _checked(probabilities: ArrayLike, codes: int) -> Float[np.ndarray, "patients codes"]:
    table = np.asarray(probabilities)
    if table.shape == (0,):
        return np.zeros((0, codes))
    if table.ndim != 2 or table.shape[1] != codes:
        raise InputError(
            f"Give a row a patient and a column for each of the {codes:,} codes, not an array of "
            f"shape {table.shape}."
        )
    if not np.isfinite(table).all():
        raise InputError("Some probabilities are not finite. Train with a lower learning rate.")
    return table
