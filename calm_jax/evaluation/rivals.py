"""The models that a user would otherwise try, each tuned on the records that CALM was given."""

import functools
import importlib.util
import itertools
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse
from threadpoolctl import threadpool_limits

from calm_jax.evaluation.baselines import WORD, tfidf_baseline
from calm_jax.evaluation.summary import Predictions
from calm_jax.frozen.penalties import FOLDS, draw_folds
from calm_jax.frozen.solver import penalised_logits
from calm_jax.inputs import Labelled
from calm_jax.model.channels.kinds import infer_kinds
from calm_jax.model.channels.numbers import Axis
from calm_jax.outcomes import Outcome
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

RIVALS = ("tfidf", "logistic", "boosted_trees", "ebm", "ridge", "cox")
_BY_OUTCOME = {"classes": RIVALS[:4], "regression": ("ridge",), "survival": ("cox",)}

Probabilities = Float[np.ndarray, "records classes"]
Mask = Bool[np.ndarray, "records"]

# Settings are compared on as many folds as hold this many records.
_TUNING_RECORDS = 2000
_GAIN_STEP, _MOST_MOVES = 2.5, 4
_TREE_SHAPES = ({"max_leaf_nodes": 4}, {"max_leaf_nodes": 16, "max_features": 0.3})
_EBM_SETTINGS: dict[str, Any] = {"n_jobs": -1}
_MOST_ROUNDS, _MOST_LEVELS = 600, 250


def choose_rivals(chosen: str | Sequence[str], kind: str = "classes") -> list[str]:
    """From "all", "none", or names. "all" has the EBM only where InterpretML is installed."""
    names = chosen.replace(",", " ").split() if isinstance(chosen, str) else list(chosen)
    has_ebm = importlib.util.find_spec("interpret") is not None
    if unknown := set(names) - {*RIVALS, "all", "none"}:
        raise InputError(f"rivals has {sorted(unknown)}. Choose 'all', 'none' or any of {RIVALS}.")
    if "ebm" in names and not has_ebm:
        raise InputError("The rival 'ebm' needs InterpretML: pip install interpret-core.")
    own = _BY_OUTCOME[kind]
    return [x for x in own if x in names or ("all" in names and (has_ebm or x != "ebm"))]


def rival_predictions(
    names: Sequence[str],
    outcome: Outcome,
    training: Labelled,
    validation: Labelled,
    test: pd.DataFrame,
    use_validation: bool,
    seed: int,
) -> dict[str, Predictions]:
    """Each rival's probabilities for `test`. With `use_validation` it is fitted to those too.

    "tfidf" is the plain baseline, which is always fitted to `training` alone.
    """
    import sklearn.ensemble  # noqa: F401  It loads OpenMP, which only then can be limited.

    found = {}
    rivals = _Rivals(outcome, training, validation, test, use_validation, seed)
    for name in names:
        logger.info(f"Fitting the rival {name}.")
        if name == "tfidf":
            splits = (training.texts, training.labels), (validation.texts, validation.labels)
            found[name] = tfidf_baseline(
                *splits, test, len(outcome.classes), (training.weights, validation.weights)
            )
        else:
            # Tuning runs into limits that warn. And on a busy machine, OpenMP's threads wait for
            # each other at every split of a tree, which turns seconds into many minutes.
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
                found[name] = getattr(rivals, name)()
    return found


