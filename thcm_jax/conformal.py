"""Sets of codes that hold a chosen share, 1 - epsilon, of a patient's true codes.

A set is every code whose probability reaches its threshold. Each method takes the highest
threshold at which the calibration codes below it weigh at most `epsilon * (n + 1) - 1`:

| Method | A true code weighs | n counts |
|---|---|---|
| `risk_control` | 1 / the number of its patient's codes | patients |
| `pooled` | 1 | true codes |
| `per_code` | 1 | that code's occurrences; codes with under 9 share one threshold |
| `by_frequency` | the same, within rare or common codes | patients with such a code |

The first is Conformal Risk Control (Angelopoulos et al.). With weights of 1 the rule picks the
`ceil((n + 1)(1 - epsilon))`-th smallest `1 - p`, as the THCM-CAL paper does. `none` is that
paper's ablation, with every threshold at one half.
"""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from common_jax.errors import InputError

CONFORMAL_METHODS = ("risk_control", "pooled", "per_code", "none", "by_frequency")

_UNSEEN = -1
# 0.1 * 10 - 1 must count as 0, on whichever side of it floating point lands.
_SLACK = 1e-9
_FEW_PATIENTS = 100
# Which codes are apart must not depend on epsilon, or a set could grow with it.
_CASES_APART = 9
RARE_BELOW = 0.01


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