class _Rivals:
    """Features have a row for each training record, then each validation and test record."""

    def __init__(
        self,
        outcome: Outcome,
        training: Labelled,
        validation: Labelled,
        test: pd.DataFrame,
        use_validation: bool,
        seed: int,
    ) -> None:
        known = training.joined(validation)
        self._outcome, self._seed = outcome, seed
        self._texts = pd.concat([known.texts, test], ignore_index=True)
        self._labels = np.r_[known.labels, known.labels[np.zeros(len(test), int)]]
        self._weights, self._weighted = (
            np.r_[known.counts, np.zeros(len(test))],
            known.weights is not None,
        )
        rows = np.arange(len(self._texts))
        self._test = rows >= len(known.labels)
        self._fitted = ~self._test if use_validation else rows < len(training.labels)
        held = draw_folds(outcome.strata(known.labels), pd.factorize(known.groups)[0], seed)
        self._folds = list(np.pad(held, [(0, len(test)), (0, 0)]).T)
        self._tuning = self._folds[: -(-_TUNING_RECORDS * FOLDS // len(known.labels))]

    def logistic(self) -> Predictions:
        """On words, pairs of words, splines and categories, with a penalty for each block."""
        gains, held_out = self._tuned_gains(self._blocks)
        return self._result(held_out, self._regress(self._blocks, gains, self._fitted)[self._test])

    def ridge(self) -> Predictions:
        """The same features and penalties, for a quantity or for a Cox model."""
        gains, _ = self._tuned_gains(self._blocks)
        logits, rows = self._regress(self._blocks, gains, self._fitted), self._fitted
        outcome = self._outcome.with_baseline(self._labels[rows], logits[rows], self._weights[rows])
        return Predictions(outcome.probabilities(logits[self._test]))

    cox = ridge

    def boosted_trees(self) -> Predictions:
        """On numbers, categories and the text's score, with the best size and number of trees."""
        from sklearn.ensemble import HistGradientBoostingClassifier

        table = self._table.to_numpy(np.float64)
        categories = [kind == "nominal" for kind in self._table.attrs["kinds"]]

        def fit(shape: dict[str, Any], rounds: int, rows: Mask) -> Any:
            return HistGradientBoostingClassifier(
                learning_rate=0.04,
                max_iter=rounds,
                min_samples_leaf=int(np.clip(rows.sum() // 50, 2, 20)),
                l2_regularization=5.0,
                categorical_features=categories,
                early_stopping=False,
                random_state=self._seed,
                **shape,
            ).fit(table[rows], self._labels[rows], self._weights_of(rows))

        candidates = []
        for shape in _TREE_SHAPES:
            by_fold = []
            for fold in self._tuning:
                model = fit(shape, _MOST_ROUNDS, ~self._test & ~fold)
                stages = itertools.islice(model.staged_predict_proba(table[fold]), 19, None, 20)
                by_fold.append([self._all_classes(model, stage) for stage in stages])
            for stage, parts in enumerate(zip(*by_fold, strict=True), 1):
                candidates.append((np.concatenate(parts), shape, 20 * stage))
        held_out, shape, rounds = min(candidates, key=lambda each: self._loss(each[0]))
        model = fit(shape, rounds, self._fitted)
        return self._result(held_out, self._predict(model, table[self._test]))

    def ebm(self) -> Predictions:
        """InterpretML's defaults, which stop early on records of their own, on the trees' table."""
        from interpret.glassbox import ExplainableBoostingClassifier

        table, kinds = self._table.to_numpy(np.float64), self._table.attrs["kinds"]
        logging.getLogger("interpret").setLevel(logging.WARNING)
        model = ExplainableBoostingClassifier(
            feature_types=kinds, random_state=self._seed, **_EBM_SETTINGS
        )
        model.fit(table[self._fitted], self._labels[self._fitted], self._weights_of(self._fitted))
        return Predictions(self._predict(model, table[self._test]))

    @functools.cached_property
    def _kinds(self) -> dict[str, str]:
        return infer_kinds(self._texts[self._fitted], {})

    @functools.cached_property
    def _numbers(self) -> dict[str, Float[np.ndarray, "records"]]:
        found = {}
        for name in self._of_kind("number"):
            codes, distinct = pd.factorize(self._texts[name])
            counts = np.bincount(codes[self._fitted], minlength=len(distinct))
            found[name] = Axis.fit(distinct.tolist(), counts, 0).read(distinct.tolist())[0][codes]
        return found

    @functools.cached_property
    def _blocks(self) -> dict[str, sparse.csr_matrix]:
        from sklearn.preprocessing import OneHotEncoder, SplineTransformer

        lines, curves, coded = [], [], self._of_kind("category")
        for name, values in self._numbers.items():
            known = values[self._fitted & ~np.isnan(values)]
            clipped = np.clip(values, *np.quantile(known, [0.005, 0.995]))[:, None]
            clipped = np.nan_to_num(clipped, nan=np.median(known))
            spread = clipped[self._fitted].std() or 1.0
            lines += [(clipped - clipped[self._fitted].mean()) / spread, np.isnan(values)[:, None]]
            if len(knots := np.unique(np.quantile(known, np.linspace(0.005, 0.995, 6)))) > 2:
                curves.append(SplineTransformer(knots=knots[:, None]).fit_transform(clipped))
            if len(np.unique(known)) <= 12:
                coded.append(name)
        if coded:
            encoder = OneHotEncoder(handle_unknown="ignore").fit(self._texts[self._fitted][coded])
            curves.append(encoder.transform(self._texts[coded]))
        texts = [self._texts[name] for name in self._of_kind("text")]
        whole = [texts[0].str.cat(texts[1:], sep="\n")] if len(texts) > 1 else []
        parts = {
            "lines": [0.2 * each for each in lines],
            "curves": [0.4 * each for each in curves],
            "own words": [2 * each for each in map(self._words, texts) if each is not None],
            "all words": [4 * each for each in map(self._words, whole) if each is not None],
        }
        return {
            name: sparse.hstack([sparse.csr_matrix(x) for x in some], format="csr")
            for name, some in parts.items()
            if some
        }

    @functools.cached_property
    def _table(self) -> pd.DataFrame:
        """Numbers, categories as codes, and the text's log-probabilities from other folds."""
        columns: list[np.ndarray] = [np.zeros(len(self._texts)), *self._numbers.values()]
        text = {name: block for name, block in self._blocks.items() if name.endswith("words")}
        if text:
            gains, _ = self._tuned_gains(text)
            scores = self._regress(text, gains, self._fitted)
            for fold in self._folds:
                scores[fold] = self._regress(text, gains, self._fitted & ~fold)[fold]
            columns += list(self._outcome.contrast(np.log(np.maximum(scores, 1e-9))).T)
        kinds = ["continuous"] * len(columns)
        for name in self._of_kind("category"):
            common = self._texts[name][self._fitted].value_counts().index[:_MOST_LEVELS]
            columns.append(common.get_indexer(pd.Index(self._texts[name])) + 1)
            kinds.append("nominal")
        table = pd.DataFrame(np.column_stack(columns))
        table.attrs["kinds"] = kinds
        return table

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, each in self._kinds.items() if each == kind]

    def _words(self, texts: pd.Series) -> sparse.csr_matrix | None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(token_pattern=WORD, ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        try:
            return words.fit(texts[self._fitted]).transform(texts)
        except ValueError:  # How scikit-learn says that no word is in two records.
            return None

    def _tuned_gains(self, blocks: dict[str, Any]) -> tuple[dict[str, float], Probabilities]:
        """Scales each block up or down in turn, while the held-out loss falls."""

        @functools.cache
        def held_out(powers: tuple[int, ...]) -> Probabilities:
            gains = {name: _GAIN_STEP**power for name, power in zip(blocks, powers, strict=True)}
            fits = (self._regress(blocks, gains, ~self._test & ~f)[f] for f in self._tuning)
            return np.concatenate(list(fits))

        def loss(powers: np.ndarray) -> float:
            return self._loss(held_out(tuple(powers.tolist())))

        best = np.zeros(len(blocks), np.int64)
        for unit, sign in itertools.product(np.eye(len(blocks), dtype=np.int64), (1, -1)):
            for _ in range(_MOST_MOVES):
                if loss(best + sign * unit) >= loss(best) - 1e-5:
                    break
                best = best + sign * unit
        return dict(zip(blocks, _GAIN_STEP**best, strict=True)), held_out(tuple(best.tolist()))

    def _regress(
        self, blocks: dict[str, Any], gains: dict[str, float], rows: Mask
    ) -> Probabilities:
        from sklearn.linear_model import LogisticRegression

        scaled = [gains[name] * block for name, block in blocks.items()]
        features = sparse.hstack([sparse.csr_matrix((len(rows), 1)), *scaled], format="csr")
        if not self._outcome.classes:
            return penalised_logits(self._outcome, features, self._labels, self._weights * rows)
        if len(np.unique(self._labels[rows])) < 2:
            return np.eye(len(self._outcome.classes))[np.full(len(rows), self._labels[rows][0])]
        model = LogisticRegression(solver="newton-cg", tol=1e-4, max_iter=50)
        model.fit(features[rows], self._labels[rows], self._weights_of(rows))
        return self._predict(model, features)

    def _weights_of(self, rows: np.ndarray) -> Float[np.ndarray, "rows"] | None:
        return self._weights[rows] if self._weighted else None

    def _predict(self, model: Any, features: Any) -> Probabilities:
        return self._all_classes(model, model.predict_proba(features))

    def _all_classes(self, model: Any, probabilities: Probabilities) -> Probabilities:
        """A fold may lack a rare class."""
        found = np.zeros((len(probabilities), len(self._outcome.classes)))
        found[:, model.classes_] = probabilities[:, : len(model.classes_)]
        return found

    @property
    def _tuning_rows(self) -> np.ndarray:
        return np.concatenate([np.flatnonzero(fold) for fold in self._tuning])

    def _loss(self, held_out: Probabilities) -> float:
        outcome, rows = self._outcome, self._tuning_rows
        labels, weights = self._labels[rows], self._weights[rows]
        if outcome.classes:
            losses = -np.log(np.maximum(held_out[np.arange(len(rows)), labels], 1e-9))
        else:
            losses = outcome.losses(held_out[:, None], outcome.targets(labels), weights[:, None])[
                :, 0
            ]
            losses /= outcome.scale(labels, weights)[1] ** 2
        return float(np.average(losses, weights=weights))

    def _result(self, held_out: Probabilities, test: Probabilities) -> Predictions:
        rows = self._tuning_rows
        return Predictions(
            test, self._outcome.threshold(self._labels[rows], held_out, self._weights_of(rows))
        )