def fewest_cases(epsilon: float) -> int:
    """The least n that gives a threshold."""
    return max(1, math.ceil((1 - _SLACK) / epsilon) - 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The true codes that set one threshold, least likely first. Their weights sum to n."""

    scores: Float[np.ndarray, "true"]
    weights: Float[np.ndarray, "true"]

    @property
    def cases(self) -> int:
        return round(self.weights.sum())

    def threshold(self, epsilon: float) -> float:
        """Minus infinity where no threshold can reach the level."""
        allowed = epsilon * (self.cases + 1) - 1 + _SLACK
        if allowed < 0 or not len(self.scores):
            return -np.inf
        return self.scores[np.searchsorted(np.cumsum(self.weights[:-1]), allowed, side="right")]


@dataclasses.dataclass(frozen=True, eq=False)
class Prevalence:
    """How many of the training admissions have each code."""

    counts: Int[np.ndarray, "codes"]
    admissions: int

    @classmethod
    def of(cls, marks: sparse.csr_array) -> Self:
        return cls(marks.sum(axis=0).astype(np.int64), marks.shape[0])

    @property
    def rare(self) -> Bool[np.ndarray, "codes+1"]:
        """The last entry stands for the codes that training never saw."""
        return np.append(self.counts < RARE_BELOW * self.admissions, True)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration patients' true codes, least likely first: enough for any epsilon and method.

    A code outside the vocabulary has the score minus infinity, and no set can hold it.
    `group_weights` are 1 over the patient's number of codes that are as rare, or as common.
    """

    scores: Float[np.ndarray, "true"]
    columns: Int[np.ndarray, "true"]
    weights: Float[np.ndarray, "true"]
    vocabulary_size: int
    prevalence: Prevalence | None = None
    group_weights: Float[np.ndarray, "true"] | None = None

    @classmethod
    def from_scores(
        cls,
        probabilities: Float[np.ndarray, "patients codes"],
        true_codes: Sequence[Collection[str]],
        vocabulary: Sequence[str],
        prevalence: Prevalence | None = None,
    ) -> Self:
        """From a row of probabilities a patient. One with no true code tells nothing."""
        column_of = {code: column for column, code in enumerate(vocabulary)}
        distinct = [set(codes) for codes in true_codes]
        sizes = np.array([len(codes) for codes in distinct], dtype=int)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        found = [column_of.get(code, _UNSEEN) for codes in distinct for code in codes]
        columns = np.array(found, dtype=np.int64)
        scores = _finite(probabilities)[rows, columns].astype(np.float64)
        scores[columns == _UNSEEN] = -np.inf
        order = np.lexsort((sizes[rows], columns, scores))
        sorted_codes = scores[order], columns[order], 1 / sizes[rows][order]
        if prevalence is None:
            return cls(*sorted_codes, len(vocabulary))
        groups = 2 * rows + prevalence.rare[columns]
        in_group = 1 / np.bincount(groups)[groups]
        return cls(*sorted_codes, len(vocabulary), prevalence, in_group[order])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        size = int(arrays["vocabulary_size"][0])
        plain = arrays["scores"], arrays["columns"], arrays["weights"], size
        if "counts" not in arrays:
            return cls(*plain)
        prevalence = Prevalence(arrays["counts"], int(arrays["admissions"][0]))
        return cls(*plain, prevalence, arrays["group_weights"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What a saved model keeps. It has no ids, and codes are not grouped by patient."""
        arrays = {
            "scores": self.scores,
            "columns": self.columns,
            "weights": self.weights,
            "vocabulary_size": np.array([self.vocabulary_size]),
        }
        if self.prevalence is not None and self.group_weights is not None:
            arrays["counts"], arrays["group_weights"] = self.prevalence.counts, self.group_weights
            arrays["admissions"] = np.array([self.prevalence.admissions])
        return arrays

    @property
    def patients(self) -> int:
        return round(self.weights.sum())

    def sets(
        self,
        probabilities: Float[np.ndarray, "patients codes"],
        epsilon: float,
        method: str = "risk_control",
    ) -> Bool[np.ndarray, "patients codes"]:
        """Whether each code is in each patient's set."""
        return _finite(probabilities) >= self.thresholds(epsilon, method)

    def thresholds(
        self, epsilon: float, method: str = "risk_control"
    ) -> Float[np.ndarray, "codes"]:
        """The least probability that puts each code in a set."""
        check_level(epsilon, method)
        if method == "none":
            return np.full(self.vocabulary_size, 0.5)
        if method == "by_frequency":
            rare, pools = self.frequency_pools()
            return np.array([pool.threshold(epsilon) for pool in pools])[rare.astype(int)]
        shared = self.shared_pool(method).threshold(epsilon)
        thresholds = np.full(self.vocabulary_size, shared)
        for column in self.codes_apart(method):
            scores = self.scores[self.columns == column]
            thresholds[column] = Pool(scores, np.ones_like(scores)).threshold(epsilon)
        return thresholds

    def frequency_pools(self) -> tuple[Bool[np.ndarray, "codes"], tuple[Pool, Pool]]:
        """Which codes are rare, and what sets the thresholds of the common and of the rare."""
        if self.prevalence is None or self.group_weights is None:
            raise InputError(
                "This model does not store how often each code occurred, which by_frequency "
                "needs. Choose another method, or train it again."
            )
        rare, weights = self.prevalence.rare[self.columns], self.group_weights
        common_pool, rare_pool = (Pool(self.scores[own], weights[own]) for own in (~rare, rare))
        return self.prevalence.rare[:-1], (common_pool, rare_pool)

    def codes_apart(self, method: str) -> Int[np.ndarray, "_"]:
        """The codes that have a threshold of their own, which are the same at every `epsilon`."""
        counts = np.bincount(self.columns[self.columns != _UNSEEN])
        return np.flatnonzero((counts >= _CASES_APART) & (method == "per_code"))

    def shared_pool(self, method: str) -> Pool:
        """What sets the threshold of all the other codes."""
        shared = ~np.isin(self.columns, self.codes_apart(method))
        weights = self.weights if method == "risk_control" else np.ones_like(self.weights)
        return Pool(self.scores[shared], weights[shared])


def _finite(probabilities: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    if not np.isfinite(probabilities).all():
        raise InputError("Some probabilities are not finite. Train with a lower learning rate.")
    return probabilities


def level_warnings(
    calibration: Calibration, epsilon: float, method: str = "risk_control"
) -> list[str]:
    """Sentences for the log and the report; none where the guarantee holds as stated."""
    check_level(epsilon, method)
    if method == "none":
        return [
            "Calibration is off: a set holds the codes of probability 0.5 or more, whatever "
            "epsilon is, and promises no coverage."
        ]
    by_patient, codes = method in ("risk_control", "by_frequency"), calibration.vocabulary_size
    apart, warnings = len(calibration.codes_apart(method)), []
    pool = calibration.shared_pool(method)
    if method == "by_frequency":
        is_rare, pools = calibration.frequency_pools()
        warnings += [
            _why_every_code(own, epsilon, f"patients with a {kind}code", kind)
            for own, kind, members in zip(
                pools, ("common ", "rare "), (~is_rare, is_rare), strict=True
            )
            if members.any() and np.isneginf(own.threshold(epsilon))
        ]
    elif np.isneginf(pool.threshold(epsilon)) and apart < codes:
        rare = "rare " if apart else ""
        unit = "patients" if by_patient else f"{rare or 'true '}codes"
        warnings.append(_why_every_code(pool, epsilon, unit, rare))
    if not warnings and calibration.patients < _FEW_PATIENTS:
        warnings.append(
            f"Only {calibration.patients} patients calibrate the sets, so their coverage can be "
            f"far from {100 * (1 - epsilon):g}%. Use {_FEW_PATIENTS} or more."
        )
    if not by_patient:
        warnings.append(
            f"The {method} method treats a patient's codes as independent, so it gives no "
            "guarantee by patient; risk_control does."
        )
    if method == "per_code":
        warnings.append(
            f"{apart:,} of {codes:,} codes have the {_CASES_APART} calibration cases "
            "that a threshold of their own needs. The rest share one."
        )
        if fewest_cases(epsilon) > _CASES_APART:
            warnings[-1] += f" Those with under {fewest_cases(epsilon):,} are in every set."
    return warnings


def _why_every_code(pool: Pool, epsilon: float, unit: str, rare: str) -> str:
    cases, outcome = pool.cases, f"Every set holds every {rare}code."
    if cases < fewest_cases(epsilon):
        return (
            f"So few patients cannot calibrate: epsilon {epsilon:g} needs at least "
            f"{fewest_cases(epsilon):,} {unit} for calibration, and has {cases:,}. {outcome} Use "
            "more patients or a larger epsilon."
        )
    unseen = pool.weights[np.isneginf(pool.scores)].sum()
    reachable = math.ceil(1000 * (unseen + 1) / (cases + 1)) / 1000
    return (
        f"The level epsilon = {epsilon:g} cannot be met: {unseen / cases:.1%} of the calibration "
        f"patients' {rare}codes never occur in training, so no set can hold them, and a sample of "
        f"{cases:,} {unit} needs a margin on top. {outcome} Train on more patients, or choose an "
        f"epsilon of {reachable:g} or more."
    )
